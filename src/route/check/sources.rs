//! The sources of non-blocking puts, which must not change before a quiet.
//!
//! On a node such a put is complete at once, so the mistake does no harm until the program runs across a network.

use std::hash::{BuildHasher, Hasher};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use oxshmem_sys::mapping::is_mapped;

use crate::error::{Error, Result};

/// With more puts than this in flight, the older ones are checked early.
const MOST_PENDING: usize = 1 << 16;

/// `free` unmaps only large blocks, so a smaller source can always be read again.
const MAY_BE_UNMAPPED_FROM: usize = 64 << 10;

struct Source {
    address: usize,
    len: usize,
    digest: u64,
}

#[derive(Default)]
pub(crate) struct Sources {
    pending: Mutex<Vec<Source>>,
    /// Whether a quiet need take the lock. It is written under that lock.
    any: AtomicBool,
}

impl Sources {
    /// # Safety
    /// `address` is readable for `len` bytes until the next [`complete`](Self::complete).
    pub unsafe fn started(&self, address: *const u8, len: usize) -> Result<()> {
        let mut pending = self.pending.lock().unwrap();
        // Relaxed: a quiet that is to complete this put is ordered after it by the program.
        self.any.store(true, Ordering::Relaxed);
        if pending.len() == MOST_PENDING {
            verify(&mut pending)?;
        }
        if pending.last().is_none_or(|last| (last.address, last.len) != (address as usize, len)) {
            // SAFETY: the caller's.
            pending.push(Source { address: address as usize, len, digest: unsafe { digest(address, len) } });
        }
        Ok(())
    }

    /// Any quiet checks all of the PE's sources: those of another context early, which can only miss a mistake. The lock
    /// is held meanwhile, so that no other thread's quiet returns while its source is still being read.
    #[inline]
    pub fn complete(&self) -> Result<()> {
        // Acquire: pairs with the Release below, after which no source is being read.
        if !self.any.load(Ordering::Acquire) {
            return Ok(());
        }
        let mut pending = self.pending.lock().unwrap();
        verify(&mut pending).inspect(|()| self.any.store(false, Ordering::Release))
    }
}

fn verify(pending: &mut Vec<Source>) -> Result<()> {
    pending.drain(..).try_for_each(|Source { address, len, digest: before }| {
        let present = len < MAY_BE_UNMAPPED_FROM || is_mapped(address, len);
        // SAFETY: what `started` was promised.
        match present && unsafe { digest(address as *const u8, len) } == before {
            true => Ok(()),
            false => Err(Error::Invalid(format!(
                "the {len} bytes at {address:#x}, the source of a non-blocking put, changed before this call completed \
                 it. Call shmem_quiet before reusing or freeing a source"
            ))),
        }
    })
}

#[inline(always)]
unsafe fn digest(address: *const u8, len: usize) -> u64 {
    let mut word = 0u64;
    // SAFETY: the caller's source, and a word if that holds it.
    unsafe {
        match len {
            ..=8 => crate::mem::copy((&raw mut word).cast(), address, len),
            _ => word = hash(address, len),
        }
    }
    word
}

#[inline(never)]
unsafe fn hash(address: *const u8, len: usize) -> u64 {
    let mut hasher = foldhash::fast::FixedState::default().build_hasher();
    // A source may be symmetric memory that another PE is writing, so it is copied before it is read as bytes.
    let mut buffer = std::mem::MaybeUninit::<[u8; 4096]>::uninit();
    for start in (0..len).step_by(size_of_val(&buffer)) {
        let (part, bytes) = (size_of_val(&buffer).min(len - start), buffer.as_mut_ptr().cast());
        // SAFETY: the caller's source, and the part of the buffer that the copy has filled.
        unsafe {
            crate::mem::copy(bytes, address.add(start), part);
            hasher.write(std::slice::from_raw_parts(bytes, part));
        }
    }
    hasher.finish()
}
