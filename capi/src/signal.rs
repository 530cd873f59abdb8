//! Signals, with a put and without.

use std::ffi::c_int;

use oxshmem::SignalOp;
use oxshmem::raw::Completion;

use crate::constants::{SHMEM_SIGNAL_ADD, SHMEM_SIGNAL_SET};
use crate::ctx::CtxHandle;
use crate::routine::Routine;

/// `dest`, `source` and `nelems`.
pub struct Payload<T>(pub *mut T, pub *const T, pub usize);

/// `sig_addr`, `signal` and `sig_op`.
pub struct Signal(pub *mut u64, pub u64, pub c_int);

impl Signal {
    #[inline]
    pub fn update(self, at: Routine) -> (*mut u64, SignalOp) {
        match self {
            Self(word, value, SHMEM_SIGNAL_SET) => (word, SignalOp::Set(value)),
            Self(word, value, SHMEM_SIGNAL_ADD) => (word, SignalOp::Add(value)),
            Self(.., op) => at.fail(format_args!("sig_op {op} is neither SHMEM_SIGNAL_SET nor SHMEM_SIGNAL_ADD.")),
        }
    }
}

#[inline(never)]
pub unsafe fn put<T>(at: Routine, ctx: CtxHandle, payload: Payload<T>, signal: Signal, pe: c_int, by: Completion) {
    let (dest, source, len) = (payload.0.cast(), payload.1.cast(), at.bytes::<T>(payload.2));
    // SAFETY: the standard's.
    at.check(unsafe { ctx.get(at).put_signal(dest, source, len, signal.update(at), pe as usize, by) });
}

#[inline]
pub unsafe fn update(at: Routine, ctx: CtxHandle, word: *mut u64, update: SignalOp, pe: c_int) {
    // SAFETY: the standard's.
    at.check(unsafe { ctx.get(at).signal(word, update, pe as usize) });
}

pub unsafe fn fetch(at: Routine, word: *const u64) -> u64 {
    // SAFETY: the standard's.
    at.check(unsafe { CtxHandle::DEFAULT.get(at) }.signal_fetch(word))
}
