//! A PE's queue pairs, one for each context and PE, with their parts mapped for kernels.

use std::collections::btree_map::{BTreeMap, Entry};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use oxshmem_device::{MAX_DEPTH, MAX_INLINE_BYTES, MIN_DEPTH, Queue, SLOT_BYTES};
use oxshmem_sys::gpu::{self, Context, Direct, Doorbells, Pinned, Registration};
use oxshmem_sys::mapping::page_size;
use oxshmem_sys::verbs::{Domain, QueuePair, Region, Ring};

use super::Choice;
use super::progress::{Progress, explain};
use crate::error::{Error, Result};

/// libmlx5 allows five slots for each, which makes a ring of 512.
const REQUESTS: u32 = 100;
/// What one request can fetch into memory outside the heap.
const LANDING_BYTES: u32 = 256;

pub(super) struct Lanes {
    name: String,
    n_pes: usize,
    direct: Direct,
    domain: Arc<Domain>,
    // These are freed in this order, each before the memory that it refers to.
    _mappings: Mappings,
    lanes: Vec<(QueuePair, Ring)>,
    _landing: (Region, Pinned),
}

impl Lanes {
    /// Makes `n_pes` queue pairs for each context in turn, and their records, which lack only their marks.
    pub fn open(
        Choice { device, port, gid }: Choice,
        context: Context,
        node: Option<usize>,
        contexts: usize,
        n_pes: usize,
    ) -> Result<(Self, Vec<Queue>), Box<dyn std::error::Error>> {
        let (direct, domain) = (Direct::new(context)?, Domain::open(&device, port, gid)?);
        let lane = |_| QueuePair::with_ring(&domain, REQUESTS, MAX_INLINE_BYTES as u32);
        let lanes = (0..contexts * n_pes).map(lane).collect::<io::Result<Vec<_>>>()?;
        let depth = lanes[0].1.depth as usize;
        if !(MIN_DEPTH..=MAX_DEPTH).contains(&depth) {
            return Err(format!("libmlx5 made a ring of {depth} slots, not of {MIN_DEPTH} to {MAX_DEPTH}").into());
        }

        // Replies land in host memory, as completions do, so that a kernel that sees the one has the other.
        let each = (depth + 1) * LANDING_BYTES as usize;
        let len = lanes.len() * each;
        let landing = Pinned::new(context, len, node)?;
        // SAFETY: the memory is kept beside the region, and only kernels read it.
        let region = unsafe { domain.register(landing.as_ptr(), len, landing.on_device() as u64, false) }?;
        let mut mappings = Mappings::default();
        let queue = |(index, (pair, ring)): (usize, &(QueuePair, Ring))| {
            Ok(Queue {
                number: pair.number(),
                landing: (landing.on_device() + index * each) as u64,
                landing_key: region.lkey,
                landing_bytes: LANDING_BYTES,
                // SAFETY: the mappings are dropped before the queue pairs, here and in `Self`.
                ..unsafe { mappings.add(context, &direct, *ring) }?
            })
        };
        let queues = lanes.iter().enumerate().map(queue).collect::<Result<_, String>>()?;
        Ok((
            Self { name: device, n_pes, direct, domain, _mappings: mappings, lanes, _landing: (region, landing) },
            queues,
        ))
    }

    /// Each context's queue pairs, by PE.
    pub fn contexts(&self) -> impl Iterator<Item = impl Iterator<Item = &QueuePair> + Clone> {
        self.lanes.chunks(self.n_pes).map(|lanes| lanes.iter().map(|(pair, _)| pair))
    }

    pub fn progress(&self) -> impl Iterator<Item = Progress<'_>> {
        self.lanes.iter().map(|(pair, ring)| Progress { ring, number: pair.number() })
    }

    /// Registers the heap's chunk at `address`, whose bytes requests will name from `offset` on.
    pub fn register(&self, address: usize, offset: usize, len: usize, exported: BorrowedFd) -> io::Result<Region> {
        let kind = |error: &gpu::Error| {
            if error.is_out_of_memory() { io::ErrorKind::OutOfMemory } else { io::ErrorKind::Other }
        };
        let dmabuf = self.direct.dmabuf(address, len, exported).map_err(|error| io::Error::new(kind(&error), error))?;
        self.domain.register_dmabuf(dmabuf.as_fd(), len, offset as u64)
    }

    /// Fails if a request has.
    pub fn check(&self) -> Result<()> {
        let failure = self.progress().enumerate().find_map(|(at, lane)| Some((at % self.n_pes, lane.failure()?)));
        failure.map_or(Ok(()), |(pe, syndrome)| {
            Err(Error::Invalid(format!(
                "a kernel's request to PE {pe} through {} failed: {}",
                self.name,
                explain(syndrome)
            )))
        })
    }

    /// Fails if the device reports a fault, such as a peer's request that it has refused. One thread may ask.
    pub fn check_device(&self) -> Result<()> {
        self.domain.fault().map_or(Ok(()), |fault| Err(Error::Invalid(format!("{} reports: {fault}", self.name))))
    }
}

/// The pages of the rings that kernels can reach, by their first address. A driver refuses to map a page twice.
#[derive(Default)]
struct Mappings {
    memory: BTreeMap<usize, Registration>,
    doorbells: BTreeMap<usize, Doorbells>,
}

impl Mappings {
    /// Maps a ring's parts, and returns a record with their addresses in kernels.
    ///
    /// # Safety
    /// Its queue pair must outlive `self`.
    unsafe fn add(&mut self, context: Context, direct: &Direct, ring: Ring) -> Result<Queue, String> {
        let page = page_size();
        let mut memory = |address: usize, len: usize| -> gpu::Result<u64> {
            let start = address - address % page;
            let pages = match self.memory.entry(start) {
                Entry::Occupied(mapped) => mapped.into_mut(),
                Entry::Vacant(new) => {
                    // SAFETY: the caller keeps the queue pair, and with it these pages.
                    new.insert(unsafe { Registration::new(context, start, len.next_multiple_of(page))? })
                }
            };
            Ok((pages.on_device()? + address % page) as u64)
        };
        let mut memory =
            |address, len| memory(address, len).map_err(|error| format!("cannot pin a queue pair: {error}"));
        let doorbells = match self.doorbells.entry(ring.doorbell - ring.doorbell % page) {
            Entry::Occupied(mapped) => mapped.into_mut(),
            Entry::Vacant(new) => {
                // SAFETY: the NIC's registers stay mapped while its domain is open, which the pair ensures.
                let mapped = unsafe { direct.doorbells(*new.key(), page) }.map_err(|error| {
                    format!(
                        "cannot map its doorbells for the GPU: {error}. NVIDIA's driver allows that with the module \
                         option NVreg_RegistryDwords=\"PeerMappingOverride=1;\""
                    )
                });
                new.insert(mapped?)
            }
        };
        Ok(Queue {
            ring: memory(ring.slots, ring.depth as usize * SLOT_BYTES)?,
            record: memory(ring.record, 8)?,
            doorbell: (doorbells.on_device() + ring.doorbell % page) as u64,
            completions: memory(ring.completions, ring.n_completions as usize * SLOT_BYTES)?,
            depth: ring.depth,
            n_completions: ring.n_completions,
            ..Queue::default()
        })
    }
}
