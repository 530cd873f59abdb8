//! Atomic operations. Each operation is a type, so that it gets a body of its own with no choice left in it.

use std::ffi::c_int;

use bytemuck::Pod;
use oxshmem::raw::{Atomic, AtomicOp};

use crate::ctx::CtxHandle;
use crate::routine::Routine;

/// An operation on a word of type `T`, with its operands.
pub trait Operation<T> {
    fn atomic(self) -> Atomic;
}

pub struct Fetch;

impl<T: Pod> Operation<T> for Fetch {
    fn atomic(self) -> Atomic {
        Atomic::fetch::<T>()
    }
}

/// `cond` and `value`.
pub struct CompareSwap<T>(pub T, pub T);

impl<T: Pod> Operation<T> for CompareSwap<T> {
    fn atomic(self) -> Atomic {
        Atomic::compare_swap(self.0, self.1)
    }
}

macro_rules! with_one_operand {
    ($($name:ident)*) => {$(
        pub struct $name<T>(pub T);

        impl<T: Pod> Operation<T> for $name<T> {
            fn atomic(self) -> Atomic {
                Atomic::new(AtomicOp::$name, self.0)
            }
        }
    )*};
}

with_one_operand!(Set Swap Add And Or Xor);

#[inline(never)]
pub unsafe fn update<T>(at: Routine, ctx: CtxHandle, word: *mut T, operation: impl Operation<T>, pe: c_int) {
    // SAFETY: the standard's.
    at.check(unsafe { ctx.get(at).atomic(word.cast(), operation.atomic(), pe as usize) });
}

#[inline(never)]
pub unsafe fn fetch<T: Pod>(at: Routine, ctx: CtxHandle, word: *const T, operation: impl Operation<T>, pe: c_int) -> T {
    // SAFETY: the standard's.
    at.check(unsafe { ctx.get(at).atomic_fetch(word.cast_mut(), operation.atomic(), pe as usize) })
}

#[inline(never)]
pub unsafe fn fetch_nbi<T>(
    at: Routine,
    ctx: CtxHandle,
    old: *mut T,
    word: *const T,
    operation: impl Operation<T>,
    pe: c_int,
) {
    // SAFETY: the standard's.
    at.check(unsafe { ctx.get(at).atomic_fetch_nbi(old.cast(), word as *mut u8, operation.atomic(), pe as usize) });
}
