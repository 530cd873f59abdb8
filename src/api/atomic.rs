//! Blocking atomic operations.

use bytemuck::Pod;

use super::sealed::Sealed;
use super::{Context, OrPanic, Sym};
use crate::mem::{Atomic, AtomicOp};

/// A number of 32 or 64 bits, which can be fetched, set and swapped atomically.
pub trait Word: Pod + Sealed {}

/// An integer of 32 or 64 bits, which has all atomic operations.
pub trait Integer: Word + Ord + std::fmt::Debug {}

macro_rules! words {
    ($($integer:ty),*; $($real:ty),*) => {
        $(impl Sealed for $integer {} impl Word for $integer {} impl Integer for $integer {})*
        $(impl Sealed for $real {} impl Word for $real {})*
    };
}

words!(i32, u32, i64, u64, isize, usize; f32, f64);

macro_rules! updates {
    ($($post:ident, $fetch:ident<$bound:ident>: $op:ident, $fetch_op:ident, $what:literal;)*) => {$(
        #[doc = concat!("Atomically ", $what, " on `pe`. It is complete after the next quiet.")]
        #[inline(always)]
        #[track_caller]
        pub fn $post<T: $bound>(&self, dest: &Sym<T>, value: T, pe: usize) {
            let atomic = Atomic::new(AtomicOp::$op, value);
            // SAFETY: as in `p`.
            unsafe { self.raw.atomic(dest.as_ptr().cast(), atomic, pe) }.or_panic(stringify!($post));
        }

        #[doc = concat!("Atomically ", $what, " on `pe`, and returns the old value.")]
        #[inline(always)]
        #[track_caller]
        pub fn $fetch<T: $bound>(&self, dest: &Sym<T>, value: T, pe: usize) -> T {
            self.fetching(stringify!($fetch), dest, Atomic::new(AtomicOp::$fetch_op, value), pe)
        }
    )*};
}

/// Atomic operations.
///
/// ```
/// # oxshmem::testing::launch(4, || {
/// let shmem = oxshmem::init().unwrap();
/// let next_task = shmem.alloc::<u64>(1).unwrap();
/// let mine = shmem.atomic_fetch_add(&next_task[0], 1, 0);
/// assert_eq!(shmem.world().reduce_value(oxshmem::Or, 1 << mine), 0b1111);
/// # });
/// ```
impl<Threads> Context<'_, Threads> {
    updates! {
        atomic_set, atomic_swap<Word>: Set, Swap, "stores `value` in `dest`";
        atomic_add, atomic_fetch_add<Integer>: Add, Add, "adds `value`, wrapping around, to `dest`";
        atomic_and, atomic_fetch_and<Integer>: And, And, "ands `value` into `dest`";
        atomic_or, atomic_fetch_or<Integer>: Or, Or, "ors `value` into `dest`";
        atomic_xor, atomic_fetch_xor<Integer>: Xor, Xor, "exclusive-ors `value` into `dest`";
    }

    /// Atomically reads `source` on `pe`.
    #[inline(always)]
    #[track_caller]
    pub fn atomic_fetch<T: Word>(&self, source: &Sym<T>, pe: usize) -> T {
        self.fetching("atomic_fetch", source, Atomic::fetch::<T>(), pe)
    }

    /// Atomically stores `value` in `dest` on `pe` if that holds `expected`, and returns the old value.
    #[inline(always)]
    #[track_caller]
    pub fn atomic_compare_swap<T: Integer>(&self, dest: &Sym<T>, expected: T, value: T, pe: usize) -> T {
        self.fetching("atomic_compare_swap", dest, Atomic::compare_swap(expected, value), pe)
    }

    #[inline(always)]
    #[track_caller]
    fn fetching<T: Word>(&self, routine: &str, word: &Sym<T>, atomic: Atomic, pe: usize) -> T {
        // SAFETY: as in `p`.
        unsafe { self.raw.atomic_fetch(word.as_ptr(), atomic, pe) }.or_panic(routine)
    }
}
