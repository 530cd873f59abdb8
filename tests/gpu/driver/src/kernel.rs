//! Kernels: `c++` compiles them with the device header's CPU platform, and each lane is a thread.

use std::ffi::{CStr, c_char};
use std::fs::{self, File};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};

use libloading::Library;

use crate::stream::{Stream, enqueue, wait_until};
use crate::{INVALID_VALUE, Object, Status, device, imitates, require, write_text};

const COMPILATION_FAILED: i32 = 6;
const NOT_FOUND: i32 = 500;
const LAUNCH_FAILED: i32 = 719;

/// Blocks are cut down to this width, so kernels in tests must work with any.
const MOST_LANES: u32 = 4;

static TRAPPED: AtomicBool = AtomicBool::new(false);

/// Fails if any kernel has.
pub fn status() -> Status {
    require(!TRAPPED.load(SeqCst), LAUNCH_FAILED)
}

const PRELUDE: &str = "
#include <functional>
#include <cstdlib>
#include <pthread.h>
#include <utility>
// A trap ends its lane and fails the launch, where the CPU platform would end the process.
static bool trapped;
namespace std { [[noreturn]] inline void end_lane() { trapped = true; pthread_exit(nullptr); } }
#include <chrono>
#include <deque>
#include <thread>
#define abort end_lane
#include <shmem_device/platform.h>
#undef abort
#define __global__
#define __launch_bounds__(...)
#define threadIdx oxshmem::thread_index()
#define blockDim oxshmem::block_extent()
#define blockIdx (oxshmem::Extent{oxshmem::block_index(), 0, 0})
#define gridDim (oxshmem::Extent{oxshmem::grid_blocks(), 1, 1})
using Bound = std::function<void()>;
template <class... A, size_t... I> Bound *bind_each(void (*kernel)(A...), void **arguments, std::index_sequence<I...>) {
    return new Bound([kernel, values = std::tuple<A...>(*(A *)arguments[I]...)] { kernel(std::get<I>(values)...); });
}
template <class... A> Bound *bind_all(void (*kernel)(A...), void **arguments) {
    return bind_each(kernel, arguments, std::index_sequence_for<A...>());
}
extern \"C\" bool simulated_run(Bound *kernel, unsigned blocks, unsigned lanes) {
    oxshmem::threads::launch(blocks, {lanes, 1, 1}, 32, *kernel);
    return trapped;
}
#line 1
";

struct Program {
    folder: tempfile::TempDir,
    log: Vec<u8>,
    /// The length of a shared library, then the library.
    image: Vec<u8>,
}

/// Each kernel gets a function that copies its arguments, since only C++ knows their sizes.
fn with_binders(source: &str) -> String {
    let mut text = format!("{PRELUDE}{source}\n");
    for declaration in source.split("__global__ void ").skip(1) {
        let after_bounds = declaration.strip_prefix("__launch_bounds__").and_then(|rest| rest.split_once(") "));
        let name = after_bounds.map_or(declaration, |(_, rest)| rest).split('(').next().unwrap();
        text += &format!("extern \"C\" Bound *bind_{name}(void **a) {{ return bind_all({name}, a); }}\n");
    }
    text
}

struct Module {
    library: Library,
    _file: File,
    #[expect(clippy::vec_box, reason = "handles point to them")]
    kernels: Vec<Box<Kernel>>,
}

#[derive(Clone, Copy)]
struct Kernel {
    bind: unsafe extern "C" fn(arguments: usize) -> usize,
    run: unsafe extern "C" fn(bound: usize, blocks: u32, lanes: u32) -> bool,
}

/// Waits until no other process has a kernel on the GPU whose lock is at `path`. This process's kernels share its turn.
fn take_turn(path: &Path) -> Arc<File> {
    static TURN: Mutex<Weak<File>> = Mutex::new(Weak::new());
    let mut turn = TURN.lock().unwrap();
    let file =
        turn.upgrade().unwrap_or_else(|| File::create(path).inspect(|file| file.lock().unwrap()).unwrap().into());
    *turn = Arc::downgrade(&file);
    file
}

/// A kernel's place in the one hardware queue of its process.
struct Ticket(usize);

static ISSUED: AtomicUsize = AtomicUsize::new(0);
static SERVED: AtomicUsize = AtomicUsize::new(0);

impl Ticket {
    fn serve(&self, kernel: impl FnOnce()) {
        wait_until(|| SERVED.load(SeqCst) == self.0);
        kernel();
        SERVED.fetch_add(1, SeqCst);
    }
}

unsafe fn launch(kernel: Kernel, blocks: u32, threads: u32, stream: Stream, arguments: usize) -> Status {
    require(blocks > 0 && (1..=1024).contains(&threads), INVALID_VALUE)?;
    // SAFETY: the driver's caller passes the kernel's arguments.
    let bound = unsafe { (kernel.bind)(arguments) };
    let turns = PathBuf::from(std::env::var_os("SIMULATED_GPU_TURNS").unwrap());
    let turns = turns.with_extension(device::number(device::current()?)?.to_string());
    let run = move || {
        let _turn = imitates("cuda").then(|| take_turn(&turns));
        // SAFETY: the driver's caller keeps the module loaded.
        TRAPPED.fetch_or(unsafe { (kernel.run)(bound, blocks, threads.min(MOST_LANES)) }, SeqCst);
    };
    if imitates("cuda-full") {
        let ticket = Ticket(ISSUED.fetch_add(1, SeqCst));
        return enqueue(stream, move || ticket.serve(&run));
    }
    enqueue(stream, run)
}

