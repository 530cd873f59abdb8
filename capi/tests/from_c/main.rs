//! Tests the C library as its users meet it: the programs in `tests/c` are built with `oshcc` and run with `oshrun`.

mod docs;
mod examples;
mod gpu;
#[cfg(target_arch = "x86_64")]
mod guards;
mod harness;
mod install;
mod kernels;
mod lifecycle;
mod limits;
mod mistakes;
mod operations;
mod profiler;
mod routines;
mod soak;
mod statics;
mod stuck;
#[cfg(feature = "trace")]
mod trace;
mod with_mpi;
