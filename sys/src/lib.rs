//! System calls and run-time loaded libraries for oxshmem.

pub mod gpu;
pub mod numa;
mod skip;

pub use skip::skip;
