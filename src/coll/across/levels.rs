//! Collectives in two levels: within each node, and among one leader per node.

use super::buf::{Buf, Scratch};
use super::combine::Operation;
use super::group::{Group, Messages, Tuning};
use super::layout::Layout;
use super::spread::Starts;
use crate::error::Result;

/// The steps among the members of a team that share this PE's node, its mates. They are numbered from 0, the leader.
///
/// All mates take the same steps with the same arguments. None is asked of a PE that is alone on its node.
pub(crate) trait Node {
    async fn sync(&self) -> Result<()>;

    /// Copies the root's `source` into every other mate's `dest`. The two may be the same.
    async fn broadcast(&self, dest: Buf<'_>, source: Buf<'_>, root: usize) -> Result<()>;

    /// Leaves the result at least in the leader's `dest`.
    async fn reduce(&self, dest: Buf<'_>, source: Buf<'_>, op: Operation<'_>) -> Result<()>;

    /// A sync after which, until this PE's next step, the three functions below tell what each other mate passed.
    async fn publish(&self, dest: *mut u8, source: *const u8, number: usize) -> Result<()>;

    fn number_of(&self, mate: usize) -> Result<usize>;

    /// `len` is not 0.
    fn source_of(&self, mate: usize, len: usize) -> Result<Buf<'_>>;

    fn dest_of(&self, mate: usize, len: usize) -> Result<Buf<'_>>;
}

/// One PE's part in one collective call on a team that spans nodes.
pub(crate) struct Levels<'a, M, N> {
    pub layout: &'a Layout,
    pub node: &'a N,
    /// The ranks on this PE's node.
    pub mates: &'a [u32],
    pub everyone: Group<'a, M>,
    /// Present on a leader.
    pub leaders: Option<Group<'a, M>>,
}

impl<'a, M: Messages, N: Node> Levels<'a, M, N> {
    pub fn new(layout: &'a Layout, me: usize, messages: &'a M, node: &'a N, tuning: Tuning) -> Self {
        let here = layout.node_of(me);
        let mates = layout.members(here);
        let leaders = (mates[0] as usize == me).then(|| Group::of(messages, tuning, &layout.leaders, here));
        Self { layout, node, mates, everyone: Group::whole(messages, tuning, layout.ranks.len(), me), leaders }
    }

    pub async fn barrier(&self) -> Result<()> {
        self.sync_node().await?;
        if let Some(leaders) = &self.leaders {
            leaders.barrier().await?;
        }
        self.hand_down(Buf::EMPTY, Buf::EMPTY).await
    }

    /// Leaves the root's `dest` alone.
    pub async fn broadcast(&self, dest: Buf<'_>, source: Buf<'_>, root: usize) -> Result<()> {
        let root_node = self.layout.node_of(root);
        let root_mate = self.mates.binary_search(&(root as u32)).ok();
        if let Some(mate @ 1..) = root_mate {
            self.node.broadcast(dest, source, mate).await?;
        }
        if let Some(leaders) = &self.leaders {
            leaders.broadcast(if self.everyone.me == root { source } else { dest }, root_node).await?;
        }
        match root_mate {
            None => self.hand_down(dest, dest).await,
            Some(0) => self.hand_down(dest, source).await,
            Some(_) => Ok(()),
        }
    }

