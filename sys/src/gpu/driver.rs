//! Finds the machine's GPU driver, and describes its devices.

use std::ffi::c_int;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use super::library::{Library, output, output_text};
use super::table::{self, CudaOnly, CudaRecent, HipOnly, Shared};
use super::{Error, Result, hsa};

/// Whose GPUs these are. The value is the vendor's column in the table of functions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    /// NVIDIA, through CUDA.
    Nvidia = 0,
    /// AMD, through HIP.
    Amd = 1,
}

impl Vendor {
    /// Opens a library of the vendor's toolkit, which is often installed off the loader's path.
    pub(super) fn open(self, names: &[&str], describe: Option<&str>) -> Result<Library> {
        let (variable, default) = match self {
            Self::Nvidia => ("CUDA_HOME", "/usr/local/cuda"),
            Self::Amd => ("ROCM_PATH", "/opt/rocm"),
        };
        let root = std::env::var_os(variable).filter(|root| !root.is_empty()).unwrap_or_else(|| default.into());
        Library::open(names, &["lib64", "lib"].map(|lib| Path::new(&root).join(lib)), describe)
    }
}

pub(super) fn cuda_library() -> Result<Library> {
    Library::open(&["libcuda.so.1"], &[], Some("cuGetErrorString"))
}

/// The functions that only one vendor has.
pub(super) enum Native {
    Cuda(CudaOnly),
    Hip(HipOnly),
}

/// A driver that is loaded, initialized, and has at least one GPU.
pub struct Driver {
    pub(super) api: Shared,
    pub(super) native: Native,
    pub(super) recent: Option<CudaRecent>,
    pub(super) version: c_int,
    count: usize,
    /// Relaxed: it orders nothing.
    abandoned: AtomicBool,
}

impl Driver {
    /// The driver of this machine's GPUs, loaded by the first call.
    pub fn get() -> Result<&'static Self> {
        static DRIVER: OnceLock<Result<Driver>> = OnceLock::new();
        let find = || {
            Self::load(Vendor::Nvidia).or_else(|cuda| {
                Self::load(Vendor::Amd).map_err(|hip| Error::NoDriver { cuda: cuda.to_string(), hip: hip.to_string() })
            })
        };
        DRIVER.get_or_init(find).as_ref().map_err(Error::clone)
    }

    fn load(vendor: Vendor) -> Result<Self> {
        let (api, native) = Self::functions(vendor)?;
        let recent = if vendor == Vendor::Nvidia { CudaRecent::load(cuda_library()?, 0).ok() } else { None };
        // SAFETY: each call takes a constant or a valid out-parameter. `init` fails where no device is visible.
        unsafe {
            api.init(0)?;
            let version = output(|version| api.version(version))?;
            let count = output(|count| api.device_count(count))? as usize;
            Ok(Self { api, native, recent, version, count, abandoned: false.into() })
        }
    }

    pub(super) fn functions(vendor: Vendor) -> Result<(Shared, Native)> {
        let (library, native) = match vendor {
            Vendor::Nvidia => {
                let library = cuda_library()?;
                (library, Native::Cuda(CudaOnly::load(library, 0)?))
            }
            Vendor::Amd => {
                // The plain name comes first: it is the version that the application was built against.
                let names = ["libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6"];
                let library = vendor.open(&names, Some("hipDrvGetErrorString"))?;
                (library, Native::Hip(HipOnly::load(library, 0)?))
            }
        };
        Ok((Shared::load(library, vendor as usize)?, native))
    }

    /// Says that the process is exiting, and the driver about to unload. From now on destructors leave it alone.
    pub fn abandon(&self) {
        self.abandoned.store(true, Ordering::Relaxed);
    }

    /// Whether it has been [abandoned](Self::abandon).
    pub fn is_abandoned(&self) -> bool {
        self.abandoned.load(Ordering::Relaxed)
    }

    /// Whether [`Stream::copy_all`](super::Stream::copy_all) is one call of the driver.
    pub fn copies_together(&self) -> bool {
        self.recent.is_some()
    }

    /// Whose driver this is.
    pub fn vendor(&self) -> Vendor {
        match self.native {
            Native::Cuda(_) => Vendor::Nvidia,
            Native::Hip(_) => Vendor::Amd,
        }
    }

    /// The interface and its version, such as "CUDA 13.0".
    pub fn name(&self) -> String {
        match self.native {
            Native::Cuda(_) => format!("CUDA {}.{}", self.version / 1000, self.version % 1000 / 10),
            Native::Hip(_) => format!("HIP {}.{}", self.version / 10_000_000, self.version / 100_000 % 100),
        }
    }

    /// How many GPUs this process sees. The driver itself applies the `*_VISIBLE_DEVICES` variables.
    pub fn device_count(&self) -> usize {
        self.count
    }

    /// The GPU with this index among the visible ones.
    pub fn device(&'static self, index: usize) -> Result<Device> {
        if index >= self.count {
            let variables = match self.native {
                Native::Cuda(_) => "CUDA_VISIBLE_DEVICES",
                Native::Hip(_) => "HIP_VISIBLE_DEVICES and ROCR_VISIBLE_DEVICES",
            };
            return Err(Error::NoSuchDevice { index, count: self.count, variables });
        }
        // SAFETY: a valid out-parameter.
        Ok(Device { driver: self, raw: output(|raw| unsafe { self.api.device_get(raw, index as c_int) })? })
    }

    /// Every visible GPU.
    pub fn devices(&'static self) -> Result<Vec<Device>> {
        (0..self.count).map(|index| self.device(index)).collect()
    }
}

