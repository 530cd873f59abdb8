//! How every untagged message begins: with a stamp that is derived from the job's secret, its sender, and what it holds.

pub(super) const STAMP: usize = 12;
pub(super) const ENVELOPE: usize = STAMP + 12;
/// The most that fits, with its envelope, in the 16 KiB that `ofi_rxm` sends without asking the receiver first.
pub(super) const ROOM: usize = (16 << 10) - ENVELOPE;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Contents {
    Letter,
    /// Requests, under a number of the sender's.
    Bundle(u64),
    /// The data of all replies to the bundle of that number.
    Answer(u64),
}

pub(super) fn seal(stamp: &[u8; STAMP], from: usize, contents: Contents) -> [u8; ENVELOPE] {
    let label = match contents {
        Contents::Letter => 0,
        Contents::Bundle(number) => number << 2 | 1,
        Contents::Answer(number) => number << 2 | 2,
    };
    let mut envelope = [0; ENVELOPE];
    envelope[..STAMP].copy_from_slice(stamp);
    envelope[STAMP..STAMP + 4].copy_from_slice(&(from as u32).to_le_bytes());
    envelope[STAMP + 4..].copy_from_slice(&label.to_le_bytes());
    envelope
}

/// The sender and the contents, or `None` if the message is from none of the job's `n_pes` PEs.
pub(super) fn open<'a>(stamp: &[u8; STAMP], n_pes: usize, message: &'a [u8]) -> Option<(usize, Contents, &'a [u8])> {
    let (theirs, rest) = message.split_first_chunk::<STAMP>()?;
    let (from, rest) = rest.split_first_chunk()?;
    let (label, body) = rest.split_first_chunk()?;
    let (from, label) = (u32::from_le_bytes(*from) as usize, u64::from_le_bytes(*label));
    let contents =
        *[Contents::Letter, Contents::Bundle(label >> 2), Contents::Answer(label >> 2)].get(label as usize & 3)?;
    // Every byte is compared, so the time does not tell how many were right.
    let difference = stamp.iter().zip(theirs).fold(0, |difference, (a, b)| difference | a ^ b);
    (difference == 0 && from < n_pes).then_some((from, contents, body))
}

/// Any bytes open only behind the stamp, as what a PE of the job could have sealed.
#[cfg(any(test, fuzzing))]
pub fn envelope(bytes: &[u8]) {
    let stamp = [9; STAMP];
    for message in [bytes, &[&stamp, bytes].concat()] {
        let Some((from, contents, body)) = open(&stamp, 4, message) else { continue };
        assert!(from < 4 && body == &message[ENVELOPE..]);
        // A letter's label has no number, so its other bits are not looked at.
        let meaningful = if contents == Contents::Letter { STAMP + 4 } else { ENVELOPE };
        assert_eq!(seal(&stamp, from, contents)[..meaningful], message[..meaningful]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_envelope_with_the_stamp_and_a_pe_of_the_job_opens() {
        for contents in [Contents::Letter, Contents::Bundle(1 << 40), Contents::Answer(7)] {
            let message = [&seal(&[9; STAMP], 3, contents)[..], b"body"].concat();
            assert_eq!(open(&[9; STAMP], 4, &message), Some((3, contents, &b"body"[..])));
            assert_eq!(open(&[9; STAMP], 3, &message), None);
            assert!((0..ENVELOPE).all(|len| open(&[9; STAMP], 4, &message[..len]).is_none()));
            for wrong in 0..STAMP {
                assert_eq!(open(&std::array::from_fn(|index| 9 ^ u8::from(index == wrong)), 4, &message), None);
            }
        }
    }
}
