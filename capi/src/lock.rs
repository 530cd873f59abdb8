//! Locks.

use std::ffi::{c_int, c_long};

use crate::ctx::CtxHandle;
use crate::routine::Routine;

pub unsafe fn set(at: Routine, lock: *mut c_long) {
    // SAFETY: the standard's.
    at.check(unsafe { CtxHandle::DEFAULT.get(at.may_wait()).set_lock(lock) });
}

/// Zero means that the lock was taken.
pub unsafe fn test(at: Routine, lock: *mut c_long) -> c_int {
    // SAFETY: the standard's.
    (!at.check(unsafe { CtxHandle::DEFAULT.get(at.may_wait()).test_lock(lock) })).into()
}

pub unsafe fn clear(at: Routine, lock: *mut c_long) {
    // SAFETY: the standard's.
    at.check(unsafe { CtxHandle::DEFAULT.get(at.may_wait()).clear_lock(lock) });
}
