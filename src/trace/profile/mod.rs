//! A job's profile: shared memory of a fixed size, in which each PE keeps its own record up to date.
//!
//! The launcher owns the memory and reads it after the job, so a PE that crashes or is killed loses nothing. It has no
//! name, so nothing is left behind: a PE opens it through the launcher's `/proc/PID/fd`.

pub(super) mod recorder;
mod timeline;

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::FileExt;

use bytemuck::{Contiguous, Pod, Zeroable};
use oxshmem_sys::mapping::{SharedFile, page_size};

use super::Kind;

/// Traffic is counted for at most this many groups of consecutive PEs.
const MAX_COLUMNS: usize = 256;
/// More than there are routines.
const MAX_ROUTINES: usize = 4096;
/// The slices in a job's timeline, shared out among its PEs; and the fewest that a PE gets.
const SLICES: (usize, usize) = (200_000, 64);
/// For so many threads of a PE, a call that never returned is known.
const THREADS: usize = 64;
/// Changes with the records' layout.
const FORMAT: &str = "1";

/// A kind of traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layer {
    /// Puts, with and without a signal.
    Put,
    /// Gets.
    Get,
    /// Atomics, and signals that have no put.
    Atomic,
    /// What a collective takes from one member to another, whichever way it travels.
    Collective,
}

impl Layer {
    /// All of them, in the order in which a [`Summary`] has them.
    pub const ALL: [Self; 4] = [Self::Put, Self::Get, Self::Atomic, Self::Collective];
}

/// A number of operations, and their bytes in all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
#[allow(missing_docs, reason = "the type describes its fields")]
pub struct Count {
    pub calls: u64,
    pub bytes: u64,
}

impl std::ops::AddAssign for Count {
    fn add_assign(&mut self, other: Self) {
        *self = Self { calls: self.calls.saturating_add(other.calls), bytes: self.bytes.saturating_add(other.bytes) };
    }
}

/// A PE's finished calls of one routine.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Routine {
    name: [u8; 64],
    kind: u64,
    /// How many, and their bytes.
    pub count: Count,
    /// Their time in all.
    pub nanoseconds: u64,
    /// The time of the longest.
    pub longest: u64,
}

impl Routine {
    /// As the program calls it.
    pub fn name(&self) -> String {
        String::from_utf8_lossy(&self.name).trim_end_matches('\0').into()
    }

    /// What it does.
    pub fn kind(&self) -> Kind {
        Kind::from_integer(self.kind).unwrap_or(Kind::Setup)
    }
}

/// A call on the timeline, or a run of calls of one routine. Times are those of [`now`](super::now).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Slice {
    /// When the first began.
    pub start: u64,
    /// When the last ended.
    pub end: u64,
    /// No calls if this is one that never returned.
    pub count: Count,
    /// The target, or [`Slice::NO_PE`] if there is none or there are several.
    pub pe: u32,
    /// An index into the PE's routines.
    pub routine: u16,
    /// The PE's thread, counted from 0.
    pub thread: u16,
}

impl Slice {
    /// See [`Slice::pe`].
    pub const NO_PE: u32 = u32::MAX;
}

/// The part of a PE's record that has the same size in every job.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Summary {
    /// When the PE's last finalize ended; 0 if it was running at its end.
    pub finished: u64,
    /// When its first init began; 0 if it has recorded nothing.
    pub started: u64,
    /// The timeline has left out slices that took up to this long.
    pub shortest: u64,
    n_routines: u64,
    n_slices: u64,
    /// For each layer, the operations by size. Class `n` has those of more than 2^(n - 1) bytes and up to 2^n.
    pub sizes: [[Count; 64]; Layer::ALL.len()],
    /// For each layer, the operations that this PE started, by their target's [group](Recording::group).
    pub traffic: [[Count; MAX_COLUMNS]; Layer::ALL.len()],
    /// Each thread's call that is waiting, if its `start` is not 0.
    waiting: [Slice; THREADS],
}

/// Where things are in the memory. Each PE has a [`Summary`], its routines and its slices, in that order.
#[derive(Clone, Copy)]
struct Layout {
    n_pes: usize,
}

impl Layout {
    const ROUTINES: usize = size_of::<Summary>();
    const SLICES: usize = Self::ROUTINES + MAX_ROUTINES * size_of::<Routine>();

    fn slices(self) -> usize {
        (SLICES.0 / self.n_pes).max(SLICES.1)
    }

    fn bytes_per_pe(self) -> usize {
        (Self::SLICES + self.slices() * size_of::<Slice>()).next_multiple_of(page_size())
    }

    fn group(self) -> usize {
        self.n_pes.div_ceil(MAX_COLUMNS)
    }
}

/// The launcher's side of a profile.
pub struct Recording {
    file: File,
    layout: Layout,
}

/// What one PE has recorded.
pub struct Record {
    /// Its exact counts.
    pub summary: Box<Summary>,
    /// The routines that it called.
    pub routines: Vec<Routine>,
    /// Its timeline in order of time, with the calls that never returned.
    pub slices: Vec<Slice>,
}

impl Recording {
    /// The variable that tells PEs where to record.
    pub const VARIABLE: &str = "OXSHMEM_LAUNCH_PROFILE";

    /// Makes room for a job of `n_pes` PEs on this machine.
    pub fn new(n_pes: usize) -> io::Result<Self> {
        let (file, layout) = (SharedFile::new(c"oxshmem-profile")?, Layout { n_pes });
        file.set_len(n_pes * layout.bytes_per_pe())?;
        Ok(Self { file: file.as_fd().try_clone_to_owned()?.into(), layout })
    }

    /// The value of [`VARIABLE`](Self::VARIABLE).
    pub fn address(&self) -> String {
        format!("{FORMAT} {} /proc/{}/fd/{}", self.layout.n_pes, std::process::id(), self.file.as_raw_fd())
    }

    /// How many consecutive PEs share a column of [`Summary::traffic`].
    pub fn group(&self) -> usize {
        self.layout.group()
    }

    /// Reads the record of a PE that has ended. Whatever the PE did to it, every slice names one of its routines.
    pub fn read(&self, pe: usize) -> io::Result<Record> {
        let base = pe * self.layout.bytes_per_pe();
        let summary = Box::new(self.array::<Summary>(base, 1)?[0]);
        let routines = self.array(base + Layout::ROUTINES, MAX_ROUTINES.min(summary.n_routines as usize))?;
        let mut slices = self.array(base + Layout::SLICES, self.layout.slices().min(summary.n_slices as usize))?;
        slices.extend(summary.waiting);
        slices.retain(|slice: &Slice| slice.start != 0 && usize::from(slice.routine) < routines.len());
        slices.sort_by_key(|slice| slice.start);
        Ok(Record { summary, routines, slices })
    }

    fn array<T: Pod>(&self, offset: usize, len: usize) -> io::Result<Vec<T>> {
        let mut values = vec![T::zeroed(); len];
        self.file.read_exact_at(bytemuck::cast_slice_mut(&mut values), offset as u64).map(|()| values)
    }
}
