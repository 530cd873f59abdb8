//! The records that the inlined fast path reads, in Rust and in the C header alike.

use std::sync::atomic::{AtomicU16, AtomicUsize, Ordering};

/// The bytes of the heap for which [`View::margins`] has one entry. Blocks start at multiples of it.
pub(super) const GRANULE: usize = 64;

/// Where one host segment of one PE is mapped: `struct oxshmem_route`. All zeros means that it is not.
#[derive(Default)]
#[repr(C, align(32))]
pub struct Route {
    /// The address of this PE's own segment of that kind.
    pub(super) base: usize,
    /// How many bytes the fast path may address: `extent`, or 0 for a heap in check mode and once a GPU is started.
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
    /// PEs below this number take non-blocking puts whose sources nobody watches.
    pub n_nbi_pes: u32,
    /// Not zero if nothing goes through a transport, so that a fence concerns only the processor.
    pub all_mapped: u32,
    /// Not zero if a quiet concerns only the processor, having no sources to check.
    pub bare_quiet: u32,
    /// The base of the higher of this PE's two segments.
    pub split: usize,
    /// The address of the records of the team's first PE.
    pub routes: usize,
    /// Bytes from one member's records to the next member's.
    pub stride: isize,
    /// In check mode, the address of a `u16` for each 64 bytes of the heap: how far a live block reaches from there.
    pub margins: usize,
}

impl View {
    /// Where `len` bytes at this PE's `address` lie on `pe`, if they are mapped.
    ///
    /// # Safety
    /// The route table is alive.
    #[inline(always)]
    pub(crate) unsafe fn mapped(&self, address: usize, len: usize, pe: usize) -> Option<*mut u8> {
        // SAFETY: the caller's.
        if pe < self.n_pes as usize { unsafe { self.look_up(address, len, len, pe) } } else { None }
    }

    /// The same for an aligned `T`.
    ///
    /// # Safety
    /// The route table is alive.
    #[inline(always)]
    pub(crate) unsafe fn mapped_value<T>(&self, address: usize, pe: usize) -> Option<*mut u8> {
        let len = size_of::<T>();
        let telling = if len == align_of::<T>() && len <= 16 { 1 } else { len };
        // SAFETY: the caller's.
        if pe < self.n_pes as usize { unsafe { self.look_up(address, telling, len, pe) } } else { None }
    }

    /// The same for an aligned word of `width` bytes that the processor's atomics may update.
    ///
    /// # Safety
    /// The route table is alive.
    #[inline(always)]
    pub(crate) unsafe fn mapped_word(&self, address: usize, width: usize, pe: usize) -> Option<*mut u8> {
        let direct = pe < self.n_atomic_pes as usize && address.is_multiple_of(width);
        // SAFETY: the caller's.
        if direct { unsafe { self.look_up(address, 1, width, pe) } } else { None }
    }

    /// Segments end on page boundaries, which an aligned value cannot straddle. So for such a value it is enough that its
    /// first byte is inside, which saves a comparison: `telling` is then 1, and otherwise `len`.
    #[inline(always)]
    unsafe fn look_up(&self, address: usize, telling: usize, len: usize, pe: usize) -> Option<*mut u8> {
        let pair = self.routes.wrapping_add_signed(pe as isize * self.stride) as *const RoutePair;
        // SAFETY: `pe` is a member, and the caller keeps the table alive.
        let route = unsafe { &(*pair)[usize::from(address >= self.split)] };
        route.find(address, telling, &route.len).or_else(|| {
            unlikely();
            let mapped = (self.margins != 0).then(|| route.find(address, len, &route.extent))??;
            let offset = address - route.base;
            // Relaxed: see `Margins::set`.
            // SAFETY: the table covers the extent of either segment, and lives as long as the routes.
            let margin = unsafe { &*(self.margins as *const AtomicU16).add(offset / GRANULE) }.load(Ordering::Relaxed);
            (offset % GRANULE + len <= margin.into()).then_some(mapped)
        })
    }
}

/// Has the compiler move the branch that calls this out of the way.
#[cold]
#[inline(always)]
fn unlikely() {}
