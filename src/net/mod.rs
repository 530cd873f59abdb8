//! The ways to PEs whose memory is not mapped: built-in TCP, and libfabric.

mod bursts;
mod courier;
mod fault;
mod frame;
mod ofi;
mod progress;
pub(crate) mod spare;
mod start;
mod target;
mod tcp;
mod transport;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use courier::{Countdown, Courier, Letter, MAX_LETTER, MAX_PARCEL, Token};
#[cfg(any(test, fuzzing))]
pub use ofi::envelope;
pub use start::RDMA;
#[cfg(any(test, fuzzing))]
pub use tcp::fuzz;
pub use transport::{Completion, Remote, Transport};

use crate::segment::SegmentId;

/// The network of a job that has several nodes.
pub(crate) struct Network {
    pub transport: Arc<dyn Courier>,
    /// Whether its atomics are atomic with the processor's. If not, it carries all of them, this PE's own included.
    pub coherent_atomics: bool,
    /// Whether it holds on to the heap's pages, which must then never be given back to the system.
    pub pins_memory: bool,
    /// For each PE, the lowest PE on its node.
    pub nodes: Box<[u32]>,
    /// Whether any machine of the job has more PEs than processors.
    pub crowded: bool,
    /// What it is, in words.
    pub name: String,
}

/// What a transport needs to know of its job.
struct Setup {
    me: usize,
    secret: [u8; 32],
    /// The addresses of a segment that peers may use now. They stay valid as long as this function does.
    memory: Box<dyn Fn(SegmentId) -> Range<usize> + Send + Sync>,
    /// How long a peer may be silent.
    patience: Duration,
    on_fault: fault::OnFault,
}
