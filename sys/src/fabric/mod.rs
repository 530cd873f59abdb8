//! libfabric, loaded at run time: which providers it offers, and one endpoint on one of them.

mod abi;
mod endpoint;
mod post;

use std::error::Error as _;
use std::ffi::{CStr, c_char, c_int};
use std::net::IpAddr;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;
use std::{fs, io};

use abi::*;
pub use endpoint::{Completion, Endpoint, Failure, Region};
pub use post::{Context, Local, Operation, Update};

/// The oldest interface that has all that is used. Later libraries keep to it when asked.
const VERSION: u32 = 1 << 16 | 9;

struct Library {
    getinfo: unsafe extern "C" fn(u32, *const c_char, *const c_char, u64, *const fi_info, *mut *mut fi_info) -> c_int,
    dupinfo: unsafe extern "C" fn(*const fi_info) -> *mut fi_info,
    freeinfo: unsafe extern "C" fn(*mut fi_info),
    fabric: unsafe extern "C" fn(*mut fi_fabric_attr, *mut *mut fid_fabric, Pointer) -> c_int,
    strerror: unsafe extern "C" fn(c_int) -> *const c_char,
    _loaded: libloading::Library,
}

impl Library {
    /// It stays loaded until the process ends.
    fn get() -> io::Result<&'static Self> {
        static LIBRARY: OnceLock<Result<Library, String>> = OnceLock::new();
        // A static glibc can open a library, but not one that uses threads: it would crash.
        // SAFETY: a look-up by name, which finds nothing in a static executable.
        if unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"malloc".as_ptr()) }.is_null() {
            return Err(io::Error::other("a program that was linked with -static cannot load it"));
        }
        let load = || keeping_signal_handlers(Self::load).map_err(|error| error.source().unwrap_or(&error).to_string());
        LIBRARY.get_or_init(load).as_ref().map_err(|cause| io::Error::new(io::ErrorKind::NotFound, cause.as_str()))
    }

    fn load() -> Result<Self, libloading::Error> {
        // SAFETY: libfabric's initializers ask nothing of the caller, and these are the types in <rdma/fabric.h>.
        unsafe {
            let loaded = libloading::Library::new("libfabric.so.1")?;
            Ok(Self {
                getinfo: *loaded.get("fi_getinfo")?,
                dupinfo: *loaded.get("fi_dupinfo")?,
                freeinfo: *loaded.get("fi_freeinfo")?,
                fabric: *loaded.get("fi_fabric")?,
                strerror: *loaded.get("fi_strerror")?,
                _loaded: loaded,
            })
        }
    }

    fn check(&self, function: &str, result: c_int) -> io::Result<()> {
        if result >= 0 {
            return Ok(());
        }
        // SAFETY: it returns a static string for any number.
        let cause = unsafe { text((self.strerror)(-result)) };
        Err(io::Error::other(format!("{function}: {cause}")))
    }
}

/// Distributions link libfabric to a PSM library that, merely by being loaded, takes over SIGINT, SIGTERM and the
/// signals of a crash.
fn keeping_signal_handlers<T>(load: impl FnOnce() -> T) -> T {
    use libc::{SIGABRT, SIGBUS, SIGILL, SIGINT, SIGSEGV, SIGTERM};
    // SAFETY: these calls only read each action, and then put it back.
    unsafe {
        let actions = [SIGABRT, SIGBUS, SIGILL, SIGINT, SIGSEGV, SIGTERM].map(|signal| {
            let mut action = std::mem::zeroed();
            libc::sigaction(signal, null(), &mut action);
            (signal, action)
        });
        let loaded = load();
        actions.iter().for_each(|(signal, action)| _ = libc::sigaction(*signal, action, null_mut()));
        loaded
    }
}

/// # Safety
/// `text` is null or a C string.
unsafe fn text(text: *const c_char) -> String {
    // SAFETY: the caller's.
    if text.is_null() { String::new() } else { unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned() }
}

/// Whether the kernel has an RDMA device. Asking libfabric would take a quarter of a second.
pub fn has_rdma_device() -> bool {
    ["infiniband", "cxi"]
        .iter()
        .any(|class| fs::read_dir(format!("/sys/class/{class}")).is_ok_and(|mut all| all.next().is_some()))
}

/// A list of `fi_info` that is freed when dropped.
struct Info(&'static Library, *mut fi_info);

impl Info {
    /// A copy of one entry, or a blank one.
    unsafe fn copy(library: &'static Library, info: *const fi_info) -> io::Result<Self> {
        // SAFETY: the caller's entry is null or libfabric's own.
        let copy = unsafe { (library.dupinfo)(info) };
        if copy.is_null() { Err(io::ErrorKind::OutOfMemory.into()) } else { Ok(Self(library, copy)) }
    }
}

impl Drop for Info {
    fn drop(&mut self) {
        // SAFETY: libfabric made the list, and nothing else owns it.
        unsafe { (self.0.freeinfo)(self.1) }
    }
}

/// A provider on a device, with reliable messages, RMA and atomics.
pub struct Offer {
    /// Such as `verbs;ofi_rxm`.
    pub provider: String,
    /// The device or interface, such as `mlx5_0`.
    pub domain: String,
    /// Its IP address, if it goes by one.
    pub address: Option<IpAddr>,
    info: Info,
}

/// Loads libfabric, and lists what it offers, best first. Its own variables, such as `FI_PROVIDER`, narrow the list.
pub fn offers() -> io::Result<Vec<Offer>> {
    let library = Library::get()?;
    // SAFETY: a blank entry has all its attributes, as has each one that `fi_getinfo` returns, and an address is as long
    // as its format says.
    unsafe {
        let hints = Info::copy(library, null())?;
        let wanted = &mut *hints.1;
        wanted.caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC;
        wanted.mode = FI_CONTEXT | FI_CONTEXT2;
        (*wanted.ep_attr).r#type = FI_EP_RDM;
        let domain = &mut *wanted.domain_attr;
        (domain.threading, domain.resource_mgmt) = (FI_THREAD_DOMAIN, FI_RM_ENABLED);
        // Without FI_MR_LOCAL, since the source of a put may be any memory. A provider that needs to registers it.
        domain.mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;

        let mut list = Info(library, null_mut());
        let result = (library.getinfo)(VERSION, null(), null(), 0, hints.1, &mut list.1);
        library.check("fi_getinfo", if result == -FI_ENODATA { 0 } else { result })?;
        let offer = |info: &fi_info| {
            let address = match info.addr_format {
                _ if info.src_addr.is_null() => None,
                FI_SOCKADDR_IN => {
                    Some((*info.src_addr.cast::<libc::sockaddr_in>()).sin_addr.s_addr.to_ne_bytes().into())
                }
                FI_SOCKADDR_IN6 => Some((*info.src_addr.cast::<libc::sockaddr_in6>()).sin6_addr.s6_addr.into()),
                _ => None,
            };
            let (provider, domain) = (text((*info.fabric_attr).prov_name), text((*info.domain_attr).name));
            Ok(Offer { provider, domain, address, info: Info::copy(library, info)? })
        };
        std::iter::successors(list.1.as_ref(), |info| info.next.as_ref()).map(offer).collect()
    }
}
