//! The library's own kernels: the list of them, their source, and launching one.
//!
//! All are loaded at start-up, because loading code waits for running kernels, which may be waiting for this thread.

use std::collections::HashMap;
use std::ffi::CString;
use std::fmt::Write;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use oxshmem_sys::gpu::{self, Compiler, Context, Function, Module, Shape, Source, Stream};

use super::on_threads;
use crate::mem::{AtomicOp, Width};
use crate::team::{Class, Operation, ReduceOp};

/// `oxshmem::Arguments` in kernels.cu.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Arguments {
    pub team: oxshmem_device::Team,
    pub dest: usize,
    pub source: usize,
    pub count: usize,
    pub length: usize,
    pub dest_stride: isize,
    pub source_stride: isize,
    pub word: usize,
    pub value: u64,
    pub compare: u64,
    /// An [`AtomicOp`], a `SHMEM_CMP_` constant, a root, or whether a scan is inclusive.
    pub option: i32,
    /// Whether a collective waits for its peers itself.
    pub meet: i32,
    /// The world PE that a kernel addresses through the rings.
    pub pe: i64,
}

/// One kernel. A number is the size of an element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kernel {
    Copy,
    CopyStrided(usize),
    Store(usize),
    PutSignal,
    Atomic(usize),
    Wait,
    Barrier,
    Broadcast,
    Collect,
    Fcollect,
    Alltoall,
    Alltoalls(usize),
    Reduce(ReduceOp, &'static str),
    Scan(&'static str),
    // The rest exist only in a job with send rings.
    FarPut,
    FarGet,
    FarStore,
    FarAtomic(usize),
    Quiet,
    /// The offload thread's, which launches it itself.
    Serve,
}

/// The value of [`Arguments::meet`] for a team that spans nodes, whose collectives take one block.
pub(super) const ACROSS_NODES: i32 = 2;

/// The sizes of the elements that strided kernels move.
pub(super) const WORDS: [usize; 5] = [1, 2, 4, 8, 16];

const TYPES: [(Class, u8, &str); 14] = [
    (Class::Signed, 1, "signed char"),
    (Class::Signed, 2, "short"),
    (Class::Signed, 4, "int"),
    (Class::Signed, 8, "long"),
    (Class::Unsigned, 1, "unsigned char"),
    (Class::Unsigned, 2, "unsigned short"),
    (Class::Unsigned, 4, "unsigned"),
    (Class::Unsigned, 8, "unsigned long"),
    (Class::Float, 2, "Half"),
    (Class::Float, 4, "float"),
    (Class::Float, 8, "double"),
    (Class::BFloat, 2, "BFloat16"),
    (Class::Complex, 8, "Complex<float>"),
    (Class::Complex, 16, "Complex<double>"),
];

/// The C++ type in which a GPU does `operation`, if it can.
pub(super) fn element_type(Operation { op, class, size }: Operation) -> Option<&'static str> {
    let class = match (op, class) {
        (ReduceOp::Min | ReduceOp::Max, Class::Complex) => return None,
        (ReduceOp::Min | ReduceOp::Max, class) => class,
        // The bits are the same, and unsigned arithmetic may wrap around.
        (_, Class::Signed | Class::Unsigned) => Class::Unsigned,
        (ReduceOp::Sum | ReduceOp::Prod, class) => class,
        _ => return None,
    };
    TYPES.iter().find(|row| (row.0, row.1) == (class, size)).map(|row| row.2)
}

impl Kernel {
    fn all(rings: bool) -> Vec<Self> {
        use Kernel::*;
        use ReduceOp::*;
        let mut all = vec![Copy, PutSignal, Wait, Barrier, Broadcast, Collect, Fcollect, Alltoall];
        all.extend([Width::W32, Width::W64].map(|width| Atomic(width as usize)));
        all.extend([1, 2, 4, 8].map(Store));
        all.extend(WORDS.into_iter().flat_map(|size| [CopyStrided(size), Alltoalls(size)]));
        for (op, (class, size, name)) in
            [And, Or, Xor, Max, Min, Sum, Prod].iter().flat_map(|&op| TYPES.map(|t| (op, t)))
        {
            if element_type(Operation { op, class, size }) == Some(name) {
                all.push(Reduce(op, name));
                all.extend((op == Sum).then_some(Scan(name)));
            }
        }
        if rings {
            all.extend([FarPut, FarGet, FarStore, FarAtomic(4), FarAtomic(8), Quiet, Serve]);
        }
        all
    }

    /// What profilers show, such as `oxshmem_reduce_sum_float`.
    fn name(self) -> String {
        let text = format!("oxshmem {self:?}").to_lowercase();
        text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_")
    }

