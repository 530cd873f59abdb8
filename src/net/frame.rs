//! The wire format. A TCP connection carries frames, as does a bundle over libfabric. The receiver takes them in order.
//!
//! A frame is a 16-byte head, 16 more bytes for some kinds, and a payload. Numbers are little-endian.
//!
//! | bytes | field |
//! |---|---|
//! | 0 | kind |
//! | 1 | segment |
//! | 2, 3 | an atomic's operation and width |
//! | 4 to 7 | length of the data, whether it follows or is asked for |
//! | 8 to 15 | offset in the segment, or a parcel's ticket |
//! | 16 to 31 | an atomic's two operands, or a stride and a block length |

use crate::mem::{self, Atomic, AtomicOp, Strides, Width};
use crate::net::courier::MAX_PARCEL;
use crate::segment::{Place, SegmentId};

const HEAD: usize = 16;
pub(super) const LONGEST_HEAD: usize = 32;
/// The most data in one frame. Longer transfers take several.
pub(super) const MAX_DATA: usize = 1 << 30;
/// A payload up to this long is used only once all of it has come, so no word is seen half written. A longer one goes
/// from the socket straight to its place. It is also the most data in a strided frame.
pub(super) const MAX_WHOLE: usize = 32 << 10;
/// Copying a letter this long takes about as long as asking for a parcel.
pub(super) const LONGEST_LETTER: usize = (128 << 10) + 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Frame {
    Put {
        place: Place,
        len: usize,
    },
    Get {
        place: Place,
        len: usize,
    },
    PutStrided {
        place: Place,
        blocks: Blocks,
    },
    GetStrided {
        place: Place,
        blocks: Blocks,
    },
    Atomic {
        place: Place,
        atomic: Atomic,
        fetch: bool,
    },
    /// Asks for an empty reply.
    Sync,
    /// Answers the oldest unanswered frame that asked for something, and so confirms all frames before that one.
    Reply {
        len: usize,
    },
    Letter {
        len: usize,
    },
    Parcel {
        ticket: u64,
        len: usize,
    },
    /// The sender has finalized, and may close the connection.
    Bye,
}

/// One side of a strided transfer. On the wire the blocks touch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Blocks {
    pub stride: isize,
    pub block: usize,
    pub count: usize,
}

impl Blocks {
    /// Cuts a transfer into frames of at most `most` bytes, and gives each one's first block and its shape at `stride`.
    pub fn shares(strides: &Strides, stride: isize, most: usize) -> impl Iterator<Item = (isize, Self)> + use<> {
        let (Strides { block, count, .. }, most) = (*strides, most / strides.block);
        (0..count)
            .step_by(most)
            .map(move |first| (first as isize, Self { stride, block, count: most.min(count - first) }))
    }

    /// Appends the blocks at `source`.
    ///
    /// # Safety
    /// They are readable.
    pub unsafe fn pack(self, bytes: &mut Vec<u8>, source: *const u8) {
        // SAFETY: the caller's, and the packed blocks leave no gaps.
        unsafe { extend(bytes, self.len(), |dest| self.packing().copy(dest, source)) }
    }

    pub fn len(self) -> usize {
        self.block * self.count
    }

    pub fn packing(self) -> Strides {
        Strides { dest: self.block as isize, source: self.stride, block: self.block, count: self.count }
    }

    pub fn unpacking(self) -> Strides {
        Strides { dest: self.stride, source: self.block as isize, block: self.block, count: self.count }
    }
}

/// Appends a payload.
///
/// # Safety
/// `source` is readable for `len` bytes.
#[inline(always)]
pub(super) unsafe fn append(bytes: &mut Vec<u8>, source: *const u8, len: usize) {
    // SAFETY: the caller's.
    unsafe { extend(bytes, len, |dest| mem::copy(dest, source, len)) }
}

/// # Safety
/// `write` initializes `len` bytes.
#[inline(always)]
unsafe fn extend(bytes: &mut Vec<u8>, len: usize, write: impl FnOnce(*mut u8)) {
    bytes.reserve(len);
    write(bytes.spare_capacity_mut().as_mut_ptr().cast());
    // SAFETY: the caller's.
    unsafe { bytes.set_len(bytes.len() + len) };
}

/// Where a reply goes.
#[derive(Clone, Copy)]
pub(super) enum Awaited {
    Bytes { dest: usize, len: usize },
    Blocks { dest: usize, blocks: Blocks },
}

impl Awaited {
    pub const NOTHING: Self = Self::Bytes { dest: 1, len: 0 };

    pub fn len(self) -> usize {
        match self {
            Self::Bytes { len, .. } => len,
            Self::Blocks { blocks, .. } => blocks.len(),
        }
    }

