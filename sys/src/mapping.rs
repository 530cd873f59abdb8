//! Anonymous shared files, and their mappings.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::ptr::NonNull;

use nix::fcntl::{FallocateFlags, fallocate};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::mman::{self, MapFlags, MmapAdvise, ProtFlags};

pub(crate) const READ_WRITE: ProtFlags = ProtFlags::PROT_READ.union(ProtFlags::PROT_WRITE);

/// The size of a huge page where a page has 4 KiB. Elsewhere it is a multiple of this.
pub const HUGE_PAGE: usize = 2 << 20;

/// The size of a page.
pub fn page_size() -> usize {
    // SAFETY: reads a value that the kernel gave the process at start.
    unsafe { libc::getauxval(libc::AT_PAGESZ) as usize }
}

/// Memory with a descriptor and no name, which is freed when its last descriptor and mapping are gone.
#[derive(Debug)]
pub struct SharedFile(pub(crate) File);

impl SharedFile {
    /// An empty file. `label` shows in `/proc/PID/maps`.
    pub fn new(label: &CStr) -> io::Result<Self> {
        Ok(Self(memfd_create(label, MFdFlags::MFD_CLOEXEC)?.into()))
    }

    /// Sets the length. Pages are allocated when they are first touched.
    pub fn set_len(&self, len: usize) -> io::Result<()> {
        // Past `ulimit -f` the kernel would raise SIGXFSZ, which kills.
        if len > crate::capacity::largest_file() {
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, "shared memory counts against `ulimit -f`"));
        }
        self.0.set_len(len as u64)
    }

    /// How many bytes have been touched, and so are backed by memory or swap.
    pub fn allocated(&self) -> io::Result<usize> {
        Ok(self.0.metadata()?.blocks() as usize * 512)
    }

    /// Zeroes `range`, and gives its whole pages back to the system.
    pub fn discard(&self, range: Range<usize>) -> io::Result<()> {
        let punch = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        Ok(fallocate(&self.0, punch, range.start as _, range.len() as _)?)
    }
}

impl AsFd for SharedFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A range of addresses, unmapped on drop.
#[derive(Debug)]
pub struct Mapping {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: a `Mapping` gives out only a raw pointer, and any thread may unmap it.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Takes `len` bytes of address space, which can be neither read nor written.
    pub fn reserve(len: usize) -> io::Result<Self> {
        Self::anonymous(len, ProtFlags::PROT_NONE)
    }

    /// `len` private bytes of zeros, which take no memory until they are written.
    pub fn zeroed(len: usize) -> io::Result<Self> {
        Self::anonymous(len, READ_WRITE)
    }

    fn anonymous(len: usize, protection: ProtFlags) -> io::Result<Self> {
        let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_NORESERVE;
        // SAFETY: the kernel picks the address, so nothing is replaced.
        let start = unsafe { mman::mmap_anonymous(None, non_zero(len)?, protection, flags) }?;
        Ok(Self { start: start.cast(), len })
    }

    /// Maps `len` bytes of `file` at a multiple of `align`; both are multiples of the page size. The file may be shorter,
    /// and grow into the mapping later. The mapping is left out of core dumps, which would touch every page of it.
    pub fn shared(file: BorrowedFd<'_>, len: usize, align: usize) -> io::Result<Self> {
        let mut mapping = Self::reserve(len + align - page_size())?;
        let head = mapping.start.align_offset(align);
        // Dropping the parts before and after the aligned range unmaps them.
        let mut aligned = mapping.split_off(head);
        drop(aligned.split_off(len));
        let (at, flags) = (aligned.start.addr(), MapFlags::MAP_SHARED | MapFlags::MAP_FIXED);
        // SAFETY: replaces only the reservation made above.
        unsafe { mman::mmap(Some(at), non_zero(len)?, READ_WRITE, flags, file, 0) }?;
        aligned.advise(len, MmapAdvise::MADV_DONTDUMP);
        Ok(aligned)
    }

    /// The first address.
    pub fn as_ptr(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    /// Puts the first `len` bytes into core dumps.
    pub fn include_in_dumps(&self, len: usize) {
        self.advise(len, MmapAdvise::MADV_DODUMP);
    }

    /// Backs `range` of a shared file, which is whole huge pages within its length, with such pages now, whatever the
    /// machine's settings for them are. The contents stay. Linux before 6.1 refuses, as does one with none to spare, and
    /// the range then has ordinary pages.
    pub fn collapse(&self, range: Range<usize>) {
        const MADV_COLLAPSE: libc::c_int = 25;
        assert!(range.end <= self.len);
        // SAFETY: the range is ours and exists, and neither reading nor this advice changes it.
        unsafe {
            // The kernel passes over a huge page's worth of which no page exists yet.
            range.clone().step_by(HUGE_PAGE).for_each(|offset| _ = self.start.add(offset).read_volatile());
            libc::madvise(self.as_ptr().add(range.start).cast(), range.len(), MADV_COLLAPSE);
        }
    }

    fn advise(&self, len: usize, advice: MmapAdvise) {
        // SAFETY: the range is ours, and advice about dumps changes no contents; nor does it matter if it is refused.
        let _ = unsafe { mman::madvise(self.start.cast(), len.min(self.len), advice) };
    }

    fn split_off(&mut self, at: usize) -> Self {
        assert!(at <= self.len);
        // SAFETY: within the mapping, or at its end.
        let rest = Self { start: unsafe { self.start.add(at) }, len: self.len - at };
        self.len = at;
        rest
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.len > 0 {
            // SAFETY: the range is ours, and whoever took its pointer has kept the `Mapping` alive while using it.
            let _ = unsafe { mman::munmap(self.start.cast(), self.len) };
        }
    }
}

pub(crate) fn non_zero(len: usize) -> io::Result<NonZeroUsize> {
    NonZeroUsize::new(len).ok_or_else(|| io::ErrorKind::InvalidInput.into())
}

/// Whether all of the `len` bytes at `address` are mapped.
pub fn is_mapped(address: usize, len: usize) -> bool {
    let start = address / page_size() * page_size();
    // SAFETY: with `MS_ASYNC` the call only looks the range up.
    unsafe { libc::msync(start as *mut _, address - start + len, libc::MS_ASYNC) == 0 }
}

/// The name that the kernel gives the mapping around `address`: a path, `[stack]` or `[heap]`, or "" if it is
/// anonymous. `None` if nothing is mapped there.
pub fn name_of_mapping(address: usize) -> io::Result<Option<String>> {
    Ok(mapping_at(address)?.map(|(_, name)| name))
}

/// Whether `address` is in memory that no other process can have mapped.
pub(crate) fn is_private(address: usize) -> bool {
    matches!(mapping_at(address), Ok(Some((permissions, _))) if permissions.ends_with('p'))
}

/// The permissions and the name of the mapping that holds `address`.
fn mapping_at(address: usize) -> io::Result<Option<(String, String)>> {
    let maps = std::fs::read("/proc/self/maps")?;
    Ok(String::from_utf8_lossy(&maps).lines().find_map(|line| {
        let mut fields = line.splitn(6, ' ');
        let (start, end) = fields.next()?.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        let mut field = |skip| fields.nth(skip).unwrap_or_default().trim().to_owned();
        range.contains(&address).then(|| (field(0), field(3)))
    }))
}