    fn body(self) -> String {
        let buffers = |element: &str| format!("({element} *)a.dest, (const {element} *)a.source");
        let strided = |size| buffers(&format!("Word<{size}>")) + ", a.dest_stride, a.source_stride";
        let gather = |name| format!("stream::{name}(a.team, a.dest, a.source, a.count, a.meet)");
        match self {
            Self::Copy => "stream::copy(a.dest, a.source, a.count)".into(),
            Self::CopyStrided(size) => format!("stream::copy_strided({}, a.length, a.count)", strided(size)),
            Self::Store(size) => format!("store((Word<{size}> *)a.word, Word<{size}>(a.value))"),
            Self::PutSignal => "put_signal_kernel(a)".into(),
            Self::Atomic(size) => format!("atomic_kernel<Word<{size}>>(a)"),
            Self::Wait => "shmem_signal_wait_until(a.team.ctx, (unsigned long *)a.word, a.option, a.value)".into(),
            Self::Barrier => "stream::barrier(a.team)".into(),
            Self::Broadcast => "stream::broadcast(a.team, a.dest, a.source, a.count, a.option, a.meet)".into(),
            Self::Collect => gather("collect"),
            Self::Fcollect => gather("fcollect"),
            Self::Alltoall => gather("alltoall"),
            Self::Alltoalls(size) => format!("stream::alltoalls(a.team, {}, a.count, a.meet)", strided(size)),
            Self::Reduce(op, element) => {
                format!("stream::reduce<{op:?}>(a.team, {}, a.count, a.meet)", buffers(element))
            }
            Self::Scan(element) => format!("stream::scan(a.team, {}, a.count, a.option, a.meet)", buffers(element)),
            Self::FarPut => "far_put_kernel(a)".into(),
            Self::FarGet => "far_get_kernel(a)".into(),
            Self::FarStore => "far_store_kernel(a)".into(),
            Self::FarAtomic(size) => format!("far_atomic_kernel<Word<{size}>>(a)"),
            Self::Quiet => "quiet_kernel(a)".into(),
            Self::Serve => "serve(a)".into(),
        }
    }
}

fn source(kernels: &[Kernel], rings: bool) -> String {
    use AtomicOp::*;
    let mut text = String::from(if rings { "" } else { "#define OXSHMEM_DEVICE_ONE_NODE\n" });
    for op in [Fetch, Set, Swap, CompareSwap, Add, And, Or, Xor] {
        writeln!(text, "#define OP_{op:?} {}", op as u8).unwrap();
    }
    text += include_str!("kernels.cu");
    if rings {
        text = text + include_str!("far.cu") + &crate::offload::kernel_source();
    }
    writeln!(text, "static_assert(sizeof(Arguments) == {});", size_of::<Arguments>()).unwrap();
    for kernel in kernels {
        let (name, body) = (kernel.name(), kernel.body());
        // Room for two blocks on a multiprocessor limits the registers, which would otherwise halve the grids below.
        let declaration = "extern \"C\" __global__ void __launch_bounds__(stream::max_threads, 2)";
        let parameter = if *kernel == Kernel::Serve { "Service" } else { "Arguments" };
        writeln!(text, "{declaration} {name}(const {parameter} a) {{ {body}; }}").unwrap();
    }
    text
}

/// Compiles `text`, which may include the device header, or finds it in the user's cache; and loads it.
pub(super) fn build(context: Context, name: &str, text: &str) -> gpu::Result<Module> {
    let folder = |variable| std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    let cache =
        folder("XDG_CACHE_HOME").or_else(|| Some(folder("HOME")?.join(".cache"))).map(|all| all.join("oxshmem"));
    let device = context.device();
    let image =
        Compiler::load(device.driver().vendor())?.build(program(name, text), &device.arch()?, cache.as_deref())?;
    // SAFETY: it is the compiler's whole output.
    unsafe { Module::load(context, &image) }
}

fn program<'a>(name: &'a str, text: &'a str) -> Source<'a> {
    Source { name, text, headers: oxshmem_device::HEADERS, options: &["-std=c++17"] }
}

/// Waiting blocks hold their multiprocessors, and must leave room for those that they wait for. They do, as long as no
/// PE has collectives of more teams than this running.
const TEAMS_AT_ONCE: usize = 4;

/// Compiling all the kernels takes one processor many seconds, so they are built in parts, which threads and PEs share.
const PARTS: usize = 8;

/// The kernels, loaded.
pub(super) struct Kernels {
    context: Context,
    /// Each with the number of its blocks that the GPU holds at once.
    functions: HashMap<Kernel, (Function, u32)>,
    multiprocessors: u32,
    _modules: Vec<Module>,
}

impl Kernels {
    /// The kernels in `context`. This is PE `me` of `n_pes`, which may need send `rings`.
    ///
    /// They stay for the next init, because CUDA keeps some GPU memory each time that code is unloaded.
    pub fn get(context: Context, me: usize, n_pes: usize, rings: bool) -> gpu::Result<Arc<Self>> {
        static KEPT: Mutex<Option<Arc<Kernels>>> = Mutex::new(None);
        let mut kept = KEPT.lock().unwrap();
        let usable = kept
            .take()
            .filter(|kernels| kernels.context == context && kernels.functions.contains_key(&Kernel::Serve) == rings);
        let kernels = usable.map_or_else(|| Self::load(context, me, n_pes, rings).map(Arc::new), Ok)?;
        Ok(kept.insert(kernels).clone())
    }

