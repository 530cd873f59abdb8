//! Starting the GPU, its heap, and what a program needs to launch its own kernels.

use std::ffi::{c_int, c_void};
use std::ptr;

use oxshmem::HeapUsage;
pub use oxshmem::raw::gpu::{DeviceContext, DeviceTeam};
use oxshmem::raw::gpu::{Function, Gpu, Shape};
use oxshmem::raw::{Request, Team};

use crate::coll::Group;
use crate::memory::{pointer, request};
use crate::routine::Routine;
use crate::setup::{library, library_unless_gone};
use crate::stream::on;
use crate::team::TeamHandle;

/// `shmemx_dim3_t`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Dim3(u32, u32, u32);

/// The GPU, for a routine that only some PEs may call.
pub fn started<'a>(at: Routine) -> &'a Gpu {
    at.check(library(at).runtime.gpu())
}

/// The GPU, for a collective of `team`. If that is every PE, this may start it.
pub fn for_team<'a>(at: Routine, team: &Team) -> &'a Gpu {
    let runtime = &library(at.may_wait()).runtime;
    at.check(if team.n_pes() == runtime.world().n_pes() { runtime.start_gpu(None) } else { runtime.gpu() })
}

pub fn init(at: Routine, device: c_int) -> c_int {
    at.report(library(at.may_wait()).runtime.start_gpu((device != -1).then_some(device as usize)))
}

pub fn device(at: Routine) -> c_int {
    started(at).context().device().index() as c_int
}

pub fn kernels_overlap(at: Routine) -> c_int {
    started(at).sharing().overlap.into()
}

pub fn allocate(at: Routine, request: Request) -> *mut c_void {
    let runtime = &library(at.may_wait()).runtime;
    if request.size == 0 { ptr::null_mut() } else { pointer(at, runtime.gpu_allocate(request)) }
}

pub fn realloc(at: Routine, block: *mut c_void, size: usize) -> *mut c_void {
    if block.is_null() || size == 0 {
        free(at, block);
        return allocate(at, request(size));
    }
    pointer(at, library(at.may_wait()).runtime.gpu_reallocate(block.cast(), request(size)))
}

pub fn free(at: Routine, block: *mut c_void) {
    if let Some(library) = (!block.is_null()).then(|| library_unless_gone(at.may_wait())).flatten() {
        at.check(library.runtime.gpu_free(block.cast()));
    }
}

pub fn usage(at: Routine) -> HeapUsage {
    at.check(library(at).runtime.gpu_heap_usage())
}

pub unsafe fn device_context(at: Routine, out: *mut DeviceContext) -> c_int {
    // SAFETY: the standard's.
    unsafe {
        TeamHandle::WORLD.run(at, |all| for_team(at, all).device_context(all.members()).map(|ctx| out.write(ctx)))
    }
}

pub unsafe fn device_team(at: Routine, team: TeamHandle, out: *mut DeviceTeam) -> c_int {
    // SAFETY: the standard's.
    unsafe { team.run(at, |team| for_team(at, team).device_team(team).map(|record| out.write(record))) }
}

pub fn shape(grid: Dim3, block: Dim3, shared: usize) -> Shape {
    let [grid, block] = [grid, block].map(|Dim3(x, y, z)| [x, y, z]);
    Shape { grid, block, shared: shared.try_into().unwrap_or(u32::MAX) }
}

pub unsafe fn launch(
    at: Routine,
    kernel: *const c_void,
    shape: Shape,
    arguments: *mut *mut c_void,
    stream: *mut c_void,
) -> c_int {
    let (gpu, kernel) = (started(at), Function::from_raw(kernel.cast_mut()));
    // SAFETY: the standard's.
    at.report(unsafe { gpu.launch_collective(on(gpu, stream), kernel, shape, arguments) })
}

pub unsafe fn resident_blocks(at: Routine, kernel: *const c_void, shape: Shape) -> usize {
    // SAFETY: the standard's.
    at.check(unsafe { started(at).resident_blocks(Function::from_raw(kernel.cast_mut()), shape) })
}
