//! Accesses to memory that another process may be using at the same moment, and the book-keeping of a heap.

mod allocator;
mod atomic;
mod copy;
mod strided;

pub(crate) use allocator::Allocator;
pub use atomic::{Atomic, AtomicOp, Width};
pub(crate) use copy::{copy, load, store};
pub use strided::Strides;

/// The unit in which processors exchange memory.
pub(crate) const CACHE_LINE: usize = 64;
