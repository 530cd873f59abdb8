//! The shape of a strided transfer, and the loop that copies it.

use std::ops::Range;

use super::copy;
use crate::error::{Error, Result};

/// Equal blocks at equal distances, on both sides of a transfer. Everything is in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Strides {
    /// From the start of one block of the destination to the start of the next.
    pub dest: isize,
    /// The same in the source.
    pub source: isize,
    /// The length of a block.
    pub block: usize,
    /// The number of blocks.
    pub count: usize,
}

impl Strides {
    /// From strides and a block length that are counted in elements of `size` bytes.
    #[inline]
    pub fn of_elements(size: usize, dest: isize, source: isize, block: usize, count: usize) -> Result<Self> {
        let scale = |stride: isize| stride.checked_mul(size as isize);
        let scaled =
            || Some(Self { dest: scale(dest)?, source: scale(source)?, block: block.checked_mul(size)?, count });
        scaled().ok_or_else(Error::overflow)
    }

    /// Whether there is nothing to copy.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.block == 0 || self.count == 0
    }

    /// How many bytes are copied.
    pub fn bytes(&self) -> usize {
        self.block.saturating_mul(self.count)
    }

    /// The bytes that blocks at `stride` span, relative to the start of the first block.
    #[inline(always)]
    pub fn span(&self, stride: isize) -> Result<Range<isize>> {
        self.checked_span(stride).ok_or_else(Error::overflow)
    }

    #[inline(always)]
    pub(crate) fn checked_span(&self, stride: isize) -> Option<Range<isize>> {
        if self.is_empty() {
            return Some(0..0);
        }
        let last = isize::try_from(self.count - 1).ok()?.checked_mul(stride)?;
        let span = last.min(0)..last.max(0).checked_add_unsigned(self.block)?;
        span.end.checked_sub(span.start).map(|_| span)
    }

    /// Copies the blocks.
    ///
    /// # Safety
    /// Every block of `source` is readable, and every block of `dest` writable.
    pub(crate) unsafe fn copy(&self, dest: *mut u8, source: *const u8) {
        // SAFETY: the caller's. Each arm is the same loop, compiled for a length that needs no branch.
        unsafe {
            match self.block {
                0 => {}
                1 => self.copy_blocks(dest, source, 1),
                2 => self.copy_blocks(dest, source, 2),
                4 => self.copy_blocks(dest, source, 4),
                8 => self.copy_blocks(dest, source, 8),
                16 => self.copy_blocks(dest, source, 16),
                block => self.copy_blocks(dest, source, block),
            }
        }
    }

    #[inline(always)]
    unsafe fn copy_blocks(self, dest: *mut u8, source: *const u8, block: usize) {
        if self.dest == block as isize && self.source == block as isize {
            // SAFETY: the blocks touch, so they are one range.
            return unsafe { copy(dest, source, block * self.count) };
        }
        for index in 0..self.count as isize {
            // SAFETY: one of the caller's blocks.
            unsafe { copy(dest.offset(index * self.dest), source.offset(index * self.source), block) };
        }
    }
}
