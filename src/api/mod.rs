//! The safe interface.

mod array;
mod atomic;
mod compute;
mod context;
pub mod gpu;
mod lock;
mod scope;
mod start;
mod team;
mod wait;

use std::ops::Deref;
use std::sync::{Arc, Once};

pub use array::{Array, Source, Sym};
pub use atomic::{Integer, Word};
pub use compute::Arrays;
pub use context::{Context, Private, Shared, Stride};
pub use lock::Lock;
pub use scope::Scope;
pub use start::*;
pub use team::Team;
pub use wait::WaitSet;

use crate::error::{Error, Result, message};
use crate::runtime::{HeapUsage, Runtime};

/// Joins the job that started this process, or makes a job of one PE if there is none. Every PE calls it.
///
/// Calls may nest, as when two libraries both use this one, and may follow a [`finalize`](Shmem::finalize). In a job of
/// several PEs, a panic on any thread ends them all from here on, since the others would wait for ever.
///
/// ```
/// let shmem = oxshmem::init()?;
/// assert!(shmem.my_pe() < shmem.n_pes());
/// shmem.finalize();
/// # Ok::<(), oxshmem::Error>(())
/// ```
pub fn init() -> Result<Shmem> {
    Runtime::init().map(Shmem::new)
}

/// Ends every PE at once, wherever it is, and gives the job `status`. Only one PE need call it.
pub fn global_exit(status: i32) -> ! {
    oxshmem_bootstrap::end_job(status, None)
}

/// This PE's part in the job. It dereferences to the default [`Context`], and so has its puts, gets and atomics.
///
/// Dropping it does not communicate: a PE that exits with status 0 finalizes then.
pub struct Shmem {
    runtime: Arc<Runtime>,
    context: Context<'static>,
    world: Team<'static>,
    shared: Team<'static>,
}

impl Shmem {
    fn new(runtime: Arc<Runtime>) -> Self {
        static HOOK: Once = Once::new();
        if runtime.world().n_pes() > 1 {
            HOOK.call_once(|| {
                let report = std::panic::take_hook();
                std::panic::set_hook(Box::new(move |panic| {
                    report(panic);
                    if Runtime::is_running() {
                        end_after_panic();
                    }
                }));
            });
        }
        let [world, shared] = [runtime.world(), runtime.shared()].map(|team| Team::new(team.clone()));
        Self { context: Context::new(runtime.context().clone()), world, shared, runtime }
    }

    /// The team of all PEs.
    #[inline]
    pub fn world(&self) -> &Team<'_> {
        &self.world
    }

    /// The team of the PEs whose memory this PE reaches with loads and stores.
    pub fn shared(&self) -> &Team<'_> {
        &self.shared
    }

    /// Completes this PE's operations, and blocks until every PE has called it.
    #[inline]
    #[track_caller]
    pub fn barrier_all(&self) {
        self.world.barrier();
    }

    /// How full the symmetric heap is.
    pub fn heap_usage(&self) -> HeapUsage {
        self.runtime.heap_usage()
    }

    /// Undoes one [`init`], with a barrier. The last frees all symmetric memory. Every PE calls it.
    #[track_caller]
    pub fn finalize(self) {
        Runtime::finalize().or_panic("finalize");
    }
}

impl Deref for Shmem {
    type Target = Context<'static>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.context
    }
}

fn end_after_panic() -> ! {
    oxshmem_bootstrap::end_job(101, Some(&message("panic", &"ending the job.")))
}

/// A mistake in a call is a panic at the caller's line, as indexing out of bounds is.
trait OrPanic<T> {
    fn or_panic(self, routine: &str) -> T;
}

impl<T> OrPanic<T> for Result<T> {
    #[inline(always)]
    #[track_caller]
    fn or_panic(self, routine: &str) -> T {
        match self {
            Ok(value) => value,
            Err(error) => fail(routine, error),
        }
    }
}

#[cold]
#[inline(never)]
#[track_caller]
fn fail(routine: &str, error: Error) -> ! {
    panic!("{}", message(routine, &error))
}

/// Panics unless the slice called `name` has `expected` elements.
#[inline(always)]
#[track_caller]
fn expect_len(routine: &str, name: &str, len: usize, expected: usize) {
    #[cold]
    #[track_caller]
    fn wrong_len(routine: &str, name: &str, len: usize, expected: usize) -> ! {
        fail(routine, Error::Invalid(format!("{name} has {len} elements, but {expected} are needed")))
    }
    if len != expected {
        wrong_len(routine, name, len, expected);
    }
}

mod sealed {
    pub trait Sealed {}
}
