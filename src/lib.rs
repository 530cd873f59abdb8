//! OpenSHMEM for CPUs and GPUs.
//!
//! A job is several processes, called PEs, that run the same program: start it with `oshrun -np N`. They allocate
//! *symmetric* arrays together, and each can then read and write the others' copies without their help.
//!
//! ```
//! # oxshmem::testing::launch(4, || {
//! let shmem = oxshmem::init().unwrap();
//! let (me, n) = (shmem.my_pe(), shmem.n_pes());
//! let inbox = shmem.alloc::<usize>(1).unwrap();
//!
//! shmem.p(&inbox[0], me, (me + 1) % n); // into the next PE's memory
//! shmem.barrier_all();
//!
//! assert_eq!(inbox[0].get(), (me + n - 1) % n);
//! assert_eq!(shmem.world().reduce_value(oxshmem::Sum, inbox[0].get()), n * (n - 1) / 2);
//! shmem.finalize();
//! # });
//! ```
//!
//! | for | see |
//! |---|---|
//! | start and end | [`init`], [`Shmem`] |
//! | memory | [`Shmem::alloc`], [`Array`], [`Sym`]; plain slices from [`Shmem::compute`] |
//! | puts, gets, atomics, signals and waits | [`Context`]; non-blocking ones in a [`Scope`] |
//! | collectives | [`Team`] |
//! | mutual exclusion | [`Lock`] |
//! | GPU memory, streams and kernels | [`gpu`] |
//! | tests on several PEs | [`testing`] |
//!
//! What a program can recover from, such as a full heap, is an [`Error`]. A mistake, such as a PE number out of range,
//! is a panic, which ends the whole job.

mod error;
mod settings;
mod trace;
mod wait;

// Each of these uses only those before it.
mod mem;

mod segment;

mod ipc;
mod net;

mod route;
mod routine;

mod ctx;

mod team;

mod coll;

mod offload;

mod stream;

mod nic;

mod runtime;

mod api;

#[cfg(any(test, fuzzing))]
pub mod fuzz;
pub mod raw;
pub mod testing;

pub use api::*;
pub use bytemuck::Pod;
pub use coll::{And, Max, Min, Or, Prod, Reduction, Sum, Xor};
pub use ctx::{Cmp, SignalOp};
pub use error::{Error, Result};
pub use runtime::HeapUsage;
pub use {half, num_complex};

/// The version of this library.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
