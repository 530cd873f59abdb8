//! What can go wrong, in words that a user can act on.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};

/// The result of a call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. The text gives the cause and the remedy; whoever reports it adds the PE and the routine.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message describes it and its fields")]
pub enum Error {
    #[error("{name}={value:?} is not valid: {expected}.")]
    Setting { name: String, value: String, expected: &'static str },

    #[error(transparent)]
    Bootstrap(#[from] oxshmem_bootstrap::Error),

    #[error("cannot {action}: {source}{}.", oxshmem_sys::capacity::remedy(source))]
    System { action: String, source: std::io::Error },

    #[error("the library is not initialized. Call shmem_init first.")]
    NotInitialized,

    #[error("PE {pe} runs oxshmem {theirs}, but PE 0 runs {ours}. Use one version in a job.")]
    Version { pe: usize, ours: String, theirs: String },

    #[error("{role} {} is out of range: the {group} has PEs 0 to {}.", *pe as isize, size - 1)]
    PeOutOfRange { role: &'static str, pe: usize, group: &'static str, size: usize },

    #[error("{argument} {address:#x} is {whereabouts}, not in symmetric memory. Use shmem_malloc or a static.")]
    NotSymmetric { argument: &'static str, address: usize, whereabouts: crate::segment::Whereabouts },

    #[error("{argument} {address:#x} is symmetric, but the {len} bytes there run past the end of {segment}.")]
    PastTheEnd { argument: &'static str, address: usize, len: usize, segment: &'static str },

    #[error("{argument} {address:#x} is a constant, which cannot be written.")]
    Constant { argument: &'static str, address: usize },

    #[error(
        "{argument} {address:#x} is a static, but PE {pe} runs another executable, so it is not symmetric there. \
         Use shmem_malloc."
    )]
    OtherProgram { argument: &'static str, address: usize, pe: usize },

    #[error("{argument} {address:#x} is not aligned to {align} bytes, as an atomic access must be.")]
    Misaligned { argument: &'static str, address: usize, align: usize },

    #[error("no route leads to that memory on PE {pe}.")]
    Unreachable { pe: usize },

    #[error("the symmetric heap cannot provide {size} bytes on every PE.")]
    OutOfMemory { size: usize },

    #[error("the PEs asked for different sizes, from {least} to {most} bytes. Every PE must ask for the same.")]
    UnequalSizes { least: usize, most: usize },

    #[error("{address:#x} is not the start of a live symmetric allocation. Was it freed already?")]
    NotAllocated { address: usize },

    #[error("{0}.")]
    NoSuchTeam(String),

    #[error("this PE does not hold that lock.")]
    LockNotHeld,

    #[error("there is no room for another team. Destroy some first.")]
    TooManyTeams,

    #[error("{0}")]
    Mismatch(String),

    #[error("another thread of this PE is in a collective on the same team. Give each thread a team of its own.")]
    TeamBusy,

    #[error(transparent)]
    Gpu(#[from] oxshmem_sys::gpu::Error),

    #[error("PE {pe} cannot use its GPU: {cause}")]
    PeersGpu { pe: usize, cause: String },

    #[error("OXSHMEM_GPU_NIC asks for a NIC, but {0}. Without that setting, a host thread does the NIC's work.")]
    NoNic(String),

    #[error("PE {pe} cannot use its NIC: {cause}. Without OXSHMEM_GPU_NIC, a host thread does the NIC's work.")]
    Nic { pe: usize, cause: String },

    #[error("the GPU has not been started. Call shmemx_gpu_init or shmemx_gpu_malloc on every PE first.")]
    GpuNotStarted,

    #[error("some PE's GPU does not have the {needed} free bytes that the library needs to start.")]
    GpuFull { needed: usize },

    #[error("{argument} {address:#x} is not in the GPU symmetric heap. Allocate it with shmemx_gpu_malloc.")]
    NotOnGpu { argument: &'static str, address: usize },

    #[error("the GPU memory of PE {pe} is not mapped here ({cause}). OXSHMEM_DISABLE_IPC=1 reaches it by the network.")]
    GpuUnmapped { pe: usize, cause: String },

    #[error(
        "{blocks} blocks cannot all run at once: with {sharers} PEs' kernels on the GPU, this one's share holds {most} \
         of that size. Launch fewer or smaller blocks."
    )]
    TooManyBlocks { blocks: usize, most: usize, sharers: usize },

    #[error("a kernel failed in {routine}: {cause}")]
    Kernel { routine: String, cause: String },

    #[error("{0}.")]
    Invalid(String),
}

impl Error {
    /// For `map_err`: the system refused to do `action`.
    pub(crate) fn system(action: impl fmt::Display) -> impl FnOnce(std::io::Error) -> Self {
        move |source| Self::System { action: action.to_string(), source }
    }

    /// A count times a size does not fit in an address.
    #[cold]
    pub fn overflow() -> Self {
        Self::Invalid("the size overflows: look for a count that is negative or not initialized".into())
    }
}

/// This PE's number, for messages, once it is known.
static PE: AtomicUsize = AtomicUsize::new(usize::MAX);

pub(crate) fn set_pe(pe: usize) {
    // Relaxed: a label, which orders nothing.
    PE.store(pe, Ordering::Relaxed);
}

/// "oxshmem: PE 2: routine: text".
pub fn message(routine: &str, text: &dyn fmt::Display) -> String {
    match PE.load(Ordering::Relaxed) {
        usize::MAX => format!("oxshmem: {routine}: {text}"),
        pe => format!("oxshmem: PE {pe}: {routine}: {text}"),
    }
}

/// Reports that `routine` failed, and ends every PE of the job with status 1.
#[cold]
pub fn fatal(routine: &str, error: &dyn fmt::Display) -> ! {
    oxshmem_bootstrap::end_job(1, Some(&message(routine, error)))
}
