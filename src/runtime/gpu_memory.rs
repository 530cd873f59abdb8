//! The memory behind the GPU heap. Each step of growth is a chunk on every PE, which its node's other PEs then map.

use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::Arc;

use oxshmem_sys::gpu;

use super::heap::Backing;
use super::lifecycle::with_bootstrap;
use crate::error::{Error, Result, message};
use crate::segment::SegmentId;
use crate::stream::{Gpu, RESERVED};
use crate::team::{Call, Kind, Team};

/// The heap grows in multiples of this. Each step takes about a millisecond, and its memory is taken at once.
pub(super) const STEP: usize = 32 << 20;

pub(crate) struct GpuMemory {
    gpu: Arc<Gpu>,
    step: usize,
    align: usize,
    debug: bool,
    /// The bytes that exist, the reserved ones before the allocator's offset 0 included.
    backed: usize,
}

impl GpuMemory {
    /// Backs the start of every PE's heap. Chunks are multiples of `granularity`, and heaps start at one of `align`.
    pub fn new(gpu: Arc<Gpu>, world: &Team, granularity: usize, align: usize, debug: bool) -> Result<Self> {
        let mut memory = Self { gpu, step: STEP.max(granularity), align: align.min(RESERVED), debug, backed: 0 };
        if memory.grow(world, 1)? { Ok(memory) } else { Err(Error::GpuFull { needed: STEP }) }
    }

    /// Whether every PE's part of a step went well. Running out of memory is the one failure that a job survives.
    fn agree(&self, world: &Team, outcome: Option<&gpu::Error>) -> Result<bool> {
        match outcome {
            Some(error) if !error.is_out_of_memory() => return Err(error.clone().into()),
            Some(error) if self.debug => eprintln!("{}", message("shmemx_gpu_malloc", error)),
            _ => {}
        }
        Ok(world.agree(Call::new(Kind::Allocate, Self::SEGMENT as usize), [outcome.is_some().into()])? == [0])
    }

    fn extend(&self, world: &Team, len: usize) -> Result<bool> {
        let (segment, offset) = (&self.gpu.segment, self.backed);
        let mine = segment.extend(offset, len);
        if !self.agree(world, mine.as_ref().err())? {
            return Ok(false);
        }
        let (mine, mut failure) = (mine?, None);
        with_bootstrap(|job| {
            Ok(job.group_allgather_fds(&segment.pes, &[mine.as_fd()], |slot, theirs| {
                failure = failure.take().or_else(|| segment.import(slot, offset, len, theirs[0].as_fd()).err());
            })?)
        })?;
        match (self.agree(world, failure.as_ref())?, self.gpu.consumer()) {
            (true, Some(consumer)) => {
                with_bootstrap(|job| consumer.extend(&self.gpu, job, offset..offset + len, mine.as_fd()))
            }
            (mapped, _) => Ok(mapped),
        }
    }
}

impl Backing for GpuMemory {
    const SEGMENT: SegmentId = SegmentId::Gpu;

    fn base(&self) -> usize {
        self.gpu.segment.base() + RESERVED
    }

    fn align(&self) -> usize {
        self.align
    }

    fn len(&self) -> usize {
        self.backed - RESERVED
    }

    fn grow(&mut self, world: &Team, len: usize) -> Result<bool> {
        let backed = (RESERVED + len).next_multiple_of(self.step).min(self.gpu.segment.stride);
        let grown = self.extend(world, backed - self.backed)?;
        if grown {
            self.backed = backed;
            self.gpu.set_heap_len(backed);
        } else {
            self.gpu.segment.truncate(self.backed);
            // The memory is free again only when every PE has let go of it.
            self.agree(world, None)?;
        }
        Ok(grown)
    }

    fn prepare(&mut self, block: Range<usize>, zeroed: bool) -> Result<()> {
        if zeroed { self.gpu.zero(self.base() + block.start, block.len()) } else { Ok(()) }
    }

    fn copy(&mut self, to: usize, from: Range<usize>) -> Result<()> {
        self.gpu.copy_within(self.base() + to, self.base() + from.start, from.len())
    }

    /// Chunks stay mapped, since kernels and captured graphs may still hold addresses in them.
    fn release(&mut self, _: Range<usize>) -> Result<()> {
        Ok(())
    }
}
