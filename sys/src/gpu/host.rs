//! Host memory that a GPU can reach: pinning it, and telling what kind of memory an address is in.

use std::ffi::{c_int, c_uint};

use memmap2::{Advice, MmapMut};

use super::library::output;
use super::table::{self, Handle, Shared};
use super::{Context, Error, Result};
use crate::numa;

/// Where an address lies, as far as the driver knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryKind {
    /// Ordinary host memory, which a GPU cannot reach.
    Pageable,
    /// Pinned host memory.
    Pinned,
    /// A GPU's memory, or managed memory.
    Device,
}

impl Context {
    /// What kind of memory `address` is in.
    pub fn memory_kind(self, address: usize) -> Result<MemoryKind> {
        // For memory that it does not know, CUDA answers 0 and HIP refuses.
        match self.attribute(table::POINTER_TYPE, address) {
            Ok(0) | Err(Error::Call { code: table::INVALID_VALUE, .. }) => Ok(MemoryKind::Pageable),
            Ok(table::MEMORY_HOST) => Ok(MemoryKind::Pinned),
            Ok(_) => Ok(MemoryKind::Device),
            Err(error) => Err(error),
        }
    }

    /// Whether `address` is in managed memory, which the processor can reach too.
    pub fn is_managed(self, address: usize) -> bool {
        self.attribute(table::POINTER_IS_MANAGED, address).is_ok_and(|managed| managed != 0)
    }

    /// An attribute of `address` that is an `unsigned` or a boolean.
    fn attribute(self, mut which: c_int, address: usize) -> Result<c_uint> {
        self.with(|api| {
            // SAFETY: there is room for the attribute, and any address may be asked about.
            output(|value: &mut c_uint| unsafe {
                api.pointer_attributes(1, &mut which, &mut (&raw mut *value).cast(), address as Handle)
            })
        })
    }

    /// Where kernels find the pinned memory at `address`. On AMD that is often another address.
    pub fn pinned_on_device(self, address: usize) -> Result<usize> {
        // SAFETY: the out-parameter is valid, and an address that is not pinned is the driver's error.
        let ask = |api: &Shared| output(|device| unsafe { api.host_on_device(device, address as Handle, 0) });
        Ok(self.with(ask)? as usize)
    }
}

/// Existing host memory, pinned until this is dropped.
pub struct Registration {
    context: Context,
    address: usize,
}

impl Registration {
    /// Pins `len` bytes at `address`.
    ///
    /// # Safety
    /// They must stay mapped for as long as the result lives.
    pub unsafe fn new(context: Context, address: usize, len: usize) -> Result<Self> {
        // SAFETY: the caller's.
        unsafe { Self::with_flags(context, address, len, 0) }
    }

    /// # Safety
    /// As for [`new`](Self::new).
    pub(super) unsafe fn with_flags(context: Context, address: usize, len: usize, flags: c_uint) -> Result<Self> {
        let flags = flags | table::REGISTER_PORTABLE | table::REGISTER_MAPPED;
        // SAFETY: the caller keeps the range mapped.
        context.with(|api| unsafe { api.host_register(address as Handle, len, flags) })?;
        Ok(Self { context, address })
    }

    /// Its address in kernels.
    pub fn on_device(&self) -> Result<usize> {
        self.context.pinned_on_device(self.address)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: we registered this address.
        self.context.release(|api| unsafe { api.host_unregister(self.address as Handle) });
    }
}

/// Zeroed, pinned host memory.
pub struct Pinned {
    // Before `memory`, so that it is unpinned before it is unmapped.
    _registration: Registration,
    memory: MmapMut,
    on_device: usize,
}

impl Pinned {
    /// Allocates `len` bytes, on the NUMA node `node` if one is named.
    pub fn new(context: Context, len: usize, node: Option<usize>) -> Result<Self> {
        let failed = |cause: std::io::Error| Error::HostMemory { len, cause: cause.to_string() };
        let mut memory = MmapMut::map_anon(len).map_err(failed)?;
        if let Some(node) = node {
            numa::prefer_node(&mut memory, node).map_err(failed)?;
        }
        // Only a hint: huge pages pin faster, and a kernel without them refuses it.
        _ = memory.advise(Advice::HugePage);
        // Otherwise a write after a fork could move this process to a copy of the page that the GPU uses.
        memory.advise(Advice::DontFork).map_err(failed)?;
        // SAFETY: the mapping outlives the registration.
        let registration = unsafe { Registration::new(context, memory.as_mut_ptr() as usize, len)? };
        Ok(Self { on_device: registration.on_device()?, _registration: registration, memory })
    }

    /// Its address on the host.
    pub fn as_ptr(&self) -> *mut u8 {
        self.memory.as_ptr().cast_mut()
    }

    /// Its address in kernels.
    pub fn on_device(&self) -> usize {
        self.on_device
    }
}
