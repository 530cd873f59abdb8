//! What the host needs to know of `shmem_device.h`: its text, its records, and the launch shape of its grid routines.

mod records;
mod rings;

pub use records::*;
pub use rings::*;

macro_rules! headers {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("../", $name)))),*] };
}

/// Every header, as the name by which it is included and its text, for a run-time compiler. They need C++17.
pub const HEADERS: &[(&str, &str)] = headers![
    "shmem_device.h",
    "shmem_device/api_atomics.h",
    "shmem_device/api_collectives.h",
    "shmem_device/api_names.h",
    "shmem_device/api_ordering.h",
    "shmem_device/api_queries.h",
    "shmem_device/api_transfers.h",
    "shmem_device/api_waits.h",
    "shmem_device/atomics.h",
    "shmem_device/base.h",
    "shmem_device/check.h",
    "shmem_device/copy.h",
    "shmem_device/gather.h",
    "shmem_device/gather_across.h",
    "shmem_device/group.h",
    "shmem_device/levels.h",
    "shmem_device/numbers.h",
    "shmem_device/packets.h",
    "shmem_device/platform.h",
    "shmem_device/platform_builtin.h",
    "shmem_device/platform_cuda.h",
    "shmem_device/platform_hip.h",
    "shmem_device/platform_threads.h",
    "shmem_device/queue.h",
    "shmem_device/records.h",
    "shmem_device/reduce.h",
    "shmem_device/reduce_across.h",
    "shmem_device/remote.h",
    "shmem_device/requests.h",
    "shmem_device/rings.h",
    "shmem_device/route.h",
    "shmem_device/stream.h",
    "shmem_device/transfers.h",
    "shmem_device/types.h",
    "shmem_device/waits.h",
    "shmem_device/work.h",
];

/// The blocks, and the threads in each, for a routine of `shmem_device/stream.h` in which this PE writes `bytes`.
pub fn launch_shape(bytes: usize, max_blocks: u32) -> (u32, u32) {
    const MAX_THREADS: usize = 512;
    const BYTES_PER_BLOCK: usize = 32 << 10;
    let blocks = bytes.div_ceil(BYTES_PER_BLOCK).min(max_blocks as usize).max(1);
    let threads = bytes.div_ceil(8).next_multiple_of(64).clamp(64, MAX_THREADS);
    (blocks as u32, threads as u32)
}