    /// # Safety
    /// The destination is writable.
    pub unsafe fn fill(self, reply: &[u8]) {
        assert_eq!(reply.len(), self.len());
        // SAFETY: the caller's.
        unsafe {
            match self {
                Self::Bytes { dest, len } => mem::copy(dest as *mut u8, reply.as_ptr(), len),
                Self::Blocks { dest, blocks } => blocks.unpacking().copy(dest as *mut u8, reply.as_ptr()),
            }
        }
    }
}

mod kind {
    pub const PUT: u8 = 1;
    pub const GET: u8 = 2;
    pub const PUT_STRIDED: u8 = 3;
    pub const GET_STRIDED: u8 = 4;
    pub const ATOMIC: u8 = 5;
    pub const FETCHING_ATOMIC: u8 = 6;
    pub const SYNC: u8 = 7;
    pub const REPLY: u8 = 8;
    pub const LETTER: u8 = 9;
    pub const PARCEL: u8 = 10;
    pub const BYE: u8 = 11;
}

const OPS: [AtomicOp; 8] = {
    use AtomicOp::*;
    [Fetch, Set, Swap, CompareSwap, Add, And, Or, Xor]
};

impl Frame {
    /// Appends all but the payload.
    #[inline(always)]
    pub fn encode(self, out: &mut Vec<u8>) {
        let mut pair = |first: u64, second: u64| {
            out.extend_from_slice(&(u128::from(first) | u128::from(second) << 64).to_le_bytes());
        };
        let head = |kind: u8, len: usize| u64::from(kind) | (len as u64) << 32;
        let at = |place: Place, kind, len| head(kind, len) | (place.segment as u64) << 8;
        match self {
            Self::Put { place, len } => pair(at(place, kind::PUT, len), place.offset as u64),
            Self::Get { place, len } => pair(at(place, kind::GET, len), place.offset as u64),
            Self::PutStrided { place, blocks } | Self::GetStrided { place, blocks } => {
                let kind = if matches!(self, Self::PutStrided { .. }) { kind::PUT_STRIDED } else { kind::GET_STRIDED };
                pair(at(place, kind, blocks.len()), place.offset as u64);
                pair(blocks.stride as u64, blocks.block as u64);
            }
            Self::Atomic { place, atomic, fetch } => {
                let kind = if fetch { kind::FETCHING_ATOMIC } else { kind::ATOMIC };
                pair(at(place, kind, 0) | (atomic.op as u64) << 16 | (atomic.width as u64) << 24, place.offset as u64);
                pair(atomic.operand, atomic.compare);
            }
            Self::Sync => pair(head(kind::SYNC, 0), 0),
            Self::Reply { len } => pair(head(kind::REPLY, len), 0),
            Self::Letter { len } => pair(head(kind::LETTER, len), 0),
            Self::Parcel { ticket, len } => pair(head(kind::PARCEL, len), ticket),
            Self::Bye => pair(head(kind::BYE, 0), 0),
        }
    }

