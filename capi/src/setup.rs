//! The library's start and end, what it holds in between, and the queries about the job.

use std::ffi::{c_char, c_int};
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};
use std::sync::{Arc, Mutex};

use oxshmem::Error;
use oxshmem::raw::{self, Runtime};
use oxshmem_sys::descriptors::hold_closed_streams;
use oxshmem_sys::threads::exit_with_the_last;

use crate::constants::{SHMEM_MAJOR_VERSION, SHMEM_MINOR_VERSION, SHMEM_THREAD_MULTIPLE};
use crate::ctx::Contexts;
use crate::routine::Routine;
use crate::team::Teams;

/// What C handles point to, between init and the last finalize.
pub struct Library {
    pub contexts: Contexts,
    pub teams: Teams,
    pub runtime: Arc<Runtime>,
}

/// In a static link this lies among the program's variables, which other PEs write. It keeps out of their cache lines.
#[repr(align(128))]
struct Current(AtomicPtr<Library>);

static CURRENT: Current = Current(AtomicPtr::new(ptr::null_mut()));
static STARTING_OR_STOPPING: Mutex<()> = Mutex::new(());

// Relaxed on both: they guard no data.
static HAS_RUN: AtomicBool = AtomicBool::new(false);
/// This process is a forked child, or is ending the job: no other PE will join it in a collective.
static LEAVING: AtomicBool = AtomicBool::new(false);

/// Runs when the library is loaded, because `MPI_Init` or the program may start threads before `shmem_init`.
#[used]
#[unsafe(link_section = ".init_array.00101")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn in_child() {
        LEAVING.store(HAS_RUN.load(Ordering::Relaxed), Ordering::Relaxed);
    }
    extern "C" fn loaded() {
        hold_closed_streams();
        exit_with_the_last();
        raw::share_statics();
        // SAFETY: the handler only stores to an atomic. It runs after the one just registered, and so in the child's
        // own copy of the statics.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    }
    loaded
};

/// The running library. The standard forbids a call that overlaps the last finalize, which ends this borrow.
#[inline(always)]
pub fn library<'a>(at: Routine) -> &'a Library {
    // Acquire: pairs with the Release in `start`.
    // SAFETY: the pointer is null or came from a live box.
    at.check(unsafe { CURRENT.0.load(Ordering::Acquire).as_ref() }.ok_or(()).map_err(|()| Error::NotInitialized))
}

/// The library, for a routine that releases something; `None` if it has all been released, or this process is
/// leaving. Destructors and garbage collectors make such calls, too late or in the wrong process.
pub fn library_unless_gone<'a>(at: Routine) -> Option<&'a Library> {
    let gone = LEAVING.load(Ordering::Relaxed) || (HAS_RUN.load(Ordering::Relaxed) && !Runtime::is_running());
    (!gone).then(|| library(at))
}

/// Starts the library with the runtime that `init` gives, which may be the one that is running.
pub fn start(at: Routine, init: impl FnOnce() -> Result<Arc<Runtime>, Error>) {
    // The reference makes a static link include the constructor.
    std::hint::black_box(&CONSTRUCTOR);
    let _guard = STARTING_OR_STOPPING.lock();
    hold_closed_streams();
    // A child that was forked before init has statics of its own again.
    raw::share_statics();
    let runtime = at.may_wait().check(init());
    // Relaxed: it is written only under the lock.
    if CURRENT.0.load(Ordering::Relaxed).is_null() {
        let library = Library { contexts: Contexts::start(&runtime), teams: Teams::default(), runtime };
        // Release: pairs with the Acquire in `library`.
        CURRENT.0.store(Box::into_raw(Box::new(library)), Ordering::Release);
        HAS_RUN.store(true, Ordering::Relaxed);
    }
}

pub fn init(at: Routine) {
    start(at, Runtime::init);
}

pub unsafe fn init_thread(at: Routine, provided: *mut c_int) -> c_int {
    init(at);
    // SAFETY: the standard's.
    if let Some(provided) = unsafe { provided.as_mut() } {
        *provided = SHMEM_THREAD_MULTIPLE;
    }
    0
}

pub fn start_pes(at: Routine) {
    if !is_initialized() {
        init(at);
    }
}

pub fn finalize(at: Routine) {
    if library_unless_gone(at.may_wait()).is_none() {
        return;
    }
    let _guard = STARTING_OR_STOPPING.lock();
    if at.check(Runtime::finalize()) {
        // Relaxed: it is written only under the lock.
        // SAFETY: `start` boxed it, and the program has made its last call.
        drop(unsafe { Box::from_raw(CURRENT.0.swap(ptr::null_mut(), Ordering::Relaxed)) });
    }
}

pub fn global_exit(status: c_int) -> ! {
    unsafe extern "C" {
        fn __cxa_finalize(object: *mut libc::c_void);
    }
    LEAVING.store(true, Ordering::Relaxed);
    // SAFETY: with a null object it runs every exit handler and static destructor once, as `exit` would.
    raw::exit_job(status, || unsafe { __cxa_finalize(ptr::null_mut()) })
}

pub fn is_initialized() -> bool {
    // Acquire: as in `library`.
    !CURRENT.0.load(Ordering::Acquire).is_null() && Runtime::is_running()
}

pub fn my_pe(at: Routine) -> c_int {
    library(at).runtime.world().my_pe() as c_int
}

pub fn n_pes(at: Routine) -> c_int {
    library(at).runtime.world().n_pes() as c_int
}

pub fn pe_accessible(at: Routine, pe: c_int) -> c_int {
    library(at).runtime.shares_statics_with(pe as usize).into()
}

pub unsafe fn version(major: *mut c_int, minor: *mut c_int) {
    // SAFETY: the standard's.
    unsafe { (*major, *minor) = (SHMEM_MAJOR_VERSION, SHMEM_MINOR_VERSION) };
}

pub unsafe fn name(name: *mut c_char) {
    const NAME: &str = concat!("oxshmem ", env!("CARGO_PKG_VERSION"), "\0");
    // SAFETY: the standard's: there is room for `SHMEM_MAX_NAME_LEN` bytes.
    unsafe { name.copy_from_nonoverlapping(NAME.as_ptr().cast(), NAME.len()) };
}
