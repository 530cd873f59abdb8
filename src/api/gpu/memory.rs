//! GPU symmetric memory as Rust sees it: by address only, since the processor cannot read it.

use std::marker::PhantomData;
use std::ops::{Bound, Deref, RangeBounds};

use bytemuck::Pod;

use super::Gpu;
use crate::api::array::request;
use crate::api::{OrPanic, expect_len, fail};
use crate::error::{Error, Result};

/// A range of elements in the GPU heap. It names the same range on every PE.
pub struct Slice<'a, T> {
    gpu: Gpu<'a>,
    address: usize,
    len: usize,
    marker: PhantomData<T>,
}

/// An allocation in the GPU heap. It dereferences to a [`Slice`] of all its elements.
///
/// Dropping it does not communicate, so the memory stays until finalize; [`free`](Self::free) gives it back earlier.
pub struct Array<'a, T>(Slice<'a, T>);

impl<'a> Gpu<'a> {
    /// Allocates `len` zeroed elements, at a multiple of 256 bytes. Every PE calls it, and it is a barrier.
    ///
    /// # Errors
    /// [`OutOfMemory`](Error::OutOfMemory) or [`UnequalSizes`](Error::UnequalSizes), on every PE; the job can go on.
    pub fn alloc<T: Pod>(self, len: usize) -> Result<Array<'a, T>> {
        let address = self.runtime.gpu_allocate(request::<T>(len, 1))? as usize;
        Ok(Array(Slice { gpu: self, address, len, marker: PhantomData }))
    }
}

impl<T: Pod> Array<'_, T> {
    /// Waits for this PE's GPU work, and gives the memory back to the heap. Every PE calls it, and it is a barrier.
    #[track_caller]
    pub fn free(self) {
        self.gpu.runtime.gpu_free(self.address()).or_panic("free");
    }
}

impl<'a, T> Deref for Array<'a, T> {
    type Target = Slice<'a, T>;

    fn deref(&self) -> &Slice<'a, T> {
        &self.0
    }
}

impl<T: Pod> Slice<'_, T> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The address of this PE's first element, for a kernel.
    pub fn as_ptr(&self) -> *mut T {
        self.address as *mut T
    }

    /// Some of the elements.
    ///
    /// # Panics
    /// If `range` does not lie within them.
    #[track_caller]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Slice<'_, T> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len,
        };
        if start > end || end > self.len {
            fail("slice", Error::Invalid(format!("{start}..{end} is not a range of {} elements", self.len)));
        }
        Slice { address: self.address + start * size_of::<T>(), len: end - start, ..*self }
    }

    /// The slice of the one element at `index`, as signals and atomics take.
    #[track_caller]
    pub fn at(&self, index: usize) -> Slice<'_, T> {
        self.slice(index..=index)
    }

    /// A copy of this PE's elements.
    #[track_caller]
    pub fn to_vec(&self) -> Vec<T> {
        let mut values = vec![T::zeroed(); self.len];
        self.gpu.get(&mut values, self, self.gpu.runtime.world().my_pe());
        values
    }

    /// Sets this PE's elements.
    ///
    /// # Panics
    /// If the lengths differ.
    #[track_caller]
    pub fn copy_from_slice(&self, values: &[T]) {
        self.gpu.put(self, values, self.gpu.runtime.world().my_pe());
    }

    pub(super) fn address(&self) -> *mut u8 {
        self.address as *mut u8
    }

    pub(super) fn bytes(&self) -> usize {
        self.len * size_of::<T>()
    }

    #[track_caller]
    pub(super) fn only(&self, routine: &str) -> *mut T {
        expect_len(routine, "the word's slice", self.len, 1);
        self.as_ptr()
    }
}
