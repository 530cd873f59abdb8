//! When queued frames leave.
//!
//! Requests gather in a batch until a wait, a full buffer, the progress thread's timer, or a cue that the peer may be
//! waiting for them: see `bursts` and `habits`.

use std::os::fd::AsFd;
use std::sync::MutexGuard;

use super::Tcp;
use super::link::{BATCH, BORROWED_BATCH, Interest, Link, Outbox};
use crate::net::courier::lock;
use crate::net::frame::{Awaited, Frame};
use crate::net::progress::Engine;

/// How many requests of a burst may leave at once: enough for the neighbours in a stencil.
const LONE_REQUESTS: u64 = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Urgency {
    Plain,
    /// It updates a signal.
    Signal,
    /// Its caller waits until it has gone.
    Now,
}

fn is_full(out: &Outbox) -> bool {
    out.queue.copied() >= BATCH || out.queue.borrowed() >= BORROWED_BATCH
}

impl Tcp {
    /// Queues what `fill` writes, which a quiet must then complete, and sends it now or soon.
    #[inline(always)]
    pub(super) fn post(&self, pe: usize, urgency: Urgency, fill: impl FnOnce(&mut Outbox)) {
        let link = self.link(pe);
        let mut out = self.room(link);
        let first = out.queue.is_empty();
        out.unconfirmed = true;
        out.writes[0] = out.writes[0].wrapping_add(1);
        fill(&mut out);
        let joins = urgency == Urgency::Plain && !first && out.in_busy && out.in_batched && !out.habits.is_curious();
        if !joins || is_full(&out) {
            self.send_now_or_soon(link, &mut out, first, urgency);
        }
    }

    #[inline(never)]
    fn send_now_or_soon(&self, link: &Link, out: &mut Outbox, first: bool, urgency: Urgency) {
        self.list_as_busy(link, out);
        let cued = out.habits.request(self.bursts.note_request(), first, urgency == Urgency::Signal);
        if !(urgency == Urgency::Now || is_full(out) || cued && self.bursts.admit(LONE_REQUESTS)) {
            return self.send_soon(link, out);
        }
        // Programs repeat themselves. If a quiet came at this point last time, asking now saves it a second message.
        if out.unconfirmed && out.writes[0] == out.writes[1] {
            out.ask(Frame::Sync, Awaited::NOTHING);
        }
        self.send_now(link, out);
    }

    /// Sends a frame at once and waits for its reply.
    pub(super) fn ask(&self, pe: usize, frame: Frame, awaited: Awaited) {
        let link = self.link(pe);
        let mut out = self.room(link);
        let reply = out.ask(frame, awaited);
        self.send_now(link, &mut out);
        drop(out);
        self.wait(|| link.has_answered(reply));
    }

    /// Completes every request that was posted before the call.
    pub(super) fn complete(&self) {
        let busy: Vec<_> = lock(&self.busy).iter().map(|&pe| self.link(pe)).collect();
        let mut replies = Vec::with_capacity(busy.len());
        for link in busy {
            let mut out = lock(&link.outbox);
            if out.writes[0] != 0 {
                out.writes = [0, out.writes[0]];
            }
            if out.unconfirmed {
                out.ask(Frame::Sync, Awaited::NOTHING);
            }
            // An idle link leaves the list only now, so one that is used between every two quiets never does.
            if !link.has_answered(out.asked) {
                self.send_now(link, &mut out);
                replies.push((link, out.asked));
            } else if std::mem::take(&mut out.in_busy) {
                lock(&self.busy).remove(&link.pe);
            }
        }
        for (link, reply) in replies {
            self.wait(|| link.has_answered(reply));
        }
    }

    #[inline]
    pub(super) fn wait(&self, done: impl FnMut() -> bool) {
        self.bursts.note_wait();
        self.drive_until(done);
    }

    /// Locks a link's outbox once it has room for a request.
    #[inline(always)]
    pub(super) fn room<'a>(&self, link: &'a Link) -> MutexGuard<'a, Outbox> {
        let mut out = lock(&link.outbox);
        while !out.has_room() {
            drop(out);
            self.wait_for_room(link);
            out = lock(&link.outbox);
        }
        out
    }

    #[cold]
    fn wait_for_room(&self, link: &Link) {
        self.drive_until(|| lock(&link.outbox).has_room());
    }

    fn list_as_busy(&self, link: &Link, out: &mut Outbox) {
        if !std::mem::replace(&mut out.in_busy, true) {
            lock(&self.busy).insert(link.pe);
        }
    }

    pub(super) fn send_soon(&self, link: &Link, out: &mut Outbox) {
        if !std::mem::replace(&mut out.in_batched, true) {
            lock(&self.batched).push_back(link.pe);
            self.pacer.batch_started();
        }
    }

    #[inline]
    pub(super) fn send_batches(&self) {
        if self.pacer.take_batched() {
            self.review_batches(|out| {
                out.habits.flushed(|| self.bursts.nanoseconds());
                true
            });
        }
    }

    /// A connection keeps its order, so a fence is only a cue.
    pub(super) fn cue_fence(&self) {
        self.bursts.note_fence();
        if self.pacer.has_batches() {
            let now = self.bursts.note_request();
            self.review_batches(|out| out.habits.fence(now));
        }
    }

    /// Sends the batches that are `due`.
    fn review_batches(&self, due: impl Fn(&mut Outbox) -> bool) {
        let count = lock(&self.batched).len();
        for link in (0..count).map_while(|_| lock(&self.batched).pop_front()).map(|pe| self.link(pe)) {
            let mut out = lock(&link.outbox);
            out.in_batched = false;
            if !out.queue.is_empty() {
                if due(&mut out) { self.send_now(link, &mut out) } else { self.send_soon(link, &mut out) }
            }
        }
    }

    /// Sends what the socket takes. The rest follows when the connection is open and has room.
    pub(super) fn send_now(&self, link: &Link, out: &mut Outbox) {
        if out.interest != Interest::ReadAndWrite {
            self.resume(link, out);
        }
    }

    /// The same, for a socket that may have been full.
    pub(super) fn resume(&self, link: &Link, out: &mut Outbox) {
        let Some(socket) = link.socket.get().filter(|_| out.interest != Interest::Closed) else { return };
        if let Err(cause) = out.queue.send(socket.as_fd()) {
            return self.broken(link, out, cause);
        }
        match (out.queue.is_empty(), out.interest) {
            (false, _) => self.set_interest(link, out, Interest::ReadAndWrite),
            (true, Interest::ReadAndWrite) => self.set_interest(link, out, Interest::Read),
            (true, _) => {}
        }
    }
}
