//! Transfers and collectives on a stream.

use std::ffi::{c_int, c_void};

use bytemuck::Pod;
use oxshmem::raw::gpu::{Direction, Gpu, Stream};
use oxshmem::raw::{Collective, Context};
use oxshmem::{Error, Reduction, Sum};

use crate::coll::Group;
use crate::gpu::{for_team, started};
use crate::rma::Blocks;
use crate::routine::Routine;
use crate::setup::library;
use crate::signal::{Payload, Signal};
use crate::team::TeamHandle;
use crate::wait::comparison;

/// A `cudaStream_t` or `hipStream_t`.
type Handle = *mut c_void;

pub unsafe fn on(gpu: &Gpu, stream: Handle) -> Stream {
    // SAFETY: the standard's.
    unsafe { Stream::from_raw(gpu.context(), stream) }
}

/// Queues something whose PE numbers are the world team's.
unsafe fn queue(at: Routine, stream: Handle, work: impl FnOnce(&Gpu, Stream, &Context) -> Result<(), Error>) {
    let gpu = started(at);
    // SAFETY: the standard's.
    at.check(work(gpu, unsafe { on(gpu, stream) }, library(at).runtime.context()));
}

pub unsafe fn quiet(at: Routine, stream: Handle) {
    // SAFETY: the standard's.
    unsafe { queue(at, stream, |gpu, stream, _| gpu.quiet_on(stream)) }
}

#[inline(never)]
pub unsafe fn put(at: Routine, dest: *mut u8, source: *const u8, len: usize, pe: c_int, stream: Handle) {
    // SAFETY: the standard's.
    unsafe { queue(at, stream, |gpu, stream, ctx| gpu.put(stream, ctx, dest, source, len, pe as usize)) }
}

#[inline(never)]
pub unsafe fn get(at: Routine, dest: *mut u8, source: *const u8, len: usize, pe: c_int, stream: Handle) {
    // SAFETY: the standard's.
    unsafe { queue(at, stream, |gpu, stream, ctx| gpu.get(stream, ctx, dest, source, len, pe as usize)) }
}

#[inline(never)]
pub unsafe fn p<T: Pod>(at: Routine, dest: *mut T, value: T, pe: c_int, stream: Handle) {
    // SAFETY: the standard's.
    unsafe { queue(at, stream, |gpu, stream, ctx| gpu.p(stream, ctx, dest, value, pe as usize)) }
}

#[inline(never)]
pub unsafe fn strided<T>(
    at: Routine,
    way: Direction,
    dest: *mut T,
    source: *const T,
    blocks: Blocks,
    pe: c_int,
    stream: Handle,
) {
    let (buffers, strides) = ((dest.cast(), source.cast()), blocks.strides::<T>(at));
    // SAFETY: the standard's.
    unsafe { queue(at, stream, |gpu, stream, ctx| gpu.strided(stream, ctx, way, buffers, &strides, pe as usize)) }
}

#[inline(never)]
pub unsafe fn put_signal<T>(at: Routine, payload: Payload<T>, signal: Signal, pe: c_int, stream: Handle) {
    let (data, signal) = ((payload.0.cast(), payload.1.cast(), at.bytes::<T>(payload.2)), signal.update(at));
    // SAFETY: the standard's.
    unsafe { queue(at, stream, |gpu, stream, ctx| gpu.put_signal(stream, ctx, data, signal, pe as usize)) }
}

pub unsafe fn signal(at: Routine, signal: Signal, pe: c_int, stream: Handle) {
    let (word, update) = signal.update(at);
    // SAFETY: the standard's.
    unsafe { queue(at, stream, |gpu, stream, ctx| gpu.signal(stream, ctx, word, update, pe as usize)) }
}

pub unsafe fn wait_until(at: Routine, word: *mut u64, cmp: c_int, value: u64, stream: Handle) {
    // SAFETY: the standard's.
    unsafe { queue(at, stream, |gpu, stream, ctx| gpu.wait_until(stream, ctx, word, comparison(at, cmp), value)) }
}

pub unsafe fn barrier(at: Routine, team: TeamHandle, stream: Handle) -> c_int {
    // SAFETY: the standard's.
    unsafe {
        team.run(at, |team| {
            let gpu = for_team(at, team);
            gpu.barrier(on(gpu, stream), team)
        })
    }
}

#[inline(never)]
pub unsafe fn run<T>(
    at: Routine,
    team: TeamHandle,
    collective: Collective,
    dest: *mut T,
    source: *const T,
    stream: Handle,
) -> c_int {
    // SAFETY: the standard's.
    unsafe {
        team.run(at, |team| {
            let gpu = for_team(at, team);
            gpu.collective(on(gpu, stream), team, collective, dest.cast(), source.cast())
        })
    }
}

pub fn reduce<T: Pod, O: Reduction<T>>(count: usize) -> Collective {
    Collective::Reduce { operation: O::reducer().operation(), count }
}

pub fn scan<T: Pod>(inclusive: bool, count: usize) -> Collective
where
    Sum: Reduction<T>,
{
    Collective::Scan { operation: Sum::reducer().operation(), inclusive, count }
}
