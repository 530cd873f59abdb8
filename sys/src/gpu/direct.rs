//! What a GPU and a NIC need of each other: the GPU's memory as a dmabuf, and the NIC's doorbells in kernels.

use std::ffi::c_int;
use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd};
use std::sync::Arc;

use super::driver::cuda_library;
use super::library::output;
use super::table::{self, CudaDirect, Handle, HsaDirect};
use super::{Context, Error, Registration, Result, Vendor, hsa};

impl Context {
    /// The same context, making chunks that a NIC can be given. It fails if the GPU cannot work with one.
    pub fn for_nic(mut self) -> Result<Self> {
        let device = self.device();
        if device.driver.vendor() == Vendor::Nvidia {
            if device.attribute(table::CUDA_DMABUF)? == 0 || device.attribute(table::CUDA_NIC_CHUNKS)? == 0 {
                return Err(Error::NotDirect(
                    "the GPU cannot export its memory as a dmabuf, which takes a data-centre GPU, NVIDIA's open kernel \
                     modules and Linux 5.12",
                ));
            }
            if device.attribute(table::CUDA_NIC_ORDERING)? < table::CUDA_NIC_ORDERED {
                return Err(Error::NotDirect("the GPU's running kernels do not see a NIC's writes in order"));
            }
        }
        self.for_nic = true;
        Ok(self)
    }
}

/// A GPU's dealings with a NIC.
pub struct Direct {
    context: Context,
    native: Native,
}

enum Native {
    Cuda(CudaDirect),
    /// HIP cannot map registers, so HSA does, for the GPU's `agent` and as memory of `pool`.
    Hsa {
        api: Arc<HsaDirect>,
        agent: u64,
        pool: u64,
    },
}

impl Direct {
    /// Loads what the context's GPU needs.
    pub fn new(context: Context) -> Result<Self> {
        let native = match context.device().driver.vendor() {
            Vendor::Nvidia => Native::Cuda(CudaDirect::load(cuda_library()?, 0)?),
            // HIP has started HSA, and keeps it running.
            Vendor::Amd => {
                let (hsa, api) = (hsa::load()?, HsaDirect::load(hsa::library()?, 0)?);
                let agent = hsa::gpu_at(&hsa, &context.device().pci_address()?)?;
                Native::Hsa {
                    agent,
                    pool: fine_grained(&api, &hsa::agents(&hsa, table::HSA_KIND_CPU)?)?,
                    api: api.into(),
                }
            }
        };
        Ok(Self { context, native })
    }

    /// A dmabuf of the chunk of `len` bytes that is mapped at `address`, and was [`exported`](super::Chunk::export).
    pub fn dmabuf(&self, address: usize, len: usize, exported: BorrowedFd) -> Result<OwnedFd> {
        match &self.native {
            // SAFETY: for this kind of handle the driver stores an `int`: a new descriptor, which is ours to close.
            Native::Cuda(cuda) => self.context.with(|_| unsafe {
                let mut fd: c_int = -1;
                cuda.export((&raw mut fd).cast(), address as Handle, len, table::CUDA_HANDLE_DMABUF, 0)?;
                Ok(OwnedFd::from_raw_fd(fd))
            }),
            // ROCm's descriptors are dmabufs already.
            Native::Hsa { .. } => exported.try_clone_to_owned().or(Err(Error::NotDirect("too many files are open"))),
        }
    }

    /// Lets kernels write to the `len` bytes of a NIC's registers at `address`.
    ///
    /// # Safety
    /// They must stay mapped for as long as the result lives.
    pub unsafe fn doorbells(&self, address: usize, len: usize) -> Result<Doorbells> {
        // SAFETY: the caller keeps the range mapped, and the other pointers are valid.
        unsafe {
            match &self.native {
                Native::Cuda(_) => {
                    let registration = Registration::with_flags(self.context, address, len, table::CUDA_REGISTER_IO)?;
                    Ok(Doorbells { on_device: registration.on_device()?, held: Held::Cuda(registration) })
                }
                Native::Hsa { api, agent, pool } => {
                    let device =
                        output(|device| api.lock(address as Handle, len, &mut { *agent }, 1, *pool, 0, device))?;
                    Ok(Doorbells { on_device: device as usize, held: Held::Hsa(self.context, api.clone(), address) })
                }
            }
        }
    }
}

/// A pool of one of `cpus` whose memory a GPU does not cache.
fn fine_grained(api: &HsaDirect, cpus: &[u64]) -> Result<u64> {
    for &cpu in cpus {
        // SAFETY: the visitor and its argument belong together, and a pool's flags are 32 bits.
        unsafe {
            for pool in hsa::handles(|visit, data| api.each_pool(cpu, visit, data))? {
                let flags =
                    output(|flags: &mut u32| api.pool_info(pool, table::HSA_POOL_FLAGS, (&raw mut *flags).cast()));
                if flags? & table::HSA_POOL_FINE != 0 {
                    return Ok(pool);
                }
            }
        }
    }
    Err(Error::NotDirect("HSA has no fine-grained host memory"))
}

/// A NIC's registers, which kernels can write to until this is dropped.
pub struct Doorbells {
    on_device: usize,
    held: Held,
}

enum Held {
    Cuda(#[expect(dead_code, reason = "held for its destructor")] Registration),
    Hsa(Context, Arc<HsaDirect>, usize),
}

impl Doorbells {
    /// Their address in kernels.
    pub fn on_device(&self) -> usize {
        self.on_device
    }
}

impl Drop for Doorbells {
    fn drop(&mut self) {
        if let Held::Hsa(context, api, address) = &self.held {
            // SAFETY: we locked this address.
            context.release(|_| unsafe { api.unlock(*address as Handle) });
        }
    }
}
