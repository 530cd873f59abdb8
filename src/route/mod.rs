//! The route table: for each PE and segment, a mapped address or a transport.

mod members;
mod record;

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

pub use members::Members;
use record::RoutePair;
pub use record::View;

use crate::error::{Error, Result};
use crate::ipc::Ipc;
use crate::net::{Network, Remote, Transport};
use crate::segment::{Operand, SegmentId, Segments};
use crate::wait::{self, Backoff};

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
}

/// Every way out of this PE. It keeps all that is mapped alive.
pub(crate) struct Routes {
    pub me: usize,
    pub segments: Arc<Segments>,
    pub ipc: Ipc,
    pub network: Option<Network>,
    /// Carries host calls on GPU memory, once there is any. Its blocking and non-blocking operations alike are complete
    /// when they return, because the inlined fence and quiet of a job on one node do not ask it.
    pub gpu: OnceLock<Arc<dyn Transport>>,
    records: Box<[RoutePair]>,
    split: usize,
    /// For each PE, whether its statics are laid out as this PE's are.
    same_statics: Box<[bool]>,
}

impl Routes {
    pub fn new(
        me: usize,
        segments: Arc<Segments>,
        ipc: Ipc,
        network: Option<Network>,
        same_statics: Box<[bool]>,
    ) -> Self {
        let [heap, statics] = [SegmentId::Heap, SegmentId::Statics].map(|segment| segments.extent(segment).range());
        let split = heap.start.max(statics.start);
        let mut records: Box<[RoutePair]> = same_statics.iter().map(|_| RoutePair::default()).collect();
        for neighbour in ipc.neighbours() {
            for (own, mapped) in [(&heap, Some(neighbour.heap)), (&statics, neighbour.statics)] {
                if let Some(mapped) = mapped {
                    records[neighbour.pe][usize::from(own.start == split)] =
                        record::Route { base: own.start, len: own.len().into(), mapped };
                }
            }
        }
        Self { me, segments, ipc, network, gpu: OnceLock::new(), records, split, same_statics }
    }

    #[inline]
    pub fn n_pes(&self) -> usize {
        self.records.len()
    }

    /// The fast path for `members`. An irregular list has none, since its records are not evenly spaced.
    #[inline(always)]
    pub fn view(&self, members: &Members) -> View {
        let all_mapped = self.network.is_none().into();
        let Members::Strided { start, stride, size } = *members else { return View { all_mapped, ..View::default() } };
        View {
            n_pes: size as u32,
            n_atomic_pes: if self.atomics_network().is_some() { 0 } else { size as u32 },
            all_mapped,
            start: start as i32,
            split: self.split,
            routes: &raw const self.records[start] as usize,
            stride: stride * size_of::<RoutePair>() as isize,
        }
    }

    /// Where `len` bytes at this PE's `address` lie on world PE `pe`, if they are in a mapped segment.
    #[inline(always)]
    pub fn mapped(&self, address: usize, len: usize, pe: usize) -> Option<*mut u8> {
        // SAFETY: `self` is the table.
        unsafe { self.view(&Members::first(self.n_pes())).mapped(address, len, pe) }
    }

    /// How to reach an operand, which is not empty, on world PE `pe`.
    #[inline(always)]
    pub fn resolve(&self, operand: Operand, pe: usize) -> Result<Target<'_>> {
        match self.mapped(operand.address, operand.len, pe) {
            Some(address) => Ok(Target::Mapped(address)),
            None => self.resolve_unmapped(operand, pe),
        }
    }

    /// The same for the word of an atomic operation.
    pub fn resolve_word(&self, word: Operand, pe: usize) -> Result<Target<'_>> {
        let target = match self.atomics_network() {
            Some(_) => self.resolve_unmapped(word, pe)?,
            None => self.resolve(word, pe)?,
        };
        word.check_aligned(word.len).map(|()| target)
    }

    #[inline(never)]
    fn resolve_unmapped(&self, operand: Operand, pe: usize) -> Result<Target<'_>> {
        let place = self.segments.find(operand)?;
        if place.is_none_or(|place| place.segment == SegmentId::Statics) && !self.same_statics[pe] {
            return Err(Error::OtherProgram { argument: operand.name, address: operand.address, pe });
        }
        let Some(place) = place else { return Ok(Target::Mapped(operand.address as *mut u8)) };
        let transport = match place.segment {
            SegmentId::Gpu => self.gpu.get().map(|gpu| &**gpu),
            SegmentId::Heap | SegmentId::Statics => self.network(),
        };
        Ok(Target::Far(transport.ok_or(Error::Unreachable { pe })?, Remote { pe, place }))
    }

    /// Lets this PE address the first `len` bytes of every PE's heap.
    pub fn extend_heap(&self, len: usize) {
        let heap = usize::from(self.segments.heap.base() as usize == self.split);
        for neighbour in self.ipc.neighbours() {
            // Relaxed: see `View::look_up`.
            self.records[neighbour.pe][heap].len.store(len, Ordering::Relaxed);
        }
    }

    #[inline]
    pub fn network(&self) -> Option<&dyn Transport> {
        self.network.as_ref().map(|network| &*network.transport as _)
    }

    fn atomics_network(&self) -> Option<&Network> {
        self.network.as_ref().filter(|network| !network.coherent_atomics)
    }

    /// Serves the network, and says whether it had anything to do.
    #[inline]
    pub fn progress(&self) -> Result<bool> {
        self.network().map_or(Ok(false), Transport::progress)
    }

    /// Blocks until `ready` has an answer.
    #[inline]
    pub fn wait_for<T>(&self, mut ready: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        let mut backoff = Backoff::default();
        loop {
            if let Some(answer) = ready()? {
                return Ok(answer);
            }
            self.idle(&mut backoff)?;
        }
    }

    /// One round of a wait: serves the network, or lets time pass.
    #[inline]
    pub fn idle(&self, backoff: &mut Backoff) -> Result<()> {
        if self.progress()? {
            *backoff = Backoff::default();
        } else if let Some(nap) = backoff.snooze() {
            self.network().map_or_else(|| std::thread::sleep(nap), |network| network.nap(nap));
        }
        Ok(())
    }

    /// A test has failed, and its caller is probably polling in a loop: helps whatever it is waiting for.
    pub fn after_failed_test(&self) -> Result<()> {
        if !self.progress()? && wait::crowded() {
            std::thread::yield_now();
        }
        Ok(())
    }
}
