//! The process's one runtime: nested and repeated init and finalize, and the finalize that `exit(0)` implies.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError, mpsc};

use oxshmem_bootstrap::Bootstrap;
use oxshmem_sys::process::spawn_helper;

use super::Runtime;
use crate::error::{Error, Result, fatal, message};
use crate::settings::Environment;

struct Process {
    /// Kept after finalize, because a launcher can be joined only once.
    bootstrap: Option<Bootstrap>,
    runtime: Option<Arc<Runtime>>,
    /// The inits that have not been finalized.
    depth: usize,
}

static PROCESS: Mutex<Process> = Mutex::new(Process { bootstrap: None, runtime: None, depth: 0 });

/// The process that is a PE now, or 0. A forked child inherits the number, and so can tell that it is not that PE.
/// Relaxed throughout: it is written under the lock, and guards no data.
static RUNNING_IN: AtomicU32 = AtomicU32::new(0);

impl Runtime {
    /// Joins the job that the launcher started, or makes a job of one PE. If the library is running, this only counts.
    pub fn init() -> Result<Arc<Self>> {
        Self::init_or_count(|kept| kept.map_or_else(|| Ok(Bootstrap::from_env()?), Ok))
    }

    /// Starts the library among the processes that `join` brings together. It must not be running.
    pub fn init_with(join: impl FnOnce() -> oxshmem_bootstrap::Result<Bootstrap>) -> Result<Arc<Self>> {
        if Self::is_running() {
            return Err(Error::Invalid("the library is already initialized".into()));
        }
        Self::init_or_count(|_| Ok(join()?))
    }

    /// Undoes one init, with a barrier. Returns whether that was the last, and the library has stopped.
    pub fn finalize() -> Result<bool> {
        if is_forked_child() {
            return Ok(false);
        }
        let mut process = lock();
        let runtime = process.runtime.clone().ok_or(Error::NotInitialized)?;
        if process.depth == 1 {
            return process.stop().map(|_| true);
        }
        process.depth -= 1;
        drop(process);
        runtime.world.barrier().map(|()| false)
    }

    /// Whether an init has not been finalized yet. This never blocks.
    pub fn is_running() -> bool {
        RUNNING_IN.load(Ordering::Relaxed) != 0
    }

    fn init_or_count(bootstrap: impl FnOnce(Option<Bootstrap>) -> Result<Bootstrap>) -> Result<Arc<Self>> {
        if is_forked_child() {
            return Err(Error::Invalid("this process is a forked child of a PE, and cannot join the job".into()));
        }
        let mut process = lock();
        let runtime = match process.runtime.clone() {
            Some(runtime) => runtime,
            None => {
                let _watch = watch_start()?;
                let bootstrap = bootstrap(process.bootstrap.take())?;
                let runtime = Arc::new(Self::start(process.bootstrap.insert(bootstrap))?);
                RUNNING_IN.store(std::process::id(), Ordering::Relaxed);
                watch_exit();
                process.runtime.insert(runtime).clone()
            }
        };
        process.depth += 1;
        Ok(runtime)
    }
}

impl Process {
    /// Stops the library. Its memory stays until the result is dropped.
    fn stop(&mut self) -> Result<Arc<Runtime>> {
        let (runtime, bootstrap) = self.runtime.take().zip(self.bootstrap.as_mut()).ok_or(Error::NotInitialized)?;
        self.depth = 0;
        RUNNING_IN.store(0, Ordering::Relaxed);
        runtime.stop(bootstrap).map(|()| runtime)
    }
}

/// Holds a start to `OXSHMEM_TIMEOUT` until the result is dropped. Its waits are the launcher's, which report nothing.
fn watch_start() -> Result<Option<mpsc::Sender<()>>> {
    // A bad setting is reported once the PEs have met, so that only one of them prints it.
    let Some(limit) = Environment::of_process().settings().ok().and_then(|it| it.patience.timeout) else {
        return Ok(None);
    };
    let (sender, receiver) = mpsc::channel();
    let watch = move || {
        if receiver.recv_timeout(limit) == Err(mpsc::RecvTimeoutError::Timeout) {
            let text = format!("the start has taken {limit:?} (OXSHMEM_TIMEOUT). Has every PE called shmem_init?");
            oxshmem_bootstrap::end_job(124, Some(&message("shmem_init", &text)));
        }
    };
    spawn_helper("start", watch).map(|_| Some(sender)).map_err(Error::system("start a thread"))
}

/// Lends the bootstrap, for set-up that follows init. Every PE calls it at the same point.
pub(super) fn with_bootstrap<T>(exchange: impl FnOnce(&mut Bootstrap) -> Result<T>) -> Result<T> {
    exchange(lock().bootstrap.as_mut().ok_or(Error::NotInitialized)?)
}

fn lock() -> MutexGuard<'static, Process> {
    PROCESS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn is_forked_child() -> bool {
    ![0, std::process::id()].contains(&RUNNING_IN.load(Ordering::Relaxed))
}

unsafe extern "C" {
    pub(super) fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// Only an exit handler learns the status, but it runs too early: the program's own handlers and static destructors may
/// still use the library. An ELF destructor runs after all of those; but before the handler, if a shared library's
/// constructor called init. So whichever of the two comes second finalizes, and the handler counts only for status 0.
fn watch_exit() {
    extern "C" fn note_status(status: c_int, _: *mut c_void) {
        match status & 0xff {
            0 => finalize_implicitly(),
            status if Runtime::is_running() => oxshmem_bootstrap::announce_exit(status),
            _ => {}
        }
    }

    extern "C" fn finalize_implicitly() {
        // Relaxed: the exiting thread makes both calls.
        static CALLED: AtomicBool = AtomicBool::new(false);
        if CALLED.swap(true, Ordering::Relaxed) && Runtime::is_running() && !is_forked_child() {
            // Other threads may still be running, so the memory stays.
            std::mem::forget(lock().stop().unwrap_or_else(|error| fatal("exit", &error)));
        }
    }

    #[used]
    #[unsafe(link_section = ".fini_array.00101")]
    static DESTRUCTOR: extern "C" fn() = finalize_implicitly;

    static REGISTERED: Once = Once::new();
    REGISTERED.call_once(|| {
        // The reference makes a static link include the destructor.
        std::hint::black_box(&DESTRUCTOR);
        // SAFETY: the handler ignores its argument.
        unsafe { on_exit(note_status, std::ptr::null_mut()) };
    });
}
