//! System calls and run-time loaded libraries for oxshmem.

pub mod capacity;
pub mod descriptors;
pub mod gpu;
pub mod interfaces;
pub mod mapping;
pub mod numa;
pub mod pmix;
pub mod process;
pub mod program;
mod skip;
pub mod spawn;
pub mod statics;

pub use skip::skip;
