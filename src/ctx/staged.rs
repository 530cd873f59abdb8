//! Transfers between host symmetric memory and a local buffer in GPU memory. Neither the processor nor the network can
//! reach that buffer, so the data passes through host memory, and the call is complete when it returns.

use super::Context;
use crate::error::Result;
use crate::mem::Strides;
use crate::net::Completion::Blocking;
use crate::route::Target;
use crate::segment::{Operand, SegmentId};

/// How much passes through host memory at a time.
const PIECE: usize = 4 << 20;

impl Context {
    /// How to reach a transfer's `local` side, if it is GPU memory and the `symmetric` side is not.
    #[inline]
    pub(super) fn staged(&self, local: Operand, symmetric: *const u8) -> Result<Option<Target<'_>>> {
        let Some(gpu) = self.routes.gpu.get() else { return Ok(None) };
        let heap = self.routes.segments.extent(SegmentId::Gpu).range();
        match local.address {
            _ if heap.contains(&(symmetric as usize)) => Ok(None),
            address if heap.contains(&address) => self.target(local, self.me),
            address => Ok(gpu.find_private(address).map(|place| Target::Far(&**gpu, place))),
        }
    }

    /// The same for the first of the blocks that lie `stride` apart.
    pub(super) fn staged_blocks(
        &self,
        local: Operand,
        (strides, stride): (&Strides, isize),
        symmetric: *const u8,
    ) -> Result<Option<Target<'_>>> {
        let span = strides.span(stride)?;
        Ok(self.staged(local.spanning(&span), symmetric)?.map(|target| target.offset(-span.start)))
    }
}

/// Copies `len` bytes.
///
/// # Safety
/// Both ranges are checked, and no Rust reference covers `dest`.
#[cold]
pub(super) unsafe fn copy(dest: Target, source: Target, len: usize) -> Result<()> {
    let mut buffer = vec![0; len.min(PIECE)];
    for start in (0..len).step_by(PIECE) {
        let (buffer, len) = (buffer.as_mut_ptr(), PIECE.min(len - start));
        // SAFETY: a part of the caller's ranges, which the buffer has room for.
        unsafe {
            source.offset(start as isize).get(buffer, len, Blocking)?;
            dest.offset(start as isize).put(buffer, len, Blocking)?;
        }
    }
    Ok(())
}

/// Copies blocks, of which there is at least one.
///
/// # Safety
/// As for [`copy`], of every block.
#[cold]
pub(super) unsafe fn copy_blocks(dest: Target, source: Target, strides: &Strides) -> Result<()> {
    let most = (PIECE / strides.block).clamp(1, strides.count);
    let (mut buffer, packed) = (vec![0; most * strides.block], strides.block as isize);
    for first in (0..strides.count).step_by(most) {
        let (buffer, piece) = (buffer.as_mut_ptr(), Strides { count: most.min(strides.count - first), ..*strides });
        // SAFETY: some of the caller's blocks, which the buffer has room for.
        unsafe {
            source.offset(first as isize * strides.source).get_strided(buffer, &Strides { dest: packed, ..piece })?;
            dest.offset(first as isize * strides.dest).put_strided(buffer, &Strides { source: packed, ..piece })?;
        }
    }
    Ok(())
}
