//! Starts a PE's GPU, when the first collective GPU call needs it; and allocates in its heap.

use std::ffi::{c_int, c_void};
use std::sync::{Arc, Mutex, Once, Weak};

use oxshmem_sys::gpu::{Chunk, Context, Driver};
use oxshmem_sys::numa::{self, Topology};
use oxshmem_sys::threads::adopting;
use serde::{Deserialize, Serialize};

use super::gpu_memory::{GpuMemory, STEP};
use super::heap::Heap;
use super::lifecycle::{on_exit, with_bootstrap};
use super::{HeapUsage, Request, Runtime};
use crate::error::{Error, Result, message};
use crate::net::Network;
use crate::nic::{Choice, Nic};
use crate::segment::GpuSegment;
use crate::stream::{Consumer, Gpu, JOURNAL_BYTES, Journal, RESERVED, Sharing};
use crate::team::{Call, Kind, Team};
use crate::trace::{self, Event};

/// Allocations are aligned as `cudaMalloc`'s are.
const ALIGN: usize = 256;

/// A GPU that has been started.
pub(super) struct Started {
    gpu: Arc<Gpu>,
    heap: Mutex<Heap<GpuMemory>>,
}

/// What a PE tells the others about its GPU.
#[derive(Serialize, Deserialize)]
struct Card {
    uuid: [u8; 16],
    memory: usize,
    granularity: usize,
    overlaps_processes: bool,
    wants_nic: bool,
}

impl Runtime {
    /// This PE's GPU. The first call starts it, and every PE must make that call at the same point. If it fails, it
    /// fails on every PE, and the job can go on without GPUs.
    ///
    /// The GPU is the one with the index `device`; or else that of the context that is current on this thread; or else
    /// the PE's place on its node modulo the number of GPUs. Its context is left current.
    pub fn start_gpu(&self, device: Option<usize>) -> Result<&Gpu> {
        let Some(Started { gpu, .. }) = self.gpu.get() else {
            let _span = self.world.span("gpu", trace::Kind::Setup);
            let started = adopting("driver", || self.connect_gpus(device))?;
            return Ok(&self.gpu.get_or_init(|| started).gpu);
        };
        match (device, gpu.context().device().index()) {
            (Some(wanted), chosen) if wanted != chosen => Err(Error::Invalid(format!(
                "this PE already uses GPU {chosen}. Choose GPU {wanted} before any other GPU call"
            ))),
            _ => Ok(gpu),
        }
    }

    /// This PE's GPU, for calls that cannot start it because not every PE makes them.
    #[inline]
    pub fn gpu(&self) -> Result<&Gpu> {
        self.started().map(|started| &*started.gpu)
    }

    /// This PE's GPU if it has been started. This never loads a driver.
    pub fn started_gpu(&self) -> Option<&Gpu> {
        self.gpu.get().map(|started| &*started.gpu)
    }

    /// As [`allocate`](Self::allocate), in the GPU heap. It starts the GPU.
    pub fn gpu_allocate(&self, request: Request) -> Result<*mut u8> {
        self.start_gpu(None)?;
        let span = trace::span(|| Event::new("Gpu::alloc", trace::Kind::Memory).of(request.size).by("GPU"));
        span.allocated(self.started()?.heap.lock().unwrap().allocate(&self.world, aligned(request)))
    }

    /// Waits for this PE's GPU work, then does as [`reallocate`](Self::reallocate) in the GPU heap.
    pub fn gpu_reallocate(&self, address: *mut u8, request: Request) -> Result<*mut u8> {
        let span = trace::span(|| Event::new("Gpu::resize", trace::Kind::Memory).of(request.size).by("GPU"));
        let Started { gpu, heap } = self.started()?;
        gpu.drain()?;
        span.allocated(heap.lock().unwrap().reallocate(&self.world, address, aligned(request)))
    }

    /// Waits for this PE's GPU work, then frees an allocation of the GPU heap on every PE, after a barrier.
    pub fn gpu_free(&self, address: *mut u8) -> Result<()> {
        let _span = trace::span(|| Event::new("Gpu::free", trace::Kind::Memory).at(address).by("GPU"));
        let Started { gpu, heap } = self.started()?;
        gpu.drain()?;
        heap.lock().unwrap().free(&self.world, address)
    }

    /// How full the GPU heap is.
    pub fn gpu_heap_usage(&self) -> Result<HeapUsage> {
        Ok(self.started()?.heap.lock().unwrap().usage())
    }

    /// Ends the use of this PE's GPU, if it has one.
    pub(super) fn retire_gpu(&self) -> Result<()> {
        self.started_gpu().map_or(Ok(()), |gpu| retire(gpu, &self.world))
    }

