//! Collective allocation: keeps a heap's allocator in step on every PE, whatever kind of memory is behind it.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Once;

use oxshmem_sys::mapping::HUGE_PAGE;

use crate::error::{Error, Result};
use crate::mem::{Allocator, CACHE_LINE};
use crate::segment::SegmentId;
use crate::team::{Call, Kind, Team};

/// In check mode, each block is followed by this many unused bytes, so that an overrun does not start in the next one.
const GAP: usize = 64;

/// In check mode, so many bytes and so many blocks stay unused after they are freed, so that a stale pointer finds no
/// live block.
const QUARANTINE: (usize, usize) = (256 << 20, 1024);

/// The memory behind a heap. Ranges are offsets from its base.
pub(crate) trait Backing {
    /// Which heap this is, so that PEs that allocate in different ones are told.
    const SEGMENT: SegmentId;
    /// The first address, which never changes.
    fn base(&self) -> usize;
    /// What the base is a multiple of, on every PE.
    fn align(&self) -> usize;
    /// How many bytes exist.
    fn len(&self) -> usize;
    /// Makes at least `len` bytes exist and reachable on every PE, or on none, and says which. Every PE calls it.
    fn grow(&mut self, world: &Team, len: usize) -> Result<bool>;
    /// A block has been handed out; with `zeroed`, it must hold zeros.
    fn prepare(&mut self, block: Range<usize>, zeroed: bool) -> Result<()>;
    /// Copies between two blocks.
    fn copy(&mut self, to: usize, from: Range<usize>) -> Result<()>;
    /// The contents of `range` are no longer needed.
    fn release(&mut self, range: Range<usize>) -> Result<()>;
}

/// What to allocate.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    /// The number of bytes. Zero gives the smallest block.
    pub size: usize,
    /// A power of two. Every block is aligned to 64 bytes anyway.
    pub align: usize,
    /// Whether the block must hold zeros.
    pub zeroed: bool,
    /// Whether it is an error if the PEs ask for different sizes. If not, all get the largest, with one warning.
    pub exact: bool,
}

/// How full a heap is, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HeapUsage {
    /// What it can grow to, if the machine has the memory.
    pub capacity: usize,
    /// What is allocated.
    pub used: usize,
}

/// How far a PE is with zeroing a new block. The last that any PE names holds for all.
#[derive(Clone, Copy)]
enum Zeroing {
    Unwanted,
    Done,
    Due,
}

pub(crate) struct Heap<B> {
    pub backing: B,
    allocator: Allocator,
    /// Blocks that have been freed and are not reused yet, oldest first.
    quarantine: VecDeque<Range<usize>>,
}

impl<B: Backing> Heap<B> {
    pub fn new(backing: B, capacity: usize) -> Self {
        Self { backing, allocator: Allocator::new(capacity), quarantine: VecDeque::new() }
    }

    pub fn usage(&self) -> HeapUsage {
        HeapUsage { capacity: self.allocator.capacity(), used: self.allocator.used() - self.quarantined() }
    }

    pub fn allocate(&mut self, world: &Team, request: Request) -> Result<*mut u8> {
        let call = Call::new(Kind::Allocate, B::SEGMENT as usize);
        let zeroing = self.zero_early(world, request)?;
        let request = self.agree(world, call, request, zeroing)?;
        let block = self.carve(world, request)?;
        if request.zeroed || request.size >= HUGE_PAGE {
            // Nobody may write to the block before its owner has zeroed it, and a write could cost it its huge pages.
            world.sync_as(call)?;
        }
        Ok(self.address(block.start))
    }

    pub fn free(&mut self, world: &Team, address: *mut u8) -> Result<()> {
        let block = self.block(address)?;
        world.barrier_as(Call::new(Kind::Free, block.start))?;
        self.retire(world, block)
    }

    /// On failure the block is unchanged. With `request.zeroed`, a block that moves is zero beyond its old end.
    pub fn reallocate(&mut self, world: &Team, address: *mut u8, request: Request) -> Result<*mut u8> {
        let old = self.block(address)?;
        let call = Call::new(Kind::Reallocate, old.start);
        let request =
            self.agree(world, call, request, if request.zeroed { Zeroing::Due } else { Zeroing::Unwanted })?;
        if padded(world, request.size) <= old.len() {
            self.record(world, &old, request.size);
            return self.truncate(old, padded(world, request.size)).map(|()| address);
        }
        let new = self.carve(world, request)?;
        self.backing.copy(new.start, old.clone())?;
        self.retire(world, old)?;
        world.sync_as(call)?;
        Ok(self.address(new.start))
    }

