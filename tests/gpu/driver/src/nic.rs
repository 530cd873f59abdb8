//! What the drivers do for a NIC. A chunk's dmabuf is its file, and a doorbell is ordinary memory.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::IntoRawFd;
use std::sync::Mutex;

use crate::{INVALID_VALUE, memory, require};

/// The mapped chunks that were made for a NIC, by their addresses.
pub static DMABUFS: Mutex<BTreeMap<usize, File>> = Mutex::new(BTreeMap::new());

/// The CPU's pools are numbered as their flags, so this one is fine-grained.
const FINE: u64 = 2;

export! {
    cuMemGetHandleForAddressRange(fd: *mut i32, address: usize, len: usize, kind: i32, _flags: u64) {
        let file = DMABUFS.lock().unwrap().get(&address).and_then(|file| file.try_clone().ok()).ok_or(INVALID_VALUE)?;
        require(kind == 1 && file.metadata().is_ok_and(|file| file.len() == len as u64), INVALID_VALUE)?;
        *fd = file.into_raw_fd()
    }
    hsa_amd_agent_iterate_memory_pools(agent: u64, visit: extern "C" fn(u64, usize) -> i32, data: usize) {
        require(agent == 0, INVALID_VALUE)?;
        [4, FINE].into_iter().for_each(|pool| _ = visit(pool, data))
    }
    hsa_amd_memory_pool_get_info(pool: u64, _which: i32, flags: *mut u32) { *flags = pool as u32 }
    hsa_amd_memory_lock_to_pool(
        host: usize, len: usize, agent: &u64, count: i32, pool: u64, _flags: u32, device: *mut usize
    ) {
        require(*agent > 0 && count == 1 && pool == FINE, INVALID_VALUE)?;
        memory::add(host, len, memory::HOST, 1 << 20)?;
        *device = host
    }
    hsa_amd_memory_unlock(host: usize) { memory::remove(host)? }
}
