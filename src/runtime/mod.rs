//! A running PE: how it starts and ends, and what it holds in between.

mod active_sets;
mod census;
mod gpu;
mod gpu_memory;
mod heap;
mod host_memory;
mod huge_pages;
mod lifecycle;

use std::sync::{Arc, Mutex, OnceLock};

pub use active_sets::ActiveSet;
use active_sets::ActiveSets;
use census::Census;
use heap::Heap;
pub use heap::{HeapUsage, Request};
use host_memory::HostMemory;
use oxshmem_bootstrap::Bootstrap;
use oxshmem_sys::threads::adopting;

use crate::ctx::Context;
use crate::error::{Result, message};
use crate::ipc::Ipc;
use crate::net::Network;
use crate::route::{Checker, Members, Routes};
use crate::segment::Segments;
use crate::settings::{Environment, Settings};
use crate::team::{Account, Boards, Call, Kind, Team};
use crate::trace::{self, Event};

/// The library between init and finalize. A process has at most one.
pub struct Runtime {
    settings: Settings,
    world: Arc<Team>,
    shared: Arc<Team>,
    heap: Mutex<Heap<HostMemory>>,
    active_sets: ActiveSets,
    gpu: OnceLock<gpu::Started>,
}

impl Runtime {
    /// Starts this PE. [`stop`](Self::stop) is the same list backwards.
    fn start(bootstrap: &mut Bootstrap) -> Result<Self> {
        let (me, n_pes) = (bootstrap.rank(), bootstrap.size());
        crate::error::set_pe(me);
        bootstrap.enter()?;
        let environment = Environment::of_process();
        let mut settings = environment.settings()?;
        if me == 0 {
            announce(&environment, &settings);
        }

        let Census { check, reservation, local_pes, nodes, same_statics, pes_on_machine, cpus_on_machine } =
            Census::take(bootstrap, &settings)?;
        settings.check = check;
        trace::start(me, n_pes, settings.trace)?;
        let _span = trace::span(|| Event::new("shmem_init", trace::Kind::Init).among(n_pes));
        let crowded = pes_on_machine > cpus_on_machine;
        crate::wait::set_crowd(pes_on_machine.div_ceil(cpus_on_machine));

        let segments = Arc::new(Segments::new(reservation)?);
        Boards::prepare(&segments)?;
        let ipc = Ipc::connect(bootstrap, &local_pes, &segments, reservation, |pe| same_statics[pe])?;
        let network = (local_pes.len() < n_pes)
            .then(|| adopting("net", || Network::start(bootstrap, &settings, &segments, nodes, crowded)));
        let checker = check.then(|| Checker::new(&segments, reservation.heap)).transpose()?;
        let routes = Arc::new(Routes::new(me, segments, ipc, network.transpose()?, same_statics, checker, &settings));

        let boards = Arc::new(Boards::new(routes.clone(), reservation.boards));
        let world = Team::root(&routes, &boards, Team::WORLD, Members::first(n_pes))?;
        let shared = Team::root(&routes, &boards, "shared", Members::from_list(&local_pes))?;
        let heap = Heap::new(HostMemory::new(routes, reservation, pes_on_machine, &settings), reservation.heap);
        if settings.debug {
            let (mapped, capacity) = (local_pes.len(), reservation.heap);
            let summary = format!(
                "{mapped} of {n_pes} PEs are mapped; {pes_on_machine} PEs share {cpus_on_machine} processors; \
                 the heap can grow to {capacity} bytes"
            );
            eprintln!("{}", message("shmem_init", &summary));
        }
        world.sync()?;
        Ok(Self {
            settings,
            world: world.into(),
            shared: shared.into(),
            heap: heap.into(),
            active_sets: Default::default(),
            gpu: OnceLock::new(),
        })
    }

    /// Waits for every PE to finish. The memory is unmapped when the last team and context have been dropped.
    fn stop(&self, bootstrap: &mut Bootstrap) -> Result<()> {
        let span = trace::span(|| Event::new("shmem_finalize", trace::Kind::Setup));
        self.retire_gpu()?;
        let (share, accounts) = self.world.boards.tallies.sum_up();
        if self.world.cancel(Call::new(Kind::Finalize, 0), share)? != 0 {
            return Err(Account::explain(&bootstrap.allgather(&accounts)?));
        }
        if let Some(network) = &self.world.routes().network {
            network.transport.close(bootstrap)?;
        }
        drop(span);
        trace::stop();
        Ok(bootstrap.leave()?)
    }

    /// What the environment asked for.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// What carries operations between nodes, in words, unless every PE is mapped.
    pub fn network(&self) -> Option<&str> {
        self.world.routes().network.as_ref().map(|network| &*network.name)
    }

    /// Whether `pe` exists, and whatever statics are symmetric here are so there, because it runs the same executable.
    #[inline]
    pub fn shares_statics_with(&self, pe: usize) -> bool {
        self.world.routes().same_statics.get(pe) == Some(&true)
    }

    /// The team of all PEs.
    #[inline]
    pub fn world(&self) -> &Arc<Team> {
        &self.world
    }

    /// The team of the PEs whose memory this PE has mapped.
    #[inline]
    pub fn shared(&self) -> &Arc<Team> {
        &self.shared
    }

    /// The default context.
    #[inline]
    pub fn context(&self) -> &Context {
        self.world.context()
    }

    /// Allocates on every PE, with a barrier. [`Error::OutOfMemory`] comes to all of them, and the job can go on.
    pub fn allocate(&self, request: Request) -> Result<*mut u8> {
        let span = trace::span(|| Event::new("alloc", trace::Kind::Memory).of(request.size));
        span.allocated(self.heap.lock().unwrap().allocate(&self.world, request))
    }

    /// Resizes an allocation on every PE, with barriers. On [`Error::OutOfMemory`] it is unchanged.
    ///
    /// # Safety
    /// As for [`free`](Self::free), since the block may move.
    pub unsafe fn reallocate(&self, address: *mut u8, request: Request) -> Result<*mut u8> {
        let span = trace::span(|| Event::new("resize", trace::Kind::Memory).of(request.size));
        span.allocated(self.heap.lock().unwrap().reallocate(&self.world, address, request))
    }

    /// Frees an allocation on every PE, after a barrier.
    ///
    /// # Safety
    /// Nothing uses the block afterwards.
    pub unsafe fn free(&self, address: *mut u8) -> Result<()> {
        let _span = trace::span(|| Event::new("free", trace::Kind::Memory).at(address));
        self.heap.lock().unwrap().free(&self.world, address)
    }

    /// How full the heap is.
    pub fn heap_usage(&self) -> HeapUsage {
        self.heap.lock().unwrap().usage()
    }
}

/// What PE 0 prints for the whole job.
fn announce(environment: &Environment, settings: &Settings) {
    if settings.version || settings.info {
        println!("oxshmem {} (OpenSHMEM 1.6)", crate::VERSION);
    }
    if settings.info {
        print!("{}", environment.info());
    }
    environment.warnings().for_each(|warning| eprintln!("oxshmem: warning: {warning}"));
}