    #[inline]
    fn started(&self) -> Result<&Started> {
        self.gpu.get().ok_or_else(|| Driver::get().map_or_else(Error::from, |_| Error::GpuNotStarted))
    }

    fn connect_gpus(&self, device: Option<usize>) -> Result<Started> {
        let (world, routes) = (&*self.world, self.world.routes());
        // The bootstrap could not tell that a PE is in another collective, and would wait for it for ever.
        let call = Call::new(Kind::StartGpu, 0);
        world.sync_as(call)?;

        let (context, cards) = all_succeed(choose(device, self.settings.gpu_nic.is_some()))?;
        let (context, nic) = self.choose_nic(context, &cards)?;
        let mine = &cards[routes.me];
        let pes_on = |card: &Card| cards.iter().filter(|other| other.uuid == card.uuid).count();
        let overlap = cards.iter().all(|card| card.overlaps_processes || pes_on(card) == 1);
        let sharing = Sharing { overlap, pes_on_gpu: pes_on(mine) };
        // Granularities are powers of two, so the largest suits every GPU.
        let granularity = cards.iter().map(|card| card.granularity).fold(1, usize::max);
        let stride = cards.iter().map(|card| card.memory).fold(usize::MAX, usize::min).next_multiple_of(granularity);

        let topology = Topology::of_machine();
        let local_pes: Vec<_> = routes.ipc.neighbours().iter().map(|neighbour| neighbour.pe).collect();
        let open = || {
            let node = topology.closest_to(&context.device().pci_address()?);
            if let Some(node) = node.filter(|_| self.settings.gpu_bind) {
                numa::bind_thread(node).map_err(Error::system("bind to the GPU's NUMA node"))?;
            }
            let segment = GpuSegment::reserve(context, &local_pes, routes.me, stride)?;
            let gpu = Gpu::new(
                context,
                node.map(|node| node.id),
                sharing,
                segment,
                routes.segments.clone(),
                cards.len(),
                self.settings.patience.timeout,
            );
            Ok(((Arc::new(gpu?), node.map(|node| node.id)), ()))
        };
        let ((gpu, node), _) = all_succeed(open())?;
        if let Some(network) = &routes.network {
            gpu.set_consumer(start_consumer(&gpu, network, nic, node)?);
        }

        let align = cards.iter().map(|card| card.granularity).fold(usize::MAX, usize::min);
        let memory = GpuMemory::new(gpu.clone(), world, granularity, align, self.settings.debug)?;
        if let Some(network) = &routes.network {
            // If some PE could not map a neighbour's heap, all go by the rings.
            let refused = local_pes.iter().any(|&pe| gpu.maps(pe).is_err());
            let apart = (world.agree(call, [refused.into()])? != [0]).then(|| Vec::from_iter(0..cards.len() as u32));
            gpu.locate_peers(apart.as_deref().unwrap_or(&network.nodes))?;
        }
        let request = Request { size: JOURNAL_BYTES, align: 1, zeroed: true, exact: true };
        let pages = self.heap.lock().unwrap().allocate(world, request)?;
        // SAFETY: they are never freed, and the GPU keeps the segments mapped.
        gpu.prepare_teams(world, unsafe { Journal::start(routes.clone(), pages as usize) }?)?;
        // Neither is set yet: this is the runtime's one successful start.
        routes.attach_gpu(gpu.clone());
        _ = world.boards.gpu.set(gpu.clone());
        watch_exit(&gpu, &self.world);
        if self.settings.debug {
            let summary = format!("GPU {}; {sharing:?}; the heap can grow to {stride} bytes", context.device().index());
            eprintln!("{}", message("shmemx_gpu_init", &summary));
        }
        world.sync_as(call)?;
        Ok(Started { gpu, heap: Heap::new(memory, stride - RESERVED).into() })
    }

    /// The NIC that the settings ask for, if they do, and the context to use from now on. A job on one node has no use
    /// for it, but is told what is missing all the same.
    fn choose_nic(&self, context: Context, cards: &[Card]) -> Result<(Context, Option<Choice>)> {
        if let Some(pe) = cards.iter().position(|card| card.wants_nic != cards[0].wants_nic) {
            return Err(Error::Invalid(format!(
                "OXSHMEM_GPU_NIC is on for only one of PEs 0 and {pe}. Set it for all"
            )));
        }
        let Some(named) = &self.settings.gpu_nic else { return Ok((context, None)) };
        let choose = || {
            let choice = Choice::for_gpu(named, &context.device().pci_address()?, place_on_node()?)?;
            let context = context.for_nic().map_err(|error| Error::NoNic(error.to_string()))?;
            if self.settings.debug {
                eprintln!("{}", message("shmemx_gpu_init", &format!("NIC {choice}")));
            }
            Ok(((context, Some(choice)), ()))
        };
        Ok(all_succeed(choose())?.0)
    }
}

