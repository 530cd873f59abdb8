//! The algorithms that combine data within a group: allreduce and scan.
//!
//! Which values meet, and in what order, depends on the group, its tuning and the data's length alone. No element is worked
//! out in two ways, so every member gets the same bits, on every run.

use std::ops::Range;

use super::buf::{Buf, Scratch};
use super::group::{Group, Messages};
use super::spread::{Starts, even, filled};
use crate::error::Result;

/// How many members report to each in a tree.
const FAN_IN: usize = 4;

/// A commutative operation on arrays.
#[derive(Clone, Copy)]
pub(crate) struct Operation<'a> {
    /// The size of an element.
    pub element: usize,
    /// Combines the second array into the first. They are equally long and do not overlap.
    pub apply: &'a dyn Fn(Buf, Buf),
}

impl<M: Messages> Group<'_, M> {
    /// `dest` may be `source`.
    pub async fn allreduce(&self, dest: Buf<'_>, source: Buf<'_>, op: Operation<'_>) -> Result<()> {
        for bytes in self.segments(dest.len(), op.element) {
            self.allreduce_segment(dest.slice(bytes.clone()), source.slice(bytes), op).await?;
        }
        Ok(())
    }

    /// Cuts `len` bytes into at least one segment of whole elements. In a large group they are longer, so that each
    /// member's block is still worth a message.
    pub fn segments(&self, len: usize, element: usize) -> impl Iterator<Item = Range<usize>> + use<M> {
        let count = len.div_ceil(self.tuning.segment.max(4 * self.size * self.tuning.message)).max(1);
        let starts = even(len, element, count);
        (0..count).map(move |segment| starts(segment)..starts(segment + 1))
    }

    async fn allreduce_segment(&self, dest: Buf<'_>, source: Buf<'_>, op: Operation<'_>) -> Result<()> {
        // Whole arrays are also combined whole, and members past a power of two add rounds.
        let whole = dest.len() + dest.len() / if self.size.is_power_of_two() { 4 } else { 2 };
        if !self.prefers_blocks(dest.len(), whole) {
            dest.copy_from(source);
            return match self.prefers_a_tree() {
                true => self.allreduce_in_a_tree(dest, op).await,
                false => self.allreduce_whole(dest, op).await,
            };
        }
        let starts = even(dest.len(), op.element, self.size);
        self.reduce_scatter(dest, source, &starts, op).await?;
        self.allgather_in_rounds(dest, &starts, None).await
    }

    pub fn prefers_a_tree(&self) -> bool {
        self.tuning.crowded && self.size > 2
    }

    /// Up a tree and down again: 2 (n - 1) messages in all, and a leaf needs its core only once.
    pub async fn allreduce_in_a_tree(&self, data: Buf<'_>, op: Operation<'_>) -> Result<()> {
        let (tag, first) = (self.tags(), self.me * FAN_IN + 1);
        let children = first..self.size.min(first + FAN_IN);
        let mut scratch = Scratch::new(children.len() * data.len());
        let theirs = scratch.buf();
        let mut parts: Vec<_> =
            children.map(|child| self.part(child, tag, theirs.block(child - first, data.len()))).collect();
        self.messages.exchange(&[], &parts).await?;
        for part in &mut parts {
            (op.apply)(data, std::mem::replace(&mut part.buf, data));
        }
        if let Some(parent) = self.me.checked_sub(1).map(|before| before / FAN_IN) {
            self.send(parent, tag, data).await?;
            self.receive(parent, tag, data).await?;
        }
        self.messages.exchange(&parts, &[]).await
    }

    /// Recursive doubling. The members past the largest power of two hand their data to a partner and wait.
    async fn allreduce_whole(&self, data: Buf<'_>, op: Operation<'_>) -> Result<()> {
        let tag = self.tags();
        let core = 1 << self.size.ilog2();
        if self.me >= core {
            self.send(self.me - core, tag, data).await?;
            return self.receive(self.me - core, tag, data).await;
        }
        let mut scratch = Scratch::new(data.len());
        let (mut mine, mut theirs) = (data, scratch.buf());
        let extra = Some(self.me + core).filter(|&extra| extra < self.size);
        if let Some(extra) = extra {
            self.receive(extra, tag, theirs).await?;
            (op.apply)(mine, theirs);
        }
        for partner in self.doubling().filter(|&bit| bit < core).map(|bit| self.me ^ bit) {
            self.shift(tag, Some((partner, mine)), Some((partner, theirs))).await?;
            // Both put the lower member's value on the left: with NaNs and signed zeros, the order shows in the bits.
            if partner < self.me {
                (mine, theirs) = (theirs, mine);
            }
            (op.apply)(mine, theirs);
        }
        data.copy_from(mine);
        match extra {
            Some(extra) => self.send(extra, tag, data).await,
            None => Ok(()),
        }
    }

    /// Leaves each member with the result for its own block. It is `allgather` run backwards: log n rounds, in which a
    /// member sends each other block once, whether or not n is a power of two.
    async fn reduce_scatter(
        &self,
        dest: Buf<'_>,
        source: Buf<'_>,
        starts: Starts<'_>,
        op: Operation<'_>,
    ) -> Result<()> {
        let tag = self.tags();
        let mut partial = source;
        for (kept, given) in self.halving() {
            let (to, from) = (self.ahead(kept), self.behind(kept));
            let run = self.run(starts, self.me, given);
            let sends = self.pieces(to, tag, partial, self.run(starts, to, given));
            if partial.ptr() == dest.ptr() {
                let (head, len) = (run[0].len(), run[0].len() + run[1].len());
                let mut scratch = Scratch::new(len);
                let receives = self.pieces(from, tag, scratch.buf(), [0..head, head..len]);
                self.messages.exchange(filled(&sends), filled(&receives)).await?;
                run.into_iter().zip(receives).for_each(|(bytes, part)| (op.apply)(dest.slice(bytes), part.buf));
            } else {
                // Receiving straight into `dest` saves copying `source` there first.
                let receives = self.pieces(from, tag, dest, run.clone());
                self.messages.exchange(filled(&sends), filled(&receives)).await?;
                run.into_iter().zip(receives).for_each(|(bytes, part)| (op.apply)(part.buf, source.slice(bytes)));
                for untouched in self.run(starts, self.me + given, kept - given) {
                    dest.slice(untouched.clone()).copy_from(source.slice(untouched));
                }
                partial = dest;
            }
        }
        Ok(())
    }

    /// Fills `before` with the sum of all earlier members' `total`, on every member but the first, and adds that sum to
    /// `total`.
    pub async fn scan(&self, before: Buf<'_>, total: Buf<'_>, op: Operation<'_>) -> Result<()> {
        let piece = (3 * self.tuning.message).next_multiple_of(op.element);
        let pieces = total.len().div_ceil(piece);
        // A pipeline takes `size + pieces` steps of one piece; doubling takes log n steps of all of them.
        if self.size + pieces < self.rounds() * pieces {
            return self.scan_in_a_pipeline(before, total, piece, op).await;
        }
        let tag = self.tags();
        let mut scratch = Scratch::new(if self.me > 1 { total.len() } else { 0 });
        for distance in self.doubling() {
            let theirs = if distance == 1 { before } else { scratch.buf() };
            let to = (self.me + distance < self.size).then_some((self.me + distance, total));
            let from = self.me.checked_sub(distance).map(|from| (from, theirs));
            self.shift(tag, to, from).await?;
            if from.is_some() {
                (op.apply)(total, theirs);
                if distance > 1 {
                    (op.apply)(before, theirs);
                }
            }
        }
        Ok(())
    }

    async fn scan_in_a_pipeline(&self, before: Buf<'_>, total: Buf<'_>, piece: usize, op: Operation<'_>) -> Result<()> {
        let first_tag = self.tags();
        for (tag, start) in (first_tag..).zip((0..total.len()).step_by(piece)) {
            let bytes = start..total.len().min(start + piece);
            let (before, total) = (before.slice(bytes.clone()), total.slice(bytes));
            if self.me > 0 {
                self.receive(self.me - 1, tag, before).await?;
                (op.apply)(total, before);
            }
            if self.me + 1 < self.size {
                self.send(self.me + 1, tag, total).await?;
            }
        }
        Ok(())
    }
}
