//! How a routine reports failure: under the name that the user called, or by its result.

use std::ffi::{CStr, c_char, c_int};
use std::fmt::{Arguments, Display};

use oxshmem::{Error, raw};

use crate::ctx::CtxHandle;

/// A static C string. It takes one register, and costs nothing until it is printed.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Routine(*const c_char);

impl Routine {
    pub const fn new(name: &'static CStr) -> Self {
        Self(name.as_ptr())
    }

    /// Makes this the name under which the thread is reported. Every routine that can wait or poll for another PE calls it.
    #[inline(always)]
    pub fn may_wait(self) -> Self {
        // SAFETY: it came from a static C string.
        unsafe { raw::name_routine(self.0) };
        self
    }

    /// Reports why the routine failed, and ends the job.
    #[cold]
    #[inline(never)]
    pub fn fail(self, cause: impl Display) -> ! {
        raw::fatal(self.name(), &cause)
    }

    /// For a failure that the program hears of and may survive: prints its cause, and gives the standard's result.
    pub fn report<T>(self, result: Result<T, Error>) -> c_int {
        status(result.inspect_err(|cause| eprintln!("{}", raw::message(self.name(), cause))).ok())
    }

    /// Traces a call, which lasts until the result is dropped.
    pub fn trace(self, ctx: Option<CtxHandle>, arguments: Arguments) -> raw::trace::Routine {
        let comma = if arguments.as_str() == Some("") { "" } else { ", " };
        self.may_wait();
        match ctx {
            Some(ctx) => raw::trace::Routine::enter(format_args!("ctx={ctx:?}{comma}{arguments}")),
            None => raw::trace::Routine::enter(arguments),
        }
    }

    fn name(self) -> &'static str {
        // SAFETY: it came from a static C string.
        unsafe { CStr::from_ptr(self.0) }.to_str().unwrap_or_default()
    }

    /// The value, or the end of the job.
    #[inline(always)]
    pub fn check<T>(self, result: Result<T, Error>) -> T {
        match result {
            Ok(value) => value,
            Err(error) => self.fail(error),
        }
    }

    /// The size of `count` elements.
    #[inline(always)]
    pub fn bytes<T>(self, count: usize) -> usize {
        self.check(count.checked_mul(size_of::<T>()).ok_or_else(Error::overflow))
    }
}

/// The standard's result: zero if the routine could be done.
#[inline(always)]
pub fn status<T>(done: Option<T>) -> c_int {
    done.is_none().into()
}
