//! The symmetric heap, and the queries about addresses.

use std::ffi::{c_int, c_void};
use std::ptr;

use oxshmem::Error;
use oxshmem::raw::Request;

use crate::routine::Routine;
use crate::setup::{library, library_unless_gone};
use crate::team::TeamHandle;

/// C programs do pass unequal sizes, so the request is not exact.
pub fn request(size: usize) -> Request {
    Request { size, align: 1, zeroed: false, exact: false }
}

/// Running out of memory is the one failure that the program hears of.
pub fn pointer(at: Routine, result: Result<*mut u8, Error>) -> *mut c_void {
    match result {
        Err(Error::OutOfMemory { .. }) => ptr::null_mut(),
        result => at.check(result).cast(),
    }
}

fn allocate(at: Routine, request: Request) -> *mut c_void {
    let runtime = &library(at.may_wait()).runtime;
    if request.size == 0 { ptr::null_mut() } else { pointer(at, runtime.allocate(request)) }
}

pub fn malloc(at: Routine, size: usize) -> *mut c_void {
    allocate(at, request(size))
}

pub fn calloc(at: Routine, count: usize, size: usize) -> *mut c_void {
    allocate(at, Request { zeroed: true, ..request(count.saturating_mul(size)) })
}

pub fn align(at: Routine, align: usize, size: usize) -> *mut c_void {
    allocate(at, Request { align, ..request(size) })
}

pub unsafe fn realloc(at: Routine, block: *mut c_void, size: usize) -> *mut c_void {
    if block.is_null() {
        return malloc(at, size);
    }
    // SAFETY: the standard's.
    unsafe {
        if size == 0 {
            free(at, block);
            return ptr::null_mut();
        }
        pointer(at, library(at.may_wait()).runtime.reallocate(block.cast(), request(size)))
    }
}

pub unsafe fn free(at: Routine, block: *mut c_void) {
    if let Some(library) = (!block.is_null()).then(|| library_unless_gone(at.may_wait())).flatten() {
        // SAFETY: the standard's.
        at.check(unsafe { library.runtime.free(block.cast()) });
    }
}

pub fn heap_size(at: Routine) -> usize {
    library(at).runtime.heap_usage().capacity
}

pub fn heap_available(at: Routine) -> usize {
    let usage = library(at).runtime.heap_usage();
    usage.capacity - usage.used
}

pub fn addr_accessible(at: Routine, address: *const c_void, pe: c_int) -> c_int {
    library(at).runtime.context().is_accessible(address.cast(), pe as usize).into()
}

pub unsafe fn ptr(at: Routine, team: TeamHandle, address: *const c_void, pe: c_int) -> *mut c_void {
    // SAFETY: the standard's.
    let mapped = unsafe { team.get(at) }.and_then(|team| {
        let on_gpu = || library(at).runtime.started_gpu()?.ptr(team.context(), address.cast(), pe as usize).ok();
        team.context().ptr(address.cast(), 1, pe as usize).or_else(on_gpu)
    });
    mapped.map_or(ptr::null_mut(), <*mut u8>::cast)
}
