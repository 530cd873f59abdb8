//! Which offsets of a heap are in use. The state is private to the process, where no stray put can reach it, and the
//! same calls give the same offsets on every PE.
//!
//! It is best fit, in time that is logarithmic in the number of blocks however fragmented the heap is.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// Blocks start and end on cache lines, so that two never share one.
const GRAIN: usize = super::CACHE_LINE;

pub struct Allocator {
    /// The length of each live block, by its start. The gaps between them are the holes.
    live: BTreeMap<usize, usize>,
    /// The length and start of each hole before `top`.
    holes: BTreeSet<(usize, usize)>,
    /// The end of the last live block.
    top: usize,
    capacity: usize,
    used: usize,
}

impl Allocator {
    pub fn new(capacity: usize) -> Self {
        Self { live: BTreeMap::new(), holes: BTreeSet::new(), top: 0, capacity, used: 0 }
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn used(&self) -> usize {
        self.used
    }

    /// A block of at least `len` bytes, which is not zero, at a multiple of `align`.
    pub fn allocate(&mut self, len: usize, align: usize) -> Option<Range<usize>> {
        let (block, hole) = self.find(len, align)?;
        if hole.start == self.top {
            self.top = block.end;
        } else {
            self.holes.remove(&(hole.len(), hole.start));
            self.add_hole(block.end..hole.end);
        }
        self.add_hole(hole.start..block.start);
        self.live.insert(block.start, block.len());
        self.used += block.len();
        Some(block)
    }

    /// The block that [`allocate`](Self::allocate) would give, and the hole that it is in.
    pub fn find(&self, len: usize, align: usize) -> Option<(Range<usize>, Range<usize>)> {
        if len > self.capacity || align > self.capacity {
            return None;
        }
        let (len, align) = (len.next_multiple_of(GRAIN), align.max(GRAIN));
        let fit = |hole: Range<usize>| {
            let start = hole.start.next_multiple_of(align);
            (start + len <= hole.end).then_some((start..start + len, hole))
        };
        // The smallest hole that is long enough may be misaligned; one that is longer by the alignment always fits.
        let smallest = |least| self.holes.range((least, 0)..).next().and_then(|&(len, start)| fit(start..start + len));
        smallest(len).or_else(|| smallest(len + align - GRAIN)).or_else(|| fit(self.top..self.capacity))
    }

    /// The live block that starts at `start`.
    pub fn block(&self, start: usize) -> Option<Range<usize>> {
        self.live.get(&start).map(|len| start..start + len)
    }

    /// Cuts a live block down to `len` bytes, or frees it if that is zero. Returns the part that became free.
    pub fn truncate(&mut self, block: Range<usize>, len: usize) -> Range<usize> {
        let kept = len.next_multiple_of(GRAIN);
        let freed = block.start + kept..block.end;
        match kept {
            0 => self.live.remove(&block.start),
            _ => self.live.insert(block.start, kept),
        };
        self.used -= freed.len();

        let start = self.live.range(..freed.start).next_back().map_or(0, |(start, len)| start + len);
        self.holes.remove(&(freed.start - start, start));
        match self.live.range(freed.end..).next() {
            Some((&end, _)) => {
                self.holes.remove(&(end - freed.end, freed.end));
                self.add_hole(start..end);
            }
            None => self.top = start,
        }
        freed
    }

    fn add_hole(&mut self, hole: Range<usize>) {
        if !hole.is_empty() {
            self.holes.insert((hole.len(), hole.start));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    const CAPACITY: usize = 16 << 10;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() })]

        #[test]
        fn blocks_never_overlap_and_every_gap_is_a_hole(steps in prop::collection::vec((0..4u8, 1..2000usize, 0..11u32), 0..80)) {
            let (mut allocator, mut blocks) = (Allocator::new(CAPACITY), Vec::<Range<usize>>::new());
            for (action, number, align) in steps {
                if action < 2 || blocks.is_empty() {
                    let block = allocator.allocate(number, 1 << align);
                    prop_assert!(block.iter().all(|it| it.len() >= number && it.start % (1 << align) == 0 && it.end <= CAPACITY));
                    prop_assert!(block.is_some() || allocator.top + number + (1 << align) + GRAIN > CAPACITY);
                    blocks.extend(block);
                } else {
                    let block = blocks.remove(number % blocks.len());
                    allocator.truncate(block.clone(), if action == 2 { 0 } else { number.min(block.len()) });
                    blocks.extend(allocator.block(block.start));
                }
                blocks.sort_by_key(|block| block.start);
                let (mut gaps, mut end) = (BTreeSet::new(), 0);
                for block in &blocks {
                    prop_assert!(block.start >= end);
                    gaps.extend((block.start > end).then_some((block.start - end, end)));
                    end = block.end;
                }
                prop_assert_eq!((&allocator.holes, allocator.top), (&gaps, end));
                prop_assert_eq!(allocator.used(), blocks.iter().map(Range::len).sum::<usize>());
            }
        }
    }
}
