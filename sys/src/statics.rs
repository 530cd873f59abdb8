//! Moves the executable's writable data onto a shared file, in place, and gives a forked child a private copy again.

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::ptr::{self, NonNull};
use std::sync::Once;
use std::sync::atomic::{AtomicPtr, Ordering};

use nix::errno::Errno;
use nix::sys::mman::{self, MRemapFlags, MapFlags};
use nix::unistd::{Whence, lseek};

use crate::mapping::{Mapping, READ_WRITE, SharedFile, non_zero, page_size};
use crate::program::{Pages, Program};

/// The executable's static variables, on a file that other processes can map.
pub struct SharedStatics {
    file: SharedFile,
    /// The file's device and inode, which tell whether the descriptor is still its own.
    identity: (u64, u64),
    /// The addresses that the file covers. Read-only segments between the writable ones are copied, not replaced.
    span: Range<usize>,
    pages: Vec<Pages>,
}

static SHARED: AtomicPtr<SharedStatics> = AtomicPtr::new(ptr::null_mut());

impl SharedStatics {
    /// The statics, if they have been shared in this process.
    pub fn get() -> Option<&'static Self> {
        // Acquire: pairs with the Release in `share`.
        // SAFETY: null, or leaked by `share`.
        unsafe { SHARED.load(Ordering::Acquire).as_ref() }
    }

    /// Whether the descriptor is still open. A program may close all that it did not open itself, as with `closefrom`.
    pub fn is_open(&self) -> bool {
        identity(&self.file).is_ok_and(|now| now == self.identity)
    }

    /// Shares the statics, unless they are on a file that is open.
    ///
    /// # Safety
    /// No other thread writes to the executable's data meanwhile: such a write could be lost.
    pub unsafe fn share() -> io::Result<()> {
        if Self::get().is_some_and(Self::is_open) {
            return Ok(());
        }
        let pages = Program::this().data_pages();
        let (Some(first), Some(last)) = (pages.first(), pages.last()) else { return Ok(()) };
        let span = first.range.start..last.range.end;
        let file = SharedFile::new(c"oxshmem-statics")?;
        file.set_len(span.len())?;
        let statics = Box::leak(Box::new(Self { identity: identity(&file)?, file, span, pages }));

        static FORK_HANDLERS: Once = Once::new();
        // SAFETY: the handlers do nothing until `SHARED` is set.
        FORK_HANDLERS.call_once(|| unsafe {
            libc::pthread_atfork(Some(before_fork), Some(after_fork_in_parent), Some(after_fork_in_child));
        });

        // In a static link this library's own data is being moved too, so nothing below allocates or sets a static.
        statics.for_each_used(|range| statics.copy_in(range))?;
        for (offset, range) in statics.writable() {
            let (at, len) = (non_zero(range.start)?, non_zero(range.len())?);
            let flags = MapFlags::MAP_SHARED | MapFlags::MAP_FIXED;
            // SAFETY: the file holds what these pages hold, and the caller vouches that they have not changed.
            unsafe { mman::mmap(Some(at), len, READ_WRITE, flags, &statics.file, offset as _) }?;
        }
        // Release: pairs with the Acquire in `get`.
        SHARED.store(statics, Ordering::Release);
        Ok(())
    }

    /// The addresses that the file covers.
    pub fn span(&self) -> Range<usize> {
        self.span.clone()
    }

    /// Each writable range of addresses, after its offset in the file.
    fn writable(&self) -> impl Iterator<Item = (usize, Range<usize>)> {
        let writable = self.pages.iter().filter(|pages| pages.writable);
        writable.map(|pages| (pages.range.start - self.span.start, pages.range.clone()))
    }

    /// Calls `visit` on the ranges of addresses that may hold more than zeros.
    fn for_each_used(&self, mut visit: impl FnMut(Range<usize>) -> io::Result<()>) -> io::Result<()> {
        self.pages.iter().try_for_each(|pages| {
            visit(pages.range.start..pages.zeroed_from)?;
            for_each_touched(pages.zeroed_from..pages.range.end, &mut visit)
        })
    }

    fn copy_in(&self, mut range: Range<usize>) -> io::Result<()> {
        while !range.is_empty() {
            let (fd, offset) = (self.as_fd().as_raw_fd(), range.start - self.span.start);
            // SAFETY: the range is mapped. The bare system call keeps AddressSanitizer from objecting to the guard zones
            // that it puts between statics.
            let written = unsafe { libc::syscall(libc::SYS_pwrite64, fd, range.start, range.len(), offset) };
            range.start += Errno::result(written)? as usize;
        }
        Ok(())
    }

    /// A private copy of the file. Its holes are skipped, since reading them would allocate them.
    fn snapshot(&self) -> io::Result<Mapping> {
        let copy = Mapping::zeroed(self.span.len())?;
        if !self.is_open() {
            // SAFETY: the range is mapped, and `copy` has room for the whole span.
            let visit = |range: Range<usize>| unsafe {
                copy.as_ptr().add(range.start - self.span.start).copy_from(range.start as *const u8, range.len());
                Ok(())
            };
            return self.for_each_used(visit).map(|()| copy);
        }
        let mut end = 0;
        loop {
            let start = match lseek(&self.file, end, Whence::SeekData) {
                Err(Errno::ENXIO) => return Ok(copy),
                found => found?,
            };
            end = lseek(&self.file, start, Whence::SeekHole)?.min(self.span.len() as _);
            if start >= end {
                return Ok(copy);
            }
            // SAFETY: within `copy`, which nobody else has.
            let into = unsafe { std::slice::from_raw_parts_mut(copy.as_ptr().add(start as _), (end - start) as _) };
            self.file.0.read_exact_at(into, start as u64)?;
        }
    }
}

