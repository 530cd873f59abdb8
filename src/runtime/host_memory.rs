//! The memory behind the host heap.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use oxshmem_sys::capacity::available_memory;

use super::heap::Backing;
use super::lifecycle::with_bootstrap;
use crate::error::{Error, Result, message};
use crate::mem;
use crate::route::Routes;
use crate::segment::{Reservation, SegmentId};
use crate::team::{Call, Kind, Team};

/// The heap grows in steps of at least this. Its pages cost nothing until they are touched.
const STEP: usize = 16 << 20;

/// A freed block of at least this size goes back to the system, as `malloc`'s would. Smaller ones keep their pages, since
/// faulting them in again costs far more than using them.
const RELEASE_FROM: usize = 64 << 20;

pub(crate) struct HostMemory {
    routes: Arc<Routes>,
    reservation: Reservation,
    /// The PEs that draw on this machine's memory.
    pes_on_machine: usize,
    debug: bool,
    len: usize,
    /// Nothing from here on has been handed out, so it is still zero.
    fresh_from: usize,
}

impl HostMemory {
    pub fn new(routes: Arc<Routes>, reservation: Reservation, pes_on_machine: usize, debug: bool) -> Self {
        Self { routes, reservation, pes_on_machine, debug, len: 0, fresh_from: 0 }
    }

    /// Linux would grant any size and kill a process later, so the refusal has to be made here.
    fn grow_here(&self, needed: usize, len: usize, available: usize) -> io::Result<()> {
        let heap = &self.routes.segments.heap;
        let untouched = needed.saturating_sub(heap.file.allocated()?);
        if untouched > available / self.pes_on_machine {
            let pes = self.pes_on_machine;
            return Err(io::Error::other(format!(
                "{pes} PEs need {untouched} more bytes each, and {available} are available"
            )));
        }
        heap.grow_to(len)
    }

    fn is_pinned(&self) -> bool {
        self.routes.network.as_ref().is_some_and(|network| network.pins_memory)
    }

    fn discard(&self, range: Range<usize>) -> Result<()> {
        self.routes.segments.heap.file.discard(range).map_err(Error::system("give memory back to the system"))
    }
}

impl Backing for HostMemory {
    const SEGMENT: SegmentId = SegmentId::Heap;

    fn base(&self) -> usize {
        self.routes.segments.heap.base() as usize
    }

    fn align(&self) -> usize {
        self.reservation.heap_align()
    }

    fn len(&self) -> usize {
        self.len
    }

    fn grow(&mut self, world: &Team, needed: usize) -> Result<bool> {
        // Every PE keeps a key for each other PE and each step, so with those the steps grow with the heap.
        let wanted = if self.is_pinned() { needed.max(self.len + self.len / 4) } else { needed };
        let (call, len) = (Call::new(Kind::Allocate, 0), wanted.next_multiple_of(STEP).min(self.reservation.heap));
        let failed = |step: io::Result<()>| {
            if let (Err(cause), true) = (&step, self.debug) {
                eprintln!(
                    "{}",
                    message("shmem_malloc", &format_args!("the heap cannot grow to {needed} bytes: {cause}"))
                );
            }
            step.is_err()
        };
        let available = available_memory().map_err(Error::system("find out how much memory is available"))?;
        if world.agree(call, [failed(self.grow_here(needed, len, available)).into()])? != [0] {
            return Ok(false);
        }
        if let Some(network) = &self.routes.network
            && failed(with_bootstrap(|bootstrap| network.transport.register_heap(bootstrap, len))?)
        {
            return Ok(false);
        }
        self.len = len;
        self.routes.segments.extent(SegmentId::Heap).set(self.base(), len);
        self.routes.extend_heap(len);
        if self.routes.network.is_some() {
            // A PE refuses requests for the new part until it has come this far.
            world.sync_as(call)?;
        }
        Ok(true)
    }

    fn prepare(&mut self, block: Range<usize>, zeroed: bool) -> Result<()> {
        let used = block.start..block.end.min(self.fresh_from);
        self.fresh_from = self.fresh_from.max(block.end);
        match used.len() {
            _ if !zeroed => {}
            RELEASE_FROM.. if !self.is_pinned() => self.discard(used)?,
            // SAFETY: part of a block that nobody has been given yet.
            len => unsafe { self.routes.segments.heap.base().add(used.start).write_bytes(0, len) },
        }
        Ok(())
    }

    fn copy(&mut self, to: usize, from: Range<usize>) -> Result<()> {
        let base = self.routes.segments.heap.base();
        // SAFETY: both are live blocks, and the new one is the larger.
        unsafe { mem::copy(base.add(to), base.add(from.start), from.len()) };
        Ok(())
    }

    fn release(&mut self, range: Range<usize>) -> Result<()> {
        if range.len() >= RELEASE_FROM && !self.is_pinned() { self.discard(range) } else { Ok(()) }
    }
}