    pub async fn reduce<'b>(&self, dest: Buf<'b>, mut source: Buf<'b>, op: Operation<'_>) -> Result<()> {
        if self.mates.len() > 1 {
            self.node.reduce(dest, source, op).await?;
            source = dest;
        }
        if let Some(leaders) = &self.leaders {
            leaders.allreduce(dest, source, op).await?;
        }
        self.hand_down(dest, dest).await
    }

    /// An exclusive scan gives rank 0 zeros.
    pub async fn scan(&self, dest: Buf<'_>, source: Buf<'_>, op: Operation<'_>, inclusive: bool) -> Result<()> {
        let len = dest.len();
        // A node's total is of no use to ranks that lie between its own, and large data is best summed by everyone.
        if self.layout.interleaved || len > self.everyone.tuning.message {
            for bytes in self.everyone.segments(len, op.element) {
                let (dest, mut scratch) = (dest.slice(bytes.clone()), Scratch::new(bytes.len()));
                let (before, total) = if inclusive { (scratch.buf(), dest) } else { (dest, scratch.buf()) };
                total.copy_from(source.slice(bytes));
                if self.everyone.me == 0 && !inclusive {
                    before.zero();
                }
                self.everyone.scan(before, total, op).await?;
            }
            return Ok(());
        }
        let mut scratch = [(); 2].map(|()| Scratch::new(len));
        let [before, total] = scratch.each_mut().map(Scratch::buf);
        self.publish(dest, source, 0).await?;
        if let Some(leaders) = &self.leaders {
            total.copy_from(source);
            for mate in 1..self.mates.len() {
                (op.apply)(total, self.source_of(mate, source, len)?);
            }
            before.zero();
            leaders.scan(before, total, op).await?;
            for (mate, &rank) in self.mates.iter().enumerate() {
                total.copy_from(self.source_of(mate, source, len)?);
                if rank > 0 {
                    (op.apply)(total, before);
                }
                self.dest_of(mate, dest)?.copy_from(if inclusive { total } else { before });
                before.copy_from(total);
            }
        }
        self.sync_node().await
    }

    pub async fn fcollect(&self, dest: Buf<'_>, source: Buf<'_>) -> Result<()> {
        self.publish(dest, source, 0).await?;
        if let Some(leaders) = &self.leaders {
            let starts = |place| place * source.len();
            self.gather(leaders, dest, source, &starts, &starts).await?;
        }
        self.hand_down(dest, dest).await
    }

    /// `dest` is asked for the destination once its length is known, which is then returned.
    pub async fn collect<'b>(&self, dest: impl FnOnce(usize) -> Result<Buf<'b>>, source: Buf<'_>) -> Result<usize> {
        self.publish(Buf::EMPTY, source, source.len()).await?;
        let Some(leaders) = &self.leaders else {
            self.publish(Buf::EMPTY, Buf::EMPTY, 0).await?;
            let dest = dest(self.node.number_of(0)?)?;
            return self.hand_down(dest, dest).await.map(|()| dest.len());
        };
        // Each member has a card, with its length and room for a short source. If all fit, one allgather does.
        let room = leaders.tuning.message / 2 / self.everyone.size.max(16) / 8;
        let mut cards = vec![0u64; self.everyone.size * (1 + room)];
        let mine = cards.chunks_mut(1 + room).skip(self.layout.start(leaders.me)).take(self.mates.len());
        for (mate, card) in mine.enumerate() {
            let len = if mate == 0 { source.len() } else { self.node.number_of(mate)? };
            card[0] = len as u64;
            if len <= 8 * room {
                Buf::of(&mut card[1..]).slice(0..len).copy_from(self.source_of(mate, source, len)?);
            }
        }
        leaders.allgather(Buf::of(&mut cards), &|node| self.layout.start(node) * 8 * (1 + room)).await?;
        let mut lens: Vec<_> = cards.chunks(1 + room).map(|card| card[0] as usize).collect();
        let by_place = running_sums(&lens);
        for (place, &rank) in self.layout.ranks.iter().enumerate() {
            lens[rank as usize] = by_place[place + 1] - by_place[place];
        }
        let by_rank = running_sums(&lens);
        let dest = dest(by_rank[lens.len()])?;
        if lens.iter().all(|&len| len <= 8 * room) {
            for (card, rank) in cards.chunks_mut(1 + room).zip(self.layout.ranks.iter().map(|&rank| rank as usize)) {
                dest.slice(by_rank[rank]..by_rank[rank + 1]).copy_from(Buf::of(&mut card[1..]).slice(0..lens[rank]));
            }
        } else {
            self.gather(leaders, dest, source, &|place| by_place[place], &|rank| by_rank[rank]).await?;
        }
        self.publish(Buf::EMPTY, Buf::EMPTY, dest.len()).await?;
        self.hand_down(dest, dest).await.map(|()| dest.len())
    }

    /// Fills a leader's `dest` with every member's `source`. `by_place` and `by_rank` say where the blocks would begin
    /// in the layout's order and in the team's.
    async fn gather(
        &self,
        leaders: &Group<'a, M>,
        dest: Buf<'_>,
        source: Buf<'_>,
        by_place: Starts<'_>,
        by_rank: Starts<'_>,
    ) -> Result<()> {
        let mut scratch = self.layout.interleaved.then(|| Scratch::new(dest.len()));
        let sorted = scratch.as_mut().map_or(dest, Scratch::buf);
        let block = |place| sorted.slice(by_place(place)..by_place(place + 1));
        for (mate, block) in self.layout.places(leaders.me).map(block).enumerate() {
            block.copy_from(self.source_of(mate, source, block.len())?);
        }
        leaders.allgather(sorted, &|node| by_place(self.layout.start(node))).await?;
        if self.layout.interleaved {
            for (place, &rank) in self.layout.ranks.iter().enumerate() {
                dest.slice(by_rank(rank as usize)..by_rank(rank as usize + 1)).copy_from(block(place));
            }
        }
        Ok(())
    }

    pub async fn sync_node(&self) -> Result<()> {
        if self.mates.len() > 1 { self.node.sync().await } else { Ok(()) }
    }

    pub async fn publish(&self, dest: Buf<'_>, source: Buf<'_>, number: usize) -> Result<()> {
        if self.mates.len() > 1 { self.node.publish(dest.ptr(), source.ptr(), number).await } else { Ok(()) }
    }

    /// Copies the leader's `source` into its mates' `dest`.
    async fn hand_down(&self, dest: Buf<'_>, source: Buf<'_>) -> Result<()> {
        if self.mates.len() > 1 { self.node.broadcast(dest, source, 0).await } else { Ok(()) }
    }

    /// The first `len` bytes of a mate's published source. This PE's is `mine`.
    pub fn source_of<'b>(&'b self, mate: usize, mine: Buf<'b>, len: usize) -> Result<Buf<'b>> {
        if len == 0 || self.is_me(mate) { Ok(mine.slice(0..len)) } else { self.node.source_of(mate, len) }
    }

    /// A mate's published destination, which is as long as `mine`.
    pub fn dest_of<'b>(&'b self, mate: usize, mine: Buf<'b>) -> Result<Buf<'b>> {
        if mine.len() == 0 || self.is_me(mate) { Ok(mine) } else { self.node.dest_of(mate, mine.len()) }
    }

    fn is_me(&self, mate: usize) -> bool {
        self.mates[mate] as usize == self.everyone.me
    }
}

/// 0, then the sum of each prefix.
fn running_sums(lens: &[usize]) -> Vec<usize> {
    let mut sums = vec![0];
    lens.iter().for_each(|len| sums.push(sums[sums.len() - 1] + len));
    sums
}