impl AsFd for SharedStatics {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

fn identity(file: &SharedFile) -> io::Result<(u64, u64)> {
    file.0.metadata().map(|metadata| (metadata.dev(), metadata.ino()))
}

/// Calls `visit` on each page of `range` that holds more than zeros.
fn for_each_touched(range: Range<usize>, mut visit: impl FnMut(Range<usize>) -> io::Result<()>) -> io::Result<()> {
    let page = page_size();
    let mut visit_unless_zero = |address: usize| {
        // SAFETY: a mapped page, which nobody writes to meanwhile.
        let words = unsafe { std::slice::from_raw_parts(address as *const u64, page / size_of::<u64>()) };
        if words.iter().any(|&word| word != 0) { visit(address..address + page) } else { Ok(()) }
    };
    // Reading a page that was never touched costs a fault, so the kernel is asked which are resident.
    let mut buffer = [0u8; 16 << 10];
    for start in range.clone().step_by(buffer.len() * page) {
        let count = buffer.len().min((range.end - start) / page);
        let resident = &mut buffer[..count];
        // SAFETY: the call writes a byte for each page.
        if unsafe { libc::mincore(start as *mut _, count * page, resident.as_mut_ptr()) } != 0 {
            resident.fill(1);
        }
        if resident.iter().fold(0, |any, flags| any | flags) & 1 != 0 {
            (0..count).filter(|&at| resident[at] & 1 != 0).try_for_each(|at| visit_unless_zero(start + at * page))?;
        }
    }
    if range.is_empty() || nothing_is_swapped() { Ok(()) } else { range.step_by(page).try_for_each(visit_unless_zero) }
}

/// Whether it is certain that no page of this process is out on swap, where `mincore` would miss it.
fn nothing_is_swapped() -> bool {
    // The first is slower to read, but counts shared pages too.
    let (path, key) = match SharedStatics::get() {
        Some(_) => ("/proc/self/smaps_rollup", &b"Swap:"[..]),
        None => ("/proc/self/status", &b"VmSwap:"[..]),
    };
    let mut status = [0; 8 << 10];
    let len = File::open(path).and_then(|file| file.read_at(&mut status, 0)).unwrap_or(0);
    let mut lines = status[..len].split(|&byte| byte == b'\n');
    lines.any(|line| line.strip_prefix(key).is_some_and(|size| size.trim_ascii() == b"0 kB"))
}

thread_local! {
    /// The copy that the child of the fork in progress will adopt. It cannot be taken in the child, because the parent
    /// runs on meanwhile; nor kept in a static, which the two would share.
    static SNAPSHOT: Cell<Option<ManuallyDrop<Mapping>>> = const { Cell::new(None) };
}

extern "C" fn before_fork() {
    SNAPSHOT.set(SharedStatics::get().and_then(|statics| statics.snapshot().ok()).map(ManuallyDrop::new));
}

extern "C" fn after_fork_in_parent() {
    drop(SNAPSHOT.take().map(ManuallyDrop::into_inner));
}

extern "C" fn after_fork_in_child() {
    let Some(statics) = SharedStatics::get() else { return };
    let adopted = SNAPSHOT.take().is_some_and(|copy| {
        statics.writable().all(|(offset, range)| {
            let flags = MRemapFlags::MREMAP_MAYMOVE | MRemapFlags::MREMAP_FIXED;
            // SAFETY: the child has one thread, and the copy holds what the statics held when it was forked.
            unsafe {
                let from = NonNull::new_unchecked(copy.as_ptr().add(offset)).cast();
                mman::mremap(from, range.len(), range.len(), flags, NonNull::new(range.start as *mut _)).is_ok()
            }
        })
    });
    if !adopted {
        let _ = nix::unistd::write(io::stderr(), b"oxshmem: fork: cannot copy the static variables for the child\n");
        // SAFETY: ends the child before it can write to its parent's variables.
        unsafe { libc::_exit(127) };
    }
    // Relaxed: the child has one thread.
    SHARED.store(ptr::null_mut(), Ordering::Relaxed);
    if statics.is_open() {
        // SAFETY: nothing refers to the file any more. Left open, it would keep the parent's pages alive.
        unsafe { libc::close(statics.as_fd().as_raw_fd()) };
    }
}