    /// The frame that `bytes` begin with and the bytes after its head, or `None` if that has not all come. An error
    /// says what the bytes are instead.
    #[inline(always)]
    pub fn decode(bytes: &[u8]) -> Result<Option<(Self, &[u8])>, &'static str> {
        fn pair(bytes: &[u8]) -> Option<([u64; 2], &[u8])> {
            let (pair, rest) = bytes.split_first_chunk::<HEAD>()?;
            let pair = u128::from_le_bytes(*pair);
            Some(([pair as u64, (pair >> 64) as u64], rest))
        }
        let Some(([head, offset], rest)) = pair(bytes) else { return Ok(None) };
        let [kind, segment, op, width, ..] = head.to_le_bytes();
        let len = (head >> 32) as usize;
        let limit = match kind {
            kind::PUT | kind::GET | kind::REPLY => MAX_DATA,
            kind::PARCEL => MAX_PARCEL,
            kind::PUT_STRIDED | kind::GET_STRIDED => MAX_WHOLE,
            kind::LETTER => LONGEST_LETTER,
            kind::ATOMIC | kind::FETCHING_ATOMIC | kind::SYNC | kind::BYE => 0,
            _ => return Err("a frame of an unknown kind"),
        };
        if len > limit {
            return Err("a frame that is longer than its kind allows");
        }
        let segment = *SegmentId::ALL.get(usize::from(segment)).ok_or("a frame for an unknown segment")?;
        let place = Place { segment, offset: offset as usize };
        let frame = match kind {
            kind::PUT => Self::Put { place, len },
            kind::GET => Self::Get { place, len },
            kind::SYNC => Self::Sync,
            kind::REPLY => Self::Reply { len },
            kind::LETTER => Self::Letter { len },
            kind::PARCEL => Self::Parcel { ticket: offset, len },
            kind::BYE => Self::Bye,
            _ => {
                let Some(([first, second], rest)) = pair(rest) else { return Ok(None) };
                let frame = if matches!(kind, kind::ATOMIC | kind::FETCHING_ATOMIC) {
                    let op = *OPS.get(usize::from(op)).ok_or("an unknown atomic operation")?;
                    let width = [Width::W32, Width::W64].into_iter().find(|&known| known as u8 == width);
                    let width = width.ok_or("an atomic operation of an unknown width")?;
                    let atomic = Atomic { op, width, operand: first, compare: second };
                    Self::Atomic { place, atomic, fetch: kind == kind::FETCHING_ATOMIC }
                } else {
                    let block = second as usize;
                    if len == 0 || !len.is_multiple_of(block) {
                        return Err("a strided frame that is not made of whole blocks");
                    }
                    let blocks = Blocks { stride: first as isize, block, count: len / block };
                    match kind {
                        kind::PUT_STRIDED => Self::PutStrided { place, blocks },
                        _ => Self::GetStrided { place, blocks },
                    }
                };
                return Ok(Some((frame, rest)));
            }
        };
        Ok(Some((frame, rest)))
    }

    /// How many bytes follow the head.
    #[inline(always)]
    pub fn payload(self) -> usize {
        match self {
            Self::Put { len, .. } | Self::Reply { len } | Self::Letter { len } | Self::Parcel { len, .. } => len,
            Self::PutStrided { blocks, .. } => blocks.len(),
            Self::Get { .. } | Self::GetStrided { .. } | Self::Atomic { .. } | Self::Sync | Self::Bye => 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn encoded(frame: Frame) -> Vec<u8> {
        let mut bytes = Vec::new();
        frame.encode(&mut bytes);
        bytes
    }

    #[test]
    fn every_kind_survives_the_wire_and_is_incomplete_until_its_last_byte() {
        let place = Place { segment: SegmentId::Statics, offset: 5 << 32 | 8 };
        let blocks = Blocks { stride: -24, block: 8, count: 4096 };
        let atomics = OPS.into_iter().zip([Width::W32, Width::W64].into_iter().cycle()).map(|(op, width)| {
            Frame::Atomic { place, atomic: Atomic { op, width, operand: !1, compare: 3 }, fetch: op != AtomicOp::Set }
        });
        let others = [
            Frame::Put { place, len: MAX_DATA },
            Frame::Get { place, len: 1 },
            Frame::PutStrided { place, blocks },
            Frame::GetStrided { place, blocks },
            Frame::Sync,
            Frame::Reply { len: 0 },
            Frame::Letter { len: LONGEST_LETTER },
            Frame::Parcel { ticket: !0, len: 9 },
            Frame::Bye,
        ];
        for frame in atomics.chain(others) {
            let bytes = encoded(frame);
            assert_eq!(Frame::decode(&bytes), Ok(Some((frame, &[][..]))));
            assert!((0..bytes.len()).all(|len| Frame::decode(&bytes[..len]) == Ok(None)), "{frame:?}");
        }
    }

    #[test]
    fn a_length_past_its_limit_is_refused_from_the_head_alone() {
        let place = Place { segment: SegmentId::Heap, offset: 0 };
        for frame in [
            Frame::Put { place, len: MAX_DATA + 1 },
            Frame::Letter { len: LONGEST_LETTER + 1 },
            Frame::GetStrided { place, blocks: Blocks { stride: 1, block: 1, count: MAX_WHOLE + 1 } },
        ] {
            assert_eq!(Frame::decode(&encoded(frame)[..HEAD]), Err("a frame that is longer than its kind allows"));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            cases: 4096,
            ..Default::default()
        })]

        #[test]
        fn whatever_is_accepted_is_within_the_limits_and_means_one_thing(
            head in [0..13u8, 0..4u8, 0..10u8, 3..9u8],
            len in prop_oneof![Just(0), 0..70_000u32, any::<u32>()],
            words in proptest::array::uniform3(prop_oneof![0..9u64, any::<u64>()]),
        ) {
            let bytes = [&head[..], &len.to_le_bytes(), &words.map(u64::to_le_bytes).concat()].concat();
            if let Ok(Some((frame, _))) = Frame::decode(&bytes) {
                prop_assert!(frame.payload() <= MAX_DATA);
                let again = encoded(frame);
                prop_assert_eq!(Frame::decode(&again), Ok(Some((frame, &[][..]))));
            }
        }
    }
}
