//! Shared memory that grows without moving: every PE maps a whole reservation at the start, and the owner lengthens the
//! file behind it.

use std::ffi::CStr;
use std::io;
use std::os::fd::AsFd;
use std::sync::Mutex;

use oxshmem_sys::capacity::{free_address_space, largest_file, total_memory};
use oxshmem_sys::mapping::{Mapping, SharedFile, page_size};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// The strictest alignment that an allocation can ask for. Heaps start at multiples of it, so that an offset which is
/// aligned on one PE is an aligned address on all.
const HEAP_ALIGN: usize = 1 << 30;

/// Unless `ulimit -f` cuts one short, reservations are multiples of this, which is a multiple of every page size.
const GRAIN: usize = 2 << 20;

/// How many bytes of address space each PE's growing files have.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Reservation {
    pub heap: usize,
    pub boards: usize,
}

impl Reservation {
    /// What this process can give to each of `local_pes` PEs, leaving half of its free addresses to the program.
    pub fn plan(local_pes: usize, least_heap: usize, boards: usize) -> Result<Self> {
        let heap = total_memory().map_err(Error::system("find the size of memory"))?;
        let share = free_address_space((heap + boards).saturating_mul(2 * local_pes)) / (2 * local_pes);
        let boards = boards.min(share / 8).next_multiple_of(GRAIN).max(GRAIN);
        let heap = heap.min(share.saturating_sub(boards)).max(least_heap).next_multiple_of(GRAIN).max(GRAIN);
        let allowed = largest_file() / page_size() * page_size();
        if allowed < least_heap.max(1) {
            let least = least_heap.max(page_size());
            return Err(Error::Invalid(format!(
                "the heap needs {least} bytes (see SHMEM_SYMMETRIC_SIZE), but shared memory counts against `ulimit -f`, \
                 which allows {allowed}"
            )));
        }
        Ok(Self { heap: heap.min(allowed), boards })
    }

    /// The part that both can map.
    pub fn min(self, other: Self) -> Self {
        Self { heap: self.heap.min(other.heap), boards: self.boards.min(other.boards) }
    }

    /// The alignment of the heap's base. Aligning takes addresses for a moment, so a small heap is aligned less.
    pub fn heap_align(&self) -> usize {
        HEAP_ALIGN.min(1 << self.heap.ilog2())
    }
}

/// One PE's growing file, as its owner sees it.
pub struct GrowingFile {
    pub file: SharedFile,
    pub mapping: Mapping,
    len: Mutex<usize>,
}

impl GrowingFile {
    pub(super) fn new(label: &CStr, capacity: usize, align: usize) -> Result<Self> {
        let file = SharedFile::new(label).map_err(Error::system("create shared memory"))?;
        let mapping = Mapping::shared(file.as_fd(), capacity, align.max(page_size())).map_err(Error::system(
            format_args!("reserve {capacity} bytes of addresses (see `ulimit -v` and SHMEM_SYMMETRIC_SIZE)"),
        ))?;
        Ok(Self { file, mapping, len: Mutex::new(0) })
    }

    pub fn base(&self) -> *mut u8 {
        self.mapping.as_ptr()
    }

    /// Makes sure that the first `len` bytes exist.
    pub fn grow_to(&self, len: usize) -> io::Result<()> {
        let mut current = self.len.lock().unwrap();
        if len > *current {
            self.file.set_len(len)?;
            self.mapping.include_in_dumps(len);
            *current = len;
        }
        Ok(())
    }
}
