//! What a network offers besides one-sided operations: messages between PEs, for the collectives.
//!
//! A letter is short, and is kept until its reader asks. A parcel is long, and is sent only once its reader has said
//! where it goes, so it is never copied or queued.

use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use oxshmem_bootstrap::Bootstrap;
use oxshmem_bootstrap::stuck::Traffic;

use super::Transport;
use crate::error::Result;

/// Every network takes a letter of this many bytes: 16 KiB and room for a heading.
pub(crate) const MAX_LETTER: usize = (16 << 10) + 128;

/// The length of the longest parcel. Every network takes it in one piece.
pub(crate) const MAX_PARCEL: usize = 4 << 20;

/// A transport between nodes.
pub(crate) trait Courier: Transport {
    fn mailbox(&self) -> &Mailbox;

    /// The length of the letters that it carries best. It takes that too.
    fn best_letter(&self) -> usize;

    /// Sends `heading` and `len` bytes at `body` as one letter. `more` says that another to the same PE follows.
    ///
    /// # Safety
    /// `body` is readable for `len` bytes.
    unsafe fn send_letter(&self, pe: usize, heading: &[u8], body: *const u8, len: usize, more: bool);

    /// Makes ready for a parcel from `pe`. The ticket comes from this PE's mailbox, and `pe` needs it to send.
    ///
    /// # Safety
    /// `dest` is writable for `len` bytes until `done` is finished.
    unsafe fn expect_parcel(&self, pe: usize, ticket: u64, dest: *mut u8, len: usize, done: Token);

    /// # Safety
    /// `source` is readable for `len` bytes until `done` is finished.
    unsafe fn send_parcel(&self, pe: usize, ticket: u64, source: *const u8, len: usize, done: Token);

    /// Makes the first `len` bytes of the heap reachable. All PEs call it together, and the inner result is the same on
    /// all of them.
    fn register_heap(&self, _bootstrap: &mut Bootstrap, _len: usize) -> Result<std::io::Result<()>> {
        Ok(Ok(()))
    }

    /// Delivers what is still queued and stops serving. All PEs call it, after their last barrier.
    fn close(&self, bootstrap: &mut Bootstrap) -> Result<()>;
}

pub(crate) struct Letter {
    /// The sender, by its number in the world team.
    pub from: usize,
    pub bytes: Vec<u8>,
}

/// The letters that have arrived and not been taken.
#[derive(Default)]
pub(crate) struct Mailbox {
    letters: Mutex<Vec<Letter>>,
    /// Relaxed throughout: it only says when the lock is worth taking.
    arrivals: AtomicUsize,
    tickets: AtomicU64,
    /// By PE. No quiet covers letters and parcels, so only these counts can show that none is on its way. A parcel counts
    /// as received once it is expected, and as unfinished in its reader's wait.
    traffic: Mutex<Vec<Traffic>>,
}

impl Mailbox {
    /// The first of `count` fresh tickets.
    pub fn tickets(&self, count: usize) -> u64 {
        // Relaxed: they need only differ.
        self.tickets.fetch_add(count as u64, Ordering::Relaxed)
    }

    pub fn deliver(&self, from: usize, bytes: impl Into<Vec<u8>>) {
        let letter = Letter { from, bytes: bytes.into() };
        let mut letters = lock(&self.letters);
        letters.push(letter);
        self.arrivals.fetch_add(1, Ordering::Relaxed);
        self.count(from, |traffic| traffic.received += 1);
    }

    /// Counts a message to or from `pe`: before it is sent, or after it can be seen.
    pub fn count(&self, pe: usize, add: impl FnOnce(&mut Traffic)) {
        let mut traffic = lock(&self.traffic);
        if traffic.len() <= pe {
            traffic.resize(pe + 1, Traffic::default());
        }
        add(&mut traffic[pe]);
    }

    /// The messages to and from the PEs that are `included`.
    pub fn traffic(&self, included: impl Fn(usize) -> bool) -> Traffic {
        let traffic = lock(&self.traffic);
        let counts = || (0..traffic.len()).filter(|&pe| included(pe)).map(|pe| traffic[pe]);
        Traffic { sent: counts().map(|it| it.sent).sum(), received: counts().map(|it| it.received).sum() }
    }

    /// Moves the letters that begin with `prefix` into `taken`. `seen` is the caller's note of when it last looked.
    pub fn take(&self, prefix: &[u8], seen: &mut usize, taken: &mut Vec<Letter>) {
        if self.arrivals.load(Ordering::Relaxed) != *seen {
            let mut letters = lock(&self.letters);
            *seen = self.arrivals.load(Ordering::Relaxed);
            taken.extend(letters.extract_if(.., |letter| letter.bytes.starts_with(prefix)));
        }
    }
}

/// Counts the operations that a thread is waiting for.
#[derive(Default)]
pub(crate) struct Countdown(AtomicUsize);

/// One of those operations.
pub(crate) struct Token(NonNull<AtomicUsize>);

// SAFETY: it points to an atomic, which outlives it.
unsafe impl Send for Token {}

impl Countdown {
    /// # Safety
    /// The countdown is neither moved nor dropped until it is over.
    pub unsafe fn token(&self) -> Token {
        // Relaxed: the token reaches whoever finishes it under a lock.
        self.0.fetch_add(1, Ordering::Relaxed);
        Token(NonNull::from(&self.0))
    }

    pub fn is_over(&self) -> bool {
        self.left() == 0
    }

    pub fn left(&self) -> usize {
        // Acquire: pairs with the Release in `Token::finish`.
        self.0.load(Ordering::Acquire)
    }
}

impl Token {
    pub fn finish(self) {
        // Release: pairs with the Acquire in `Countdown::left`, and hands the operation's memory back.
        // SAFETY: the countdown is not over before this, so it is still there.
        unsafe { self.0.as_ref() }.fetch_sub(1, Ordering::Release);
    }
}

/// A panic ends the job, so a poisoned lock needs no handling of its own.
#[inline]
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Locks if `must`, and otherwise only if the lock is free.
#[inline]
pub(super) fn lock_if<T>(must: bool, mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    if must { Some(lock(mutex)) } else { mutex.try_lock().ok() }
}
