//! How a context reaches memory that is not mapped into this process.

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

    /// Delivers all earlier operations on a PE before any later one on the same PE.
    fn fence(&self) -> Result<()>;

    /// Completes all earlier operations.
    fn quiet(&self) -> Result<()>;

    /// Does whatever work is ready, without blocking, and says whether there was any. Waiting threads call it.
    fn progress(&self) -> Result<bool>;

    /// The first `len` bytes of the host heap are about to become addressable. Every PE calls this at the same point,
    /// and no PE addresses the new part before all have returned.
    fn heap_grew(&self, _len: usize) -> Result<()> {
        Ok(())
    }
}