export! {
    nvrtcVersion | hiprtcVersion(major: *mut i32, minor: *mut i32) {
        // The version is part of the key of the library's cache, and this file decides what is compiled.
        (*major, *minor) = (0, BuildHasherDefault::<DefaultHasher>::new().hash_one(include_str!("kernel.rs")) as i32)
    }
    nvrtcCreateProgram | hiprtcCreateProgram(
        program: *mut *mut Program, source: *const c_char, _name: usize, count: i32, headers: *const *const c_char,
        names: *const *const c_char
    ) {
        let text = |text| CStr::from_ptr(text).to_str().unwrap();
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("main.cpp"), with_binders(text(source))).unwrap();
        for index in 0..count as usize {
            let path = folder.path().join(text(*names.add(index)));
            fs::create_dir_all(path.parent().unwrap()).and(fs::write(&path, text(*headers.add(index)))).unwrap();
        }
        *program = Box::into_raw(Box::new(Program { folder, log: Vec::new(), image: Vec::new() }))
    }
    nvrtcDestroyProgram | hiprtcDestroyProgram(program: &*mut Program) { drop(Box::from_raw(*program)) }
    nvrtcCompileProgram | hiprtcCompileProgram(program: &mut Program, count: i32, options: *const *const c_char) {
        let options = (0..count as usize).map(|index| CStr::from_ptr(*options.add(index)).to_str().unwrap());
        let (targets, options): (Vec<_>, Vec<_>) = options.partition(|option| option.starts_with("--"));
        let target = if imitates("hip") { "--offload-arch=gfx942:sramecc+:xnack-" } else { "--gpu-architecture=sm_90" };
        require(targets == [target], INVALID_VALUE)?;
        let mut command = Command::new("c++");
        command.current_dir(&program.folder).args(options);
        let output = command.args("-shared -fPIC -pthread -fno-gnu-unique -Wl,-Bsymbolic -I. main.cpp -o main.so".split(' ')).output().unwrap();
        program.log = output.stderr;
        let library = fs::read(program.folder.path().join("main.so")).or(Err(COMPILATION_FAILED))?;
        program.image = [&library.len().to_ne_bytes()[..], &library].concat()
    }
    nvrtcGetProgramLogSize | hiprtcGetProgramLogSize(program: &Program, len: *mut usize) { *len = program.log.len() + 1 }
    nvrtcGetProgramLog | hiprtcGetProgramLog(program: &Program, log: *mut u8) { write_text(log, &program.log) }
    nvrtcGetCUBINSize | hiprtcGetCodeSize(program: &Program, len: *mut usize) { *len = program.image.len() }
    nvrtcGetCUBIN | hiprtcGetCode(program: &Program, code: *mut u8) { code.copy_from(program.image.as_ptr(), program.image.len()) }

    cuModuleLoadData | hipModuleLoadData(module: *mut *mut Object<Module>, image: *const usize) {
        let mut file = tempfile::tempfile().unwrap();
        std::io::Write::write_all(&mut file, std::slice::from_raw_parts(image.add(1).cast(), image.read_unaligned())).unwrap();
        let library = Library::new(format!("/proc/self/fd/{}", file.as_raw_fd())).unwrap();
        *module = Object::create(Module { library, _file: file, kernels: Vec::new() })?
    }
    cuModuleUnload | hipModuleUnload(module: *mut Object<Module>) {
        // CUDA 13.0 never gives all of a module's memory back.
        std::mem::forget(crate::memory::Charge::new(64 << 10));
        Object::destroy(module)?
    }
    cuModuleGetFunction | hipModuleGetFunction(kernel: *mut *const Kernel, module: &mut Object<Module>, name: *const c_char) {
        let Module { library, kernels, .. } = &mut module.0;
        let bind = *library.get(format!("bind_{}", CStr::from_ptr(name).to_str().unwrap())).or(Err(NOT_FOUND))?;
        kernels.push(Box::new(Kernel { bind, run: *library.get("simulated_run").unwrap() }));
        *kernel = &**kernels.last().unwrap()
    }
    cuOccupancyMaxActiveBlocksPerMultiprocessor | hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(
        blocks: *mut i32, _kernel: usize, threads: i32, _shared: usize
    ) {
        *blocks = (2048 / threads.max(1)).min(32)
    }
    cuLaunchKernel | hipModuleLaunchKernel(
        kernel: &Kernel, blocks: u32, _y: u32, _z: u32, threads: u32, _ty: u32, _tz: u32, _shared: u32, stream: Stream,
        arguments: usize, _extra: usize
    ) {
        launch(*kernel, blocks, threads, stream, arguments)?
    }
    cuLaunchCooperativeKernel | hipModuleLaunchCooperativeKernel(
        kernel: &Kernel, blocks: u32, _y: u32, _z: u32, threads: u32, _ty: u32, _tz: u32, _shared: u32, stream: Stream,
        arguments: usize
    ) {
        launch(*kernel, blocks, threads, stream, arguments)?
    }
}
