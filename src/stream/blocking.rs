//! The ordinary host routines on GPU symmetric memory. Each runs on a stream of the library's, and is complete when it
//! returns, whether or not the caller asked for that.

use oxshmem_sys::gpu::MemoryKind;
use oxshmem_sys::ordinary::is_ordinary_memory;

use super::copier::PIECE;
use super::far::{Spot, one_block};
use super::transfer::Buffer;
use super::{Direction, Gpu, RESERVED};
use crate::error::Result;
use crate::mem::{self, Atomic, Strides};
use crate::net::{Completion, Remote, Transport};
use crate::route::GpuRoute;
use crate::segment::{Place, SegmentId};
use crate::team::{Collective, GpuCollectives, Team};

impl Gpu {
    /// Places count from here. That of this PE's private memory wraps round to wherever it lies.
    fn origin(&self) -> usize {
        self.segment.base() + RESERVED
    }

    fn address(&self, remote: Remote) -> Result<Spot> {
        self.spot(self.origin().wrapping_add(remote.place.offset), remote.pe)
    }

    pub(super) unsafe fn copy_now(&self, direction: Direction, gpu: Spot, buffer: Buffer, len: usize) -> Result<()> {
        if let Some(gpu) = gpu.mapped {
            let method = self.copier.method_for(buffer.kind, len);
            // SAFETY: the caller's, and the method suits the buffer.
            return self.explain(unsafe { self.copier.copy(method, direction, gpu, buffer.address, len) });
        }
        let most = if self.must_stage(gpu, buffer) { PIECE } else { len };
        // SAFETY: each is a part of the caller's ranges.
        (0..len).step_by(most).try_for_each(|at| unsafe {
            let piece = &one_block(most.min(len - at));
            self.copy_strided_now(direction, gpu.offset(at as isize), buffer.offset(at as isize), piece)
        })
    }

    /// Whether a transfer that a kernel makes must pass through a staging buffer.
    fn must_stage(&self, gpu: Spot, buffer: Buffer) -> bool {
        buffer.kind == MemoryKind::Pageable && !self.consumer_reaches(gpu)
    }

    unsafe fn copy_strided_now(
        &self,
        direction: Direction,
        gpu: Spot,
        buffer: Buffer,
        strides: &Strides,
    ) -> Result<()> {
        // A kernel's scattered accesses across the bus would be slower than packing.
        if !self.must_stage(gpu, buffer) && (buffer.is_on_device() || gpu.mapped.is_none()) {
            // SAFETY: the caller's.
            return self.blocking(|stream| unsafe { self.copy_strided(stream, direction, (gpu, buffer), strides) });
        }
        let (gpu_stride, buffer_stride) = direction.order(strides.dest, strides.source);
        let nth =
            |index: usize| (gpu.offset(index as isize * gpu_stride), buffer.offset(index as isize * buffer_stride));
        let block = strides.block;
        if block > PIECE {
            // SAFETY: each is one of the caller's blocks.
            return (0..strides.count)
                .map(nth)
                .try_for_each(|(gpu, buffer)| unsafe { self.copy_now(direction, gpu, buffer, block) });
        }
        // The processor packs or unpacks as many blocks as fit in the staging buffer, and a kernel does the other side.
        self.copier.with_lane(|lane| {
            for first in (0..strides.count).step_by(PIECE / block) {
                let (count, (gpu, buffer)) = ((PIECE / block).min(strides.count - first), nth(first));
                let shape = |(dest, source)| Strides { dest, source, block, count };
                let packed = lane.staging.as_ptr();
                let staged = Buffer { address: packed as usize, kind: MemoryKind::Pinned };
                let on_host = shape(direction.order(block as isize, buffer_stride));
                let on_device = shape(direction.order(gpu_stride, block as isize));
                // SAFETY: the caller's blocks, and a staging buffer that the GPU has only until the wait ends.
                unsafe {
                    if direction == Direction::ToGpu {
                        on_host.copy(packed, buffer.address as *const u8);
                    }
                    self.copy_strided(*lane.stream, direction, (gpu, staged), &on_device)?;
                    self.synchronize(*lane.stream)?;
                    if direction == Direction::FromGpu {
                        on_host.copy(buffer.address as *mut u8, packed);
                    }
                }
            }
            Ok(())
        })
    }
}

