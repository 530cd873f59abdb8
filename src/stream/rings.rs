//! The send rings of a job in which some PEs are not mapped: who consumes them, and the records that lead kernels there.

use std::array::from_fn;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use oxshmem_bootstrap::Bootstrap;
use oxshmem_device::{self as device, Mark, Network, Peer, Queue};
use oxshmem_sys::gpu::Buffer;

use super::kernels::Kernel;
use super::teams::AREAS;
use super::{Control, Gpu};
use crate::error::{Error, Result, fatal};
use crate::net::Courier;
use crate::offload::{Fault, Offload, Setup};
use crate::route::Members;

/// Enough slots for a network's round trip at tens of millions of requests a second.
const DEEP: usize = 8192;
/// Each slot takes 320 bytes of pinned memory, so only the world and the first teams have deep rings.
const DEEP_RINGS: usize = 4;
const SHALLOW: usize = 512;

/// What carries out the requests that kernels write into the rings.
pub(crate) trait Consumer: Send + Sync {
    /// The device's address of an array of [`Network`]s, and its length, which is at least 2. The first is the default
    /// context's.
    fn networks(&self) -> (usize, usize);

    /// Kernels are about to be given the record with this index. The first is open from the start.
    fn open(&self, _index: usize) {}

    /// The address of a record like the default context's, for a kernel whose buffer is any host memory, at the host's
    /// address. That kernel must leave the buffer to the consumer.
    fn network_for_host(&self) -> Option<usize> {
        None
    }

    /// Every PE's heap has grown by a chunk at these offsets. All call it together, and get false if memory is short.
    fn extend(&self, _gpu: &Gpu, _job: &mut Bootstrap, _part: Range<usize>, _exported: BorrowedFd) -> Result<bool> {
        Ok(true)
    }

    /// Waits on the host for all the requests that kernels have made so far. A kernel may end without a quiet.
    fn quiet(&self) -> Result<()>;

    /// Stops, once no PE has any requests left.
    fn stop(&self);
}

pub(super) struct Rings {
    consumer: Box<dyn Consumer>,
    /// Relaxed: only the thread that finalizes or exits uses it.
    running: AtomicBool,
}

/// Where each PE is, here and on the device.
pub(super) struct Peers {
    table: Vec<Peer>,
    on_device: Buffer,
}

/// The offload thread, and the records that lead to it.
struct Offloaded {
    offload: Offload,
    networks: Buffer,
    _records: [Buffer; 3],
}

impl Consumer for Offloaded {
    fn networks(&self) -> (usize, usize) {
        (self.networks.address(), AREAS)
    }

    fn open(&self, index: usize) {
        self.offload.open(index);
    }

    fn network_for_host(&self) -> Option<usize> {
        Some(self.networks.address() + AREAS * size_of::<Network>())
    }

    fn quiet(&self) -> Result<()> {
        self.offload.quiet();
        Ok(())
    }

    fn stop(&self) {
        self.offload.stop();
    }
}

impl Gpu {
    /// Starts a host thread as the consumer. It carries requests by `courier`.
    pub(crate) fn start_offload(&self, courier: Arc<dyn Courier>, node: Option<usize>) -> Result<Box<dyn Consumer>> {
        // SAFETY: the thread stops before the pinned memory is freed.
        let control: &'static Control = unsafe { &*std::ptr::from_ref(self.control()) };
        let (base, driver) = (self.segment.base(), self.context.device().driver());
        let on_fault = move |fault: Fault| {
            // The process is on its way out with a status of its own.
            while driver.is_abandoned() {
                std::thread::park();
            }
            match control.failure().filter(|_| matches!(fault, Fault::Driver(_))) {
                Some(Error::Kernel { routine, cause }) => fatal(&routine, &cause),
                _ => fatal("GPU network", &fault),
            }
        };
        // Where PEs take turns on this GPU, the serving kernel would cost the one that waits for it a time slice.
        let kernels = self.kernels.as_ref().ok().filter(|_| self.sharing.overlap || self.sharing.pes_on_gpu == 1);
        let setup = Setup {
            context: self.context,
            node,
            courier,
            me: self.segment.me(),
            n_pes: self.n_pes,
            // Relaxed: a request for a new part comes after the barrier that ends its allocation.
            heap: Box::new(move || base..base + control.heap_size.load(Ordering::Relaxed)),
            kernel: kernels.map(|kernels| kernels.function(Kernel::Serve)),
            on_fault: Box::new(on_fault),
        };
        let for_tests = std::env::var("OXSHMEM_TEST_RING_DEPTH").ok().and_then(|depth| depth.parse().ok());
        let for_tests = for_tests.map(|depth: usize| depth.clamp(4, device::MAX_DEPTH).next_power_of_two());
        let depths: [_; AREAS] = from_fn(|ring| for_tests.unwrap_or(if ring < DEEP_RINGS { DEEP } else { SHALLOW }));
        let offload = Offload::start(setup, &depths)?;

        let slots_before = |ring: usize| depths[..ring].iter().sum::<usize>();
        let (marks, chunks) =
            (self.upload(&vec![Mark::default(); slots_before(AREAS)])?, self.upload(&[Offload::CHUNK])?);
        let queue = |ring: usize| offload.queue(ring, marks.address() + slots_before(ring) * size_of::<Mark>());
        let queues = self.upload(&from_fn::<_, AREAS, _>(queue))?;
        let networks = Buffer::new(self.context, (AREAS + 1) * size_of::<Network>())?;
        let network = |index: usize| Network {
            queues: (queues.address() + index % AREAS * size_of::<Queue>()) as u64,
            chunks: chunks.address() as u64,
            world: networks.address() as u64,
            ..Offload::describe(self.network_template(), index == AREAS)
        };
        self.write_records(networks.address(), &from_fn::<_, { AREAS + 1 }, _>(network))?;
        Ok(Box::new(Offloaded { offload, networks, _records: [marks, chunks, queues] }))
    }

