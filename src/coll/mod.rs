//! A team's collectives: each checks its arguments, names its call, and runs the algorithm.
//!
//! All members make the same calls in the same order. Buffers are symmetric, and may be at different offsets on each.

mod across;
mod describe;
mod gpu;
mod node;
mod reducer;
mod split;

#[cfg(any(test, fuzzing))]
pub(crate) use across::fuzz;
pub use reducer::{And, Fold, Max, Min, Or, Prod, Reducer, Reduction, Sum, Xor};

use std::sync::Once;

use crate::error::{Error, Result};
use crate::mem::Strides;
use crate::route::Target;
use crate::segment::{Operand, check_apart};
use crate::team::{Call, Collective, Entered, Kind, State, Team};
use crate::trace::Kind::Barrier;

/// Runs a collective on the team's board or, if the team spans nodes, in two levels.
macro_rules! run {
    ($entered:expr, $collective:ident($($argument:expr),*)) => {
        match &mut *$entered {
            State { node, across: None, .. } => node.$collective($($argument),*),
            State { node, across: Some(across), .. } => across::Across::of(&mut **across).$collective(node, $($argument),*),
        }
    };
}

/// Whether a member's own element counts in its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scan {
    /// It does.
    Inclusive,
    /// It does not; the first member gets zeros.
    Exclusive,
}

impl Team {
    /// Blocks until every member has called it. Stores made before it are visible after it.
    #[inline]
    pub fn sync(&self) -> Result<()> {
        self.sync_as(Call::new(Kind::Sync, 0))
    }

    /// Completes this PE's operations, then syncs.
    #[inline]
    pub fn barrier(&self) -> Result<()> {
        self.barrier_as(Call::new(Kind::Sync, 0))
    }

    /// Copies `len` bytes from `source` on `root` to `dest` on the other members, and with `to_root` on the root too.
    ///
    /// # Safety
    /// No Rust reference covers `dest`.
    pub unsafe fn broadcast(
        &self,
        dest: *mut u8,
        source: *const u8,
        len: usize,
        root: usize,
        to_root: bool,
    ) -> Result<()> {
        let _span = self.moving(|| Collective::Broadcast { len, root });
        self.check_root(root)?;
        let is_root = root == self.my_pe();
        if self.is_on_gpu(dest) {
            return self.broadcast_on_gpu(dest, source, len, root, to_root);
        }
        if is_root {
            self.check(Operand::source(source, len))?;
        }
        let dest = if is_root && !to_root {
            std::ptr::null_mut()
        } else {
            self.check(Operand::dest(dest, len)).map(|()| dest)?
        };
        let call = Call { root: root as u32, ..Call::new(Kind::Broadcast, len) };
        // SAFETY: checked above.
        unsafe { run!(self.enter_unanswered(call)?, broadcast(call, dest, source, len, root)) }
    }

    /// Combines the members' `count` elements at `source` into every `dest`, which may be `source`.
    ///
    /// # Safety
    /// No Rust reference covers `dest`.
    pub unsafe fn reduce(&self, reducer: &Reducer, dest: *mut u8, source: *const u8, count: usize) -> Result<()> {
        let _span = self.moving(|| Collective::Reduce { operation: reducer.operation, count });
        if self.is_on_gpu(dest) {
            return self.on_gpu(Collective::Reduce { operation: reducer.operation, count }, dest, source);
        }
        let (call, len) = self.check_combining(Kind::Reduce, reducer, dest, source, count)?;
        // SAFETY: checked above.
        unsafe { run!(self.enter()?, reduce(call, reducer, dest, source, len)) }
    }

    /// Combines the members' `values`, which are in private memory, in place.
    ///
    /// # Panics
    /// If they have more than 256 bytes.
    pub fn reduce_values<T: bytemuck::Pod, O: Reduction<T>>(&self, values: &mut [T]) -> Result<()> {
        let _span = self.moving(|| Collective::Reduce { operation: O::reducer().operation, count: values.len() });
        let reducer = O::reducer();
        let call = Call { operation: reducer.operation, ..Call::new(Kind::Reduce, size_of_val(values)) };
        self.enter()?.reduce_values(call, &reducer, bytemuck::cast_slice_mut(values))
    }

