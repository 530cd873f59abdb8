//! Reductions and scans on a node.
//!
//! Elements are always combined in the members' order, so a floating-point result has the same bits on every member and
//! in every run. Large arrays are cut into a share for each member, who reads that share of every source and writes it
//! to every destination. Nobody else touches the share, so `dest` may be `source`.

use std::mem::MaybeUninit;
use std::ops::Range;

use crate::coll::{Reducer, Scan};
use crate::error::Result;
use crate::mem::{self, CACHE_LINE};
use crate::team::{Call, Node, PAYLOAD};

/// Arrays of this many bytes always travel in posts, and so need not be symmetric.
pub(in crate::coll) const ALWAYS_POSTED: usize = 352;

/// Longer ones do while this covers all the members', since each member then reads all of every array.
const MOST_READ: usize = 16 * ALWAYS_POSTED;

/// Partial results stay in the first-level cache, beside the lines that stream through it.
const TILE: usize = 8192;

/// Results wait in the second-level cache until there are this many bytes, since a copy takes a while to reach full speed.
const BATCH: usize = 16 * TILE;

#[repr(C, align(64))]
struct Tile(MaybeUninit<[u8; TILE]>);

impl Node {
    /// Combines the members' `len` bytes of elements into every `dest`.
    pub(in crate::coll) unsafe fn reduce(
        &mut self,
        call: Call,
        reducer: &Reducer,
        dest: *mut u8,
        source: *const u8,
        len: usize,
    ) -> Result<()> {
        // SAFETY: the caller's buffers, and the posts.
        unsafe {
            if !self.fits_in_posts(len) {
                return self.reduce_share(call, reducer, dest, source, len);
            }
            self.post(call, len, source, len)?;
            self.wait_for_all()?;
            fold_members(reducer, dest, len, self.pes().len(), |member| Ok(self.read(member)?.payload()))
        }
    }

    #[inline]
    fn fits_in_posts(&self, len: usize) -> bool {
        len <= ALWAYS_POSTED || (len <= PAYLOAD && len * self.pes().len() <= MOST_READ)
    }

    /// Out of line, so that a small reduction does not pay for the tile on the stack.
    #[inline(never)]
    unsafe fn reduce_share(
        &mut self,
        call: Call,
        reducer: &Reducer,
        dest: *mut u8,
        source: *const u8,
        len: usize,
    ) -> Result<()> {
        let size = self.pes().len();
        self.offer_buffers(call, dest, source, len)?;
        self.wait_for_all()?;
        // SAFETY: this member's share of all the members' buffers, which they keep until the second step.
        unsafe {
            let mut scratch = Tile(MaybeUninit::uninit());
            // The first fold reads members 0 and 1; a later member's own source would be overwritten before its turn.
            let overwrites_source = dest.cast_const() == source && self.me() > 1;
            for batch in pieces(self.share(len), if overwrites_source { TILE } else { BATCH }) {
                let result = if overwrites_source { scratch.0.as_mut_ptr().cast() } else { dest.add(batch.start) };
                for tile in pieces(batch.clone(), TILE) {
                    let source = |member| Ok(self.buffer_of(member)?.add(tile.start));
                    fold_members(reducer, result.add(tile.start - batch.start), tile.len(), size, source)?;
                }
                for member in self.in_turn().skip(usize::from(!overwrites_source)) {
                    mem::copy(self.dest_of(member)?.add(batch.start), result, batch.len());
                }
            }
        }
        self.sync(call)
    }

    /// Gives each member the combination of the sources before its own, with or without that.
    pub(in crate::coll) unsafe fn scan(
        &mut self,
        call: Call,
        reducer: &Reducer,
        scan: Scan,
        dest: *mut u8,
        source: *const u8,
        len: usize,
    ) -> Result<()> {
        // SAFETY: as in `reduce` and `reduce_share`.
        unsafe {
            if self.fits_in_posts(len) {
                self.post(call, len, source, len)?;
                let count = self.me() + usize::from(scan == Scan::Inclusive);
                return fold_members(reducer, dest, len, count, |member| Ok(self.read(member)?.payload()));
            }
            self.offer_buffers(call, dest, source, len)?;
            self.wait_for_all()?;
            let mut scratch = [Tile(MaybeUninit::uninit()), Tile(MaybeUninit::uninit())];
            let [mut before, mut after] = scratch.each_mut().map(|tile| tile.0.as_mut_ptr().cast::<u8>());
            for tile in pieces(self.share(len), TILE) {
                before.write_bytes(0, tile.len());
                for member in 0..self.pes().len() {
                    let source = self.buffer_of(member)?.add(tile.start);
                    match member {
                        // Not a sum with zero, which would turn -0.0 into 0.0.
                        0 => mem::copy(after, source, tile.len()),
                        _ => reducer.fold(after, before, source, tile.len()),
                    }
                    let result = if scan == Scan::Inclusive { after } else { before };
                    mem::copy(self.dest_of(member)?.add(tile.start), result, tile.len());
                    (before, after) = (after, before);
                }
            }
        }
        self.sync(call)
    }

    /// This member's share of `len` bytes. Shares are whole cache lines, and so whole elements.
    fn share(&self, len: usize) -> Range<usize> {
        let share = len.div_ceil(self.pes().len()).next_multiple_of(CACHE_LINE);
        self.me() * share..len.min((self.me() + 1) * share)
    }
}

fn pieces(whole: Range<usize>, len: usize) -> impl Iterator<Item = Range<usize>> {
    let end = whole.end;
    whole.step_by(len).map(move |start| start..end.min(start + len))
}

/// Combines the first `count` members' arrays into `result`. None at all give zeros.
#[inline(always)]
unsafe fn fold_members(
    reducer: &Reducer,
    result: *mut u8,
    len: usize,
    count: usize,
    array: impl Fn(usize) -> Result<*const u8>,
) -> Result<()> {
    // SAFETY: the caller's arrays have `len` bytes.
    unsafe {
        match count {
            _ if len == 0 => {}
            0 => result.write_bytes(0, len),
            1 => mem::copy(result, array(0)?, len),
            _ => reducer.fold(result, array(0)?, array(1)?, len),
        }
        for member in 2..count {
            reducer.fold(result, result, array(member)?, len);
        }
    }
    Ok(())
}
