//! A PE's GPU: transfers and collectives on streams, and the blocking host calls that are made of them.
//!
//! Where the PEs' kernels run at once, a kernel waits for its peers itself. Where they take turns (PEs that share an
//! NVIDIA GPU without MPS), that would cost a time slice per wait, so streams do the waiting and kernels only move data.

mod blocking;
mod collective;
mod copier;
mod far;
mod idleness;
mod journal;
mod kernels;
mod rings;
mod teams;
mod transfer;

use std::ffi::c_void;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub use copier::{Copier, Direction, Method};
use idleness::Idleness;
pub(crate) use journal::{JOURNAL_BYTES, Journal};
use kernels::{Arguments, Kernel, Kernels};
use oxshmem_device::ErrorRecord;
use oxshmem_sys::gpu::{self, Function, Module, Pinned, Shape, Stream};
pub(crate) use rings::Consumer;
use rings::{Peers, Rings};
pub(crate) use teams::RESERVED;
use teams::WorkAreas;

use crate::error::{Error, Result};
use crate::segment::{GpuSegment, Operand, SegmentId, Segments};
use crate::trace::{self, Event};

/// How the PEs share GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sharing {
    /// Whether the kernels of all PEs run at the same time.
    pub overlap: bool,
    /// How many PEs use this PE's GPU.
    pub pes_on_gpu: usize,
}

impl Sharing {
    /// Among how many PEs the GPU's multiprocessors are divided.
    fn at_once(self) -> usize {
        if self.overlap { self.pes_on_gpu } else { 1 }
    }
}

/// What kernels and the host both read, in pinned memory.
#[repr(C)]
struct Control {
    error: ErrorRecord,
    heap_size: AtomicUsize,
}

impl Control {
    fn failure(&self) -> Option<Error> {
        let text = self.error.message()?;
        let (routine, cause) = text.split_once(": ").unwrap_or(("a routine", &text));
        Some(Error::Kernel { routine: routine.into(), cause: cause.into() })
    }
}

/// This PE's GPU. Any thread may use it, whichever context is current there.
pub struct Gpu {
    context: gpu::Context,
    sharing: Sharing,
    segments: Arc<Segments>,
    n_pes: usize,
    /// The longest wait that a kernel with checks allows, or 0 for no limit.
    timeout_ns: u64,
    work_areas: WorkAreas,
    /// Set before any team has a work area.
    journal: OnceLock<Journal>,
    idleness: Idleness,
    // The rest is freed in this order, each before what it uses: the consumer, code, streams, pinned memory, the heap.
    /// These two are set in a job in which some PEs are not mapped.
    rings: OnceLock<Rings>,
    peers: OnceLock<Peers>,
    /// A program that uses none of the library's kernels needs no compiler.
    kernels: gpu::Result<Arc<Kernels>>,
    copier: Copier,
    control: Pinned,
    pub(crate) segment: GpuSegment,
}

impl Gpu {
    /// A GPU whose heap is still empty. Its pinned memory is on the NUMA node `node`.
    pub(crate) fn new(
        context: gpu::Context,
        node: Option<usize>,
        sharing: Sharing,
        segment: GpuSegment,
        segments: Arc<Segments>,
        n_pes: usize,
        timeout: Option<Duration>,
    ) -> Result<Self> {
        let kernels = match Kernels::get(context, segment.me(), n_pes, segment.pes.len() < n_pes) {
            Err(error) if !matches!(error, gpu::Error::NoCompiler { .. }) => return Err(error.into()),
            kernels => kernels,
        };
        let (copier, control) = (Copier::new(context, node)?, Pinned::new(context, size_of::<Control>(), node)?);
        Ok(Self {
            context,
            sharing,
            segments,
            n_pes,
            timeout_ns: timeout.and_then(|limit| limit.as_nanos().try_into().ok()).unwrap_or(0),
            work_areas: WorkAreas::default(),
            journal: OnceLock::new(),
            idleness: Idleness::default(),
            rings: OnceLock::new(),
            peers: OnceLock::new(),
            copier,
            kernels,
            control,
            segment,
        })
    }

    /// The driver's context, in which streams for these calls must be made.
    pub fn context(&self) -> gpu::Context {
        self.context
    }

    /// How the PEs share GPUs.
    pub fn sharing(&self) -> Sharing {
        self.sharing
    }

    /// Whether the GPU heap of world PE `pe` is mapped here, or else is reached by the network. An error says why it
    /// is out of reach.
    pub fn maps(&self, pe: usize) -> Result<bool> {
        Ok(self.spot(self.segment.base(), pe)?.mapped.is_some())
    }

    /// Compiles and loads CUDA or HIP C++, which may include `shmem_device.h`. The result is cached on disk.
    pub fn compile(&self, name: &str, source: &str) -> Result<Module> {
        Ok(kernels::build(self.context, name, source)?)
    }

    /// Launches a kernel that waits for other PEs' kernels, or refuses if not all their blocks could run at once.
    ///
    /// # Safety
    /// As for [`Function::launch`].
    pub unsafe fn launch_collective(
        &self,
        stream: Stream,
        kernel: Function,
        shape: Shape,
        arguments: *mut *mut c_void,
    ) -> Result<()> {
        let _span = trace::span(|| Event::new("Stream::launch_collective", trace::Kind::Order));
        // SAFETY: the caller's.
        let (most, blocks) = (unsafe { self.resident_blocks(kernel, shape) }?, shape.blocks());
        if blocks > most {
            return Err(Error::TooManyBlocks { blocks, most, sharers: self.sharing.at_once() });
        }
        // SAFETY: the caller's.
        Ok(unsafe { kernel.launch_together(stream, shape, arguments) }?)
    }

