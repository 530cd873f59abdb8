//! Collectives, on teams and on active sets alike.

use std::ffi::{c_int, c_long};

use oxshmem::Error;
use oxshmem::raw::{ActiveSet, Reducer, Scan, Team};

use crate::rma::Blocks;
use crate::routine::{Routine, status};
use crate::setup::library;
use crate::team::TeamHandle;

/// The PEs that take part in a collective.
pub trait Group: Sized {
    const BROADCASTS_TO_ROOT: bool;

    /// `None` for `SHMEM_TEAM_INVALID`.
    unsafe fn team<'a>(self, at: Routine) -> Option<&'a Team>;

    #[inline(always)]
    unsafe fn run<T>(self, at: Routine, collective: impl FnOnce(&Team) -> Result<T, Error>) -> c_int {
        // SAFETY: the standard's.
        status(unsafe { self.team(at.may_wait()) }.map(|team| at.check(collective(team))))
    }
}

impl Group for TeamHandle {
    const BROADCASTS_TO_ROOT: bool = true;

    unsafe fn team<'a>(self, at: Routine) -> Option<&'a Team> {
        // SAFETY: the standard's.
        unsafe { self.get(at) }
    }
}

/// `PE_start`, `logPE_stride`, `PE_size` and `pSync`.
pub struct Active(pub c_int, pub c_int, pub c_int, pub *mut c_long);

impl Group for Active {
    const BROADCASTS_TO_ROOT: bool = false;

    #[inline(never)]
    unsafe fn team<'a>(self, at: Routine) -> Option<&'a Team> {
        let set = ActiveSet { start: self.0, log_stride: self.1, size: self.2, psync: self.3 as usize };
        Some(at.check(library(at).runtime.active_set(set)))
    }
}

pub fn barrier_all(at: Routine) {
    at.check(library(at.may_wait()).runtime.world().barrier());
}

pub fn sync_all(at: Routine) {
    at.check(library(at.may_wait()).runtime.world().sync());
}

pub unsafe fn barrier(at: Routine, group: Active) {
    // SAFETY: the standard's.
    unsafe { group.run(at, Team::barrier) };
}

pub unsafe fn sync(at: Routine, group: impl Group) -> c_int {
    // SAFETY: the standard's.
    unsafe { group.run(at, Team::sync) }
}

#[inline(never)]
pub unsafe fn broadcast<T, G: Group>(
    at: Routine,
    group: G,
    dest: *mut T,
    source: *const T,
    count: usize,
    root: c_int,
) -> c_int {
    let (len, root) = (at.bytes::<T>(count), root as usize);
    // SAFETY: the standard's.
    unsafe { group.run(at, |team| team.broadcast(dest.cast(), source.cast(), len, root, G::BROADCASTS_TO_ROOT)) }
}

#[inline(never)]
pub unsafe fn collect<T>(at: Routine, group: impl Group, dest: *mut T, source: *const T, count: usize) -> c_int {
    // SAFETY: the standard's, which does not say how much room `dest` has.
    unsafe { group.run(at, |team| team.collect(dest.cast(), usize::MAX, source.cast(), at.bytes::<T>(count))) }
}

#[inline(never)]
pub unsafe fn fcollect<T>(at: Routine, group: impl Group, dest: *mut T, source: *const T, count: usize) -> c_int {
    // SAFETY: the standard's.
    unsafe { group.run(at, |team| team.fcollect(dest.cast(), source.cast(), at.bytes::<T>(count))) }
}

#[inline(never)]
pub unsafe fn alltoall<T>(at: Routine, group: impl Group, dest: *mut T, source: *const T, count: usize) -> c_int {
    // SAFETY: the standard's.
    unsafe { group.run(at, |team| team.alltoall(dest.cast(), source.cast(), at.bytes::<T>(count))) }
}

#[inline(never)]
pub unsafe fn alltoalls<T>(at: Routine, group: impl Group, dest: *mut T, source: *const T, piece: Blocks) -> c_int {
    // SAFETY: the standard's.
    unsafe { group.run(at, |team| team.alltoalls(dest.cast(), source.cast(), &piece.strides::<T>(at))) }
}

#[inline(never)]
pub unsafe fn reduce<T>(
    at: Routine,
    group: impl Group,
    dest: *mut T,
    source: *const T,
    count: usize,
    by: Reducer,
) -> c_int {
    // SAFETY: the standard's.
    unsafe { group.run(at, |team| team.reduce(&by, dest.cast(), source.cast(), count)) }
}

#[inline(never)]
pub unsafe fn scan<T>(
    at: Routine,
    team: TeamHandle,
    scan: Scan,
    dest: *mut T,
    source: *const T,
    count: usize,
    by: Reducer,
) -> c_int {
    // SAFETY: the standard's.
    unsafe { team.run(at, |team| team.scan(&by, scan, dest.cast(), source.cast(), count)) }
}