    /// Gives each member the sum of the `count` elements at `source` on the members before it. `dest` may be `source`.
    ///
    /// # Safety
    /// No Rust reference covers `dest`.
    pub unsafe fn scan(
        &self,
        reducer: &Reducer,
        scan: Scan,
        dest: *mut u8,
        source: *const u8,
        count: usize,
    ) -> Result<()> {
        let inclusive = scan == Scan::Inclusive;
        let _span = self.moving(|| Collective::Scan { operation: reducer.operation, inclusive, count });
        if self.is_on_gpu(dest) {
            return self.on_gpu(Collective::Scan { operation: reducer.operation, inclusive, count }, dest, source);
        }
        let kind = if scan == Scan::Inclusive { Kind::InclusiveScan } else { Kind::ExclusiveScan };
        let (call, len) = self.check_combining(kind, reducer, dest, source, count)?;
        // SAFETY: checked above.
        unsafe { run!(self.enter_unanswered(call)?, scan(call, reducer, scan, dest, source, len)) }
    }

    /// Concatenates the members' sources, each of its own `len`, in every `dest`, and returns the total. It is an error
    /// if that exceeds `room`.
    ///
    /// # Safety
    /// No Rust reference covers as much of `dest` as is written.
    pub unsafe fn collect(&self, dest: *mut u8, room: usize, source: *const u8, len: usize) -> Result<usize> {
        let _span = self.moving(|| Collective::Collect { len });
        if self.is_on_gpu(dest) {
            return self.collect_on_gpu(dest, room, source, len);
        }
        // SAFETY: the caller's.
        unsafe { self.concatenate(Call::new(Kind::Collect, 0), dest, room, source, len) }
    }

    /// Concatenates the members' `len` bytes at `source` in every `dest`.
    ///
    /// # Safety
    /// No Rust reference covers `dest`.
    pub unsafe fn fcollect(&self, dest: *mut u8, source: *const u8, len: usize) -> Result<()> {
        let _span = self.moving(|| Collective::Fcollect { len });
        if self.is_on_gpu(dest) {
            return self.on_gpu(Collective::Fcollect { len }, dest, source);
        }
        // SAFETY: the caller's.
        unsafe { self.concatenate(Call::new(Kind::Fcollect, len), dest, usize::MAX, source, len) }.map(drop)
    }

    /// Sends piece `j` of each member `i`'s `source` to piece `i` of member `j`'s `dest`. A piece has `len` bytes.
    ///
    /// # Safety
    /// No Rust reference covers `dest`.
    pub unsafe fn alltoall(&self, dest: *mut u8, source: *const u8, len: usize) -> Result<()> {
        // SAFETY: the caller's.
        unsafe { self.alltoalls(dest, source, &Strides::of_elements(1, 1, 1, 1, len)?) }
    }

    /// The same for pieces of the shape `piece`, which follow each other at its strides.
    ///
    /// # Safety
    /// No Rust reference covers a block of `dest`.
    pub unsafe fn alltoalls(&self, dest: *mut u8, source: *const u8, piece: &Strides) -> Result<()> {
        let _span = self.moving(|| Collective::Alltoall { piece: *piece });
        if self.is_on_gpu(dest) {
            return self.on_gpu(Collective::Alltoall { piece: *piece }, dest, source);
        }
        let (dest_len, source_len, apart) = self.alltoall_extents(piece)?;
        let buffers = [Operand::dest(dest, dest_len), Operand::source(source, source_len)];
        self.check(buffers[0])?;
        self.check(buffers[1])?;
        // With gaps on both sides, the blocks may interleave without touching.
        if let (Err(overlap), true) = (check_apart(buffers), apart) {
            static WARNED: Once = Once::new();
            self.tolerate(overlap, &WARNED, "alltoall", "The result is undefined.")?;
        }
        // SAFETY: checked above.
        unsafe { run!(self.enter()?, alltoall(Call::alltoall(piece), dest, source, source_len, piece)) }
    }