    /// Zeroes the small block that `request` will get if every PE asks for the same. The barrier in which they agree then
    /// covers the zeroing too, and saves a second one.
    fn zero_early(&mut self, world: &Team, request: Request) -> Result<Zeroing> {
        if !request.zeroed {
            return Ok(Zeroing::Unwanted);
        }
        match self.allocator.find(padded(world, request.size.max(1)), 1) {
            Some((block, _)) if block.len() < HUGE_PAGE && block.end <= self.backing.len() => {
                self.backing.prepare(block, true).map(|()| Zeroing::Done)
            }
            _ => Ok(Zeroing::Due),
        }
    }

    /// A barrier after which every PE has the same request, which is `zeroed` if that is still to be done.
    fn agree(&mut self, world: &Team, call: Call, request: Request, zeroing: Zeroing) -> Result<Request> {
        let Request { size, align, exact, .. } = request;
        if !align.is_power_of_two() {
            return Err(Error::Invalid(format!("alignment {align} is not a power of two")));
        }
        // The largest complement is the complement of the smallest.
        let [most, not_least, align, zeroing] = world.agree(call, [size, !size, align, zeroing as usize])?;
        if most != !not_least {
            let unequal = Error::UnequalSizes { least: !not_least, most };
            if exact {
                return Err(unequal);
            }
            static WARNED: Once = Once::new();
            world.tolerate(unequal, &WARNED, "shmem_malloc", "All get the largest.")?;
        }
        let is_as_guessed = most == !not_least && align <= CACHE_LINE;
        let zeroed = zeroing == Zeroing::Due as usize || (zeroing == Zeroing::Done as usize && !is_as_guessed);
        Ok(Request { size: most.max(1), align, zeroed, exact })
    }

    fn carve(&mut self, world: &Team, request: Request) -> Result<Range<usize>> {
        let exhausted = Error::OutOfMemory { size: request.size };
        if request.align > self.backing.align() {
            return Err(exhausted);
        }
        let block = match self.allocator.allocate(padded(world, request.size), request.align) {
            Some(block) if block.end <= self.backing.len() || self.backing.grow(world, block.end)? => block,
            refused => {
                refused.into_iter().for_each(|block| _ = self.allocator.truncate(block, 0));
                if self.quarantine.is_empty() {
                    return Err(exhausted);
                }
                return self.end_quarantine(world, (0, 0)).and_then(|()| self.carve(world, request));
            }
        };
        self.backing.prepare(block.clone(), request.zeroed)?;
        self.record(world, &block, request.size);
        Ok(block)
    }

    fn record(&self, world: &Team, block: &Range<usize>, size: usize) {
        world
            .routes()
            .checker
            .iter()
            .for_each(|checker| checker.ledger.allocated(self.backing.base() + block.start, size));
    }

    fn retire(&mut self, world: &Team, block: Range<usize>) -> Result<()> {
        let Some(checker) = &world.routes().checker else { return self.truncate(block, 0) };
        checker.ledger.freed(self.backing.base() + block.start);
        self.backing.release(block.clone())?;
        self.quarantine.push_back(block);
        self.end_quarantine(world, QUARANTINE)
    }

    /// Frees the oldest blocks, until no more than these bytes and blocks are left.
    fn end_quarantine(&mut self, world: &Team, (bytes, blocks): (usize, usize)) -> Result<()> {
        while (self.quarantine.len() > blocks || self.quarantined() > bytes)
            && let Some(block) = self.quarantine.pop_front()
        {
            world.routes().checker.iter().for_each(|checker| checker.ledger.forget(self.backing.base() + block.start));
            self.truncate(block, 0)?;
        }
        Ok(())
    }

    fn quarantined(&self) -> usize {
        self.quarantine.iter().map(Range::len).sum()
    }

    /// The next allocation begins with a barrier, so no PE can reuse the range before its owner has released it.
    fn truncate(&mut self, block: Range<usize>, len: usize) -> Result<()> {
        self.backing.release(self.allocator.truncate(block, len))
    }

    fn block(&self, address: *mut u8) -> Result<Range<usize>> {
        let address = address as usize;
        let block = self.allocator.block(address.wrapping_sub(self.backing.base()));
        block.filter(|block| !self.quarantine.contains(block)).ok_or(Error::NotAllocated { address })
    }

    fn address(&self, offset: usize) -> *mut u8 {
        (self.backing.base() + offset) as *mut u8
    }
}

/// The bytes that a block of `size` takes.
fn padded(world: &Team, size: usize) -> usize {
    size.saturating_add(if world.routes().checker.is_some() { GAP } else { 0 })
}
