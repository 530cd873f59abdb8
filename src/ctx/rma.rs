//! Puts and gets.

use std::sync::atomic::{Ordering, fence};

use bytemuck::Pod;

use super::{Context, staged};
use crate::error::Result;
use crate::mem::{self, Strides};
use crate::net::Completion;
use crate::route::Target;
use crate::segment::{Operand, SegmentId};
use crate::trace::{self, Kind};

impl Context {
    /// Copies `len` bytes from `source` to the symmetric `dest` on `pe`.
    ///
    /// # Safety
    /// `source` is readable for `len` bytes until `completion`, and no Rust reference covers `dest` on `pe`.
    #[inline(always)]
    pub unsafe fn put(
        &self,
        dest: *mut u8,
        source: *const u8,
        len: usize,
        pe: usize,
        completion: Completion,
    ) -> Result<()> {
        // SAFETY: the caller's, and the look-up has checked the range of `dest`.
        unsafe {
            let Some(dest) = self.mapped(dest, len, pe) else {
                return self.put_slowly(dest, source, len, pe, completion);
            };
            mem::copy(dest, source, len);
            if completion == Completion::NonBlocking && self.view.n_nbi_pes == 0 {
                return self.watch_source(Target::Mapped(dest), source, len, completion);
            }
        }
        Ok(())
    }

    /// Copies `len` bytes from the symmetric `source` on `pe` to `dest`.
    ///
    /// # Safety
    /// `dest` is writable for `len` bytes until `completion`.
    #[inline(always)]
    pub unsafe fn get(
        &self,
        dest: *mut u8,
        source: *const u8,
        len: usize,
        pe: usize,
        completion: Completion,
    ) -> Result<()> {
        // SAFETY: the caller's, and the look-up has checked the range of `source`.
        unsafe {
            let Some(source) = self.mapped(source, len, pe) else {
                return self.get_slowly(dest, source, len, pe, completion);
            };
            mem::copy(dest, source, len);
        }
        complete_loads();
        Ok(())
    }

    /// Stores `value` at the symmetric `dest` on `pe`.
    ///
    /// # Safety
    /// `dest` is aligned, and no Rust reference covers it on `pe`.
    #[inline(always)]
    pub unsafe fn p<T: Pod>(&self, dest: *mut T, value: T, pe: usize) -> Result<()> {
        // SAFETY: the caller's, and the look-up has checked the range.
        unsafe {
            let Some(dest) = self.mapped_value(dest, pe) else {
                return self.p_slowly(dest, value, pe);
            };
            mem::store(dest, value);
        }
        Ok(())
    }

    /// Loads the symmetric `source` on `pe`.
    ///
    /// # Safety
    /// `source` is aligned.
    #[inline(always)]
    pub unsafe fn g<T: Pod>(&self, source: *const T, pe: usize) -> Result<T> {
        // SAFETY: the caller's, and the look-up has checked the range.
        unsafe {
            match self.mapped_value(source, pe) {
                Some(source) => Ok(mem::load(source)),
                None => self.g_slowly(source, pe),
            }
        }
    }

    /// Copies blocks from `source` to the symmetric `dest` on `pe`.
    ///
    /// # Safety
    /// Every block of `source` is readable, and no Rust reference covers a block of `dest` on `pe`.
    #[inline(always)]
    pub unsafe fn put_strided(&self, dest: *mut u8, source: *const u8, strides: &Strides, pe: usize) -> Result<()> {
        // SAFETY: the caller's, and the look-up has checked the span of `dest`.
        unsafe {
            let Some(dest) = self.mapped_blocks(dest, strides, [strides.dest, strides.source], pe) else {
                return self.put_strided_slowly(dest, source, strides, pe);
            };
            strides.copy(dest, source);
        }
        Ok(())
    }

    /// Copies blocks from the symmetric `source` on `pe` to `dest`.
    ///
    /// # Safety
    /// Every block of `dest` is writable.
    #[inline(always)]
    pub unsafe fn get_strided(&self, dest: *mut u8, source: *const u8, strides: &Strides, pe: usize) -> Result<()> {
        // SAFETY: the caller's, and the look-up has checked the span of `source`.
        unsafe {
            let Some(source) = self.mapped_blocks(source, strides, [strides.source, strides.dest], pe) else {
                return self.get_strided_slowly(dest, source, strides, pe);
            };
            strides.copy(dest, source);
        }
        complete_loads();
        Ok(())
    }

    /// Where the first of the blocks at the symmetric `address` lies on `pe`, if all are mapped and neither stride
    /// overflows.
    #[inline(always)]
    fn mapped_blocks(
        &self,
        address: *const u8,
        strides: &Strides,
        [remote, local]: [isize; 2],
        pe: usize,
    ) -> Option<*mut u8> {
        let span = strides.checked_span(local).and(strides.checked_span(remote))?;
        Some(self.mapped(address.wrapping_offset(span.start), span.len(), pe)?.wrapping_offset(-span.start))
    }

