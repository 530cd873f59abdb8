//! System calls and run-time loaded libraries for oxshmem.

pub mod capacity;
pub mod crash;
mod declare;
pub mod descriptors;
pub mod fabric;
pub mod gpu;
#[cfg(test)]
mod headers;
pub mod interfaces;
pub mod mapping;
pub mod numa;
pub mod ordinary;
pub mod pmix;
pub mod process;
pub mod process_table;
pub mod program;
pub mod service;
mod skip;
pub mod spawn;
pub mod statics;
pub mod tcp;
pub mod threads;
pub mod verbs;

pub use skip::skip;
