//! Alltoall across nodes: small blocks travel in bundles between leaders, large ones straight to their owner.

use super::buf::{Elements, Scratch};
use super::group::{Group, Messages};
use super::levels::{Levels, Node};
use crate::error::{Error, Result};

/// How many peers a PE exchanges large blocks with at once.
const WINDOW: usize = 8;

impl<M: Messages, N: Node> Levels<'_, M, N> {
    /// Each block is `count` elements.
    pub async fn alltoall(&self, dest: Elements<'_>, source: Elements<'_>, count: usize) -> Result<()> {
        if count == 0 {
            return self.barrier().await;
        }
        self.publish(dest.buf, source.buf, dest.step).await?;
        if !self.prefers_bundles(count * source.size) {
            self.alltoall_directly(dest, source, count).await?;
        } else if let Some(leaders) = &self.leaders {
            self.alltoall_in_bundles(leaders, dest, source, count).await?;
        }
        self.sync_node().await
    }

    /// Whether blocks of `len` bytes arrive sooner by way of the leaders. That takes few messages, but in each round a leader
    /// forwards half of all that its node has for others, and copies it twice.
    fn prefers_bundles(&self, len: usize) -> bool {
        let (size, nodes, message) = (self.everyone.size, self.layout.leaders.len(), self.everyone.tuning.message);
        let (mates, rounds) = (size.div_ceil(nodes), nodes.next_power_of_two().ilog2() as usize);
        let bundled = (message + len.saturating_mul(mates * size)).saturating_mul(rounds);
        bundled < (message + len).saturating_mul(size - mates)
    }

    /// Every block crosses the network at most once. Each PE starts with a different peer, so none is swamped.
    async fn alltoall_directly(&self, dest: Elements<'_>, source: Elements<'_>, count: usize) -> Result<()> {
        let group = &self.everyone;
        let (tag, len) = (group.tags(), count * source.size);
        let remote = |&(rank, _): &(usize, usize)| self.layout.node_of(rank) != self.layout.node_of(group.me);
        let mut scratch = [source, dest].map(|array| Scratch::new(if array.is_dense() { 0 } else { WINDOW * len }));
        let [packed_source, packed_dest] = scratch.each_mut().map(Scratch::buf);
        for first in (1..group.size).step_by(WINDOW) {
            let distances = first..group.size.min(first + WINDOW);
            let sends = distances.clone().map(|distance| group.ahead(distance)).zip(0..).filter(remote);
            let sends = sends.map(|(rank, slot)| {
                if source.is_dense() {
                    return group.part(rank, tag, source.block(rank, count).buf);
                }
                let packed = packed_source.block(slot, len);
                Elements::dense(packed, source.size).copy_from(source.block(rank, count));
                group.part(rank, tag, packed)
            });
            let receives = distances.map(|distance| group.behind(distance)).zip(0..).filter(remote);
            let receives = receives.map(|(rank, slot)| {
                let buf = if dest.is_dense() { dest.block(rank, count).buf } else { packed_dest.block(slot, len) };
                group.part(rank, tag, buf)
            });
            let (sends, receives): (Vec<_>, Vec<_>) = (sends.collect(), receives.collect());
            group.messages.exchange(&sends, &receives).await?;
            for part in receives.iter().filter(|_| !dest.is_dense()) {
                dest.block(part.peer, count).copy_from(Elements::dense(part.buf, dest.size));
            }
        }
        for (mate, &rank) in self.mates.iter().enumerate() {
            dest.block(rank as usize, count).copy_from(self.sources(mate, source)?.block(group.me, count));
        }
        Ok(())
    }

    /// Bruck's algorithm among the leaders, in log n rounds. A bundle holds all that one node has for another. The one
    /// that must travel a distance d is forwarded in each round that stands for a bit of d.
    async fn alltoall_in_bundles(
        &self,
        leaders: &Group<'_, M>,
        dest: Elements<'_>,
        source: Elements<'_>,
        count: usize,
    ) -> Result<()> {
        let (tag, len) = (leaders.tags(), count * source.size);
        let members = |node| self.layout.members(node);
        let bundle_len = |from: usize, to: usize| members(from).len() * members(to).len() * len;
        let mut bundles = Vec::with_capacity(leaders.size);
        for to in (0..leaders.size).map(|distance| leaders.ahead(distance)) {
            let mut bundle = Scratch::new(bundle_len(leaders.me, to));
            let packed = Elements::dense(bundle.buf(), source.size);
            for mate in 0..self.mates.len() {
                let source = self.sources(mate, source)?;
                for (slot, &rank) in (mate * members(to).len()..).zip(members(to)) {
                    packed.block(slot, count).copy_from(source.block(rank as usize, count));
                }
            }
            bundles.push(bundle);
        }
        for bit in leaders.doubling() {
            let moving = || (bit..leaders.size).filter(move |distance| distance & bit != 0);
            let arriving = |distance: usize| {
                let origin = leaders.behind(distance % (2 * bit));
                bundle_len(origin, (origin + distance) % leaders.size)
            };
            let mut outgoing = Scratch::new(moving().map(|distance| bundles[distance].buf().len()).sum());
            let mut incoming = Scratch::new(moving().map(arriving).sum());
            let (outgoing, incoming) = (outgoing.buf(), incoming.buf());
            let mut rest = outgoing;
            for distance in moving() {
                let bundle = bundles[distance].buf();
                rest.take(bundle.len()).copy_from(bundle);
            }
            leaders.shift(tag, Some((leaders.ahead(bit), outgoing)), Some((leaders.behind(bit), incoming))).await?;
            let mut rest = incoming;
            for distance in moving() {
                bundles[distance] = Scratch::new(arriving(distance));
                bundles[distance].buf().copy_from(rest.take(arriving(distance)));
            }
        }
        for mate in 0..self.mates.len() {
            // Mates compare their calls, but those leave out the destination's stride.
            if mate > 0 && self.node.number_of(mate)? != dest.step {
                return Err(Error::Mismatch("the PEs of a node passed different strides to alltoalls.".into()));
            }
            let dest = Elements { buf: self.dest_of(mate, dest.buf)?, ..dest };
            for (distance, bundle) in bundles.iter_mut().enumerate() {
                let packed = Elements::dense(bundle.buf(), dest.size);
                for (slot, &rank) in (mate..).step_by(self.mates.len()).zip(members(leaders.behind(distance))) {
                    dest.block(rank as usize, count).copy_from(packed.block(slot, count));
                }
            }
        }
        Ok(())
    }

    fn sources<'b>(&'b self, mate: usize, mine: Elements<'b>) -> Result<Elements<'b>> {
        Ok(Elements { buf: self.source_of(mate, mine.buf, mine.buf.len())?, ..mine })
    }
}