impl Transport for Gpu {
    unsafe fn put(&self, dest: Remote, source: *const u8, len: usize, _: Completion) -> Result<()> {
        // SAFETY: the caller's.
        unsafe { self.copy_now(Direction::ToGpu, self.address(dest)?, self.buffer(source as usize)?, len) }
    }

    unsafe fn get(&self, dest: *mut u8, source: Remote, len: usize, _: Completion) -> Result<()> {
        // SAFETY: the caller's.
        unsafe { self.copy_now(Direction::FromGpu, self.address(source)?, self.buffer(dest as usize)?, len) }
    }

    unsafe fn put_strided(&self, dest: Remote, source: *const u8, strides: &Strides) -> Result<()> {
        // SAFETY: the caller's.
        unsafe { self.copy_strided_now(Direction::ToGpu, self.address(dest)?, self.buffer(source as usize)?, strides) }
    }

    unsafe fn get_strided(&self, dest: *mut u8, source: Remote, strides: &Strides) -> Result<()> {
        // SAFETY: the caller's.
        unsafe {
            self.copy_strided_now(Direction::FromGpu, self.address(source)?, self.buffer(dest as usize)?, strides)
        }
    }

    /// A kernel applies it, so that it is atomic with those of other kernels.
    unsafe fn atomic(&self, word: Remote, atomic: Atomic, fetch: Option<(*mut u8, Completion)>) -> Result<()> {
        let (word, size) = (self.address(word)?, atomic.width as usize);
        let fetch = fetch.map(|(fetch, _)| fetch as usize);
        let direct = fetch.map_or(Ok(false), |fetch| self.buffer(fetch).map(Buffer::is_on_device))?;
        // SAFETY: the caller's; the kernel writes the staging buffer only before the wait ends.
        self.copier.with_lane(|lane| unsafe {
            let dest = fetch.map_or(0, |fetch| if direct { fetch } else { lane.staging.on_device() });
            self.apply(*lane.stream, word, atomic, dest)?;
            self.synchronize(*lane.stream)?;
            if let Some(fetch) = fetch.filter(|_| !direct) {
                mem::copy(fetch as *mut u8, lane.staging.as_ptr(), size);
            }
            Ok(())
        })
    }

    fn fence(&self) -> Result<()> {
        Ok(())
    }

    fn quiet(&self) -> Result<()> {
        self.consumer().map_or(Ok(()), |consumer| consumer.quiet())
    }

    fn progress(&self) -> Result<bool> {
        Ok(false)
    }
}

impl GpuRoute for Gpu {
    fn find_private(&self, address: usize) -> Option<Remote> {
        let is_symmetric = |segment| self.segments.extent(segment).range().contains(&address);
        if is_symmetric(SegmentId::Heap) || is_symmetric(SegmentId::Statics) || is_ordinary_memory(address) {
            return None;
        }
        // Calls on host memory go on working when the driver does not.
        let is_private = !self.context.device().driver().is_abandoned()
            && self.buffer(address).ok()?.is_on_device()
            && !self.context.is_managed(address);
        let place = Place { segment: SegmentId::Gpu, offset: address.wrapping_sub(self.origin()) };
        is_private.then_some(Remote { pe: self.segment.me(), place })
    }

    fn check(&self) -> Result<()> {
        self.kernel_failure().map_or(Ok(()), Err)
    }

    fn is_idle(&self) -> bool {
        self.idleness.ask(self.context)
    }
}

impl GpuCollectives for Gpu {
    unsafe fn run(&self, team: &Team, collective: Collective, dest: *mut u8, source: *const u8) -> Result<()> {
        // SAFETY: the caller's.
        self.blocking(|stream| unsafe { self.collective(stream, team, collective, dest, source) })
    }

    fn release(&self, team: &Team) -> Result<()> {
        self.release_team(team)
    }
}
