//! Turns each operation into frames.

use std::time::Duration;

use oxshmem_bootstrap::Bootstrap;

use super::Tcp;
use super::link::Outbox;
use super::queue::MAX_COPIED;
use super::receive::Landing;
use super::send::Urgency;
use crate::error::Result;
use crate::mem::{Atomic, Strides};
use crate::net::courier::{Countdown, Courier, Mailbox, Token, lock};
use crate::net::frame::{Awaited, Blocks, Frame, LONGEST_LETTER, MAX_DATA, MAX_WHOLE};
use crate::net::progress::Engine;
use crate::net::{Completion, Remote, Transport};
use crate::segment::Place;

/// Data that its owner wants back is copied if it is no longer than this, which is cheaper than a system call of its own.
const MAX_BUFFERED: usize = (16 << 10) + 512;

/// The start and length of each frame's share of `len` bytes.
fn shares(len: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..len).step_by(MAX_DATA).map(move |start| (start, MAX_DATA.min(len - start)))
}

impl Tcp {
    /// Queues a put, and in the same batch the update of its signal, if it has one.
    #[inline(always)]
    unsafe fn put_then(
        &self,
        dest: Remote,
        source: *const u8,
        len: usize,
        completion: Completion,
        signal: Option<Frame>,
    ) {
        let urgency = if signal.is_some() { Urgency::Signal } else { Urgency::Plain };
        let sign = |out: &mut Outbox| signal.into_iter().for_each(|signal| out.queue.push(signal));
        if len <= MAX_COPIED || len <= MAX_BUFFERED && completion == Completion::Blocking {
            return self.post(dest.pe, urgency, |out| {
                out.queue.push(Frame::Put { place: dest.place, len });
                // SAFETY: the caller's.
                unsafe { out.queue.copy(source, len) };
                sign(out);
            });
        }
        let (sending, blocking) = (Countdown::default(), completion == Completion::Blocking);
        for (start, share) in shares(len) {
            self.post(dest.pe, if blocking { Urgency::Now } else { urgency }, |out| {
                out.queue.push(Frame::Put { place: dest.offset(start as isize).place, len: share });
                // SAFETY: the source stays until the wait below or, without a token, until a quiet, whose reply comes
                // after these bytes have gone.
                unsafe { out.queue.lend(source.add(start), share, blocking.then(|| sending.token())) };
                if start + share == len {
                    sign(out);
                }
            });
        }
        self.drive_until(|| sending.is_over());
    }

    fn fetch(&self, pe: usize, frame: Frame, awaited: Awaited, completion: Completion) {
        match completion {
            Completion::Blocking => self.ask(pe, frame, awaited),
            Completion::NonBlocking => self.post(pe, Urgency::Plain, |out| _ = out.ask(frame, awaited)),
        }
    }
}

/// Blocking for the last of `count` requests, which has the reply that confirms all of them.
fn last_blocks(index: usize, count: usize) -> Completion {
    if index + 1 == count { Completion::Blocking } else { Completion::NonBlocking }
}

fn update(place: Place, atomic: Atomic) -> Frame {
    Frame::Atomic { place, atomic, fetch: false }
}

impl Transport for Tcp {
    unsafe fn put(&self, dest: Remote, source: *const u8, len: usize, completion: Completion) -> Result<()> {
        // SAFETY: the caller's.
        unsafe { self.put_then(dest, source, len, completion, None) };
        Ok(())
    }

    unsafe fn put_signal(
        &self,
        dest: Remote,
        source: *const u8,
        len: usize,
        (signal, atomic): (Place, Atomic),
        completion: Completion,
    ) -> Result<()> {
        // SAFETY: the caller's.
        unsafe { self.put_then(dest, source, len, completion, Some(update(signal, atomic))) };
        Ok(())
    }

    unsafe fn get(&self, dest: *mut u8, source: Remote, len: usize, completion: Completion) -> Result<()> {
        for (start, share) in shares(len) {
            let frame = Frame::Get { place: source.offset(start as isize).place, len: share };
            self.fetch(source.pe, frame, Awaited::Bytes { dest: dest as usize + start, len: share }, completion);
        }
        Ok(())
    }

