//! Which C routine a thread is in: the name under which its long waits and its traced operations are reported.

use std::cell::Cell;
use std::ffi::{CStr, c_char};

// A C string, since that is one store.
thread_local!(static NAME: Cell<*const c_char> = const { Cell::new(std::ptr::null()) });

/// Names the routine that this thread is in from now on.
///
/// # Safety
/// `name` is a C string that lives for ever.
#[inline(always)]
pub unsafe fn name_routine(name: *const c_char) {
    NAME.set(name);
}

pub(crate) fn forget() {
    NAME.set(std::ptr::null());
}

/// `None` for a call from Rust.
pub(crate) fn name() -> Option<&'static str> {
    // SAFETY: `name_routine` was given a lasting C string.
    Some(NAME.get()).filter(|name| !name.is_null()).and_then(|name| unsafe { CStr::from_ptr(name) }.to_str().ok())
}
