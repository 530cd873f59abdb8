//! Blocking collectives whose buffers are in the GPU heap.

use super::Sum;
use crate::error::{Error, Result};
use crate::net::Completion;
use crate::segment::{Operand, SegmentId};
use crate::team::{Collective, Team};

impl Team {
    #[inline]
    pub(super) fn is_on_gpu(&self, dest: *mut u8) -> bool {
        self.routes().segments.extent(SegmentId::Gpu).range().contains(&(dest as usize))
    }

    /// The members first meet on the host, where a mismatch is an error. On the GPU it would be a hang.
    #[cold]
    pub(super) fn on_gpu(&self, collective: Collective, dest: *mut u8, source: *const u8) -> Result<()> {
        self.sync_as(collective.call())?;
        // SAFETY: a collect comes through `collect_on_gpu`, which checks the room.
        unsafe { self.boards.gpu.get().expect("there is a GPU heap").run(self, collective, dest, source) }
    }

    /// Kernels write every member's `dest`, so to spare the root's, the others get the data.
    #[cold]
    pub(super) fn broadcast_on_gpu(
        &self,
        dest: *mut u8,
        source: *const u8,
        len: usize,
        root: usize,
        to_root: bool,
    ) -> Result<()> {
        let collective = Collective::Broadcast { len, root };
        if to_root || len == 0 {
            return self.on_gpu(collective, dest, source);
        }
        if !self.is_on_gpu(source.cast_mut()) {
            return Err(Error::NotOnGpu { argument: "source", address: source as usize });
        }
        self.sync_as(collective.call())?;
        if root != self.my_pe() {
            self.routes().segments.find(Operand::dest(dest, len))?;
            // SAFETY: `dest` is GPU memory of that length.
            unsafe { self.context().get(dest, source, len, root, Completion::Blocking) }?;
        }
        self.sync_as(collective.call())
    }

    #[cold]
    pub(super) fn collect_on_gpu(&self, dest: *mut u8, room: usize, source: *const u8, len: usize) -> Result<usize> {
        let collective = Collective::Collect { len };
        self.sync_as(collective.call())?;
        let mut total = [len];
        self.reduce_values::<usize, Sum>(&mut total)?;
        let [total] = total;
        if total > room {
            return Err(Error::Invalid(format!("the PEs sent {total} bytes, but dest has only {room}")));
        }
        self.routes().segments.find(Operand::dest(dest, total))?;
        self.on_gpu(collective, dest, source).map(|()| total)
    }
}
