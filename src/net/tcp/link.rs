//! The state kept for a peer once either side has used the other.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock};

use socket2::Socket;

use super::habits::Habits;
use super::queue::{MAX_COPIED, Queue};
use super::receive::Inbox;
use crate::net::frame::{Awaited, Frame, LONGEST_HEAD};

/// A batch that has copied this much is sent at once. With its last put it fits in the 64 KiB that the kernel sends as one.
pub(super) const BATCH: usize = 47 << 10;
/// So is one that has borrowed this much.
pub(super) const BORROWED_BATCH: usize = 5 * BATCH;
/// A request waits while this many bytes are queued.
const MAX_QUEUED: usize = 128 << 10;
/// A request waits while replies are owed that would take this much of the peer's queue. So the peer can always queue a
/// reply, never has to stop reading, and two PEs that flood each other cannot block each other.
const MAX_OWED: usize = 256 << 10;
/// More than a peer that keeps to those limits can make this PE queue.
pub(super) const OVERFLOW: usize = 2 * (MAX_QUEUED + MAX_OWED);

pub(super) struct Link {
    pub pe: usize,
    /// Set once both ends have proved the job's secret. Until then, frames only queue.
    pub socket: OnceLock<Socket>,
    pub outbox: Mutex<Outbox>,
    pub inbox: Mutex<Inbox>,
    /// How many replies have come in full.
    answered: AtomicU64,
    /// The peer has finalized. Relaxed throughout: it guards no data.
    pub ended: AtomicBool,
}

#[derive(Default)]
pub(super) struct Outbox {
    pub queue: Queue,
    pub interest: Interest,
    awaited: VecDeque<Awaited>,
    /// How many replies have been asked for.
    pub asked: u64,
    owed: usize,
    /// Something has been written since a reply was last asked for, so a quiet must ask for another.
    pub unconfirmed: bool,
    /// Writes since the last quiet, and between the last two quiets that followed any.
    pub writes: [u32; 2],
    pub habits: Habits,
    /// Whether the link is in the transport's lists of those names.
    pub in_batched: bool,
    pub in_busy: bool,
}

/// What epoll is asked about a link's socket.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Interest {
    /// Nothing: there is no socket yet, or it has failed after a finalize.
    #[default]
    Closed,
    Read,
    /// The socket is full.
    ReadAndWrite,
    /// Nothing: the socket is read in every poll. That saves a system call here, and waking epoll at the sender. At most
    /// one link is the favourite.
    Favourite,
}

/// What a reply takes in the peer's queue, at most.
fn cost(awaited: Awaited) -> usize {
    LONGEST_HEAD + if matches!(awaited, Awaited::Bytes { len, .. } if len > MAX_COPIED) { 0 } else { awaited.len() }
}

impl Link {
    pub fn new(pe: usize) -> Self {
        let (socket, outbox, inbox, answered, ended) = Default::default();
        Self { pe, socket, outbox, inbox, answered, ended }
    }

    /// Counts a reply whose data is in place. Only the receiving thread calls it.
    pub fn count_reply(&self) {
        // Release: pairs with the Acquire in `has_answered`, and publishes the data.
        self.answered.store(self.answered.load(Ordering::Relaxed) + 1, Ordering::Release);
    }

    #[inline]
    pub fn has_answered(&self, asked: u64) -> bool {
        self.answered.load(Ordering::Acquire) >= asked
    }
}

impl Outbox {
    #[inline]
    pub fn has_room(&self) -> bool {
        self.queue.copied() < MAX_QUEUED && self.owed < MAX_OWED
    }

    /// Queues a frame that has a reply, and returns that reply's number.
    pub fn ask(&mut self, frame: Frame, awaited: Awaited) -> u64 {
        self.queue.push(frame);
        self.awaited.push_back(awaited);
        self.owed += cost(awaited);
        self.unconfirmed = false;
        self.asked += 1;
        self.asked
    }

    /// Where the reply that has just begun goes.
    pub fn next_awaited(&mut self) -> Option<Awaited> {
        self.awaited.pop_front().inspect(|&awaited| self.owed -= cost(awaited))
    }
}
