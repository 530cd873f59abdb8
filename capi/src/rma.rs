//! Puts and gets.

use std::ffi::c_int;

use bytemuck::Pod;
use oxshmem::raw::{Completion, Strides};

use crate::ctx::CtxHandle;
use crate::routine::Routine;

#[inline(never)]
pub unsafe fn put<T>(
    at: Routine,
    ctx: CtxHandle,
    dest: *mut T,
    source: *const T,
    count: usize,
    pe: c_int,
    by: Completion,
) {
    // SAFETY: the standard's.
    at.check(unsafe { ctx.get(at).put(dest.cast(), source.cast(), at.bytes::<T>(count), pe as usize, by) });
}

#[inline(never)]
pub unsafe fn get<T>(
    at: Routine,
    ctx: CtxHandle,
    dest: *mut T,
    source: *const T,
    count: usize,
    pe: c_int,
    by: Completion,
) {
    // SAFETY: the standard's.
    at.check(unsafe { ctx.get(at).get(dest.cast(), source.cast(), at.bytes::<T>(count), pe as usize, by) });
}

#[inline(never)]
pub unsafe fn p<T: Pod>(at: Routine, ctx: CtxHandle, dest: *mut T, value: T, pe: c_int) {
    // SAFETY: the standard's.
    at.check(unsafe { ctx.get(at).p(dest, value, pe as usize) });
}

#[inline(never)]
pub unsafe fn g<T: Pod>(at: Routine, ctx: CtxHandle, source: *const T, pe: c_int) -> T {
    // SAFETY: the standard's.
    at.check(unsafe { ctx.get(at).g(source, pe as usize) })
}

/// `dst`, `sst`, `bsize` and `nblocks`.
pub struct Blocks(pub isize, pub isize, pub usize, pub usize);

impl Blocks {
    #[inline(always)]
    pub fn strides<T>(self, at: Routine) -> Strides {
        at.check(Strides::of_elements(size_of::<T>(), self.0, self.1, self.2, self.3))
    }
}

#[inline(never)]
pub unsafe fn ibput<T>(at: Routine, ctx: CtxHandle, dest: *mut T, source: *const T, blocks: Blocks, pe: c_int) {
    // SAFETY: the standard's.
    at.check(unsafe { ctx.get(at).put_strided(dest.cast(), source.cast(), &blocks.strides::<T>(at), pe as usize) });
}

#[inline(never)]
pub unsafe fn ibget<T>(at: Routine, ctx: CtxHandle, dest: *mut T, source: *const T, blocks: Blocks, pe: c_int) {
    // SAFETY: the standard's.
    at.check(unsafe { ctx.get(at).get_strided(dest.cast(), source.cast(), &blocks.strides::<T>(at), pe as usize) });
}
