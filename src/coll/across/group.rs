//! What the algorithms are written over: tagged messages among the members of a group.

use std::cell::Cell;

use super::buf::Buf;
use crate::error::Result;

/// One message to send or to receive. Sender and receiver agree on its tag and its length.
#[derive(Clone, Copy)]
pub(crate) struct Part<'a> {
    /// The other side's rank in the team.
    pub peer: usize,
    /// Tells this message from the others that pass the same way between the two in the same collective call.
    pub tag: u64,
    pub buf: Buf<'a>,
}

/// Carries the messages of one collective call.
///
/// It is `async` so that a simulator can run a thousand PEs on one thread in a seeded order. The real one blocks.
pub(crate) trait Messages {
    /// Returns once every receive is filled and every send's buffer is free. Messages may overtake each other, and a
    /// send may wait for its receive.
    async fn exchange(&self, sends: &[Part<'_>], receives: &[Part<'_>]) -> Result<()>;
}

/// What the choice among algorithms rests on. All members of a team must agree on it.
#[derive(Clone, Copy)]
pub(crate) struct Tuning {
    /// How many bytes take as long to send as a message with none.
    pub message: usize,
    /// Longer data is reduced or scanned in segments, so that the working memory stays small.
    pub segment: usize,
    /// PEs share cores, so the number of messages costs more than the number of rounds.
    pub crowded: bool,
}

impl Tuning {
    /// About 5 us and 8 GB/s, as over loopback. A faster network has less of the one and more of the other.
    pub fn new(crowded: bool) -> Self {
        Self { message: 40 << 10, segment: 16 << 20, crowded }
    }

    /// How long it takes to send `bytes` in `rounds`, counted in bytes. A round of a crowded team waits for processors too.
    pub fn cost(self, rounds: usize, bytes: usize) -> usize {
        bytes.saturating_add(rounds * self.message * if self.crowded { 8 } else { 1 })
    }
}

/// Those of a team that take part in an algorithm: all of it, or one leader per node.
pub(crate) struct Group<'a, M> {
    pub messages: &'a M,
    pub tuning: Tuning,
    pub size: usize,
    pub me: usize,
    /// Each member's rank in the team, unless the group is the whole team.
    ranks: Option<&'a [u32]>,
    next_tag: Cell<u64>,
}

impl<'a, M: Messages> Group<'a, M> {
    pub fn whole(messages: &'a M, tuning: Tuning, size: usize, me: usize) -> Self {
        Self { messages, tuning, size, me, ranks: None, next_tag: Cell::new(0) }
    }

    /// Its tags never meet those of the whole team's group.
    pub fn of(messages: &'a M, tuning: Tuning, ranks: &'a [u32], me: usize) -> Self {
        Self { messages, tuning, size: ranks.len(), me, ranks: Some(ranks), next_tag: Cell::new(1 << 63) }
    }

    /// The first of a fresh range of tags. Every member must ask at the same points.
    pub fn tags(&self) -> u64 {
        self.next_tag.replace(self.next_tag.get() + (1 << 32))
    }

    pub fn part<'b>(&self, member: usize, tag: u64, buf: Buf<'b>) -> Part<'b> {
        Part { peer: self.ranks.map_or(member, |ranks| ranks[member] as usize), tag, buf }
    }

    pub fn ahead(&self, distance: usize) -> usize {
        (self.me + distance) % self.size
    }

    pub fn behind(&self, distance: usize) -> usize {
        (self.me + self.size - distance) % self.size
    }

    /// The logarithm of the group's size, rounded up.
    pub fn rounds(&self) -> usize {
        self.size.next_power_of_two().ilog2() as usize
    }

    /// Whether `len` bytes are better cut into a block for each member than sent whole in every round. That takes twice the
    /// rounds, but nobody sends more than twice the data. Data that is sent whole costs `whole` in each round.
    pub fn prefers_blocks(&self, len: usize, whole: usize) -> bool {
        let rounds = self.rounds();
        self.tuning.cost(2 * rounds, 2 * (len - len / self.size))
            < self.tuning.cost(rounds, rounds.saturating_mul(whole))
    }

    /// 1, 2, 4 and so on, below the group's size.
    pub fn doubling(&self) -> impl DoubleEndedIterator<Item = usize> + use<M> {
        (0..self.rounds()).map(|round| 1 << round)
    }

    pub async fn send(&self, to: usize, tag: u64, buf: Buf<'_>) -> Result<()> {
        self.messages.exchange(&[self.part(to, tag, buf)], &[]).await
    }

    pub async fn receive(&self, from: usize, tag: u64, buf: Buf<'_>) -> Result<()> {
        self.messages.exchange(&[], &[self.part(from, tag, buf)]).await
    }

    /// Sends and receives at once; either may be absent.
    pub async fn shift(&self, tag: u64, to: Option<(usize, Buf<'_>)>, from: Option<(usize, Buf<'_>)>) -> Result<()> {
        let send = to.map(|(member, buf)| self.part(member, tag, buf));
        let receive = from.map(|(member, buf)| self.part(member, tag, buf));
        self.messages.exchange(send.as_slice(), receive.as_slice()).await
    }
}