    #[inline]
    pub(crate) fn sync_as(&self, call: Call) -> Result<()> {
        let _span = self.span("sync", Barrier);
        run!(self.enter()?, sync(call))
    }

    /// The sync itself publishes this PE's stores, so the quiet before it needs no fence.
    #[inline]
    pub(crate) fn barrier_as(&self, call: Call) -> Result<()> {
        let _span = self.span("barrier", Barrier);
        self.routes().complete()?;
        run!(self.enter()?, sync(call))
    }

    /// A barrier that gives every member the largest of each of their `values`.
    pub(crate) fn agree<const N: usize>(&self, call: Call, values: [usize; N]) -> Result<[usize; N]> {
        self.routes().complete()?;
        self.enter()?.agree(call, values)
    }

    /// A barrier that gives every member the exclusive or of their `share`s.
    pub(crate) fn cancel(&self, call: Call, mut share: u64) -> Result<u64> {
        self.routes().complete()?;
        self.enter()?.reduce_values(call, &Reducer::of::<u64, Xor>(), bytemuck::bytes_of_mut(&mut share))?;
        Ok(share)
    }

    unsafe fn concatenate(
        &self,
        call: Call,
        dest: *mut u8,
        room: usize,
        source: *const u8,
        len: usize,
    ) -> Result<usize> {
        self.check(Operand::source(source, len))?;
        let check_room = |dest: Operand| match dest.len <= room {
            true => self.check(dest),
            false => Err(Error::Invalid(format!("the PEs sent {} bytes, but dest has only {room}", dest.len))),
        };
        // SAFETY: `source` is checked, and `dest` will be.
        unsafe { run!(self.enter()?, collect(call, dest, check_room, source, len)) }
    }

    #[inline(always)]
    fn check_combining(
        &self,
        kind: Kind,
        reducer: &Reducer,
        dest: *mut u8,
        source: *const u8,
        count: usize,
    ) -> Result<(Call, usize)> {
        let len = count.checked_mul(reducer.size()).ok_or_else(Error::overflow)?;
        let buffers = [Operand::dest(dest, len), Operand::source(source, len)];
        self.check(buffers[0])?;
        if dest.cast_const() != source {
            self.check(buffers[1])?;
            check_apart(buffers)?;
        }
        Ok((Call { operation: reducer.operation, ..Call::new(kind, len) }, len))
    }

    /// Checks that one of this PE's buffers is empty, or symmetric host memory.
    #[inline(always)]
    fn check(&self, buffer: Operand) -> Result<()> {
        if self.context().is_own(buffer.address, buffer.len) { Ok(()) } else { self.check_slowly(buffer) }
    }

    #[cold]
    fn check_slowly(&self, buffer: Operand) -> Result<()> {
        let routes = self.routes();
        match (buffer.len > 0).then(|| routes.resolve(buffer, routes.me)).transpose()? {
            Some(Target::Far(..)) => Err(Error::Invalid(format!(
                "{} is in the GPU heap, but dest is in host memory. A collective's buffers must be in the same kind of memory",
                buffer.name
            ))),
            _ => Ok(()),
        }
    }
}

impl Entered<'_> {
    fn reduce_values(&mut self, call: Call, reducer: &Reducer, values: &mut [u8]) -> Result<()> {
        const LIMIT: usize = 256;
        const _: () = assert!(LIMIT <= node::ALWAYS_POSTED);
        assert!(values.len() <= LIMIT, "at most {LIMIT} bytes can be reduced outside symmetric memory");
        let (start, len) = (values.as_mut_ptr(), values.len());
        // SAFETY: `values` is small enough to travel in a post.
        unsafe { run!(*self, reduce(call, reducer, start, start, len)) }
    }

    fn agree<const N: usize>(&mut self, call: Call, mut values: [usize; N]) -> Result<[usize; N]> {
        self.reduce_values(call, &Reducer::of::<usize, Max>(), bytemuck::cast_slice_mut(&mut values))?;
        Ok(values)
    }
}
