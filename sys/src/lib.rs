//! System calls and run-time loaded libraries for oxshmem.

pub mod descriptors;
pub mod gpu;
pub mod interfaces;
pub mod numa;
pub mod process;
mod skip;
pub mod spawn;

pub use skip::skip;
