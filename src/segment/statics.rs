//! When the executable's static variables can safely be made symmetric.

use std::sync::OnceLock;

use oxshmem_sys::program::Program;
use oxshmem_sys::statics::SharedStatics;

use crate::error::{Error, Result};

/// Why the attempt to share the statics failed, if there was one.
static FAILURE: OnceLock<String> = OnceLock::new();

/// Makes the executable's static variables symmetric, unless they are already. The C library calls this when it is
/// loaded, which is before `MPI_Init` or the program starts any thread.
///
/// Loaded late into a process that has threads, it leaves them alone, since a write made during the move would be lost.
/// Only a call that names a static then fails.
pub fn share_statics() {
    let shared = SharedStatics::get();
    if shared.is_some_and(SharedStatics::is_open) {
        return;
    }
    let program = Program::this();
    let linked =
        || program.contains(share_statics as *const () as usize, 0) || program.has_global_symbol(c"pshmem_init");
    let alone = || std::fs::read_dir("/proc/self/task").is_ok_and(|threads| threads.count() == 1);
    // If they were shared and the program has closed the file, it is running, and so may have threads.
    let failure = if (shared.is_none() && linked()) || alone() {
        // SAFETY: there is no other thread, or the program has not started: only another library's constructor can have
        // made threads, and those have no business with the program's variables yet.
        unsafe { SharedStatics::share() }.err().map(|error| error.to_string())
    } else {
        Some("the library was loaded after threads had started".into())
    };
    if let Some(failure) = failure {
        let _ = FAILURE.set(failure);
    }
}

/// The statics, if they are symmetric.
pub(super) fn shared() -> Result<Option<&'static SharedStatics>> {
    match SharedStatics::get() {
        Some(statics) if !statics.is_open() => Err(Error::Invalid(
            "the program has closed the descriptor through which its static variables are shared, as closefrom does. \
             Call shmem_init before starting threads, or leave that descriptor open"
                .into(),
        )),
        statics => Ok(statics),
    }
}

/// Completes "dest 0x1234 is ..." for a static that is not shared.
pub(super) fn why_private() -> String {
    match FAILURE.get() {
        Some(failure) => format!("a static that could not be shared ({failure})"),
        None => "a static of a program that does not link the C library".into(),
    }
}
