//! The GPU heaps of a node's PEs, side by side in one window of addresses that never moves.
//!
//! A peer's copy of an address is therefore a multiple of the stride away, and a kernel finds it without a load.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::{Mutex, OnceLock};

use oxshmem_sys::gpu::{self, Chunk, Context, Window};

use crate::error::{Error, Result};

pub(crate) struct GpuSegment {
    context: Context,
    window: Mutex<Window>,
    start: usize,
    /// From one PE's heap to the next, and so the most that a heap can grow to.
    pub stride: usize,
    /// The world number of the PE in each slot of the window, in order.
    pub pes: Box<[usize]>,
    pub my_slot: usize,
    /// For each slot, why this PE's GPU cannot reach that heap, if it cannot.
    refusals: Box<[OnceLock<gpu::Error>]>,
}

impl GpuSegment {
    /// Takes the addresses. `pes` is sorted, and includes `me`.
    pub fn reserve(context: Context, pes: &[usize], me: usize, stride: usize) -> Result<Self> {
        let window = Window::reserve(context, pes.len() * stride)?;
        Ok(Self {
            context,
            start: window.base(),
            window: window.into(),
            stride,
            pes: pes.into(),
            my_slot: pes.binary_search(&me).expect("a PE is on its own node"),
            refusals: pes.iter().map(|_| OnceLock::new()).collect(),
        })
    }

    /// The first address of this PE's heap.
    pub fn base(&self) -> usize {
        self.start + self.my_slot * self.stride
    }

    /// This PE's number in the world team.
    pub fn me(&self) -> usize {
        self.pes[self.my_slot]
    }

    /// Whether `address` is in the window.
    pub fn holds(&self, address: usize) -> bool {
        address.wrapping_sub(self.start) < self.pes.len() * self.stride
    }

    /// Where world PE `pe`'s copy of this PE's `address` is.
    #[inline]
    pub fn translate(&self, address: usize, pe: usize) -> Result<usize> {
        Ok(address.wrapping_sub(self.base()).wrapping_add(self.start + self.slot(pe)? * self.stride))
    }

    /// The slot of world PE `pe`, if its heap is mapped.
    #[inline]
    pub fn slot(&self, pe: usize) -> Result<usize> {
        let unmapped = |cause| Err(Error::GpuUnmapped { pe, cause });
        match self.pes.binary_search(&pe).map(|slot| (slot, self.refusals[slot].get())) {
            Ok((slot, None)) => Ok(slot),
            Ok((_, Some(refusal))) => unmapped(format!("the two GPUs may have no peer access: {refusal}")),
            Err(_) => unmapped("it is on another node, or OXSHMEM_DISABLE_IPC is set".into()),
        }
    }

    /// Backs `len` bytes of this PE's heap at `offset`, and returns the descriptor from which its peers map them.
    pub fn extend(&self, offset: usize, len: usize) -> gpu::Result<OwnedFd> {
        let chunk = Chunk::new(self.context, len)?;
        let fd = chunk.export()?;
        self.window.lock().unwrap().map(self.my_slot * self.stride + offset, chunk).map(|()| fd)
    }

    /// Maps what the PE in `slot` got from [`extend`](Self::extend). A peer whose very first chunk is refused is noted
    /// as out of reach, since the PEs that never address it can still work.
    pub fn import(&self, slot: usize, offset: usize, len: usize, fd: BorrowedFd) -> gpu::Result<()> {
        if self.refusals[slot].get().is_some() {
            return Ok(());
        }
        let map = |chunk| self.window.lock().unwrap().map(slot * self.stride + offset, chunk);
        match Chunk::import(self.context, fd, len).and_then(map) {
            Err(refusal) if offset == 0 && !refusal.is_out_of_memory() => self.refusals[slot].set(refusal),
            result => result,
        }
    }

    /// Unmaps every heap from `offset` on.
    pub fn truncate(&self, offset: usize) {
        self.window.lock().unwrap().unmap(|at| at % self.stride >= offset);
    }
}
