//! GPU memory, as mappings of shared files, and the record of which addresses a GPU can reach.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::{AsRawFd, BorrowedFd, IntoRawFd};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_NORESERVE, MAP_PRIVATE, MAP_SHARED, PROT_NONE, PROT_READ, PROT_WRITE};

use crate::nic::DMABUFS;
use crate::{INVALID_VALUE, OUT_OF_MEMORY, Object, Status, device, require};

/// Each process may use this much.
pub const TOTAL: usize = 1 << 30;
const GRANULARITY: usize = 2 << 20;
pub const HOST: u32 = 1;
const DEVICE: u32 = 2;
const MEMORY_TYPE: i32 = 2;
const IS_MANAGED: i32 = 8;
const RESERVED: i32 = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

/// An allocation of this many bytes is out of the processor's reach, as all are on a real GPU. Only copies can use it.
pub const HIDDEN_LEN: usize = (4 << 20) + 4321;
/// How far beyond its address the contents of such an allocation are.
const HIDDEN_BY: usize = 8 << 20;

/// An allocation of this many bytes passes for managed memory.
pub const MANAGED_LEN: usize = 4321;

static USED: AtomicUsize = AtomicUsize::new(0);

/// A claim on some of [`TOTAL`].
pub struct Charge(usize);

impl Charge {
    pub fn new(len: usize) -> Status<Self> {
        let claimed = USED.fetch_update(Relaxed, Relaxed, |used| (len <= TOTAL - used).then(|| used + len));
        claimed.map(|_| Self(len)).or(Err(OUT_OF_MEMORY))
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        USED.fetch_sub(self.0, Relaxed);
    }
}

/// The length, kind and cost of each range that a GPU can reach, by its start.
static RANGES: Mutex<BTreeMap<usize, (usize, u32, Charge)>> = Mutex::new(BTreeMap::new());

pub fn add(start: usize, len: usize, kind: u32, cost: usize) -> Status {
    device::current()?;
    require(kind_of(start).is_none(), INVALID_VALUE)?;
    RANGES.lock().unwrap().insert(start, (len, kind, Charge::new(cost)?));
    Ok(())
}

pub fn remove(start: usize) -> Status<usize> {
    device::current()?;
    RANGES.lock().unwrap().remove(&start).map(|(len, ..)| len).ok_or(INVALID_VALUE)
}

pub fn kind_of(address: usize) -> Option<u32> {
    attribute(MEMORY_TYPE, address)
}

/// The pointer attribute `which` of `address`, if the driver knows that memory.
fn attribute(which: i32, address: usize) -> Option<u32> {
    let ranges = RANGES.lock().unwrap();
    let (_, &(len, kind, _)) =
        ranges.range(..=address).next_back().filter(|(start, range)| address < *start + range.0)?;
    Some(if which == IS_MANAGED { u32::from((len, kind) == (MANAGED_LEN, DEVICE)) } else { kind })
}

/// Where the contents of `address` are.
pub fn contents(address: usize) -> usize {
    let ranges = RANGES.lock().unwrap();
    match ranges.range(..=address).next_back() {
        Some((start, (HIDDEN_LEN, ..))) if address < start + HIDDEN_LEN => address + HIDDEN_BY,
        _ => address,
    }
}

unsafe fn map(at: usize, len: usize, protection: i32, flags: i32, fd: i32) -> Status<usize> {
    // SAFETY: a fixed address is inside a reservation, as the driver's caller promises.
    let address = unsafe { libc::mmap(at as _, len, protection, flags | if at == 0 { 0 } else { MAP_FIXED }, fd, 0) };
    require(address != libc::MAP_FAILED, OUT_OF_MEMORY).map(|()| address as usize)
}

/// The flag is whether a NIC may be given it.
type Chunk = Object<(File, Option<Charge>, bool)>;

unsafe fn import(fd: i32) -> Status<*mut Chunk> {
    // SAFETY: the driver's caller passes an open descriptor.
    let fd = unsafe { BorrowedFd::borrow_raw(fd) }.try_clone_to_owned().or(Err(INVALID_VALUE))?;
    Object::create((fd.into(), None, false))
}

