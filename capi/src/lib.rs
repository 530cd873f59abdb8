//! The OpenSHMEM C library of oxshmem.
//!
//! Every routine is generated from `table/`, as one call to a body in these modules, which turns C's arguments into a
//! call of `oxshmem::raw`.
//!
//! # Safety
//!
//! Each `unsafe fn` here has the same contract: its arguments are what the standard asks of the C routine that it
//! serves. "The standard's" in a safety comment means that contract.

mod atomic;
mod coll;
mod ctx;
mod gpu;
mod lock;
mod long_double;
mod memory;
mod profiler;
mod rma;
mod routine;
mod routines;
mod setup;
mod signal;
mod start;
mod stream;
mod team;
mod wait;

#[allow(dead_code, reason = "some constants concern only C")]
mod constants {
    include!(concat!(env!("OUT_DIR"), "/constants.rs"));
}
