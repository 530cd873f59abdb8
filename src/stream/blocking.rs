//! The ordinary host routines on GPU symmetric memory. Each runs on a stream of the library's, and is complete when it
//! returns, whether or not the caller asked for that.

use super::copier::PIECE;
use super::far::{Spot, one_block};
use super::{Direction, Gpu, RESERVED};
use crate::error::Result;
use crate::mem::{self, Atomic, Strides};
use crate::net::{Completion, Remote, Transport};
use crate::team::{Collective, GpuCollectives, Team};

impl Gpu {
    fn address(&self, remote: Remote) -> Result<Spot> {
        self.spot(self.segment.base() + RESERVED + remote.place.offset, remote.pe)
    }

    pub(super) unsafe fn copy_now(&self, direction: Direction, gpu: Spot, buffer: usize, len: usize) -> Result<()> {
        let Some(gpu) = gpu.mapped else {
            let pageable = self.is_pageable(buffer)?;
            let most = if pageable { PIECE } else { len };
            // SAFETY: each is a part of the caller's ranges.
            return (0..len).step_by(most).try_for_each(|at| unsafe {
                let (ends, piece) = ((gpu.offset(at as isize), buffer + at), &one_block(most.min(len - at)));
                match pageable {
                    true => self.copy_strided_now(direction, ends.0, ends.1, piece),
                    false => self.blocking(|stream| self.copy_strided(stream, direction, ends, piece)),
                }
            });
        };
        // SAFETY: the caller's, and the method suits the buffer.
        let copy = |method| unsafe { self.copier.copy(method, direction, gpu, buffer, len) };
        self.explain(self.copier.method(buffer, len).and_then(copy))
    }

    unsafe fn copy_strided_now(&self, direction: Direction, gpu: Spot, buffer: usize, strides: &Strides) -> Result<()> {
        if self.is_on_device(buffer)? {
            // SAFETY: the caller's.
            return self.blocking(|stream| unsafe { self.copy_strided(stream, direction, (gpu, buffer), strides) });
        }
        let (gpu_stride, buffer_stride) = direction.order(strides.dest, strides.source);
        let nth = |index: usize| {
            (gpu.offset(index as isize * gpu_stride), buffer.wrapping_add_signed(index as isize * buffer_stride))
        };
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
                let (packed, packed_on_device) = (lane.staging.as_ptr(), lane.staging.on_device());
                let on_host = shape(direction.order(block as isize, buffer_stride));
                let on_device = shape(direction.order(gpu_stride, block as isize));
                // SAFETY: the caller's blocks, and a staging buffer that the GPU has only until the wait ends.
                unsafe {
                    if direction == Direction::ToGpu {
                        on_host.copy(packed, buffer as *const u8);
                    }
                    self.copy_strided(*lane.stream, direction, (gpu, packed_on_device), &on_device)?;
                    self.synchronize(*lane.stream)?;
                    if direction == Direction::FromGpu {
                        on_host.copy(buffer as *mut u8, packed);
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
        unsafe { self.copy_now(Direction::ToGpu, self.address(dest)?, source as usize, len) }
    }

    unsafe fn get(&self, dest: *mut u8, source: Remote, len: usize, _: Completion) -> Result<()> {
        // SAFETY: the caller's.
        unsafe { self.copy_now(Direction::FromGpu, self.address(source)?, dest as usize, len) }
    }

    unsafe fn put_strided(&self, dest: Remote, source: *const u8, strides: &Strides) -> Result<()> {
        // SAFETY: the caller's.
        unsafe { self.copy_strided_now(Direction::ToGpu, self.address(dest)?, source as usize, strides) }
    }

    unsafe fn get_strided(&self, dest: *mut u8, source: Remote, strides: &Strides) -> Result<()> {
        // SAFETY: the caller's.
        unsafe { self.copy_strided_now(Direction::FromGpu, self.address(source)?, dest as usize, strides) }
    }

    /// A kernel applies it, so that it is atomic with those of other kernels.
    unsafe fn atomic(&self, word: Remote, atomic: Atomic, fetch: Option<(*mut u8, Completion)>) -> Result<()> {
        let (word, size) = (self.address(word)?, atomic.width as usize);
        let fetch = fetch.map(|(fetch, _)| fetch as usize);
        let direct = fetch.map_or(Ok(false), |fetch| self.is_on_device(fetch))?;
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

impl GpuCollectives for Gpu {
    unsafe fn run(&self, team: &Team, collective: Collective, dest: *mut u8, source: *const u8) -> Result<()> {
        // SAFETY: the caller's.
        self.blocking(|stream| unsafe { self.collective(stream, team, collective, dest, source) })
    }

    fn release(&self, team: &Team) -> Result<()> {
        self.release_team(team)
    }
}
