//! Teams: their handles, their lifetimes, and the queries about them.

use std::collections::HashMap;
use std::ffi::{c_int, c_long};
use std::ptr;
use std::sync::Mutex;

use oxshmem::Error;
use oxshmem::raw::Team;

use crate::constants::SHMEM_TEAM_NUM_CONTEXTS;
use crate::routine::{Routine, status};
use crate::setup::{library, library_unless_gone};

/// `shmem_team_config_t`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Config {
    num_contexts: c_int,
}

/// `struct oxshmem_team`: a team that a split made.
struct Split {
    /// `None` once it is destroyed. Check mode keeps it so, by which a later use is recognized.
    team: Option<Team>,
    config: Config,
}

/// `shmem_team_t`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct TeamHandle(*const Split);

impl std::fmt::Debug for TeamHandle {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match *self {
            Self::INVALID => f.write_str("SHMEM_TEAM_INVALID"),
            Self::WORLD => f.write_str("SHMEM_TEAM_WORLD"),
            Self::SHARED => f.write_str("SHMEM_TEAM_SHARED"),
            Self(address) => address.fmt(f),
        }
    }
}

impl TeamHandle {
    // The header has the same numbers.
    pub const INVALID: Self = Self(ptr::null());
    pub const WORLD: Self = Self(ptr::without_provenance(1));
    pub const SHARED: Self = Self(ptr::without_provenance(2));

    /// `None` for `SHMEM_TEAM_INVALID`.
    #[inline]
    pub unsafe fn get<'a>(self, at: Routine) -> Option<&'a Team> {
        if self == Self::INVALID {
            return None;
        }
        // Once the library has stopped, a handle dangles, so this comes first.
        let runtime = &library(at).runtime;
        // SAFETY: the standard's.
        Some(match unsafe { self.split() } {
            Some(split) => split.team.as_ref().unwrap_or_else(|| at.fail("the team has been destroyed.")),
            None if self == Self::WORLD => runtime.world(),
            None => runtime.shared(),
        })
    }

    /// `None` for the predefined handles.
    #[inline]
    unsafe fn split<'a>(self) -> Option<&'a Split> {
        // SAFETY: the standard's.
        (self.0 > Self::SHARED.0).then(|| unsafe { &*self.0 })
    }
}

/// The teams that the program has made.
#[derive(Default)]
pub struct Teams(Mutex<HashMap<TeamHandle, Box<Split>>>);

/// The arguments of a split that concern one new team.
pub struct Wanted {
    config: Config,
    handle: *mut TeamHandle,
}

impl Wanted {
    pub unsafe fn new(config: *const Config, mask: c_long, handle: *mut TeamHandle) -> Self {
        // SAFETY: the standard's.
        let config = if mask & SHMEM_TEAM_NUM_CONTEXTS == 0 { None } else { unsafe { config.as_ref() } };
        Self { config: config.copied().unwrap_or_default(), handle }
    }

    unsafe fn give(self, at: Routine, team: Option<Team>) {
        let handle = team.map_or(TeamHandle::INVALID, |team| {
            let split = Box::new(Split { team: Some(team), config: self.config });
            let handle = TeamHandle(&raw const *split);
            library(at).teams.0.lock().unwrap().insert(handle, split);
            handle
        });
        // SAFETY: the standard's.
        unsafe { self.handle.write(handle) };
    }
}

/// `None` for the failures that the standard reports to the program, on every PE.
fn made<T>(at: Routine, result: Result<T, Error>) -> Option<T> {
    match result {
        Err(Error::NoSuchTeam(_) | Error::TooManyTeams) => None,
        result => Some(at.check(result)),
    }
}

pub unsafe fn split_strided(at: Routine, parent: TeamHandle, triplet: [c_int; 3], wanted: Wanted) -> c_int {
    let [start, stride, size] = triplet;
    let split = |parent: &Team| made(at, parent.split_strided(start as usize, stride as isize, size as usize));
    // SAFETY: the standard's.
    unsafe {
        let team = parent.get(at.may_wait()).and_then(split);
        let status = status(team.as_ref());
        wanted.give(at, team.flatten());
        status
    }
}

pub unsafe fn split_2d(at: Routine, parent: TeamHandle, xrange: c_int, x: Wanted, y: Wanted) -> c_int {
    // SAFETY: the standard's.
    unsafe {
        let (row, column) =
            parent.get(at.may_wait()).and_then(|parent| made(at, parent.split_2d(xrange as usize))).unzip();
        let status = status(row.as_ref());
        x.give(at, row);
        y.give(at, column);
        status
    }
}

pub fn destroy(at: Routine, handle: TeamHandle) {
    let Some(library) = (handle != TeamHandle::INVALID).then(|| library_unless_gone(at.may_wait())).flatten() else {
        return;
    };
    let removed = library.teams.0.lock().unwrap().remove(&handle);
    let Some(mut split) = removed else {
        at.fail("the handle is not a live team that a split made. Is it predefined, or was it destroyed already?")
    };
    library.contexts.destroy_all_of(at, handle);
    split.team.take().into_iter().for_each(|team| at.check(team.destroy()));
    if library.runtime.settings().check {
        Box::leak(split);
    }
}

pub unsafe fn my_pe(at: Routine, team: TeamHandle) -> c_int {
    // SAFETY: the standard's.
    number(unsafe { team.get(at) }.map(Team::my_pe))
}

pub unsafe fn n_pes(at: Routine, team: TeamHandle) -> c_int {
    // SAFETY: the standard's.
    number(unsafe { team.get(at) }.map(Team::n_pes))
}

pub unsafe fn translate_pe(at: Routine, from: TeamHandle, pe: c_int, to: TeamHandle) -> c_int {
    // SAFETY: the standard's.
    number(unsafe { from.get(at).zip(to.get(at)) }.and_then(|(from, to)| from.translate(pe as usize, to)))
}

pub unsafe fn get_config(at: Routine, team: TeamHandle, mask: c_long, config: *mut Config) -> c_int {
    // SAFETY: the standard's.
    unsafe {
        let valid = team.get(at);
        if valid.is_some() && mask & SHMEM_TEAM_NUM_CONTEXTS != 0 {
            config.write(team.split().map_or(Config::default(), |split| split.config));
        }
        status(valid)
    }
}

fn number(number: Option<usize>) -> c_int {
    number.map_or(-1, |number| number as c_int)
}
