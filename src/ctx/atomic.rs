//! Atomic operations, and signals, which are atomics that publish a put.

use std::sync::atomic::{Ordering, fence};

use bytemuck::Pod;

use super::Context;
use crate::error::Result;
use crate::mem::{Atomic, AtomicOp};
use crate::net::{Completion, Remote, Transport};
use crate::route::Target;
use crate::segment::{Access, Operand, Place};
use crate::trace::{self, Kind};

/// How a signal is updated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SignalOp {
    /// It becomes this value.
    Set(u64),
    /// This value is added to it.
    Add(u64),
}

impl From<SignalOp> for Atomic {
    #[inline(always)]
    fn from(update: SignalOp) -> Self {
        match update {
            SignalOp::Set(value) => Self::new(AtomicOp::Set, value),
            SignalOp::Add(value) => Self::new(AtomicOp::Add, value),
        }
    }
}

impl Context {
    /// Applies `atomic` to the symmetric `word` on `pe`, without waiting for it.
    ///
    /// # Safety
    /// No Rust reference covers `word` on `pe`.
    #[inline(always)]
    pub unsafe fn atomic(&self, word: *mut u8, atomic: Atomic, pe: usize) -> Result<()> {
        // SAFETY: the caller's.
        unsafe { self.issue("dest", word, atomic, None, pe) }
    }

    /// Applies `atomic`, which was made for a `T`, to the symmetric `word` on `pe`, and returns the old value.
    ///
    /// # Safety
    /// No Rust reference covers `word` on `pe`.
    #[inline(always)]
    pub unsafe fn atomic_fetch<T: Pod>(&self, word: *mut T, atomic: Atomic, pe: usize) -> Result<T> {
        assert_eq!(atomic.width as usize, size_of::<T>());
        let mut old = T::zeroed();
        // SAFETY: the caller's, and `old` has the word's width. The slow path has a variable of its own, so that the
        // fast path's can stay in a register.
        unsafe {
            if let Some(word) = self.view.mapped_word(word as usize, size_of::<T>(), pe) {
                atomic.width.write((&raw mut old).cast(), atomic.apply(word));
                return Ok(old);
            }
            let mut old = T::zeroed();
            self.issue_slowly("dest", word.cast(), atomic, Some(((&raw mut old).cast(), Completion::Blocking)), pe)?;
            Ok(old)
        }
    }

    /// Applies `atomic` to the symmetric `word` on `pe`. The old value is in `fetch` after the next quiet.
    ///
    /// # Safety
    /// No Rust reference covers `word` on `pe`, and `fetch` is writable for the word's width until then.
    #[inline(always)]
    pub unsafe fn atomic_fetch_nbi(&self, fetch: *mut u8, word: *mut u8, atomic: Atomic, pe: usize) -> Result<()> {
        // SAFETY: the caller's.
        unsafe { self.issue("dest", word, atomic, Some((fetch, Completion::NonBlocking)), pe) }
    }

    /// Updates the symmetric `signal` on `pe`.
    ///
    /// # Safety
    /// No Rust reference covers `signal` on `pe`.
    #[inline(always)]
    pub unsafe fn signal(&self, signal: *mut u64, update: SignalOp, pe: usize) -> Result<()> {
        // SAFETY: the caller's.
        unsafe { self.issue("sig_addr", signal.cast(), update.into(), None, pe) }
    }

