//! How a context reaches memory that is not mapped into this process.

use std::time::Duration;

use crate::error::Result;
use crate::mem::{Atomic, Strides};
use crate::segment::Place;

/// A place in one PE's symmetric memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote {
    /// The PE, by its number in the world team.
    pub pe: usize,
    /// Where in its memory.
    pub place: Place,
}

impl Remote {
    /// The place `bytes` further on.
    pub fn offset(mut self, bytes: isize) -> Self {
        self.place.offset = self.place.offset.wrapping_add_signed(bytes);
        self
    }
}

/// When the caller's own buffer is the caller's again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completion {
    /// When the call returns.
    Blocking,
    /// After the next quiet.
    NonBlocking,
}

/// Carries one-sided operations. Any thread may call any method at any time.
///
/// The caller has checked each remote range against its own copy of the segment, and no range is empty.
pub trait Transport: Send + Sync {
    /// Copies `len` bytes from `source` to `dest`.
    ///
    /// # Safety
    /// `source` is readable for `len` bytes until `completion`.
    unsafe fn put(&self, dest: Remote, source: *const u8, len: usize, completion: Completion) -> Result<()>;

    /// Copies `len` bytes from `source` to `dest`.
    ///
    /// # Safety
    /// `dest` is writable for `len` bytes until `completion`.
    unsafe fn get(&self, dest: *mut u8, source: Remote, len: usize, completion: Completion) -> Result<()>;

    /// A blocking strided put. `dest` and `source` name the first block; a stride may be negative.
    ///
    /// # Safety
    /// Every block of `source` is readable.
    unsafe fn put_strided(&self, dest: Remote, source: *const u8, strides: &Strides) -> Result<()>;

    /// A blocking strided get.
    ///
    /// # Safety
    /// Every block of `dest` is writable.
    unsafe fn get_strided(&self, dest: *mut u8, source: Remote, strides: &Strides) -> Result<()>;

    /// Applies `atomic` to an aligned word. With `fetch`, the word's old value is stored there.
    ///
    /// # Safety
    /// The pointer in `fetch` is writable for the word's width until its completion.
    unsafe fn atomic(&self, word: Remote, atomic: Atomic, fetch: Option<(*mut u8, Completion)>) -> Result<()>;

    /// A put, and then an update of a word on the same PE.
    ///
    /// # Safety
    /// As for [`put`](Self::put).
    unsafe fn put_signal(
        &self,
        dest: Remote,
        source: *const u8,
        len: usize,
        signal: (Place, Atomic),
        completion: Completion,
    ) -> Result<()> {
        // SAFETY: the caller's.
        unsafe { self.put_then_signal(dest, source, len, signal, completion) }
    }

    /// The same as two operations, with a fence between them.
    ///
    /// # Safety
    /// As for [`put`](Self::put).
    unsafe fn put_then_signal(
        &self,
        dest: Remote,
        source: *const u8,
        len: usize,
        (place, update): (Place, Atomic),
        completion: Completion,
    ) -> Result<()> {
        // SAFETY: the caller's.
        unsafe {
            self.put(dest, source, len, completion)?;
            self.fence()?;
            self.atomic(Remote { place, ..dest }, update, None)
        }
    }

    /// Delivers all earlier operations on a PE before any later one on the same PE.
    fn fence(&self) -> Result<()>;

    /// Completes all earlier operations.
    fn quiet(&self) -> Result<()>;

    /// Does whatever work is ready, without blocking, and says whether there was any. Waiting threads call it.
    fn progress(&self) -> Result<bool>;

    /// Sleeps for `longest`, or until `progress` may have work.
    fn nap(&self, longest: Duration) {
        std::thread::sleep(longest);
    }
}
