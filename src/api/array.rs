//! Symmetric memory as Rust sees it.

use std::cell::UnsafeCell;
use std::fmt;
use std::ops::Deref;
use std::ptr::slice_from_raw_parts;

use bytemuck::Pod;

use super::sealed::Sealed;
use super::{OrPanic, Shmem, expect_len};
use crate::error::Result;
use crate::mem;
use crate::runtime::Request;

/// One element of symmetric memory, which another PE may write at any moment.
///
/// A reference to it names that element on every PE, and a slice of them names a range. [`get`](Self::get) and
/// [`set`](Self::set) reach this PE's own copy. A naturally aligned value of up to 8 bytes is read and written whole; a
/// larger one that races with a put may mix old and new bytes.
#[repr(transparent)]
pub struct Sym<T>(UnsafeCell<T>);

// SAFETY: every access is atomic or opaque to the compiler, and any bytes are a valid `Pod`.
unsafe impl<T: Pod> Sync for Sym<T> {}

impl<T: Pod> Sym<T> {
    /// This PE's value.
    #[inline]
    pub fn get(&self) -> T {
        // SAFETY: a reference is aligned and valid.
        unsafe { mem::load(self.as_ptr()) }
    }

    /// Sets this PE's value.
    #[inline]
    pub fn set(&self, value: T) {
        // SAFETY: a reference is aligned and valid, and the value is in a cell.
        unsafe { mem::store(self.as_ptr(), value) }
    }

    /// The symmetric address.
    #[inline]
    pub fn as_ptr(&self) -> *mut T {
        self.0.get()
    }
}

impl<T: Pod + fmt::Debug> fmt::Debug for Sym<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}

/// The address of a symmetric slice.
#[inline(always)]
pub(super) fn address<T>(slice: &[Sym<T>]) -> *mut u8 {
    slice.as_ptr().cast_mut().cast()
}

/// What a put can copy from: private or symmetric elements.
pub trait Source<T>: Sealed {
    #[doc(hidden)]
    fn elements(&self) -> *const [T];
}

macro_rules! sources {
    ($([$($generics:tt)*] $type:ty),*) => {$(
        impl<$($generics)*> Sealed for $type {}

        impl<$($generics)*> Source<T> for $type {
            #[inline(always)]
            fn elements(&self) -> *const [T] {
                slice_from_raw_parts(self.as_ptr().cast(), self.len())
            }
        }
    )*};
}

sources!([T: Pod] [T], [T: Pod, const N: usize] [T; N], [T: Pod] Vec<T>, [T: Pod] [Sym<T>], [T: Pod] Array<'_, T>);

/// An allocation in the symmetric heap: the same number of elements on every PE. It dereferences to a slice of [`Sym`].
///
/// Dropping it does not communicate, so the memory stays until finalize; [`free`](Self::free) gives it back earlier.
pub struct Array<'a, T> {
    pub(super) shmem: &'a Shmem,
    /// Not a reference, which would claim that the elements are valid all through `free`.
    elements: *const [Sym<T>],
    align: usize,
}

// SAFETY: an array is in effect a shared reference to cells that any thread may use.
unsafe impl<T: Pod> Send for Array<'_, T> {}
// SAFETY: as above.
unsafe impl<T: Pod> Sync for Array<'_, T> {}

impl Shmem {
    /// Allocates `len` zeroed elements. Every PE calls it with the same length, and it is a barrier.
    ///
    /// # Errors
    /// [`OutOfMemory`](crate::Error::OutOfMemory) or [`UnequalSizes`](crate::Error::UnequalSizes), on every PE; the job
    /// can go on.
    ///
    /// ```
    /// # oxshmem::testing::launch(2, || {
    /// let shmem = oxshmem::init().unwrap();
    /// let counts = shmem.alloc::<u32>(3).unwrap();
    /// counts[1].set(7);
    /// assert_eq!(counts.to_vec(), [0, 7, 0]);
    /// assert!(shmem.alloc::<u8>(1 << 60).is_err());
    /// counts.free();
    /// # });
    /// ```
    pub fn alloc<T: Pod>(&self, len: usize) -> Result<Array<'_, T>> {
        self.alloc_aligned(len, 1)
    }

    /// The same, at a multiple of `align`: a power of two up to 1 GiB.
    pub fn alloc_aligned<T: Pod>(&self, len: usize, align: usize) -> Result<Array<'_, T>> {
        let start = self.runtime.allocate(request::<T>(len, align))?;
        Ok(Array { shmem: self, elements: slice_from_raw_parts(start.cast(), len), align })
    }
}

pub(super) fn request<T>(len: usize, align: usize) -> Request {
    let align = if align.is_power_of_two() { align.max(align_of::<T>()) } else { align };
    Request { size: len.saturating_mul(size_of::<T>()), align, zeroed: true, exact: true }
}

impl<T: Pod> Array<'_, T> {
    /// A copy of this PE's elements.
    pub fn to_vec(&self) -> Vec<T> {
        let mut values = vec![T::zeroed(); self.len()];
        // SAFETY: both have that many bytes.
        unsafe { mem::copy(values.as_mut_ptr().cast(), address(self), size_of_val(&**self)) };
        values
    }

    /// Sets this PE's elements.
    ///
    /// # Panics
    /// If the lengths differ.
    #[track_caller]
    pub fn copy_from_slice(&self, values: &[T]) {
        expect_len("copy_from_slice", "the source", values.len(), self.len());
        // SAFETY: both have that many bytes.
        unsafe { mem::copy(address(self), values.as_ptr().cast(), size_of_val(values)) };
    }

    /// Changes the length, keeping the elements and the alignment, and zeroing new ones.
    /// Every PE calls it, and it is a barrier.
    ///
    /// # Errors
    /// As for [`Shmem::alloc`]; the array is then unchanged.
    pub fn resize(&mut self, len: usize) -> Result<()> {
        let (kept, request) = (size_of_val(&**self), Request { zeroed: false, ..request::<T>(len, self.align) });
        // SAFETY: `&mut self` on every PE shows that nobody uses the block; the new one has `request.size` bytes.
        unsafe {
            let start = self.shmem.runtime.reallocate(address(self), request)?;
            start.wrapping_add(kept).write_bytes(0, request.size.saturating_sub(kept));
            self.elements = slice_from_raw_parts(start.cast(), len);
        }
        self.shmem.runtime.world().sync()
    }

    /// Gives the memory back. Every PE calls it on the same array, and it is a barrier.
    #[track_caller]
    pub fn free(self) {
        // SAFETY: this was the only handle, and the barrier shows that every PE has given up its own.
        unsafe { self.shmem.runtime.free(address(&self)) }.or_panic("free");
    }
}

impl<T> Deref for Array<'_, T> {
    type Target = [Sym<T>];

    #[inline]
    fn deref(&self) -> &[Sym<T>] {
        // SAFETY: the block holds the elements until it is freed, which takes the array, or until finalize, which takes
        // the `Shmem` that it borrows.
        unsafe { &*self.elements }
    }
}

impl<T: Pod + fmt::Debug> fmt::Debug for Array<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}
