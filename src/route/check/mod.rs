//! `OXSHMEM_CHECK=1`: the mistakes that cost too much to look for by default.

mod ledger;
mod sources;

use std::collections::HashSet;
use std::sync::Mutex;

pub(crate) use ledger::Ledger;
pub(crate) use sources::Sources;

use crate::error::{Error, Result};

/// What check mode remembers.
#[derive(Default)]
pub(crate) struct Checker {
    pub ledger: Ledger,
    pub sources: Sources,
    /// The addresses of the locks that this PE holds.
    locks: Mutex<HashSet<usize>>,
}

impl Checker {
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