    /// A put, and then an update of the signal on the same PE. Whoever sees the update sees the data.
    ///
    /// # Safety
    /// As for [`put`](Self::put) and [`signal`](Self::signal).
    #[inline(always)]
    pub unsafe fn put_signal(
        &self,
        dest: *mut u8,
        source: *const u8,
        len: usize,
        (signal, update): (*mut u64, SignalOp),
        pe: usize,
        completion: Completion,
    ) -> Result<()> {
        let describe = move || self.transfer("put_signal", Kind::PutSignal, dest, len, pe);
        let _span = (self.view.all_mapped == 0).then(|| trace::span(describe));
        // SAFETY: the caller's.
        unsafe {
            if self.view.all_mapped == 0
                && self.staged(Operand::source(source, len), dest)?.is_none()
                && let Some((transport, dest, signal)) = self.both_far(dest, len, signal, pe)
            {
                self.watch_source(Target::Far(transport, dest), source, len, completion)?;
                return transport.put_signal(dest, source, len, (signal, update.into()), completion);
            }
            self.put(dest, source, len, pe, completion)?;
            self.fence()?;
            self.signal(signal, update, pe)
        }
    }

    /// The transport, if one carries both a put and its signal, which can then travel together.
    #[cold]
    fn both_far(
        &self,
        dest: *mut u8,
        len: usize,
        signal: *mut u64,
        pe: usize,
    ) -> Option<(&dyn Transport, Remote, Place)> {
        let signal = self.routes.resolve_word(Operand::dest(signal.cast(), size_of::<u64>()), self.members.get(pe)?);
        match (self.target(Operand::dest(dest, len), pe).ok()??, signal.ok()?) {
            (Target::Far(first, dest), Target::Far(second, signal)) if std::ptr::addr_eq(first, second) => {
                Some((first, dest, signal.place))
            }
            _ => None,
        }
    }

    #[inline(always)]
    unsafe fn issue(&self, name: &'static str, word: *mut u8, atomic: Atomic, fetch: Fetch, pe: usize) -> Result<()> {
        // SAFETY: the caller's; the look-up has checked range and alignment, and `self.routes` keeps the table alive.
        unsafe {
            match self.view.mapped_word(word as usize, atomic.width as usize, pe) {
                Some(word) => apply(word, atomic, fetch),
                None => return self.issue_slowly(name, word, atomic, fetch, pe),
            }
        }
        Ok(())
    }

    #[cold]
    unsafe fn issue_slowly(
        &self,
        name: &'static str,
        word: *mut u8,
        atomic: Atomic,
        fetch: Fetch,
        pe: usize,
    ) -> Result<()> {
        if let Some((fetch, _)) = fetch
            && let Some(fetch) = self.staged(Operand::dest(fetch, atomic.width as usize).named("fetch"), word)?
        {
            let mut old = 0u64;
            let old = (&raw mut old).cast();
            // SAFETY: the caller's, and `old` is as wide as any word.
            unsafe {
                self.issue_slowly(name, word, atomic, Some((old, Completion::Blocking)), pe)?;
                return fetch.put(old, atomic.width as usize, Completion::Blocking);
            }
        }
        let word = match (atomic.op, Operand::dest(word, atomic.width as usize).named(name)) {
            (AtomicOp::Fetch, word) => Operand { name: "source", access: Access::Read, ..word },
            (_, word) => word,
        };
        let _span = trace::span(move || self.update(word, atomic, fetch.is_some(), pe));
        // SAFETY: the caller's, and `resolve_word` has checked range and alignment.
        unsafe {
            match self.routes.resolve_word(word, self.world_pe(pe)?)? {
                Target::Mapped(word) => apply(word, atomic, fetch),
                Target::Far(transport, word) => {
                    // Release: as `Atomic::UPDATE`, for stores to a mapped PE whose atomics take the network.
                    fence(Ordering::Release);
                    transport.atomic(word, atomic, fetch)?;
                }
            }
        }
        Ok(())
    }
}

/// Where the old value goes, and by when.
type Fetch = Option<(*mut u8, Completion)>;

#[inline(always)]
unsafe fn apply(word: *mut u8, atomic: Atomic, fetch: Fetch) {
    // SAFETY: the caller has checked `word`, and its own caller vouches for `fetch`.
    unsafe {
        let old = atomic.apply(word);
        if let Some((fetch, _)) = fetch {
            atomic.width.write(fetch, old);
        }
    }
}