    /// The fields of a context's rings that no consumer changes.
    pub(crate) fn network_template(&self) -> Network {
        let device::Context { heap, heap_stride, error, timeout_ns, .. } = self.own_context();
        Network { heap, heap_stride, error, timeout_ns, ..Default::default() }
    }

    /// Copies `records` into new GPU memory.
    pub(crate) fn upload<T: Copy>(&self, records: &[T]) -> Result<Buffer> {
        let buffer = Buffer::new(self.context, size_of_val(records))?;
        self.write_records(buffer.address(), records).map(|()| buffer)
    }

    /// Copies `records` to the GPU's `address`, and waits.
    pub(crate) fn write_records<T: Copy>(&self, address: usize, records: &[T]) -> Result<()> {
        // SAFETY: the slice outlives the wait, and a bad GPU address is the driver's error.
        self.blocking(|stream| Ok(unsafe { stream.copy(address, records.as_ptr() as usize, size_of_val(records)) }?))
    }

    /// Makes `consumer` this PE's, before the heap has any memory.
    pub(crate) fn set_consumer(&self, consumer: Box<dyn Consumer>) {
        self.rings.get_or_init(|| Rings { consumer, running: true.into() });
    }

    pub(crate) fn consumer(&self) -> Option<&dyn Consumer> {
        self.rings.get().map(|rings| &*rings.consumer)
    }

    /// The consumer, for the one caller that is to stop it.
    pub(crate) fn consumer_to_stop(&self) -> Option<&dyn Consumer> {
        self.rings.get().filter(|rings| rings.running.swap(false, Ordering::Relaxed)).map(|rings| &*rings.consumer)
    }

    /// Tells kernels where each PE is. PEs with equal `nodes` have mapped each other's heaps.
    pub(crate) fn locate_peers(&self, nodes: &[u32]) -> Result<()> {
        let (base, mine) = (self.segment.base(), nodes[self.segment.me()]);
        let mapped = |pe| self.segment.translate(base, pe).ok().filter(|_| nodes[pe] == mine);
        let table = Peer::table(nodes, |pe| mapped(pe).map(|heap| heap.wrapping_sub(base) as i64));
        let on_device = self.upload(&table)?;
        self.peers.get_or_init(|| Peers { table, on_device });
        Ok(())
    }

    /// The `peers` and `network` of the context that goes with work area number `area`. If the consumer has too few
    /// records, teams take turns with all but the first.
    pub(super) fn rings_for(&self, area: usize) -> (u64, u64) {
        let Some((consumer, peers)) = self.consumer().zip(self.peers.get()) else { return (0, 0) };
        let (first, count) = consumer.networks();
        let index = if area == 0 { 0 } else { 1 + (area - 1) % (count - 1) };
        // Every stream call comes here for the first, and must not take a cache line from the consumer.
        if index != 0 {
            consumer.open(index);
        }
        (peers.on_device.address() as u64, (first + index * size_of::<Network>()) as u64)
    }

    /// Whether world PE `pe` is reached through the rings.
    #[inline]
    pub(super) fn is_far(&self, pe: usize) -> bool {
        self.peers.get().is_some_and(|peers| peers.table[pe].distance == Peer::UNMAPPED)
    }

    /// The start and stride of `members` in the kernels' table of PEs.
    pub(super) fn places(&self, members: &Members) -> Option<(usize, isize)> {
        let places = match members {
            Members::Listed(pes) => {
                let mapped = &self.peers.get()?.table[self.n_pes..];
                let place = |&pe| Some(self.n_pes + mapped.iter().position(|peer| peer.node_first as usize == pe)?);
                &Members::from_list(&pes.iter().map(place).collect::<Option<Vec<_>>>()?)
            }
            members => members,
        };
        if let Members::Strided { start, stride, .. } = *places { Some((start, stride)) } else { None }
    }

    /// The world number of a context's PE.
    pub(super) fn world_pe(&self, ctx: &device::Context, pe: i32) -> usize {
        let place = (ctx.start + pe * ctx.stride) as usize;
        self.peers.get().filter(|_| place >= self.n_pes).map_or(place, |peers| peers.table[place].node_first as usize)
    }

    /// Whether a team's collectives use the rings.
    #[inline]
    pub(super) fn spans_nodes(&self, team: &device::Team) -> bool {
        let device::Context { start, stride, n_pes, .. } = team.ctx;
        let ends = |peers: &Peers| [start, start + (n_pes - 1) * stride].map(|pe| peers.table[pe as usize].node_first);
        self.peers.get().filter(|_| start < self.n_pes as i32).map(ends).is_some_and(|[first, last]| first != last)
    }
}
