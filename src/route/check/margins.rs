//! The bounds of the host heap's blocks, in a form that inlined code can check with one load and no lock.

use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU16, Ordering};

use oxshmem_sys::mapping::Mapping;

use crate::route::record::GRANULE;

/// For each granule of the heap, how many bytes from its start belong to a live block, up to `u16::MAX`. Too small a
/// number only sends a call to the ledger.
pub(crate) struct Margins {
    table: Mapping,
    /// The addresses that the heap can grow to.
    heap: Range<usize>,
    /// Relaxed: only a thread that holds the ledger's lock uses it.
    closed: AtomicBool,
}

impl Margins {
    /// Zeros follow for offsets up to `reach`, which a look-up in another segment can come to.
    pub fn new(heap: Range<usize>, reach: usize) -> io::Result<Self> {
        let table = Mapping::zeroed(heap.len().max(reach).div_ceil(GRANULE) * size_of::<u16>())?;
        Ok(Self { table, heap, closed: AtomicBool::new(false) })
    }

    pub fn address(&self) -> usize {
        self.table.as_ptr() as usize
    }

    /// Marks the `size` bytes of a block as live or not. A block in another heap is left out.
    pub(super) fn set(&self, address: usize, size: usize, live: bool) {
        if !self.heap.contains(&address) || self.closed.load(Ordering::Relaxed) {
            return;
        }
        let offset = address - self.heap.start;
        assert!(offset.is_multiple_of(GRANULE) && size <= self.heap.len() - offset);
        let first = self.table.as_ptr().cast::<AtomicU16>().wrapping_add(offset / GRANULE);
        // SAFETY: within the table, as just checked.
        let margins = unsafe { std::slice::from_raw_parts(first, size.div_ceil(GRANULE)) };
        for (margin, start) in margins.iter().zip((0..).step_by(GRANULE)) {
            // Relaxed: a thread that uses the block has synchronized with its allocation.
            margin.store(if live { u16::try_from(size - start).unwrap_or(u16::MAX) } else { 0 }, Ordering::Relaxed);
        }
    }

    /// Makes no more changes.
    pub(super) fn close(&self) {
        self.closed.store(true, Ordering::Relaxed);
    }
}
