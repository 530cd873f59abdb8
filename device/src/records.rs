//! The Rust side of `shmem_device/records.h` and of the work area's layout in `shmem_device/work.h`.

use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicU32, Ordering};

/// The size of a team's work area. The host zeroes it, at the same heap offset on every member, before first use.
pub const WORK_BYTES: usize = 256 << 10;
/// The offset in a work area of the `u64` from which peers read this PE's byte count in a collect.
pub const WORK_COLLECT_BYTES: usize = 128;
/// The offset of the part of a work area that kernels leave to the host's stream memory operations.
pub const WORK_HOST_OFFSET: usize = 12 << 10;
/// The size of the host's part of a work area.
pub const WORK_HOST_BYTES: usize = 20 << 10;
/// The most PEs for which a work area has flags.
pub const MAX_TEAM_PES: usize = 1024;

/// `shmemx_device_ctx_t`: how a kernel reaches each PE of one team. Its addresses are the device's.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Context {
    /// This PE's GPU heap.
    pub heap: u64,
    /// The distance between the mappings of neighbouring world PEs' heaps.
    pub heap_stride: u64,
    /// The address of a `u64` that holds how many bytes of the heap are backed now.
    pub heap_size: u64,
    /// The address of an [`ErrorRecord`] in pinned host memory.
    pub error: u64,
    /// This PE's work area of the world team.
    pub world_work: u64,
    /// The longest wait that a kernel compiled with checks allows, or 0 for no limit.
    pub timeout_ns: u64,
    /// This PE's number in the world team.
    pub world_pe: i32,
    /// The number of PEs in the job.
    pub world_size: i32,
    /// This PE's number in the context's team.
    pub my_pe: i32,
    /// The number of PEs in the context's team.
    pub n_pes: i32,
    /// The world number of the team's PE 0; or, from `world_size` on, the index of its [`Peer`](crate::Peer).
    pub start: i32,
    /// The difference between those numbers of neighbouring members.
    pub stride: i32,
    /// The address of the [table](crate::Peer::table) of PEs, or 0 if all PEs are mapped, `heap_stride` apart.
    pub peers: u64,
    /// The address of the context's [`Network`](crate::Network). It is 0 exactly when `peers` is.
    pub network: u64,
}

/// `shmemx_device_team_t`: a team's context and work area.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Team {
    /// The context that numbers PEs as the team does.
    pub ctx: Context,
    /// This PE's work area of the team.
    pub work: u64,
}

/// `shmemx_device_error_t`: where a kernel whose check failed leaves the cause. All zeroes is the empty record.
#[repr(C)]
pub struct ErrorRecord {
    state: AtomicU32,
    text: UnsafeCell<[u8; 252]>,
}

// SAFETY: one device thread writes `text`, once, and the host reads it only after `state` says that it is complete.
unsafe impl Sync for ErrorRecord {}

impl ErrorRecord {
    const COMPLETE: u32 = 2;

    /// The routine, cause and remedy that a kernel left here, if one did.
    pub fn message(&self) -> Option<String> {
        // Acquire: pairs with the fence before the store of `state` in `fail`, in shmem_device/check.h.
        (self.state.load(Ordering::Acquire) == Self::COMPLETE).then(|| {
            // SAFETY: nothing writes a complete record.
            let text = unsafe { &*self.text.get() };
            String::from_utf8_lossy(text.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
        })
    }
}
