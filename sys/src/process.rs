//! This process as a whole: its helper threads, its C streams, its MPI library and its end.

use std::ffi::{CStr, c_int};
use std::{io, ptr, thread};

use libloading::os::unix::Library;
use nix::errno::Errno;
use nix::sys::signal::{SigSet, SigmaskHow};

/// Bytes from the kernel's generator, fit for secrets.
pub fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    // SAFETY: the call writes at most `N` bytes, which `bytes` holds.
    Errno::result(unsafe { libc::getentropy(bytes.as_mut_ptr().cast(), N) })?;
    Ok(bytes)
}

/// Starts a thread with every signal blocked, so that the application's signals still reach its own threads.
///
/// It must never end an application's wait by itself, since the search for a deadlock leaves it out.
pub fn spawn_helper<T: Send + 'static>(
    name: &str,
    body: impl FnOnce() -> T + Send + 'static,
) -> io::Result<thread::JoinHandle<T>> {
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let thread = thread::Builder::new().name(format!("{}{name}", crate::threads::OURS)).spawn(body);
    mask.thread_set_mask()?;
    thread
}

/// Flushes C's `stdout`, waiting for its lock.
pub fn flush_c_stdout() {
    unsafe extern "C" {
        static mut stdout: *mut libc::FILE;
    }
    // SAFETY: the C library keeps its standard streams allocated, even once closed, and locks them itself.
    unsafe { libc::fflush(stdout) };
}

/// Flushes every C stream, waiting for each one's lock: a thread blocked in a read holds its stream's.
pub fn flush_c_streams() {
    // SAFETY: a null stream is defined to mean all of them.
    unsafe { libc::fflush(ptr::null_mut()) };
}

/// Ends the process at once, without exit handlers or destructors.
pub fn exit_now(status: i32) -> ! {
    // SAFETY: `_exit` has no precondition.
    unsafe { libc::_exit(status) }
}

/// Has `handler` called when the process exits normally.
pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: `handler` is a function for the whole life of this code, and takes no argument.
    unsafe { libc::atexit(handler) };
}

/// Whether the program or one of its libraries exports `name`.
pub fn has_symbol(name: &CStr) -> bool {
    // SAFETY: the address is not used.
    unsafe { Library::this().get::<*const u8>(name) }.is_ok()
}

/// How far an MPI library in this process has got.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mpi {
    /// There is none, or `MPI_Init` has not been called.
    Unused,
    /// Between `MPI_Init` and `MPI_Finalize`.
    Running,
    /// After `MPI_Finalize`.
    Finalized,
}

/// Asks whichever MPI library the application has loaded, without linking to any.
pub fn mpi_state() -> Mpi {
    let ask = |name: &CStr| {
        let mut flag = 0;
        // SAFETY: the MPI standard gives both routines this type, and allows them at any time on any thread.
        unsafe {
            let routine = Library::this().get::<unsafe extern "C" fn(*mut c_int) -> c_int>(name);
            routine.is_ok_and(|routine| routine(&mut flag) == 0) && flag != 0
        }
    };
    match (ask(c"PMPI_Initialized"), ask(c"PMPI_Finalized")) {
        (_, true) => Mpi::Finalized,
        (true, _) => Mpi::Running,
        _ => Mpi::Unused,
    }
}
