//! Tells a request that someone may be waiting for from one of a crowd.
//!
//! A system call costs as much as a hundred small puts, so requests gather in batches. But the first few of a *burst* may
//! be all that there will be, and leave at once. A burst begins at each fence and wait, and after each pause.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Instant;

/// In nanoseconds.
pub(super) const PAUSE: u64 = 100_000;

/// Relaxed throughout: a race sends a request a little earlier or later, no more.
pub(super) struct Bursts {
    number: AtomicU64,
    waits: AtomicU64,
    /// Whether a request has been noted since the last wait.
    used: AtomicBool,
    /// How many requests have left alone in this burst.
    lone: AtomicU64,
    /// When a request was last noted.
    latest: AtomicU64,
    origin: Instant,
}

/// When a request was made.
#[derive(Clone, Copy, Default)]
pub(super) struct Moment {
    pub nanoseconds: u64,
    pub burst: u64,
    /// How many bursts have begun other than at a fence.
    pub waits: u64,
}

impl Bursts {
    pub fn new() -> Self {
        let (used, lone, latest) = Default::default();
        Self { number: 1.into(), waits: 1.into(), used, lone, latest, origin: Instant::now() }
    }

    #[inline]
    pub fn note_fence(&self) {
        self.lone.store(0, Relaxed);
        self.number.store(self.number.load(Relaxed) + 1, Relaxed);
    }

    #[inline]
    pub fn note_wait(&self) {
        if self.used.load(Relaxed) {
            self.used.store(false, Relaxed);
            self.waits.store(self.waits.load(Relaxed) + 1, Relaxed);
            self.note_fence();
        }
    }

    /// It reads the clock, so it is not for a request that merely joins a batch.
    pub fn note_request(&self) -> Moment {
        let nanoseconds = self.nanoseconds();
        if nanoseconds.saturating_sub(self.latest.load(Relaxed)) > PAUSE {
            self.note_wait();
        }
        self.latest.store(nanoseconds, Relaxed);
        self.used.store(true, Relaxed);
        Moment { nanoseconds, burst: self.number.load(Relaxed), waits: self.waits.load(Relaxed) }
    }

    /// Lets a request leave alone, unless `most` of this burst have.
    pub fn admit(&self, most: u64) -> bool {
        let lone = self.lone.load(Relaxed);
        self.lone.store(lone + 1, Relaxed);
        lone < most
    }

    pub fn nanoseconds(&self) -> u64 {
        self.origin.elapsed().as_nanos() as u64
    }
}