    unsafe fn put_strided(&self, dest: Remote, source: *const u8, strides: &Strides) -> Result<()> {
        if strides.block > MAX_COPIED {
            return (0..strides.count as isize).try_for_each(|index| {
                let (dest, source) =
                    (dest.offset(index * strides.dest), source.wrapping_offset(index * strides.source));
                // SAFETY: one of the caller's blocks.
                unsafe { self.put(dest, source, strides.block, Completion::Blocking) }
            });
        }
        for (first, blocks) in Blocks::shares(strides, strides.dest, MAX_WHOLE) {
            self.post(dest.pe, Urgency::Plain, |out| {
                out.queue.push(Frame::PutStrided { place: dest.offset(first * strides.dest).place, blocks });
                // SAFETY: some of the caller's blocks.
                unsafe {
                    out.queue.pack(source.offset(first * strides.source), Blocks { stride: strides.source, ..blocks })
                };
            });
        }
        Ok(())
    }

    unsafe fn get_strided(&self, dest: *mut u8, source: Remote, strides: &Strides) -> Result<()> {
        if strides.block > MAX_COPIED {
            return (0..strides.count).try_for_each(|index| {
                let (completion, index) = (last_blocks(index, strides.count), index as isize);
                let (dest, source) =
                    (dest.wrapping_offset(index * strides.dest), source.offset(index * strides.source));
                // SAFETY: one of the caller's blocks, which the last get waits for.
                unsafe { self.get(dest, source, strides.block, completion) }
            });
        }
        for (first, blocks) in Blocks::shares(strides, strides.source, MAX_WHOLE) {
            let frame = Frame::GetStrided { place: source.offset(first * strides.source).place, blocks };
            let dest = dest.wrapping_offset(first * strides.dest) as usize;
            let awaited = Awaited::Blocks { dest, blocks: Blocks { stride: strides.dest, ..blocks } };
            self.fetch(source.pe, frame, awaited, last_blocks(first as usize + blocks.count - 1, strides.count));
        }
        Ok(())
    }

    unsafe fn atomic(&self, word: Remote, atomic: Atomic, fetch: Option<(*mut u8, Completion)>) -> Result<()> {
        match fetch {
            None => self.post(word.pe, Urgency::Plain, |out| out.queue.push(update(word.place, atomic))),
            Some((dest, completion)) => {
                let frame = Frame::Atomic { place: word.place, atomic, fetch: true };
                self.fetch(
                    word.pe,
                    frame,
                    Awaited::Bytes { dest: dest as usize, len: atomic.width as usize },
                    completion,
                );
            }
        }
        Ok(())
    }

    fn fence(&self) -> Result<()> {
        self.cue_fence();
        Ok(())
    }

    fn quiet(&self) -> Result<()> {
        self.complete();
        Ok(())
    }

    fn progress(&self) -> Result<bool> {
        self.bursts.note_wait();
        Ok(self.drive())
    }

    fn nap(&self, longest: Duration) {
        self.block(longest, None);
    }
}

impl Courier for Tcp {
    fn mailbox(&self) -> &Mailbox {
        &self.mailbox
    }

    fn best_letter(&self) -> usize {
        LONGEST_LETTER
    }

    unsafe fn send_letter(&self, pe: usize, heading: &[u8], body: *const u8, len: usize, more: bool) {
        let link = self.link(pe);
        let mut out = self.room(link);
        out.queue.push(Frame::Letter { len: heading.len() + len });
        out.queue.push_bytes(heading);
        if len <= MAX_BUFFERED {
            // SAFETY: the caller's.
            unsafe { out.queue.copy(body, len) };
            return if more { self.send_soon(link, &mut out) } else { self.send_now(link, &mut out) };
        }
        let sending = Countdown::default();
        // SAFETY: the caller's, until the wait below. The peer reads a letter whether or not it is ready for it.
        unsafe { out.queue.lend(body, len, Some(sending.token())) };
        self.send_now(link, &mut out);
        drop(out);
        self.drive_until(|| sending.is_over());
    }

    unsafe fn expect_parcel(&self, pe: usize, ticket: u64, dest: *mut u8, len: usize, done: Token) {
        lock(&self.landings).insert((pe, ticket), Landing { dest: dest as usize, len, done });
    }

    unsafe fn send_parcel(&self, pe: usize, ticket: u64, source: *const u8, len: usize, done: Token) {
        let link = self.link(pe);
        let mut out = self.room(link);
        out.queue.push(Frame::Parcel { ticket, len });
        // SAFETY: the caller's.
        unsafe { out.queue.lend(source, len, Some(done)) };
        self.send_now(link, &mut out);
    }

    fn close(&self, _: &mut Bootstrap) -> Result<()> {
        self.stop();
        Ok(())
    }
}