/// One GPU.
#[derive(Clone, Copy)]
pub struct Device {
    pub(super) driver: &'static Driver,
    pub(super) raw: c_int,
}

impl Device {
    /// Its driver.
    pub fn driver(self) -> &'static Driver {
        self.driver
    }

    /// Its index in this process. Another process may know it by another; compare [`Self::uuid`] instead.
    pub fn index(self) -> usize {
        self.raw as usize
    }

    /// Its product name.
    pub fn name(self) -> Result<String> {
        // SAFETY: the buffer has the stated length.
        output_text(256, |name| unsafe { self.driver.api.device_name(name, 256, self.raw) })
    }

    /// What identifies it in every process.
    pub fn uuid(self) -> Result<[u8; 16]> {
        // SAFETY: a valid out-parameter.
        output(|uuid| unsafe { self.driver.api.device_uuid(uuid, self.raw) })
    }

    /// Its PCI address as sysfs spells it, such as "0000:3b:00.0".
    pub fn pci_address(self) -> Result<String> {
        // SAFETY: the buffer has the stated length.
        Ok(output_text(32, |bus| unsafe { self.driver.api.device_bus(bus, 32, self.raw) })?.to_lowercase())
    }

    /// The size of its memory in bytes.
    pub fn memory(self) -> Result<usize> {
        // SAFETY: a valid out-parameter.
        output(|bytes| unsafe { self.driver.api.device_memory(bytes, self.raw) })
    }

    /// How many multiprocessors (compute units) it has.
    pub fn multiprocessors(self) -> Result<usize> {
        self.attribute(match self.driver.native {
            Native::Cuda(_) => table::CUDA_MULTIPROCESSORS,
            Native::Hip(_) => table::HIP_MULTIPROCESSORS,
        })
    }

    /// The compiler's name for it, such as "sm_90" or "gfx942:sramecc+:xnack-".
    pub fn arch(self) -> Result<String> {
        match self.driver.native {
            Native::Cuda(_) => {
                Ok(format!("sm_{}{}", self.attribute(table::CUDA_MAJOR)?, self.attribute(table::CUDA_MINOR)?))
            }
            Native::Hip(_) => hsa::arch(&self.pci_address()?),
        }
    }

    /// Whether kernels of several processes run on it at once. NVIDIA's take turns, unless MPS is on.
    pub fn overlaps_processes(self) -> bool {
        match self.driver.native {
            // A driver that predates the attribute rejects it; taking turns is the safe assumption.
            Native::Cuda(_) => self.attribute(table::CUDA_MPS).is_ok_and(|on| on != 0),
            Native::Hip(_) => true,
        }
    }

    /// Whether its kernels can address the memory of `peer`, another GPU.
    pub fn reaches(self, peer: Self) -> Result<bool> {
        // SAFETY: a valid out-parameter.
        Ok(output(|can| unsafe { self.driver.api.device_reaches(can, self.raw, peer.raw) })? != 0)
    }

    pub(super) fn attribute(self, which: c_int) -> Result<usize> {
        // SAFETY: a valid out-parameter.
        Ok(output(|value| unsafe { self.driver.api.device_attribute(value, which, self.raw) })? as usize)
    }
}
