//! RDMA devices through libibverbs and libmlx5, loaded at run time: what is needed to hand a send ring to a GPU.
//!
//! A [`Port`] opens as a [`Domain`], which makes [`Region`]s and [`QueuePair`]s. Each keeps its domain alive.

mod abi;
mod domain;
mod mlx5;
mod pair;
mod plain;
mod ports;

use std::ffi::{CStr, c_char, c_int};
use std::io;

pub use domain::{Domain, Region};
pub use mlx5::Ring;
pub use pair::{Endpoint, QueuePair};
pub use plain::{Place, Request};
pub use ports::{Device, Gid, Port, devices};

/// An object of libibverbs, and the function that frees it.
struct Owned<T>(*mut T, unsafe extern "C" fn(*mut T) -> c_int);

// SAFETY: libibverbs' objects may be used from any thread, and from several at once.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// Takes what `function` has just returned.
    fn new(function: &str, object: *mut T, free: unsafe extern "C" fn(*mut T) -> c_int) -> io::Result<Self> {
        if object.is_null() { Err(failure(function, io::Error::last_os_error())) } else { Ok(Self(object, free)) }
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the object is ours, and its owner has dropped those that depend on it.
        unsafe { (self.1)(self.0) };
    }
}

fn failure(function: &str, cause: io::Error) -> io::Error {
    let hint = if cause.kind() == io::ErrorKind::OutOfMemory { " (check `ulimit -l`)" } else { "" };
    io::Error::new(cause.kind(), format!("{function} failed: {cause}{hint}"))
}

/// For the functions that return an `errno`.
fn check(function: &str, errno: c_int) -> io::Result<()> {
    if errno == 0 { Ok(()) } else { Err(failure(function, io::Error::from_raw_os_error(errno))) }
}

/// # Safety
/// `text` is a C string.
unsafe fn text(text: *const c_char) -> String {
    // SAFETY: the caller's.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}
