//! Plain slices of symmetric memory, for the time during which no PE can reach it.

use bytemuck::Pod;

use super::array::address;
use super::sealed::Sealed;
use super::{Array, OrPanic, Shmem, end_after_panic};
use crate::team::{Call, Kind};

/// `&mut Array`, or a tuple of them.
pub trait Arrays: Sealed {
    /// The corresponding `&mut [T]`, or a tuple of them.
    type Slices<'s>;

    /// Stands for which allocations these are, on every PE alike.
    #[doc(hidden)]
    fn identity(&self) -> u64;

    /// # Safety
    /// No other PE accesses the arrays during `'s`, which the borrows in `self` outlive.
    #[doc(hidden)]
    unsafe fn slices<'s>(self) -> Self::Slices<'s>;
}

impl<T: Pod> Sealed for &mut Array<'_, T> {}

impl<T: Pod> Arrays for &mut Array<'_, T> {
    type Slices<'s> = &'s mut [T];

    fn identity(&self) -> u64 {
        self.shmem.runtime.world().routes().segments.export(address(self) as usize) as u64
    }

    unsafe fn slices<'s>(self) -> &'s mut [T] {
        // SAFETY: `self` excludes this PE's other threads, and the caller the other PEs.
        unsafe { std::slice::from_raw_parts_mut(address(self).cast(), self.len()) }
    }
}

macro_rules! tuples {
    ($(($($name:ident $index:tt),*))*) => {$(
        impl<$($name: Arrays),*> Sealed for ($($name,)*) {}

        impl<$($name: Arrays),*> Arrays for ($($name,)*) {
            type Slices<'s> = ($($name::Slices<'s>,)*);

            fn identity(&self) -> u64 {
                crate::team::digest([$(self.$index.identity()),*])
            }

            unsafe fn slices<'s>(self) -> Self::Slices<'s> {
                // SAFETY: the caller's.
                unsafe { ($(self.$index.slices(),)*) }
            }
        }
    )*};
}

tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));

impl Shmem {
    /// Lends `work` this PE's copies of `arrays` as plain slices, on which loops vectorize.
    ///
    /// Every PE calls it with the same arrays. It is a barrier before and after `work`; in between, each PE has given up
    /// its only handle to them, so none can put to them or get from them.
    ///
    /// ```
    /// # oxshmem::testing::launch(2, || {
    /// let shmem = oxshmem::init().unwrap();
    /// let (mut x, mut y) = (shmem.alloc::<f64>(4).unwrap(), shmem.alloc::<f64>(4).unwrap());
    /// shmem.compute(&mut x, |x| x.fill(1.5));
    /// shmem.compute((&mut x, &mut y), |(x, y)| y.iter_mut().zip(x).for_each(|(y, x)| *y = 2.0 * *x));
    /// assert_eq!(shmem.g(&y[3], 0), 3.0);
    /// # });
    /// ```
    ///
    /// The slices cannot outlive the call:
    ///
    /// ```compile_fail
    /// let shmem = oxshmem::init().unwrap();
    /// let mut x = shmem.alloc::<f64>(4).unwrap();
    /// let escaped = shmem.compute(&mut x, |x| x);
    /// ```
    #[track_caller]
    pub fn compute<A: Arrays, R>(&self, arrays: A, work: impl for<'s> FnOnce(A::Slices<'s>) -> R) -> R {
        /// A PE that left by unwinding would have its handles back while the others still had their slices.
        struct NoUnwinding;

        impl Drop for NoUnwinding {
            fn drop(&mut self) {
                end_after_panic();
            }
        }

        let (world, identity) = (self.runtime.world(), arrays.identity() as usize);
        world.barrier_as(Call::new(Kind::ComputeStart, identity)).or_panic("compute");
        let guard = (world.n_pes() > 1).then(|| NoUnwinding);
        // SAFETY: the barrier has completed all operations, and shown that every PE has lent these same arrays; none
        // gets them back before the sync below.
        let result = work(unsafe { arrays.slices() });
        world.sync_as(Call::new(Kind::ComputeEnd, identity)).or_panic("compute");
        std::mem::forget(guard);
        result
    }
}
