//! Broadcast, collect and alltoall on a node. Each member pulls what it needs.

use super::is_small;
use crate::error::Result;
use crate::mem::{self, Strides};
use crate::segment::Operand;
use crate::team::{Call, Node};

/// The bytes from which a broadcast's root takes a share of the copying; for fewer, waiting for it costs more than it saves.
const ROOT_HELPS_FROM: usize = 64 << 10;
/// The most members for which it does. With more, the gain is small and the root could be the last to finish.
const ROOT_HELPS_UP_TO: usize = 4;

impl Node {
    /// Copies `len` bytes from the `root` member's `source` to each other member's `dest`; and to its own, unless that is
    /// null.
    pub(in crate::coll) unsafe fn broadcast(
        &mut self,
        call: Call,
        dest: *mut u8,
        source: *const u8,
        len: usize,
        root: usize,
    ) -> Result<()> {
        let is_root = self.me() == root;
        let dest = if dest.is_null() { source.cast_mut() } else { dest };
        // SAFETY: the caller's buffers; the root's source, which it keeps until the second step; and the others'
        // destinations, which they have offered.
        unsafe {
            match is_root {
                true => self.offer(call, dest, source, len)?,
                false if is_small(len) => self.arrive(call)?,
                false => self.offer(call, dest, dest, len)?,
            }
            if !is_small(len) {
                return self.broadcast_in_place(call, dest, source, len, root);
            }
            if !is_root || dest.cast_const() != source {
                mem::copy(dest, self.source_of(root)?, len);
            }
        }
        Ok(())
    }

    #[inline(never)]
    unsafe fn broadcast_in_place(
        &mut self,
        call: Call,
        dest: *mut u8,
        source: *const u8,
        len: usize,
        root: usize,
    ) -> Result<()> {
        let (me, size) = (self.me(), self.pes().len());
        // A root with no copy of its own to make would be idle, so it writes the end of everyone's.
        let root_is_free = self.is_in_place(root)?;
        let pushed = if root_is_free && len >= ROOT_HELPS_FROM && size <= ROOT_HELPS_UP_TO { len / size } else { 0 };
        let pulled = len - pushed;
        // SAFETY: as in `broadcast`.
        unsafe {
            if me != root || !root_is_free {
                mem::copy(dest, self.source_of(root)?, pulled);
            } else if pushed > 0 {
                for member in self.in_turn().skip(1) {
                    mem::copy(self.dest_of(member)?.add(pulled), source.add(pulled), pushed);
                }
            }
        }
        self.arrive(call)?;
        match me == root {
            true => self.wait_for_all(),
            false if pushed > 0 => self.read(root).map(drop),
            false => Ok(()),
        }
    }

    /// Concatenates the members' sources, of which this one's has `len` bytes, in `dest`. `room` checks that the total
    /// fits, which is then returned.
    pub(in crate::coll) unsafe fn collect(
        &mut self,
        call: Call,
        dest: *mut u8,
        room: impl FnOnce(Operand) -> Result<()>,
        source: *const u8,
        len: usize,
    ) -> Result<usize> {
        // SAFETY: the caller's source.
        unsafe { self.offer(call, dest, source, len) }?;
        self.wait_for_all()?;
        let (mut total, mut offset, mut all_small) = (0, 0, true);
        for member in 0..self.pes().len() {
            let len = self.read(member)?.note();
            offset = if member == self.me() { total } else { offset };
            total += len;
            all_small &= is_small(len);
        }
        room(Operand::dest(dest, total))?;
        for member in self.in_turn() {
            let len = self.read(member)?.note();
            offset = if member == 0 { 0 } else { offset };
            // SAFETY: `room` has vouched for the total; a large source stays until the second step.
            unsafe { mem::copy(dest.wrapping_add(offset), self.source_of(member)?, len) };
            offset += len;
        }
        if !all_small {
            self.sync(call)?;
        }
        Ok(total)
    }

    /// Copies piece `j` of member `i`'s source to piece `i` of member `j`'s destination. `piece` is the shape of one;
    /// they follow each other at the same strides, and together span `source_len` bytes of the source.
    pub(in crate::coll) unsafe fn alltoall(
        &mut self,
        call: Call,
        dest: *mut u8,
        source: *const u8,
        source_len: usize,
        piece: &Strides,
    ) -> Result<()> {
        let start = |member: usize, stride: isize| member * piece.count * stride as usize;
        // SAFETY: the caller's buffers, and one piece of each member's source, which has the same shape, as its call
        // says, and stays until the second step.
        unsafe {
            self.offer(call, dest, source, source_len)?;
            if is_small(source_len) {
                self.wait_for_all()?;
            }
            for member in self.in_turn().filter(|_| !piece.is_empty()) {
                let theirs = self.source_of(member)?.add(start(self.me(), piece.source));
                piece.copy(dest.add(start(member, piece.dest)), theirs);
            }
        }
        if is_small(source_len) { Ok(()) } else { self.sync(call) }
    }
}
