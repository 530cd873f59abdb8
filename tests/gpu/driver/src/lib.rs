//! A stand-in for libcuda, libamdhip64, libhsa-runtime64 and the run-time compilers, so that the library's GPU code
//! runs where there is no GPU. Memory is shared files, a stream is a thread, and a kernel is compiled by `c++`.
//!
//! It checks the library's logic, and that the library keeps the drivers' rules as far as they are modelled here. It
//! says nothing about a real driver's speed or quirks. `SIMULATED_GPU` chooses what it imitates:
//!
//! | value | driver |
//! |---|---|
//! | `cuda` | CUDA without MPS: one process's kernels run at a time, so kernels that wait for each other hang |
//! | `cuda-mps` | CUDA with MPS |
//! | `cuda-full` | the same on a GPU that each kernel fills: those of a process run one by one, as launched. It replays no graphs |
//! | `cuda-slow` | CUDA with MPS, which takes as long to start as a real one |
//! | `hip` | HIP 6.2 |
//!
//! `CUDA_VISIBLE_DEVICES` lists the GPUs by number, for either vendor.

/// Exports a function under each of its names. Its body returns `Status`, and runs as unsafe code.
macro_rules! export {
    ($($first:ident $(| $second:ident)? ($($arg:ident: $type:ty),*) $body:block)*) => {
        $(export!(@names [$first $($second)?] ($($arg: $type),*) $body);)*
    };
    (@names [$($name:ident)+] $parameters:tt $body:block) => { $(export!(@one $name $parameters $body);)+ };
    (@one $name:ident ($($arg:ident: $type:ty),*) $body:block) => {
        #[unsafe(no_mangle)]
        #[allow(unsafe_op_in_unsafe_fn, clippy::redundant_closure_call, clippy::too_many_arguments)]
        unsafe extern "C" fn $name($($arg: $type),*) -> i32 {
            (|| -> crate::Status { $body; Ok(()) })().err().unwrap_or(0)
        }
    };
}

mod device;
mod kernel;
mod memory;
mod nic;
mod stream;

use std::ffi::OsString;

pub use memory::{HIDDEN_LEN, MANAGED_LEN};

type Status<T = ()> = Result<T, i32>;

const INVALID_VALUE: i32 = 1;
const OUT_OF_MEMORY: i32 = 2;
const NO_DEVICE: i32 = 100;
const INVALID_CONTEXT: i32 = 201;

fn require(condition: bool, error: i32) -> Status {
    if condition { Ok(()) } else { Err(error) }
}

fn imitates(driver: &str) -> bool {
    std::env::var("SIMULATED_GPU").is_ok_and(|value| value == driver)
}

/// Stores `bytes` and a NUL.
unsafe fn write_text(dest: *mut u8, bytes: &[u8]) {
    // SAFETY: the driver's caller provides the room.
    unsafe { dest.copy_from([bytes, &[0]].concat().as_ptr(), bytes.len() + 1) };
}

/// What is behind a handle. It uses up some of the GPU's memory, so that a leak of any kind shows.
struct Object<T>(T, #[expect(dead_code, reason = "held for its destructor")] memory::Charge);

impl<T> Object<T> {
    fn create(value: T) -> Status<*mut Self> {
        device::current()?;
        Ok(Box::into_raw(Box::new(Self(value, memory::Charge::new(1 << 20)?))))
    }

    unsafe fn destroy(handle: *mut Self) -> Status {
        device::current()?;
        // SAFETY: the driver's caller passes a live handle.
        drop(unsafe { Box::from_raw(handle) });
        Ok(())
    }
}

/// Whether the C++ compiler is installed, with which this library builds kernels. If not, the test says that it was
/// skipped.
pub fn can_run() -> bool {
    let found = std::process::Command::new("c++").arg("--version").output().is_ok();
    if !found {
        oxshmem_sys::skip("a C++ compiler (Debian: g++), for the simulated GPU");
    }
    found
}

/// The variables that make a test's child processes load this library as the driver `imitated`, and cache its kernels
/// in the build folder.
pub fn environment(imitated: &str) -> [(&'static str, OsString); 5] {
    let folder = std::env::current_exe().unwrap().with_file_name("simulated-gpu");
    std::fs::create_dir_all(&folder).unwrap();
    for name in ["libcuda.so.1", "libnvrtc.so", "libamdhip64.so", "libhiprtc.so", "libhsa-runtime64.so.1"] {
        // It fails if an earlier test has made the link. A copy of the build folder must not lead back to this one.
        _ = std::os::unix::fs::symlink("../liboxshmem_simulated_gpu.so", folder.join(name));
    }
    [
        ("SIMULATED_GPU", imitated.into()),
        ("SIMULATED_GPU_TURNS", folder.join("turns").into()),
        ("CUDA_VISIBLE_DEVICES", "0".into()),
        ("XDG_CACHE_HOME", folder.clone().into()),
        ("LD_LIBRARY_PATH", folder.into()),
    ]
}
