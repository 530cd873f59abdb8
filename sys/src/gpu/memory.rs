//! GPU memory: reserved addresses, the shareable chunks that are mapped into them, and plain buffers.

use std::ffi::c_int;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr::null_mut;

use super::library::output;
use super::table::{self, Access, ChunkProperties, Handle};
use super::{Context, Result, Vendor};

fn properties(context: Context) -> ChunkProperties {
    let (device, driver) = (context.device(), context.device().driver);
    // An AMD GPU's cache does not see other GPUs' writes while a kernel runs.
    let uncached = driver.vendor() == Vendor::Amd && driver.version >= table::ROCM_7_1;
    ChunkProperties {
        kind: if uncached { table::HIP_CHUNK_UNCACHED } else { table::CHUNK_PINNED },
        handle_kind: table::HANDLE_FD,
        location_kind: table::LOCATION_DEVICE,
        device: device.raw,
        windows_only: 0,
        compression: 0,
        for_nic: context.for_nic.into(),
        reserved: [0; 6],
    }
}

/// Physical GPU memory. It lasts until no process has a handle to it, a descriptor or a mapping.
pub struct Chunk {
    context: Context,
    handle: usize,
    len: usize,
}

impl Chunk {
    /// What the sizes and addresses of chunks must be multiples of.
    pub fn granularity(context: Context) -> Result<usize> {
        // SAFETY: valid pointers.
        context.with(|api| output(|bytes| unsafe { api.granularity(bytes, &properties(context), table::RECOMMENDED) }))
    }

    /// Allocates `len` bytes on the context's GPU.
    pub fn new(context: Context, len: usize) -> Result<Self> {
        // SAFETY: valid pointers.
        let handle =
            context.with(|api| output(|new| unsafe { api.chunk_create(new, len, &properties(context), 0) }))?;
        Ok(Self { context, handle: handle as usize, len })
    }

    /// A descriptor from which another process can [`import`](Self::import) it.
    pub fn export(&self) -> Result<OwnedFd> {
        let mut fd: c_int = -1;
        // SAFETY: for this kind of handle the driver stores an `int`: a new descriptor, which is ours to close.
        self.context.with(|api| unsafe {
            api.chunk_export((&raw mut fd).cast(), self.handle as Handle, table::HANDLE_FD, 0)?;
            Ok(OwnedFd::from_raw_fd(fd))
        })
    }

    /// Opens a chunk of `len` bytes that another process exported.
    pub fn import(context: Context, fd: BorrowedFd, len: usize) -> Result<Self> {
        let driver = context.device().driver;
        let mut fd = fd.as_raw_fd();
        let by_address = driver.vendor() == Vendor::Amd && driver.version < table::ROCM_7_1;
        let argument = if by_address { (&raw mut fd).cast() } else { fd as usize as Handle };
        // SAFETY: the descriptor is open, and is passed in the form that this driver expects.
        let handle = context.with(|api| output(|new| unsafe { api.chunk_import(new, argument, table::HANDLE_FD) }))?;
        Ok(Self { context, handle: handle as usize, len })
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and is not used again.
        self.context.release(|api| unsafe { api.chunk_release(self.handle as Handle) });
    }
}

/// A range of GPU addresses that never moves, and the chunks mapped into it.
pub struct Window {
    context: Context,
    base: usize,
    len: usize,
    mapped: Vec<(usize, Chunk)>,
}

impl Window {
    /// Reserves `len` bytes of addresses, a multiple of [`Chunk::granularity`].
    pub fn reserve(context: Context, len: usize) -> Result<Self> {
        // SAFETY: a valid out-parameter.
        let base = context.with(|api| output(|base| unsafe { api.reserve(base, len, 0, null_mut(), 0) }))?;
        Ok(Self { context, base: base as usize, len, mapped: Vec::new() })
    }

    /// Its first address.
    pub fn base(&self) -> usize {
        self.base
    }

    /// Makes `chunk` readable and writable by the context's GPU at `offset`.
    pub fn map(&mut self, offset: usize, chunk: Chunk) -> Result<()> {
        assert!(offset + chunk.len <= self.len, "a chunk is mapped inside its window");
        let address = (self.base + offset) as Handle;
        let device = self.context.device().raw;
        let access = Access { location_kind: table::LOCATION_DEVICE, device, flags: table::READ_WRITE };
        // SAFETY: the range is inside our reservation, and the driver refuses one that is mapped already.
        self.context.with(|api| unsafe {
            api.map(address, chunk.len, 0, chunk.handle as Handle, 0)?;
            api.set_access(address, chunk.len, &access, 1).inspect_err(|_| _ = api.unmap(address, chunk.len))
        })?;
        self.mapped.push((offset, chunk));
        Ok(())
    }

    /// Unmaps the chunks whose offsets satisfy `unwanted`. Work that still uses them faults on the GPU.
    pub fn unmap(&mut self, unwanted: impl Fn(usize) -> bool) {
        for (offset, chunk) in self.mapped.extract_if(.., |(offset, _)| unwanted(*offset)) {
            // SAFETY: exactly this range was mapped.
            self.context.release(|api| unsafe { api.unmap((self.base + offset) as Handle, chunk.len) });
        }
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        self.unmap(|_| true);
        // SAFETY: exactly this range was reserved, and it is empty.
        self.context.release(|api| unsafe { api.unreserve(self.base as Handle, self.len) });
    }
}

/// GPU memory private to this process.
pub struct Buffer {
    context: Context,
    address: usize,
}

impl Buffer {
    /// Allocates `len` bytes.
    pub fn new(context: Context, len: usize) -> Result<Self> {
        // SAFETY: a valid out-parameter.
        let address = context.with(|api| output(|address| unsafe { api.allocate(address, len) }))?;
        Ok(Self { context, address: address as usize })
    }

    /// Its address on the GPU.
    pub fn address(&self) -> usize {
        self.address
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the allocation is ours, and is not used again.
        self.context.release(|api| unsafe { api.free(self.address as Handle) });
    }
}
