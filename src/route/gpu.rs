//! What host calls and waits ask of this PE's GPU, which a later layer provides.

use crate::error::Result;
use crate::net::{Remote, Transport};

/// Carries host calls on GPU memory. Its blocking and non-blocking operations alike are complete when they return,
/// because the inlined fence and quiet of a job on one node do not ask it. Its quiet is for the requests that kernels
/// have left in the send rings.
pub(crate) trait GpuRoute: Transport {
    /// How to name the memory at `address` to this transport, if only a GPU can reach it, as with `cudaMalloc`'s.
    fn find_private(&self, address: usize) -> Option<Remote>;

    /// Fails if a kernel's check has.
    fn check(&self) -> Result<()>;

    /// Whether all the work that was queued before this call, on any stream, ends within a moment. It spoils any capture
    /// of a graph that is open, so it is only for a PE that seems to be deadlocked.
    fn is_idle(&self) -> bool;
}
