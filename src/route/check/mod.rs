//! `OXSHMEM_CHECK=1`: the mistakes that cost too much to look for by default.

mod ledger;
mod margins;
mod sources;

use std::collections::HashSet;
use std::sync::Mutex;

pub(crate) use ledger::Ledger;
use margins::Margins;
pub(crate) use sources::Sources;

use crate::error::{Error, Result};
use crate::segment::{SegmentId, Segments};

/// What check mode remembers.
pub(crate) struct Checker {
    pub ledger: Ledger,
    pub sources: Sources,
    /// The addresses of the locks that this PE holds.
    locks: Mutex<HashSet<usize, foldhash::fast::FixedState>>,
}

impl Checker {
    /// For a heap that can grow to `capacity` bytes.
    pub fn new(segments: &Segments, capacity: usize) -> Result<Self> {
        let (heap, statics) = (segments.heap.base() as usize, segments.extent(SegmentId::Statics).range());
        let margins = Margins::new(heap..heap + capacity, statics.len());
        let margins = margins.map_err(Error::system("reserve addresses for check mode (see `ulimit -v`)"))?;
        Ok(Self { ledger: Ledger::new(margins), sources: Sources::default(), locks: Mutex::default() })
    }

    pub fn before_lock(&self, lock: usize) -> Result<()> {
        match self.locks.lock().unwrap().contains(&lock) {
            true => Err(Error::Invalid("this PE already holds that lock".into())),
            false => Ok(()),
        }
    }

    pub fn locked(&self, lock: usize) {
        self.locks.lock().unwrap().insert(lock);
    }

    pub fn before_unlock(&self, lock: usize) -> Result<()> {
        self.locks.lock().unwrap().remove(&lock).then_some(()).ok_or(Error::LockNotHeld)
    }
}
