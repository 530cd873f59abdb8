//! The records that the inlined fast path reads, in Rust and in the C header alike.

use std::sync::atomic::{AtomicUsize, Ordering};

/// Where one host segment of one PE is mapped: `struct oxshmem_route`. All zeros means that it is not.
#[derive(Default)]
#[repr(C, align(32))]
pub struct Route {
    /// The address of this PE's own segment of that kind.
    pub(super) base: usize,
    /// How many bytes the fast path may address: `extent`, or 0 once that path is closed.
    pub(super) len: AtomicUsize,
    /// The address of that PE's segment in this process.
    pub(super) mapped: usize,
    /// How many bytes are mapped.
    pub(super) extent: AtomicUsize,
}

impl Route {
    #[inline(always)]
    pub(super) fn find(&self, address: usize, len: usize, limit: &AtomicUsize) -> Option<*mut u8> {
        // Relaxed: a thread that has an address in the new part of the heap has synchronized with its allocation.
        let (offset, limit) = (address.wrapping_sub(self.base), limit.load(Ordering::Relaxed));
        (offset < limit && len <= limit - offset).then(|| (self.mapped + offset) as *mut u8)
    }
}

/// One PE's heap and statics, the one at the lower address first.
pub(super) type RoutePair = [Route; 2];

/// A team's way into the route table: `struct oxshmem_view`. All zeros sends every call to the slow path.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct View {
    /// PEs below this number have records.
    pub n_pes: u32,
    /// PEs below this number take the processor's atomics.
    pub n_atomic_pes: u32,
    /// Not zero if nothing goes through a transport, so that fence and quiet concern only the processor.
    pub all_mapped: u32,
    /// The world number of the team's first PE.
    pub start: i32,
    /// The base of the higher of this PE's two segments.
    pub split: usize,
    /// The address of the records of the team's first PE.
    pub routes: usize,
    /// Bytes from one member's records to the next member's.
    pub stride: isize,
}

impl View {
    /// Where `len` bytes at this PE's `address` lie on `pe`, if they are mapped.
    ///
    /// # Safety
    /// The route table is alive.
    #[inline(always)]
    pub(crate) unsafe fn mapped(&self, address: usize, len: usize, pe: usize) -> Option<*mut u8> {
        // SAFETY: the caller's.
        if pe < self.n_pes as usize { unsafe { self.look_up(address, len, pe) } } else { None }
    }

    /// The same for an aligned word of `width` bytes that the processor's atomics may update.
    ///
    /// # Safety
    /// The route table is alive.
    #[inline(always)]
    pub(crate) unsafe fn mapped_word(&self, address: usize, width: usize, pe: usize) -> Option<*mut u8> {
        let direct = pe < self.n_atomic_pes as usize && address.is_multiple_of(width);
        // SAFETY: the caller's. Segments end on page boundaries, so an aligned word is inside if its first byte is.
        if direct { unsafe { self.look_up(address, 1, pe) } } else { None }
    }

    #[inline(always)]
    unsafe fn look_up(&self, address: usize, len: usize, pe: usize) -> Option<*mut u8> {
        let pair = self.routes.wrapping_add_signed(pe as isize * self.stride) as *const RoutePair;
        // SAFETY: `pe` is a member, and the caller keeps the table alive.
        let route = unsafe { &(*pair)[usize::from(address >= self.split)] };
        route.find(address, len, &route.len)
    }
}