    #[cold]
    unsafe fn put_strided_slowly(&self, dest: *mut u8, source: *const u8, strides: &Strides, pe: usize) -> Result<()> {
        let _span = trace::span(move || self.transfer("put_strided", Kind::Put, dest, strides.bytes(), pe));
        let span = strides.span(strides.dest)?;
        let Some(target) = self.target(Operand::dest(dest, 0).spanning(&span), pe)? else { return Ok(()) };
        // SAFETY: the caller's, and `target` has checked the span of `dest`.
        unsafe {
            match self.staged_blocks(Operand::source(source, 0), (strides, strides.source), dest)? {
                Some(source) => staged::copy_blocks(target.offset(-span.start), source, strides),
                None => target.offset(-span.start).put_strided(source, strides),
            }
        }
    }

    #[cold]
    unsafe fn get_strided_slowly(&self, dest: *mut u8, source: *const u8, strides: &Strides, pe: usize) -> Result<()> {
        let _span = trace::span(move || self.transfer("get_strided", Kind::Get, source, strides.bytes(), pe));
        let span = strides.span(strides.source)?;
        let Some(target) = self.target(Operand::source(source, 0).spanning(&span), pe)? else { return Ok(()) };
        // SAFETY: the caller's, and `target` has checked the span of `source`.
        unsafe {
            match self.staged_blocks(Operand::dest(dest, 0), (strides, strides.dest), source)? {
                Some(dest) => staged::copy_blocks(dest, target.offset(-span.start), strides)?,
                None => target.offset(-span.start).get_strided(dest, strides)?,
            }
        }
        complete_loads();
        Ok(())
    }

    #[cold]
    unsafe fn put_slowly(
        &self,
        dest: *mut u8,
        source: *const u8,
        len: usize,
        pe: usize,
        completion: Completion,
    ) -> Result<()> {
        let _span = trace::span(move || self.transfer("put", Kind::Put, dest, len, pe));
        let Some(target) = self.target(Operand::dest(dest, len), pe)? else { return Ok(()) };
        // SAFETY: as for `put`.
        unsafe {
            if let Some(source) = self.staged(Operand::source(source, len), dest)? {
                return staged::copy(target, source, len);
            }
            self.watch_source(target, source, len, completion)?;
            target.put(source, len, completion)
        }
    }

    #[cold]
    unsafe fn get_slowly(
        &self,
        dest: *mut u8,
        source: *const u8,
        len: usize,
        pe: usize,
        completion: Completion,
    ) -> Result<()> {
        let _span = trace::span(move || self.transfer("get", Kind::Get, source, len, pe));
        let Some(target) = self.target(Operand::source(source, len), pe)? else { return Ok(()) };
        // SAFETY: as for `get`.
        unsafe {
            match self.staged(Operand::dest(dest, len), source)? {
                Some(dest) => staged::copy(dest, target, len)?,
                None => target.get(dest, len, completion)?,
            }
        }
        complete_loads();
        Ok(())
    }

    /// In check mode, notes the source of a non-blocking put. That of a put to GPU memory may be out of the processor's reach.
    #[cold]
    pub(super) unsafe fn watch_source(
        &self,
        target: Target,
        source: *const u8,
        len: usize,
        completion: Completion,
    ) -> Result<()> {
        let (Some(checker), Completion::NonBlocking) = (&self.routes.checker, completion) else {
            return Ok(());
        };
        match target {
            Target::Far(_, dest) if dest.place.segment == SegmentId::Gpu => Ok(()),
            // SAFETY: as for `put`.
            _ => unsafe { checker.sources.started(source, len) },
        }
    }

    // These two exist so that the fast path need not keep the value in memory.

    #[cold]
    #[inline(never)]
    unsafe fn p_slowly<T: Pod>(&self, dest: *mut T, value: T, pe: usize) -> Result<()> {
        let _span = trace::span(move || self.transfer("p", Kind::Put, dest.cast(), size_of::<T>(), pe));
        // SAFETY: as for `p`.
        unsafe { self.put_slowly(dest.cast(), (&raw const value).cast(), size_of::<T>(), pe, Completion::Blocking) }
    }

    #[cold]
    #[inline(never)]
    unsafe fn g_slowly<T: Pod>(&self, source: *const T, pe: usize) -> Result<T> {
        let _span = trace::span(move || self.transfer("g", Kind::Get, source.cast(), size_of::<T>(), pe));
        let mut value = T::zeroed();
        // SAFETY: `value` is ours, and any bits are a valid `Pod`.
        unsafe { self.get_slowly((&raw mut value).cast(), source.cast(), size_of::<T>(), pe, Completion::Blocking) }?;
        Ok(value)
    }
}

/// A get is complete when it returns, so nothing that follows may be read before it.
#[inline(always)]
fn complete_loads() {
    // Acquire: pairs with the Release in the writer's fence, if what was read includes its flag.
    fence(Ordering::Acquire);
}
