//! Waits and tests.

use std::ffi::c_int;
use std::fmt::Debug;
use std::slice;

use bytemuck::Pod;
use oxshmem::Cmp;
use oxshmem::raw::{Comparands, WaitSet};

use crate::constants::{SHMEM_CMP_EQ, SHMEM_CMP_GE, SHMEM_CMP_GT, SHMEM_CMP_LE, SHMEM_CMP_LT, SHMEM_CMP_NE};
use crate::ctx::CtxHandle;
use crate::routine::Routine;

/// What the "any" routines return for no element.
const SIZE_MAX: usize = usize::MAX;

#[inline]
pub fn comparison(at: Routine, cmp: c_int) -> Cmp {
    match cmp {
        SHMEM_CMP_EQ => Cmp::Eq,
        SHMEM_CMP_NE => Cmp::Ne,
        SHMEM_CMP_GT => Cmp::Gt,
        SHMEM_CMP_GE => Cmp::Ge,
        SHMEM_CMP_LT => Cmp::Lt,
        SHMEM_CMP_LE => Cmp::Le,
        _ => at.fail(format_args!("cmp {cmp} is not one of the SHMEM_CMP_ constants.")),
    }
}

#[inline(never)]
pub unsafe fn until<T: Pod + PartialOrd + Debug>(at: Routine, ivar: *const T, cmp: c_int, value: T) -> T {
    // SAFETY: the standard's.
    at.check(unsafe { CtxHandle::DEFAULT.get(at.may_wait()) }.wait_until(ivar, comparison(at, cmp), value))
}

#[inline(never)]
pub unsafe fn test<T: Pod + PartialOrd + Debug>(at: Routine, ivar: *const T, cmp: c_int, value: T) -> c_int {
    // SAFETY: the standard's.
    at.check(unsafe { CtxHandle::DEFAULT.get(at.may_wait()) }.test(ivar, comparison(at, cmp), value)).into()
}

/// `cmp_value` or `cmp_values`.
pub enum Values<T> {
    Same(T),
    Each(*const T),
}

/// `ivars`, `nelems`, `status`, `cmp` and the values.
pub struct Ivars<T>(pub *const T, pub usize, pub *const c_int, pub c_int, pub Values<T>);

impl<T: Pod + PartialOrd + Debug> Ivars<T> {
    #[inline]
    unsafe fn set<'a>(self, at: Routine) -> WaitSet<'a, T> {
        let Self(ivars, count, status, cmp, values) = self;
        // SAFETY: the standard's.
        unsafe {
            let values = match values {
                Values::Same(value) => Comparands::One(value),
                Values::Each(values) if values.is_null() && count > 0 => at.fail("cmp_values is NULL."),
                Values::Each(values) => Comparands::Each(array(values, count)),
            };
            let set = CtxHandle::DEFAULT.get(at.may_wait()).wait_set(ivars, count, comparison(at, cmp), values);
            at.check(set).excluding(array(status, count))
        }
    }
}

/// Empty if `start` is null.
unsafe fn array<'a, T>(start: *const T, count: usize) -> &'a [T] {
    // SAFETY: the standard's.
    if start.is_null() { &[] } else { unsafe { slice::from_raw_parts(start, count) } }
}

/// Lists indices in the caller's array.
unsafe fn list(mut next: *mut usize) -> impl FnMut(usize) {
    // SAFETY: the standard's: there is room for an index of each variable.
    move |index| unsafe {
        next.write(index);
        next = next.add(1);
    }
}

#[inline(never)]
pub unsafe fn wait_until_all<T: Pod + PartialOrd + Debug>(at: Routine, ivars: Ivars<T>) {
    // SAFETY: the standard's.
    at.check(unsafe { ivars.set(at) }.wait_all());
}

#[inline(never)]
pub unsafe fn wait_until_any<T: Pod + PartialOrd + Debug>(at: Routine, ivars: Ivars<T>) -> usize {
    // SAFETY: the standard's.
    at.check(unsafe { ivars.set(at) }.wait_any()).unwrap_or(SIZE_MAX)
}

#[inline(never)]
pub unsafe fn wait_until_some<T: Pod + PartialOrd + Debug>(at: Routine, indices: *mut usize, ivars: Ivars<T>) -> usize {
    // SAFETY: the standard's.
    at.check(unsafe { ivars.set(at).wait_some(list(indices)) })
}

#[inline(never)]
pub unsafe fn test_all<T: Pod + PartialOrd + Debug>(at: Routine, ivars: Ivars<T>) -> c_int {
    // SAFETY: the standard's.
    at.check(unsafe { ivars.set(at) }.test_all()).into()
}

#[inline(never)]
pub unsafe fn test_any<T: Pod + PartialOrd + Debug>(at: Routine, ivars: Ivars<T>) -> usize {
    // SAFETY: the standard's.
    at.check(unsafe { ivars.set(at) }.test_any()).unwrap_or(SIZE_MAX)
}

#[inline(never)]
pub unsafe fn test_some<T: Pod + PartialOrd + Debug>(at: Routine, indices: *mut usize, ivars: Ivars<T>) -> usize {
    // SAFETY: the standard's.
    at.check(unsafe { ivars.set(at).test_some(list(indices)) })
}