/// Starts what consumes the send rings. All PEs call it together, and it fails on all or none.
fn start_consumer(gpu: &Gpu, network: &Network, nic: Option<Choice>, node: Option<usize>) -> Result<Box<dyn Consumer>> {
    if let Some(choice) = nic {
        let most_chunks = gpu.segment.stride.div_ceil(STEP);
        return Ok(Box::new(with_bootstrap(|job| Nic::start(gpu, job, choice, node, most_chunks))?));
    }
    let offload = gpu.start_offload(network.transport.clone(), node);
    Ok(all_succeed(offload.map(|consumer| (consumer, ())))?.0)
}

/// Waits for this PE's GPU work, which its peers may be waiting for. With send rings they may also need its memory, so
/// it then serves them until all have come this far.
fn retire(gpu: &Gpu, world: &Team) -> Result<()> {
    gpu.journal().close();
    let drained = gpu.drain();
    gpu.journal().stop();
    drained?;
    let Some(consumer) = gpu.consumer_to_stop() else { return Ok(()) };
    world.barrier_as(Call::new(Kind::Finalize, 0)).map(|()| consumer.stop())
}

fn aligned(request: Request) -> Request {
    if request.align.is_power_of_two() { Request { align: request.align.max(ALIGN), ..request } } else { request }
}

/// Picks this PE's GPU, and makes its context current.
fn choose(index: Option<usize>, wants_nic: bool) -> Result<(Context, Card)> {
    let driver = Driver::get()?;
    let wanted = |context: &Context| index.is_none_or(|index| index == context.device().index());
    let context = match Context::of_application(driver)?.filter(wanted) {
        Some(context) => context,
        None => Context::primary(driver.device(index.unwrap_or(place_on_node()? % driver.device_count().max(1)))?)?,
    };
    context.make_current()?;
    let device = context.device();
    let (uuid, memory, granularity) = (device.uuid()?, device.memory()?, Chunk::granularity(context)?);
    Ok((context, Card { uuid, memory, granularity, overlaps_processes: device.overlaps_processes(), wants_nic }))
}

fn place_on_node() -> Result<usize> {
    with_bootstrap(|job| Ok(job.local_ranks().partition_point(|&rank| rank < job.rank())))
}

/// Ends a step that every PE has made: returns this PE's private result and every PE's public one, or else an error
/// on all of them.
fn all_succeed<T, P: Serialize + serde::de::DeserializeOwned>(step: Result<(T, P)>) -> Result<(T, Vec<P>)> {
    let (private, public) = match step {
        Ok((private, public)) => (Ok(private), Ok(public)),
        Err(error) => {
            let cause = error.to_string();
            (Err(error), Err(cause))
        }
    };
    let all = with_bootstrap(|job| Ok(job.allgather(&public)?))?;
    let named =
        |(pe, public): (usize, std::result::Result<P, String>)| public.map_err(|cause| Error::PeersGpu { pe, cause });
    Ok((private?, all.into_iter().enumerate().map(named).collect::<Result<_>>()?))
}

/// The finalize that `exit` implies comes after the driver's own exit handlers. This handler is registered after those,
/// and so runs before them: it lets queued work finish, and stops all later use of the driver.
fn watch_exit(gpu: &Arc<Gpu>, world: &Arc<Team>) {
    static WATCHED: Mutex<(u32, Weak<Gpu>, Weak<Team>)> = Mutex::new((0, Weak::new(), Weak::new()));

    extern "C" fn leave(status: c_int, _: *mut c_void) {
        let (pid, gpu, world) = WATCHED.lock().unwrap().clone();
        if let Some(gpu) = gpu.upgrade().filter(|_| pid == std::process::id()) {
            // After a failure, a kernel may be waiting for something that will never come.
            let finish = || world.upgrade().map_or_else(|| gpu.drain(), |world| retire(&gpu, &world));
            let failure = if status == 0 { finish().err() } else { None };
            let report = match gpu.kernel_failure().or(failure) {
                Some(Error::Kernel { routine, cause }) => Some(message(&routine, &cause)),
                failure => failure.map(|error| message("exit", &error)),
            };
            if let Some(report) = report {
                oxshmem_bootstrap::end_job(if status == 0 { 1 } else { status }, Some(&report));
            }
        }
        _ = Driver::get().map(Driver::abandon);
    }

    *WATCHED.lock().unwrap() = (std::process::id(), Arc::downgrade(gpu), Arc::downgrade(world));
    static REGISTERED: Once = Once::new();
    // SAFETY: the handler ignores its argument.
    REGISTERED.call_once(|| _ = unsafe { on_exit(leave, std::ptr::null_mut()) });
}
