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

/// Where each algorithm gives way to the next. All members of a team must agree on it.
#[derive(Clone, Copy)]
pub(crate) struct Tuning {
    /// Data longer than this is cut up so that each member moves as few bytes as it can, in more rounds.
    pub large: usize,
    /// The longest alltoall block that travels by way of the leaders.
    pub small_block: usize,
    /// PEs share cores, so the number of messages costs more than the number of rounds.
    pub crowded: bool,
}

impl Tuning {
    pub fn new(crowded: bool) -> Self {
        Self { large: 32 << 10, small_block: 256, crowded }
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
        self.next_tag.replace(self.next_tag.get() + (1 << 48))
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

    /// 1, 2, 4 and so on, below the group's size.
    pub fn doubling(&self) -> impl DoubleEndedIterator<Item = usize> + use<M> {
        (0..self.size.next_power_of_two().ilog2()).map(|round| 1 << round)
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
