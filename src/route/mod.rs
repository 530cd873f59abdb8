//! The route table: for each PE and segment, a mapped address or a transport.

mod check;
mod gpu;
mod members;
mod record;
mod waiting;

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

pub(crate) use check::Checker;
pub(crate) use gpu::GpuRoute;
pub use members::Members;
use record::RoutePair;
pub use record::View;

use crate::error::{Error, Result};
use crate::ipc::Ipc;
use crate::mem::{self, Strides};
use crate::net::{Completion, Network, Remote, Transport};
use crate::segment::{Operand, SegmentId, Segments};
use crate::settings::{Patience, Settings};

/// How to reach one operand on one PE.
#[derive(Clone, Copy)]
pub(crate) enum Target<'a> {
    /// With loads and stores at this address.
    Mapped(*mut u8),
    /// Through a transport.
    Far(&'a dyn Transport, Remote),
}

impl Target<'_> {
    /// The target `bytes` further on.
    #[inline]
    pub fn offset(self, bytes: isize) -> Self {
        match self {
            Self::Mapped(address) => Self::Mapped(address.wrapping_offset(bytes)),
            Self::Far(transport, remote) => Self::Far(transport, remote.offset(bytes)),
        }
    }

    /// # Safety
    /// As for [`Transport::put`].
    #[inline]
    pub unsafe fn put(self, source: *const u8, len: usize, completion: Completion) -> Result<()> {
        // SAFETY: the caller's.
        unsafe {
            match self {
                Self::Mapped(dest) => mem::copy(dest, source, len),
                Self::Far(transport, dest) => transport.put(dest, source, len, completion)?,
            }
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Transport::get`].
    #[inline]
    pub unsafe fn get(self, dest: *mut u8, len: usize, completion: Completion) -> Result<()> {
        // SAFETY: the caller's.
        unsafe {
            match self {
                Self::Mapped(source) => mem::copy(dest, source, len),
                Self::Far(transport, source) => transport.get(dest, source, len, completion)?,
            }
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Transport::put_strided`].
    #[inline]
    pub unsafe fn put_strided(self, source: *const u8, strides: &Strides) -> Result<()> {
        // SAFETY: the caller's.
        unsafe {
            match self {
                Self::Mapped(dest) => strides.copy(dest, source),
                Self::Far(transport, dest) => transport.put_strided(dest, source, strides)?,
            }
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Transport::get_strided`].
    #[inline]
    pub unsafe fn get_strided(self, dest: *mut u8, strides: &Strides) -> Result<()> {
        // SAFETY: the caller's.
        unsafe {
            match self {
                Self::Mapped(source) => strides.copy(dest, source),
                Self::Far(transport, source) => transport.get_strided(dest, source, strides)?,
            }
        }
        Ok(())
    }
}

/// Every way out of this PE. It keeps all that is mapped alive.
pub(crate) struct Routes {
    pub me: usize,
    pub segments: Arc<Segments>,
    pub ipc: Ipc,
    pub network: Option<Network>,
    /// Set once the GPU has been started.
    pub gpu: OnceLock<Arc<dyn GpuRoute>>,
    /// Present in check mode.
    pub checker: Option<Checker>,
    /// Whether every call must take the out-of-line path, where it is recorded.
    observed: bool,
    /// The world team's fast path, observed or not.
    world: View,
    patience: Patience,
    records: Box<[RoutePair]>,
    /// For each PE, whether its statics are laid out as this PE's are.
    pub same_statics: Box<[bool]>,
}

impl Routes {
    pub fn new(
        me: usize,
        segments: Arc<Segments>,
        ipc: Ipc,
        network: Option<Network>,
        same_statics: Box<[bool]>,
        checker: Option<Checker>,
        settings: &Settings,
    ) -> Self {
        let [heap, statics] = [SegmentId::Heap, SegmentId::Statics].map(|segment| segments.extent(segment).range());
        let split = heap.start.max(statics.start);
        let mut records: Box<[RoutePair]> = same_statics.iter().map(|_| RoutePair::default()).collect();
        for neighbour in ipc.neighbours() {
            for (own, mapped) in [(&heap, Some(neighbour.heap)), (&statics, neighbour.statics)] {
                if let Some(mapped) = mapped {
                    records[neighbour.pe][usize::from(own.start == split)] =
                        record::Route { base: own.start, len: own.len().into(), mapped, extent: own.len().into() };
                }
            }
        }
        let n_pes = records.len() as u32;
        let world = View {
            n_pes,
            n_atomic_pes: if network.as_ref().is_none_or(|network| network.coherent_atomics) { n_pes } else { 0 },
            n_nbi_pes: if checker.is_none() { n_pes } else { 0 },
            all_mapped: network.is_none().into(),
            bare_quiet: (network.is_none() && checker.is_none()).into(),
            split,
            routes: records.as_ptr() as usize,
            stride: size_of::<RoutePair>() as isize,
            margins: checker.as_ref().map_or(0, |checker| checker.ledger.margins.address()),
        };
        Self {
            me,
            segments,
            ipc,
            network,
            gpu: OnceLock::new(),
            patience: settings.patience,
            checker,
            observed: crate::trace::is_on(),
            world,
            records,
            same_statics,
        }
    }

    #[inline]
    pub fn n_pes(&self) -> usize {
        self.records.len()
    }

    /// The fast path for `members`. An irregular list has none, since its records are not evenly spaced.
    pub fn view(&self, members: &Members) -> View {
        match *members {
            _ if self.observed => View::default(),
            Members::Listed(_) => {
                View { all_mapped: self.world.all_mapped, bare_quiet: self.world.bare_quiet, ..View::default() }
            }
            Members::Strided { start, stride, size } => View {
                n_pes: size as u32,
                n_atomic_pes: self.world.n_atomic_pes.min(size as u32),
                n_nbi_pes: self.world.n_nbi_pes.min(size as u32),
                routes: &raw const self.records[start] as usize,
                stride: stride * self.world.stride,
                ..self.world
            },
        }
    }

    /// How to reach an operand, which is not empty, on world PE `pe`.
    #[inline(always)]
    pub fn resolve(&self, operand: Operand, pe: usize) -> Result<Target<'_>> {
        self.check_bounds(operand)?;
        let route = &self.records[pe][usize::from(operand.address >= self.world.split)];
        match route.find(operand.address, operand.len, &route.extent) {
            Some(address) => Ok(Target::Mapped(address)),
            None => self.resolve_unmapped(operand, pe),
        }
    }

    /// The same for the word of an atomic operation.
    pub fn resolve_word(&self, word: Operand, pe: usize) -> Result<Target<'_>> {
        let target = match self.world.n_atomic_pes {
            0 => self.check_bounds(word).and_then(|()| self.resolve_unmapped(word, pe))?,
            _ => self.resolve(word, pe)?,
        };
        word.check_aligned(word.len).map(|()| target)
    }

    /// In check mode, checks that an operand in a heap lies within its allocation.
    #[inline(always)]
    pub fn check_bounds(&self, operand: Operand) -> Result<()> {
        let in_heap = |heap| operand.len > 0 && self.segments.extent(heap).range().contains(&operand.address);
        match &self.checker {
            Some(checker) if in_heap(SegmentId::Heap) || in_heap(SegmentId::Gpu) => checker.ledger.check(operand),
            _ => Ok(()),
        }
    }

    #[inline(never)]
    fn resolve_unmapped(&self, operand: Operand, pe: usize) -> Result<Target<'_>> {
        let place = self.segments.find(operand)?;
        if place.is_none_or(|place| place.segment == SegmentId::Statics) && !self.same_statics[pe] {
            return Err(Error::OtherProgram { argument: operand.name, address: operand.address, pe });
        }
        let Some(place) = place else { return Ok(Target::Mapped(operand.address as *mut u8)) };
        let transport = match place.segment {
            SegmentId::Gpu => self.gpu.get().map(|gpu| &**gpu as _),
            SegmentId::Heap | SegmentId::Statics => self.network(),
        };
        Ok(Target::Far(transport.ok_or(Error::Unreachable { pe })?, Remote { pe, place }))
    }

    /// Lets this PE address the first `len` bytes of every PE's heap.
    pub fn extend_heap(&self, len: usize) {
        let heap = usize::from(self.segments.heap.base() as usize == self.world.split);
        let is_open = self.gpu.get().is_none() && self.checker.is_none();
        for neighbour in self.ipc.neighbours() {
            let route = &self.records[neighbour.pe][heap];
            // Relaxed: see `Route::find`.
            route.extent.store(len, Ordering::Relaxed);
            route.len.store(if is_open { len } else { 0 }, Ordering::Relaxed);
        }
    }

    /// Lets host calls reach the GPU heap. That closes the fast path, which would hand a local buffer in GPU memory
    /// to the processor. Like a growth of the heap, this is part of a collective of the world, so the two never overlap.
    pub fn attach_gpu(&self, gpu: Arc<dyn GpuRoute>) {
        _ = self.gpu.set(gpu);
        self.checker.iter().for_each(|checker| checker.ledger.close_margins());
        for route in self.ipc.neighbours().iter().flat_map(|neighbour| &self.records[neighbour.pe]) {
            // Relaxed: a thread that has an address in the GPU heap has synchronized with its allocation, which is later.
            route.len.store(0, Ordering::Relaxed);
        }
    }

    #[inline]
    pub fn network(&self) -> Option<&dyn Transport> {
        self.network.as_ref().map(|network| &*network.transport as _)
    }

    /// Completes whatever is not a store of this processor's.
    #[inline]
    pub fn complete(&self) -> Result<()> {
        if let Some(checker) = &self.checker {
            checker.sources.complete()?;
        }
        let Some(network) = self.network() else { return Ok(()) };
        network.quiet()?;
        self.gpu.get().map_or(Ok(()), |gpu| gpu.quiet())
    }

    /// Serves the network, and says whether it had anything to do.
    #[inline]
    pub fn progress(&self) -> Result<bool> {
        self.network().map_or(Ok(false), Transport::progress)
    }
}
