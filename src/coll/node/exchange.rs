//! Broadcast, collect and alltoall on a node. Each member pulls what it needs.

use super::is_small;
use crate::error::Result;
use crate::mem::{self, Strides};
use crate::segment::Operand;
use crate::team::{Call, Node};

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
        // SAFETY: the caller's buffers, and the root's source, which it keeps until the second step.
        unsafe {
            if self.me() == root {
                self.offer(call, dest, source, len)?;
                if !dest.is_null() && dest.cast_const() != source {
                    mem::copy(dest, source, len);
                }
                if is_small(len) { Ok(()) } else { self.sync(call) }
            } else {
                self.arrive(call)?;
                mem::copy(dest, self.source_of(root)?, len);
                if is_small(len) { Ok(()) } else { self.arrive(call) }
            }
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