export! {
    cuMemGetInfo_v2 | hipMemGetInfo(free: *mut usize, total: *mut usize) {
        (*free, *total) = (TOTAL - USED.load(Relaxed), TOTAL)
    }
    cuMemAlloc_v2 | hipMalloc(address: *mut usize, len: usize) {
        let hidden_by = if len == HIDDEN_LEN { HIDDEN_BY } else { 0 };
        *address = map(0, hidden_by + len, PROT_NONE, RESERVED, -1)?;
        map(*address + hidden_by, len, PROT_READ | PROT_WRITE, RESERVED, -1)?;
        add(*address, len, DEVICE, len)?
    }
    cuMemFree_v2 | hipFree(address: usize) { libc::munmap(address as _, contents(address) - address + remove(address)?) }
    cuMemGetAllocationGranularity | hipMemGetAllocationGranularity(bytes: *mut usize, _properties: usize, _which: i32) {
        *bytes = GRANULARITY
    }
    cuMemAddressReserve | hipMemAddressReserve(address: *mut usize, len: usize, _align: usize, _hint: usize, _flags: u64) {
        require(len.is_multiple_of(GRANULARITY), INVALID_VALUE)?;
        let start = map(0, len + GRANULARITY, PROT_NONE, RESERVED, -1)?;
        *address = start.next_multiple_of(GRANULARITY);
        libc::munmap(start as _, *address - start);
        libc::munmap((*address + len) as _, start + GRANULARITY - *address)
    }
    cuMemAddressFree | hipMemAddressFree(address: usize, len: usize) { libc::munmap(address as _, len) }
    cuMemCreate | hipMemCreate(chunk: *mut *mut Chunk, len: usize, properties: &[u8; 32], _flags: u64) {
        require(len > 0 && len.is_multiple_of(GRANULARITY), INVALID_VALUE)?;
        let file = std::os::fd::FromRawFd::from_raw_fd(libc::memfd_create(c"simulated-gpu".as_ptr(), libc::MFD_CLOEXEC));
        File::set_len(&file, len as u64).or(Err(OUT_OF_MEMORY))?;
        // New GPU memory is not zeroed. Its start, where the work areas lie, shows that.
        std::os::unix::fs::FileExt::write_all_at(&file, &[0xA5; 1 << 16], 0).or(Err(OUT_OF_MEMORY))?;
        *chunk = Object::create((file, Some(Charge::new(len)?), properties[25] == 1))?
    }
    cuMemRelease | hipMemRelease(chunk: *mut Chunk) { Object::destroy(chunk)? }
    cuMemExportToShareableHandle | hipMemExportToShareableHandle(fd: *mut i32, chunk: &Chunk, _kind: i32, _flags: u64) {
        *fd = chunk.0.0.try_clone().or(Err(INVALID_VALUE))?.into_raw_fd()
    }
    cuMemImportFromShareableHandle(chunk: *mut *mut Chunk, fd: usize, _kind: i32) { *chunk = import(fd as i32)? }
    hipMemImportFromShareableHandle(chunk: *mut *mut Chunk, fd: &i32, _kind: i32) { *chunk = import(*fd)? }
    cuMemMap | hipMemMap(address: usize, len: usize, offset: usize, chunk: &Chunk, _flags: u64) {
        let whole = offset == 0 && chunk.0.0.metadata().is_ok_and(|file| file.len() == len as u64);
        require(whole && address.is_multiple_of(GRANULARITY), INVALID_VALUE)?;
        add(address, len, DEVICE, 0)?;
        if chunk.0.2 { DMABUFS.lock().unwrap().insert(address, chunk.0.0.try_clone().unwrap()); }
        map(address, len, PROT_NONE, MAP_SHARED, chunk.0.0.as_raw_fd())?
    }
    cuMemSetAccess | hipMemSetAccess(address: usize, len: usize, access: &[i32; 3], _count: usize) {
        require(*access == [1, device::current()?, 3], INVALID_VALUE)?;
        libc::mprotect(address as _, len, PROT_READ | PROT_WRITE)
    }
    cuMemUnmap | hipMemUnmap(address: usize, len: usize) {
        require(remove(address)? == len, INVALID_VALUE)?;
        DMABUFS.lock().unwrap().remove(&address);
        map(address, len, PROT_NONE, RESERVED, -1)?
    }
    cuMemHostRegister_v2 | hipHostRegister(address: usize, len: usize, _flags: u32) { add(address, len, HOST, 1 << 20)? }
    cuMemHostUnregister | hipHostUnregister(address: usize) {
        // As CUDA's does.
        crate::stream::wait_for_all();
        remove(address)?
    }
    cuMemHostGetDevicePointer_v2 | hipHostGetDevicePointer(device: *mut usize, host: usize, _flags: u32) { *device = host }
    cuPointerGetAttributes(_count: u32, which: &i32, value: &*mut u32, address: usize) {
        **value = attribute(*which, address).unwrap_or(0)
    }
    hipDrvPointerGetAttributes(_count: u32, which: &i32, value: &*mut u32, address: usize) {
        **value = attribute(*which, address).ok_or(INVALID_VALUE)?
    }
}
