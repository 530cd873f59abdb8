//! What the host can see of a send ring: how far kernels have filled it, and how far the NIC has got.

use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use oxshmem_device::{COMPLETION_SYNDROME, COMPLETION_WORD, Outcome, SLOT_BYTES};
use oxshmem_sys::verbs::Ring;

/// Reads a ring that kernels and the NIC are working on. Each load is Acquire, and pairs with a kernel's release fence
/// before it rings, or with the NIC's writing of a completion after the data.
#[derive(Clone, Copy)]
pub(super) struct Progress<'a> {
    pub ring: &'a Ring,
    /// Its queue pair's.
    pub number: u32,
}

impl Progress<'_> {
    /// The index of the slot after the last that a kernel has rung for.
    pub fn rung(self) -> u16 {
        // SAFETY: the ring is alive, and this is its record's second word.
        u32::from_be(unsafe { &*(self.ring.record as *const AtomicU32).add(1) }.load(Acquire)) as u16
    }

    /// Whether every request before the slot `goal`, an earlier value of [`rung`](Self::rung), is complete.
    pub fn has_reached(self, goal: u16) -> bool {
        if self.completions().all(|(_, _, outcome)| outcome == Outcome::Nothing as u8) {
            return goal == 0;
        }
        let done = self.completions().filter(|&(_, _, outcome)| outcome == Outcome::Done as u8);
        // The second case is for a caller that has slept through more than half of the indexes.
        done.map(|(_, index, _)| self.end_of(index)).any(|end| end.wrapping_sub(goal) as i16 >= 0 || end == self.rung())
    }

    /// The syndrome of a failed request. The NIC flushes all later ones, so any other cause is preferred.
    pub fn failure(self) -> Option<u8> {
        let failed = self.completions().filter(|&(_, _, outcome)| outcome == Outcome::Failed as u8);
        // SAFETY: the byte is inside that completion.
        let syndrome = |(at, _, _)| unsafe { &*((at + COMPLETION_SYNDROME) as *const AtomicU8) }.load(Acquire);
        failed.map(syndrome).min_by_key(|&syndrome| syndrome == FLUSHED)
    }

    /// Each completion's address, the first slot of its request, and its outcome.
    fn completions(self) -> impl Iterator<Item = (usize, u16, u8)> {
        let first = self.ring.completions;
        (0..self.ring.n_completions as usize).map(move |k| {
            let at = first + k * SLOT_BYTES;
            // SAFETY: the ring is alive, and has that many completions.
            let [high, low, _, last] =
                unsafe { &*((at + COMPLETION_WORD) as *const AtomicU32) }.load(Acquire).to_ne_bytes();
            (at, u16::from_be_bytes([high, low]), last >> 4)
        })
    }

    /// The slot after the completed request that starts at `index`; or the one after `index`, if the ring has come
    /// round and a newer request, whose completion will follow, is there.
    fn end_of(self, index: u16) -> u16 {
        let slot = self.ring.slots + (u32::from(index) % self.ring.depth) as usize * SLOT_BYTES;
        // SAFETY: the ring is alive, and has that many slots.
        let control = u64::from_be(unsafe { &*(slot as *const AtomicU64) }.load(Acquire));
        let is_there = (control >> 40) as u16 == index && control as u32 >> 8 == self.number;
        index.wrapping_add(if is_there { u16::from(control as u8).div_ceil(4) } else { 1 })
    }
}

/// `MLX5_CQE_SYNDROME_WR_FLUSH_ERR`
const FLUSHED: u8 = 0x05;

/// What a syndrome means here.
pub(super) fn explain(syndrome: u8) -> String {
    let meaning = match syndrome {
        0x04 => "the local buffer is out of the NIC's reach",
        FLUSHED => "the connection broke. The PE may have died, or refused an address",
        0x12 => "its NIC does not support the request",
        0x13 => "the address is not in its GPU heap",
        0x15 => "it does not answer. It may have died, or the two ports may be on different networks",
        _ => "the NIC refused it",
    };
    format!("{meaning} (mlx5 syndrome {syndrome:#04x})")
}

#[cfg(test)]
mod tests {
    use oxshmem_device::completion_word;

    use super::*;

    const NUMBER: u32 = 0xabcdef;
    const DEPTH: usize = 8;

    /// Asks about a ring that has been rung up to `rung`, and has requests of the given segments at the given indexes.
    fn ask<T>(rung: u16, requests: &[(u16, u8)], done: [(u16, Outcome, u8); 2], question: impl Fn(Progress) -> T) -> T {
        let (mut slots, mut completions) = ([[0u64; 8]; DEPTH], [[0u32; 16]; 2]);
        for &(index, segments) in requests {
            let control = u64::from(index) << 40 | 8 << 32 | u64::from(NUMBER << 8 | u32::from(segments));
            slots[usize::from(index) % DEPTH][0] = control.to_be();
        }
        for (completion, (index, outcome, syndrome)) in completions.iter_mut().zip(done) {
            (completion[13], completion[15]) = (u32::from(syndrome).to_be(), completion_word(index, outcome));
        }
        let mut record = [0, u32::from(rung).to_be()];
        let (slots, record, completions) =
            (&raw mut slots as usize, &raw mut record as usize, &raw mut completions as usize);
        let ring = Ring { slots, depth: DEPTH as u32, record, doorbell: 0, completions, n_completions: 2 };
        question(Progress { ring: &ring, number: NUMBER })
    }

    const NOTHING: (u16, Outcome, u8) = (0, Outcome::Nothing, 0);

    #[test]
    fn the_host_waits_for_exactly_the_last_request_of_one_slot_or_two() {
        let done = |index| (index, Outcome::Done, 0);
        let reached = |goal, rung, requests: &[_], seen| ask(rung, requests, seen, |ring| ring.has_reached(goal));
        assert!(reached(0, 0, &[], [NOTHING; 2]));
        assert!(!reached(1, 1, &[(0, 3)], [NOTHING; 2]));
        assert!(reached(2, 2, &[(0, 5)], [done(0), NOTHING]));
        assert!(!reached(2, 2, &[(0, 4), (1, 3)], [done(0), NOTHING]));
        // Across the end of the indexes, in either entry.
        assert!(!reached(0, 0, &[(65533, 8), (65535, 3)], [done(65533), done(65532)]));
        assert!(reached(1, 1, &[(65533, 8), (65535, 8)], [done(65533), done(65535)]));
        // A kernel goes on posting: a longer request has replaced the completed one, or far more have completed.
        assert!(!reached(2, 10, &[(8, 8), (1, 3)], [done(0), NOTHING]));
        assert!(reached(2, 9, &[(5, 3)], [done(5), done(0)]));
        assert!(reached(2, 50_001, &[(50_000, 3)], [done(50_000), done(49_999)]));
    }

    #[test]
    fn the_first_failure_is_named_while_it_is_still_there() {
        let failure = |seen| ask(2, &[], seen, |ring| ring.failure());
        assert_eq!(failure([(0, Outcome::Done, 0x13), NOTHING]), None);
        assert_eq!(failure([(1, Outcome::Failed, FLUSHED), (0, Outcome::Failed, 0x15)]), Some(0x15));
    }
}
