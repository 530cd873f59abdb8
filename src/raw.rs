//! The library by addresses and bytes, on which both the safe interface and the C library stand.
//!
//! Calls check PE numbers and symmetric addresses, and return what went wrong. Most errors leave the job unable to go
//! on: pass them to [`fatal`] with the name of the routine that the user called. A negative `int` from C may be
//! sign-extended into a PE number; it is then reported as it was written.

pub use oxshmem_bootstrap::{Bootstrap, end_job, exit_job};

pub use crate::coll::{Fold, Reducer, Scan};
pub use crate::ctx::{Comparands, Context, WaitSet};
pub use crate::error::{fatal, message};
pub use crate::mem::{Atomic, AtomicOp, Strides, Width};
pub use crate::net::{Completion, RDMA};
pub use crate::route::{Members, View};
pub use crate::routine::name_routine;
pub use crate::runtime::{ActiveSet, Request, Runtime};
pub use crate::segment::share_statics;
pub use crate::settings::{Settings, size as parse_size};
pub use crate::team::{Class, Collective, Operation, ReduceOp, Team};

/// A PE's GPU, the driver beneath it, and the records that kernels take.
pub mod gpu {
    pub use oxshmem_device::{Context as DeviceContext, Team as DeviceTeam};
    pub use oxshmem_sys::gpu::*;
    pub use oxshmem_sys::numa;

    pub use crate::stream::{Copier, Direction, Gpu, Method, Sharing};
}

/// What a language binding needs to name its routines in a trace, and what a launcher needs to profile a job.
pub mod trace {
    pub use crate::trace::{Categories, Kind, Routine, is_on, now, profile};
}
