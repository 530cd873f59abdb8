//! The ways to PEs whose memory is not mapped.

mod transport;

pub use transport::{Completion, Remote, Transport};
