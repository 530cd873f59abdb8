//! Keeps any number of calls in a fixed number of slices.
//!
//! Calls of one routine in quick succession share a slice. The first quarter of the room shows the program's start in
//! full. When the rest is full, its shorter half is dropped, and so is every later slice that is no longer than those.

use super::Slice;

/// Calls share a slice if each, with the gap before it, takes less than this many nanoseconds.
const QUICK: u64 = 2_000;

/// A PE's slices, in no order but that the newest is last.
pub(super) struct Timeline<'a> {
    pub room: &'a mut [Slice],
    pub len: &'a mut u64,
    pub shortest: &'a mut u64,
}

impl Timeline<'_> {
    pub fn add(self, new: Slice) {
        let (head, mut len) = (self.room.len() / 4, *self.len as usize);
        let duration = |slice: &Slice| slice.end - slice.start;
        if let Some(last) = self.room[..len].last_mut() {
            let alike = (last.routine, last.thread) == (new.routine, new.thread);
            // A long call keeps a slice to itself.
            if alike && new.end.saturating_sub(last.end) < QUICK && (last.count.calls > 1 || duration(last) < QUICK) {
                last.count += new.count;
                last.pe = if last.pe == new.pe { new.pe } else { Slice::NO_PE };
                last.end = new.end;
                return;
            }
            len -= usize::from(len > head && *self.shortest > 0 && duration(last) <= *self.shortest);
        }
        if len == self.room.len() {
            let kept = (len - head) / 2;
            let (_, median, _) = self.room[head..].select_nth_unstable_by_key(kept, |slice| !duration(slice));
            *self.shortest = duration(median).max(*self.shortest).max(1);
            len = head + kept;
        }
        self.room[len] = new;
        *self.len = len as u64 + 1;
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::super::Count;
    use super::*;

    /// Adds calls that are given as a routine, a gap and a duration.
    fn record(calls: impl IntoIterator<Item = (u16, u64, u64)>) -> (Vec<Slice>, u64) {
        let (mut room, mut len, mut shortest, mut end) = ([Slice::zeroed(); 64], 0, 0, 0);
        for (routine, gap, duration) in calls {
            let (start, count) = (end + gap, Count { calls: 1, bytes: 8 });
            end = start + duration;
            let slice = Slice { start, end, count, pe: 1, routine, thread: 0 };
            Timeline { room: &mut room, len: &mut len, shortest: &mut shortest }.add(slice);
        }
        (room[..len as usize].to_vec(), shortest)
    }

    #[test]
    fn quick_calls_share_a_slice_and_a_long_one_does_not() {
        let quick = || std::iter::repeat_n((0, 10, 50), 1000);
        let (slices, shortest) = record(quick().chain([(0, 10, 5000)]).chain(quick()));
        assert_eq!(Vec::from_iter(slices.iter().map(|slice| slice.count.calls)), [1000, 1, 1000]);
        assert_eq!((slices[0].count.bytes, slices[0].end, shortest), (8000, 60_000, 0));
    }

    #[test]
    fn the_start_and_every_call_longer_than_those_left_out_are_kept() {
        let duration = |index: u64| 1 + index * 7919 % 100_003;
        let (slices, shortest) = record((0..100_000).map(|index| (index as u16 % 2, 10, duration(index))));
        let durations = Vec::from_iter(slices.iter().map(|slice| slice.end - slice.start));
        assert!(durations[..16].iter().copied().eq((0..16).map(duration)));
        let longer = Vec::from_iter((0..100_000).map(duration).filter(|&duration| duration > shortest));
        assert!(longer.len() >= 24 && longer.iter().all(|duration| durations.contains(duration)), "{longer:?}");
    }
}