    /// How many blocks like those of `shape` this PE's share of the GPU holds at once.
    ///
    /// # Safety
    /// The kernel is loaded in this GPU's context.
    pub unsafe fn resident_blocks(&self, kernel: Function, shape: Shape) -> Result<usize> {
        // SAFETY: the caller's.
        let each = unsafe { kernel.blocks_per_multiprocessor(self.context, shape) }?;
        Ok(each * self.context.device().multiprocessors()? / self.sharing.at_once())
    }

    /// Waits for `stream`. If a kernel's check failed, the error is that check's.
    pub fn synchronize(&self, stream: Stream) -> Result<()> {
        let _span = trace::span(|| Event::new("Stream::synchronize", trace::Kind::Order));
        self.explain(stream.synchronize())
    }

    /// Waits for all of this PE's GPU work, unless the driver or the context is gone, and the work with it.
    pub(crate) fn drain(&self) -> Result<()> {
        self.explain(if self.context.is_alive() { self.context.synchronize() } else { Ok(()) })
    }

    /// What a kernel whose check failed has left to say.
    pub(crate) fn kernel_failure(&self) -> Option<Error> {
        self.control().failure()
    }

    /// The first `len` bytes of the heap, the reserved part included, can now be addressed.
    pub(crate) fn set_heap_len(&self, len: usize) {
        // Relaxed: a kernel that has an address in the new part was launched after the allocation.
        self.control().heap_size.store(len, Ordering::Relaxed);
        self.segments.extent(SegmentId::Gpu).set(self.segment.base() + RESERVED, len - RESERVED);
    }

    /// Zeroes part of this PE's heap, and waits.
    pub(crate) fn zero(&self, address: usize, len: usize) -> Result<()> {
        // SAFETY: a GPU address outside mapped memory is the driver's error.
        self.blocking(|stream| Ok(unsafe { stream.zero(address, len) }?))
    }

    /// Copies between two parts of this PE's heap, and waits.
    pub(crate) fn copy_within(&self, dest: usize, source: usize, len: usize) -> Result<()> {
        // SAFETY: as above.
        self.blocking(|stream| Ok(unsafe { stream.copy(dest, source, len) }?))
    }

    /// Runs what `enqueue` puts on a stream that nothing else is using, and waits for it.
    fn blocking(&self, enqueue: impl FnOnce(Stream) -> Result<()>) -> Result<()> {
        self.copier.with_lane(|lane| enqueue(*lane.stream).and_then(|()| self.synchronize(*lane.stream)))
    }

    pub(crate) fn journal(&self) -> &Journal {
        self.journal.get().expect("the GPU has been started")
    }

    fn control(&self) -> &Control {
        // SAFETY: it starts on a page, is large enough, and was zeroed, which is a valid `Control`.
        unsafe { &*self.control.as_ptr().cast() }
    }

    /// A trap makes every later driver call fail, with a message that says much less than the kernel's own.
    fn explain<T>(&self, result: gpu::Result<T>) -> Result<T> {
        result.map_err(|error| self.kernel_failure().unwrap_or(error.into()))
    }

    /// # Safety
    /// As for [`Kernels::launch`].
    unsafe fn launch(&self, stream: Stream, kernel: Kernel, bytes: usize, arguments: Arguments) -> Result<()> {
        let kernels = self.kernels.as_ref().map_err(gpu::Error::clone)?;
        // SAFETY: the caller's.
        self.explain(unsafe { kernels.launch(stream, kernel, bytes, self.sharing.at_once(), arguments) })
    }

    /// Checks that an operand is empty, or in this PE's GPU heap at a multiple of `align`.
    fn check(&self, operand: Operand, align: usize) -> Result<()> {
        if operand.len == 0 {
            return Ok(());
        }
        let Operand { name: argument, address, .. } = operand;
        if !self.segments.extent(SegmentId::Gpu).range().contains(&address) {
            return Err(Error::NotOnGpu { argument, address });
        }
        self.segments.find(operand).and_then(|_| operand.check_aligned(align))
    }
}

/// Runs `work` on as many threads as this one has processors for, up to `most`; this thread is one of them. Each is told
/// its number and how many there are.
fn on_threads<T: Send>(most: usize, work: impl Fn(usize, usize) -> T + Sync) -> Vec<T> {
    let (count, work) = (processors().min(most), &work);
    std::thread::scope(|threads| {
        // The size of a main thread's stack, which a compiler may count on.
        let spawn =
            |index| std::thread::Builder::new().stack_size(8 << 20).spawn_scoped(threads, move || work(index, count));
        let others: Vec<_> = (1..count).map(|index| spawn(index).map_err(|_| index)).collect();
        let mine = work(0, count);
        let finish = |other: std::result::Result<std::thread::ScopedJoinHandle<T>, _>| match other {
            Ok(thread) => thread.join().expect("a panic ends the job"),
            Err(index) => work(index, count),
        };
        others.into_iter().map(finish).chain([mine]).collect()
    })
}

fn processors() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
