//! Stream work that takes the send rings: transfers with PEs that are not mapped, and all atomics in a job that has any.
//!
//! Each is a kernel of one block that makes the same calls as a program's kernel, and then a quiet. So it works with
//! either consumer, can be captured in a graph, and leaves every atomic to one agent.

use oxshmem_sys::gpu::Stream;

use super::kernels::{Arguments, Kernel};
use super::transfer::Buffer;
use super::{Direction, Gpu};
use crate::error::Result;
use crate::mem::Strides;
use crate::trace::{self, Event, Kind};

/// One PE's copy of some symmetric GPU memory.
#[derive(Clone, Copy)]
pub(super) struct Spot {
    /// The PE, by its number in the world team.
    pub pe: usize,
    /// The address of this PE's copy.
    pub own: usize,
    /// Where it is mapped, unless the rings are the way there.
    pub mapped: Option<usize>,
}

impl Spot {
    pub fn offset(self, bytes: isize) -> Self {
        let moved = |address: usize| address.wrapping_add_signed(bytes);
        Self { pe: self.pe, own: moved(self.own), mapped: self.mapped.map(moved) }
    }
}

impl Gpu {
    /// Queues the completion of all that kernels have asked of PEs that are not mapped, and of their atomics.
    pub fn quiet_on(&self, stream: Stream) -> Result<()> {
        let Some((_, count)) = self.consumer().map(|consumer| consumer.networks()) else { return Ok(()) };
        let _span = trace::span(|| Event::new("Stream::quiet", Kind::Order));
        // SAFETY: the kernel uses only the rings.
        unsafe { self.launch_far(stream, Kernel::Quiet, 0, Arguments { count, ..Default::default() }) }
    }

    /// World PE `pe`'s copy of this PE's `address`.
    #[inline]
    pub(super) fn spot(&self, address: usize, pe: usize) -> Result<Spot> {
        let mapped = (!self.is_far(pe)).then(|| self.segment.translate(address, pe)).transpose()?;
        Ok(Spot { pe, own: address, mapped })
    }

    /// Whether the way to `spot` is a consumer that reads and writes any host memory itself.
    pub(super) fn consumer_reaches(&self, spot: Spot) -> bool {
        spot.mapped.is_none() && self.consumer().is_some_and(|consumer| consumer.network_for_host().is_some())
    }

    /// Queues a transfer of blocks between `spot` and `buffer`. A put of one block may have a `signal`.
    ///
    /// # Safety
    /// Kernels or the consumer can use `buffer` until the transfer is complete, and the rest has been checked.
    pub(super) unsafe fn transfer_far(
        &self,
        stream: Stream,
        direction: Direction,
        (spot, buffer): (Spot, Buffer),
        strides: &Strides,
        signal: Arguments,
    ) -> Result<()> {
        let for_host = self.consumer().filter(|_| !buffer.is_on_device()).and_then(|it| it.network_for_host());
        let local = if for_host.is_some() { buffer.address } else { self.for_kernels(buffer)? };
        let (dest, source) = direction.order(spot.own, local);
        let Strides { dest: dest_stride, source: source_stride, block: length, count } = *strides;
        let mut arguments = Arguments { dest, source, dest_stride, source_stride, length, count, ..signal };
        arguments.team.ctx.network = for_host.unwrap_or(0) as u64;
        let kernel = if direction == Direction::ToGpu { Kernel::FarPut } else { Kernel::FarGet };
        // SAFETY: the caller's.
        unsafe { self.launch_far(stream, kernel, spot.pe, arguments) }
    }

    /// Queues a kernel that addresses world PE `pe` through the default context, or the rings that `rest` names.
    ///
    /// # Safety
    /// As for [`launch`](Self::launch).
    pub(super) unsafe fn launch_far(&self, stream: Stream, kernel: Kernel, pe: usize, rest: Arguments) -> Result<()> {
        let (my_pe, n_pes) = (self.segment.me() as i32, self.n_pes as i32);
        let (own, chosen) = (self.own_context(), rest.team.ctx.network);
        let network = if chosen == 0 { own.network } else { chosen };
        let ctx = oxshmem_device::Context { my_pe, n_pes, start: 0, network, ..own };
        let arguments = Arguments { team: oxshmem_device::Team { ctx, work: 0 }, pe: pe as i64, ..rest };
        // SAFETY: the caller's.
        unsafe { self.launch(stream, kernel, rest.length.saturating_mul(rest.count), arguments) }
    }
}

/// `len` bytes in a row.
pub(super) fn one_block(len: usize) -> Strides {
    Strides { dest: len as isize, source: len as isize, block: len, count: 1 }
}
