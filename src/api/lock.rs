//! A lock among all PEs.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::{Array, OrPanic, Shmem};
use crate::error::Result;

/// A lock that PEs get in the order in which they asked. A PE's threads take turns too.
///
/// ```
/// # oxshmem::testing::launch(4, || {
/// let shmem = oxshmem::init().unwrap();
/// let (lock, total) = (shmem.new_lock().unwrap(), shmem.alloc::<f64>(1).unwrap());
/// lock.with(|| shmem.p(&total[0], shmem.g(&total[0], 0) + 0.5, 0));
/// shmem.barrier_all();
/// assert_eq!(shmem.g(&total[0], 0), 2.0);
/// # });
/// ```
pub struct Lock<'a> {
    word: Array<'a, i64>,
    /// The word has one place in the queue for each PE, so only one thread may use it at a time.
    threads: Mutex<()>,
}

impl Shmem {
    /// Makes a lock. Every PE calls it, and it is a barrier.
    pub fn new_lock(&self) -> Result<Lock<'_>> {
        Ok(Lock { word: self.alloc(1)?, threads: Mutex::new(()) })
    }
}

impl Lock<'_> {
    /// Runs `critical` while holding the lock. Its operations are complete before the next holder starts.
    #[track_caller]
    pub fn with<R>(&self, critical: impl FnOnce() -> R) -> R {
        let turn = self.threads.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the word was zeroed, and only this type has it.
        unsafe { self.word.shmem.raw.set_lock(self.word[0].as_ptr()) }.or_panic("Lock::with");
        self.run_and_release(turn, critical)
    }

    /// The same if the lock is free; otherwise `None`, at once.
    #[track_caller]
    pub fn try_with<R>(&self, critical: impl FnOnce() -> R) -> Option<R> {
        let turn = self.threads.try_lock().ok()?;
        // SAFETY: as in `with`.
        let taken = unsafe { self.word.shmem.raw.test_lock(self.word[0].as_ptr()) }.or_panic("Lock::try_with");
        taken.then(|| self.run_and_release(turn, critical))
    }

    /// Gives the lock's memory back. Every PE calls it, and it is a barrier.
    #[track_caller]
    pub fn free(self) {
        self.word.free();
    }

    #[track_caller]
    fn run_and_release<R>(&self, _turn: MutexGuard<'_, ()>, critical: impl FnOnce() -> R) -> R {
        let result = critical();
        // SAFETY: as in `with`.
        unsafe { self.word.shmem.raw.clear_lock(self.word[0].as_ptr()) }.or_panic("Lock::with");
        result
    }
}