    fn load(context: Context, me: usize, n_pes: usize, rings: bool) -> gpu::Result<Self> {
        // Neighbours begin at different parts, and find each other's in the cache.
        let (all, turns) = (Kernel::all(rings), AtomicUsize::new(0));
        let first = me * PARTS / n_pes.min(PARTS);
        let take_parts = || {
            // Relaxed: the count orders nothing.
            let turns =
                std::iter::repeat_with(|| turns.fetch_add(1, Ordering::Relaxed)).take_while(|&turn| turn < PARTS);
            let parts = turns.map(|turn| {
                let part = Vec::from_iter(all.iter().copied().skip((turn + first) % PARTS).step_by(PARTS));
                build(context, "kernels.cu", &source(&part, rings)).map(|module| (part, module))
            });
            parts.collect::<Vec<_>>()
        };
        let parts = on_threads(PARTS, |_, _| take_parts());

        let multiprocessors = context.device().multiprocessors()?;
        let (_, most_threads) = oxshmem_device::launch_shape(usize::MAX >> 1, 1);
        let (mut functions, mut modules) = (HashMap::new(), Vec::new());
        for part in parts.into_iter().flatten() {
            let (kernels, module) = part?;
            for kernel in kernels {
                let function = module.function(&CString::new(kernel.name()).expect("letters and digits"))?;
                // SAFETY: the module is loaded.
                let each = unsafe { function.blocks_per_multiprocessor(context, Shape::linear(1, most_threads)) }?;
                functions.insert(kernel, (function, (each * multiprocessors) as u32));
            }
            modules.push(module);
        }
        Ok(Self { context, functions, multiprocessors: multiprocessors as u32, _modules: modules })
    }

    pub fn function(&self, kernel: Kernel) -> Function {
        self.functions[&kernel].0
    }

    /// Queues `kernel`, in a shape that suits writing `bytes` on a GPU where the kernels of `sharers` PEs run at once.
    ///
    /// # Safety
    /// The addresses that it uses are valid on the GPU until it is complete.
    pub unsafe fn launch(
        &self,
        stream: Stream,
        kernel: Kernel,
        bytes: usize,
        sharers: usize,
        mut arguments: Arguments,
    ) -> gpu::Result<()> {
        let (function, resident) = self.functions[&kernel];
        let (blocks, threads) = match kernel {
            Kernel::Store(_) | Kernel::Atomic(_) | Kernel::Wait | Kernel::FarStore | Kernel::FarAtomic(_) => (1, 1),
            _ if arguments.meet == ACROSS_NODES => oxshmem_device::launch_shape(usize::MAX >> 1, 1),
            Kernel::PutSignal | Kernel::FarPut | Kernel::FarGet | Kernel::Quiet => {
                oxshmem_device::launch_shape(bytes, 1)
            }
            _ if arguments.meet != 0 => {
                oxshmem_device::launch_shape(bytes, resident / (sharers * TEAMS_AT_ONCE) as u32)
            }
            // Blocks that each do a little and end keep the memory system fuller than a few that loop.
            Kernel::Copy => oxshmem_device::launch_shape(bytes, 1 << 20),
            _ => oxshmem_device::launch_shape(bytes, 4 * self.multiprocessors),
        };
        // SAFETY: the module is loaded, that is the kernel's one parameter, and the caller vouches for its addresses.
        unsafe { function.launch(stream, Shape::linear(blocks, threads), [(&raw mut arguments).cast()].as_mut_ptr()) }
    }
}

#[cfg(test)]
mod tests {
    use oxshmem_sys::gpu::Vendor;

    use super::*;

    fn compiles(vendor: Vendor, arch: &str, package: &str) {
        // In a process of its own, since the two compilers can need different versions of libstdc++.
        crate::testing::Job::new(1).timeout(std::time::Duration::from_secs(300)).run(|| {
            let Ok(compiler) = Compiler::load(vendor) else { return crate::testing::skip("the GPU kernels", package) };
            let image = compiler
                .build(program("kernels.cu", &source(&Kernel::all(true), true)), arch, None)
                .unwrap_or_else(|log| panic!("{log}"));
            let image = String::from_utf8_lossy(&image);
            Kernel::all(true).iter().for_each(|kernel| assert!(image.contains(&kernel.name()), "{kernel:?}"));
        });
    }

    #[test]
    fn the_kernels_compile_with_nvrtc() {
        compiles(Vendor::Nvidia, "sm_90", "NVRTC (PyPI: nvidia-cuda-nvrtc)");
    }

    #[test]
    fn the_kernels_compile_with_hiprtc() {
        compiles(Vendor::Amd, "gfx942", "hiprtc (conda-forge: hip-runtime-amd)");
    }
}
