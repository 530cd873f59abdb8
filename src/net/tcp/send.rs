//! When queued frames leave.
//!
//! A system call costs as much as a hundred small puts, so requests gather in a batch until a fence, a wait, a full
//! buffer or the progress thread's timer. But a request may be a lone one that its target is waiting for. So the first
//! few of each burst, one per peer, leave at once. A burst begins at each wait or fence, and after each pause.

use std::os::fd::AsFd;
use std::sync::MutexGuard;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::Tcp;
use super::frame::Frame;
use super::link::{Awaited, BATCH, Interest, Link, Outbox};
use crate::net::courier::lock;
use crate::net::progress::Engine;

/// How many requests of a burst leave at once: enough for the neighbours in a stencil.
const LONE_REQUESTS: u64 = 8;
const PAUSE: Duration = Duration::from_micros(100);

/// Relaxed throughout: a race sends a request a little earlier or later, no more.
pub(super) struct Bursts {
    number: AtomicU64,
    /// How many requests have left alone in this burst.
    lone: AtomicU64,
    /// When a batch or a lone request last began, in nanoseconds from `origin`.
    latest: AtomicU64,
    origin: Instant,
}

impl Bursts {
    pub fn new() -> Self {
        Self { number: 1.into(), lone: 0.into(), latest: 0.into(), origin: Instant::now() }
    }

    #[inline]
    pub fn begin(&self) {
        if self.lone.load(Relaxed) != 0 {
            self.lone.store(0, Relaxed);
            self.number.store(self.number.load(Relaxed) + 1, Relaxed);
        }
    }

    /// Whether a request that finds its link's queue empty should leave at once.
    fn is_lone(&self, links_burst: &mut u64) -> bool {
        let now = self.origin.elapsed().as_nanos() as u64;
        if now.saturating_sub(self.latest.load(Relaxed)) > PAUSE.as_nanos() as u64 {
            self.begin();
        }
        self.latest.store(now, Relaxed);
        let (number, lone) = (self.number.load(Relaxed), self.lone.load(Relaxed));
        let is_lone = lone < LONE_REQUESTS && std::mem::replace(links_burst, number) != number;
        self.lone.store(lone + u64::from(is_lone), Relaxed);
        is_lone
    }
}

impl Tcp {
    /// Queues what `fill` writes, which a quiet must then complete, and sends it now or soon.
    #[inline(always)]
    pub(super) fn post(&self, pe: usize, fill: impl FnOnce(&mut Outbox)) {
        let link = self.link(pe);
        let mut out = self.room(link);
        let first = out.queue.is_empty();
        out.unconfirmed = true;
        out.writes[0] = out.writes[0].wrapping_add(1);
        fill(&mut out);
        if first || out.queue.copied() >= BATCH || out.queue.has_loans() || !(out.in_busy && out.in_batched) {
            self.send_now_or_soon(link, &mut out, first);
        }
    }

    fn send_now_or_soon(&self, link: &Link, out: &mut Outbox, first: bool) {
        self.list_as_busy(link, out);
        if out.queue.copied() < BATCH && !out.queue.has_loans() && !(first && self.bursts.is_lone(&mut out.burst)) {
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
        self.bursts.begin();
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
            lock(&self.batched).push(link.pe);
            self.pacer.batch_started();
        }
    }

    #[inline]
    pub(super) fn send_batches(&self) {
        if self.pacer.take_batched() {
            let mut next = lock(&self.batched).pop();
            while let Some(pe) = next {
                let link = self.link(pe);
                let mut out = lock(&link.outbox);
                out.in_batched = false;
                self.send_now(link, &mut out);
                next = lock(&self.batched).pop();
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
