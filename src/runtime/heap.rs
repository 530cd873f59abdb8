//! Collective allocation: keeps a heap's allocator in step on every PE, whatever kind of memory is behind it.

use std::ops::Range;

use crate::error::{Error, Result, message};
use crate::mem::Allocator;
use crate::team::{Call, Kind, Team};

/// The memory behind a heap. Ranges are offsets from its base.
pub(crate) trait Backing {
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

pub(crate) struct Heap<B> {
    pub backing: B,
    allocator: Allocator,
    warned: bool,
}

impl<B: Backing> Heap<B> {
    pub fn new(backing: B, capacity: usize) -> Self {
        Self { backing, allocator: Allocator::new(capacity), warned: false }
    }

    pub fn usage(&self) -> HeapUsage {
        HeapUsage { capacity: self.allocator.capacity(), used: self.allocator.used() }
    }

    pub fn allocate(&mut self, world: &Team, request: Request) -> Result<*mut u8> {
        let call = Call::new(Kind::Allocate, 0);
        let request = self.agree(world, call, request)?;
        let block = self.carve(world, request)?;
        if request.zeroed {
            // Nobody may write to the block before its owner has zeroed it.
            world.sync_as(call)?;
        }
        Ok(self.address(block.start))
    }

    pub fn free(&mut self, world: &Team, address: *mut u8) -> Result<()> {
        let block = self.block(address)?;
        world.barrier_as(Call::new(Kind::Free, block.start))?;
        self.truncate(block, 0)
    }

    /// On failure the block is unchanged. With `request.zeroed`, a block that moves is zero beyond its old end.
    pub fn reallocate(&mut self, world: &Team, address: *mut u8, request: Request) -> Result<*mut u8> {
        let old = self.block(address)?;
        let call = Call::new(Kind::Reallocate, old.start);
        let request = self.agree(world, call, request)?;
        if request.size <= old.len() {
            return self.truncate(old, request.size).map(|()| address);
        }
        let new = self.carve(world, request)?;
        self.backing.copy(new.start, old.clone())?;
        self.truncate(old, 0)?;
        world.sync_as(call)?;
        Ok(self.address(new.start))
    }

    /// A barrier after which every PE has the same request.
    fn agree(&mut self, world: &Team, call: Call, request: Request) -> Result<Request> {
        let Request { size, align, zeroed, exact } = request;
        if !align.is_power_of_two() {
            return Err(Error::Invalid(format!("alignment {align} is not a power of two")));
        }
        // The largest complement is the complement of the smallest.
        let [most, not_least, align, zeroed] = world.agree(call, [size, !size, align, zeroed.into()])?;
        if most != !not_least {
            let unequal = Error::UnequalSizes { least: !not_least, most };
            if exact {
                return Err(unequal);
            }
            if !std::mem::replace(&mut self.warned, true) && world.my_pe() == 0 {
                eprintln!("{}", message("shmem_malloc", &format_args!("warning: {unequal} All get the largest.")));
            }
        }
        Ok(Request { size: most.max(1), align, zeroed: zeroed != 0, exact })
    }

    fn carve(&mut self, world: &Team, request: Request) -> Result<Range<usize>> {
        let exhausted = Error::OutOfMemory { size: request.size };
        if request.align > self.backing.align() {
            return Err(exhausted);
        }
        let Some(block) = self.allocator.allocate(request.size, request.align) else { return Err(exhausted) };
        if block.end > self.backing.len() && !self.backing.grow(world, block.end)? {
            self.allocator.truncate(block, 0);
            return Err(exhausted);
        }
        self.backing.prepare(block.clone(), request.zeroed)?;
        Ok(block)
    }

    /// The next allocation begins with a barrier, so no PE can reuse the range before its owner has released it.
    fn truncate(&mut self, block: Range<usize>, len: usize) -> Result<()> {
        self.backing.release(self.allocator.truncate(block, len))
    }

    fn block(&self, address: *mut u8) -> Result<Range<usize>> {
        let address = address as usize;
        self.allocator.block(address.wrapping_sub(self.backing.base())).ok_or(Error::NotAllocated { address })
    }

    fn address(&self, offset: usize) -> *mut u8 {
        (self.backing.base() + offset) as *mut u8
    }
}
