//! Starts the library from a unique id, or from the application's own allgather.

use std::ffi::{c_int, c_void};

use oxshmem::UniqueId;
use oxshmem::raw::{Bootstrap, Runtime};

use crate::routine::Routine;
use crate::setup;

pub type Id = [u8; 128];
pub type Allgather = Option<unsafe extern "C" fn(*const c_void, *mut c_void, usize, *mut c_void) -> c_int>;

pub unsafe fn new_id(at: Routine, id: *mut Id) {
    // SAFETY: it is null, or points to an id.
    let Some(id) = (unsafe { id.as_mut() }) else { at.fail("id is NULL") };
    *id = at.check(UniqueId::new().map_err(Into::into)).0;
}

pub unsafe fn with_id(at: Routine, id: *const Id, my_pe: c_int, n_pes: c_int) {
    // SAFETY: it is null, or points to an id.
    let Some(&id) = (unsafe { id.as_ref() }) else { at.fail("id is NULL") };
    let (rank, size) = place(at, my_pe, n_pes);
    setup::start(at, || Runtime::init_with(|| Bootstrap::from_unique_id(&UniqueId(id), rank, size)));
}

pub unsafe fn with_allgather(at: Routine, my_pe: c_int, n_pes: c_int, allgather: Allgather, arg: *mut c_void) {
    let Some(allgather) = allgather else { at.fail("allgather is NULL") };
    let (rank, size) = place(at, my_pe, n_pes);
    // SAFETY: `all` has room for every PE's bytes, which is what the header promises the callback.
    let call = |mine: &[u8], all: &mut [u8]| match unsafe {
        allgather(mine.as_ptr().cast(), all.as_mut_ptr().cast(), mine.len(), arg)
    } {
        0 => Ok(()),
        code => Err(format!("it returned {code}")),
    };
    setup::start(at, || Runtime::init_with(|| Bootstrap::from_allgather(rank, size, call)));
}

fn place(at: Routine, my_pe: c_int, n_pes: c_int) -> (usize, usize) {
    match (my_pe.try_into(), n_pes.try_into()) {
        (Ok(rank), Ok(size)) => (rank, size),
        _ => at.fail(format!("my_pe is {my_pe} and n_pes is {n_pes}, but neither may be negative")),
    }
}
