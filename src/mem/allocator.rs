//! Which offsets of a heap are in use. The state is private to the process, where no stray put can reach it, and the
//! same calls give the same offsets on every PE.

use std::collections::BTreeMap;
use std::ops::Range;

use range_alloc::RangeAllocator;

/// Blocks start and end on cache lines, so that two never share one.
const GRAIN: usize = super::CACHE_LINE;

pub struct Allocator {
    free: RangeAllocator<usize>,
    /// The length of each live block, by its start.
    live: BTreeMap<usize, usize>,
    used: usize,
}

impl Allocator {
    pub fn new(capacity: usize) -> Self {
        Self { free: RangeAllocator::new(0..capacity), live: BTreeMap::new(), used: 0 }
    }

    pub fn capacity(&self) -> usize {
        self.free.initial_range().end
    }

    pub fn used(&self) -> usize {
        self.used
    }

    /// A block of at least `len` bytes, which is not zero, at a multiple of `align`.
    pub fn allocate(&mut self, len: usize, align: usize) -> Option<Range<usize>> {
        if len > self.capacity() || align > self.capacity() {
            return None;
        }
        let block = self.free.allocate_range_aligned(len.next_multiple_of(GRAIN), align.max(GRAIN)).ok()?;
        self.live.insert(block.start, block.len());
        self.used += block.len();
        Some(block)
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
        if !freed.is_empty() {
            self.used -= freed.len();
            self.free.free_range(freed.clone());
        }
        freed
    }
}
