//! The algorithms that only move data within a group: barrier, broadcast and allgather.

use std::ops::Range;

use super::buf::Buf;
use super::combine::Operation;
use super::group::{Group, Messages, Part};
use crate::error::Result;

/// Divides a buffer into one block per member: block `i` is `start(i)..start(i + 1)`.
pub(crate) type Starts<'a> = &'a dyn Fn(usize) -> usize;

/// Divides `len` bytes into `blocks` blocks of whole elements, as evenly as can be.
pub(crate) fn even(len: usize, element: usize, blocks: usize) -> impl Fn(usize) -> usize {
    let (each, extra) = (len / element / blocks, len / element % blocks);
    move |block| (block * each + block.min(extra)) * element
}

impl<M: Messages> Group<'_, M> {
    /// Dissemination: log n rounds of one message each.
    pub async fn barrier(&self) -> Result<()> {
        if self.prefers_a_tree() {
            return self.allreduce_in_a_tree(Buf::EMPTY, Operation { element: 1, apply: &|_, _| () }).await;
        }
        let tag = self.tags();
        for distance in self.doubling() {
            self.shift(tag, Some((self.ahead(distance), Buf::EMPTY)), Some((self.behind(distance), Buf::EMPTY)))
                .await?;
        }
        Ok(())
    }

    /// Copies the root's `data`, which it only reads, into everyone else's.
    pub async fn broadcast(&self, data: Buf<'_>, root: usize) -> Result<()> {
        if !self.prefers_blocks(data.len(), data.len()) {
            return self.down_a_tree(root, |_| [data, Buf::EMPTY], 1).await;
        }
        let starts = even(data.len(), 1, self.size);
        let subtree = |members: Range<usize>| self.run(&starts, root + members.start, members.len());
        self.down_a_tree(root, |members| subtree(members).map(|bytes| data.slice(bytes)), 2).await?;
        self.allgather_in_rounds(data, &starts, Some(root)).await
    }

    /// Walks a binomial tree. Each subtree, a range of distances from the root, is sent the first `pieces` of `share`.
    async fn down_a_tree<'b>(
        &self,
        root: usize,
        share: impl Fn(Range<usize>) -> [Buf<'b>; 2],
        pieces: usize,
    ) -> Result<()> {
        let tag = self.tags();
        let parts = |peer, first: usize, width: usize| {
            let bufs = share(first..self.size.min(first + width));
            [0, 1].map(|piece| self.part(peer, tag + piece as u64, bufs[piece]))
        };
        let place = self.behind(root);
        let width = if place == 0 { self.size } else { 1 << place.trailing_zeros() };
        if place != 0 {
            self.messages.exchange(&[], &parts(self.behind(width), place, width)[..pieces]).await?;
        }
        for distance in self.doubling().rev().filter(|&distance| distance < width && place + distance < self.size) {
            self.messages.exchange(&parts(self.ahead(distance), place + distance, distance)[..pieces], &[]).await?;
        }
        Ok(())
    }

    /// Each member starts with its own block of `data` and ends with all.
    pub async fn allgather(&self, data: Buf<'_>, starts: Starts<'_>) -> Result<()> {
        if !self.prefers_a_tree() || data.len() > self.tuning.message {
            return self.allgather_in_rounds(data, starts, None).await;
        }
        self.run(starts, self.me + 1, self.size - 1).into_iter().for_each(|others| data.slice(others).zero());
        self.allreduce_in_a_tree(data, Operation { element: 1, apply: &|into, other| into.or_with(other) }).await
    }

    /// It takes log n rounds and each block reaches each member once, but for `complete`, which has them already.
    pub async fn allgather_in_rounds(&self, data: Buf<'_>, starts: Starts<'_>, complete: Option<usize>) -> Result<()> {
        let tag = self.tags();
        for (held, missing) in self.halving().rev() {
            let (to, from) = (self.behind(held), self.ahead(held));
            let sends = self.pieces(to, tag, data, self.run(starts, self.me, missing));
            let receives = self.pieces(from, tag, data, self.run(starts, from, missing));
            let sends = if complete == Some(to) { &[] } else { filled(&sends) };
            let receives = if complete == Some(self.me) { &[] } else { filled(&receives) };
            self.messages.exchange(sends, receives).await?;
        }
        Ok(())
    }

    /// Halves the group's size until it is 1, and gives each step's larger and smaller half.
    pub fn halving(&self) -> impl DoubleEndedIterator<Item = (usize, usize)> + use<M> {
        let size = self.size;
        self.doubling().map(move |divisor| size.div_ceil(divisor)).map(|whole| (whole.div_ceil(2), whole / 2))
    }

    /// The bytes of `count` blocks from block `first` on: two ranges, since the run may wrap around.
    pub fn run(&self, starts: Starts, first: usize, count: usize) -> [Range<usize>; 2] {
        let first = first % self.size;
        let end = first + count;
        [starts(first)..starts(end.min(self.size)), 0..starts(end.saturating_sub(self.size))]
    }

    pub fn pieces<'b>(&self, member: usize, tag: u64, data: Buf<'b>, run: [Range<usize>; 2]) -> [Part<'b>; 2] {
        let [head, tail] = run;
        [self.part(member, tag, data.slice(head)), self.part(member, tag + 1, data.slice(tail))]
    }
}

/// Those of two pieces that hold any bytes.
pub(crate) fn filled<'a, 'b>(pieces: &'a [Part<'b>; 2]) -> &'a [Part<'b>] {
    let start = usize::from(pieces[0].buf.len() == 0);
    &pieces[start..if pieces[1].buf.len() == 0 { 1 } else { 2 }]
}
