//! The memory behind the host heap.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use oxshmem_sys::capacity::available_memory;

use super::heap::Backing;
use super::huge_pages::HugePages;
use super::lifecycle::with_bootstrap;
use crate::error::{Error, Result, message};
use crate::mem;
use crate::route::Routes;
use crate::segment::{Reservation, SegmentId};
use crate::settings::Settings;
use crate::team::{Call, Kind, Team};

/// The heap grows in steps of at least this. A step takes no memory by itself.
const STEP: usize = 16 << 20;

/// A freed block of at least this size goes back to the system, as `malloc`'s would. Smaller ones keep their pages, since
/// faulting them in again costs far more than using them.
const RELEASE_FROM: usize = 64 << 20;

/// By default, a PE's huge pages are at most one part in so many of its share of the machine's memory.
const HUGE_PART: usize = 8;

pub(crate) struct HostMemory {
    routes: Arc<Routes>,
    reservation: Reservation,
    /// The PEs that draw on this machine's memory.
    pes_on_machine: usize,
    debug: bool,
    len: usize,
    /// Nothing from here on has been handed out, so it is still zero.
    fresh_from: usize,
    huge: HugePages,
    /// What the user has allowed for those, if not the default.
    huge_limit: Option<usize>,
    /// Whether a freed block has gone back to the system.
    has_released: bool,
    /// Whether as large a block has been allocated since. The program will probably do so again, so huge pages now stay.
    is_cycling: bool,
}

impl HostMemory {
    pub fn new(routes: Arc<Routes>, reservation: Reservation, pes_on_machine: usize, settings: &Settings) -> Self {
        Self {
            routes,
            reservation,
            pes_on_machine,
            debug: settings.debug,
            len: 0,
            fresh_from: 0,
            huge: HugePages::new(0),
            huge_limit: settings.huge_pages,
            has_released: false,
            is_cycling: false,
        }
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

    fn discard(&mut self, range: Range<usize>) -> Result<()> {
        self.huge.forget(&range);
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
        // A network that pins the heap has already given it pages, which cannot be exchanged.
        if self.len == 0 && !self.is_pinned() {
            let limit = self.huge_limit.unwrap_or(available / self.pes_on_machine / HUGE_PART);
            self.huge = HugePages::new(limit.min(self.reservation.heap));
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
        self.is_cycling |= self.has_released && block.len() >= RELEASE_FROM;
        self.huge.claim(&block).into_iter().for_each(|range| self.routes.segments.heap.mapping.collapse(range));
        Ok(())
    }

    fn copy(&mut self, to: usize, from: Range<usize>) -> Result<()> {
        let base = self.routes.segments.heap.base();
        // SAFETY: both are live blocks, and the new one is the larger.
        unsafe { mem::copy(base.add(to), base.add(from.start), from.len()) };
        Ok(())
    }

    fn release(&mut self, range: Range<usize>) -> Result<()> {
        if range.len() < RELEASE_FROM || self.is_pinned() || (self.is_cycling && self.huge.covers(&range)) {
            return Ok(());
        }
        self.has_released = true;
        self.discard(range)
    }
}
