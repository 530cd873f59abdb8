//! Reads frames, and takes each to whoever it is for: the target, the thread that awaits a reply, or the mailbox.

use std::os::fd::AsFd;
use std::sync::atomic::Ordering;

use nix::sys::epoll::{EpollEvent, EpollFlags, EpollTimeout};

use super::Tcp;
use super::greeting::Greetings;
use super::link::{Interest, Link, OVERFLOW};
use crate::mem;
use crate::net::courier::{Token, lock, lock_if};
use crate::net::fault::Fault;
use crate::net::frame::{Awaited, Frame, LONGEST_HEAD, MAX_WHOLE};
use crate::net::spare;
use crate::net::target::Rest;

const BUFFER: usize = 2 * MAX_WHOLE + LONGEST_HEAD;
/// How much is read after a long payload. Another probably follows, and what is read of it here is copied twice.
const PEEK: usize = 512;
/// After this many short reads in a row from one peer, it becomes the favourite.
const STREAK: u32 = 16;
/// While there is a favourite, every this many polls ask epoll about the others.
const THOROUGH_EVERY: u32 = 16;

/// What the one thread that is receiving uses.
pub(super) struct Receiver {
    /// Shared by all links, which keep only the start of a frame that has not all come.
    buffer: Box<[u8]>,
    pub greetings: Greetings,
    polls: u32,
    latest_pe: usize,
    streak: u32,
}

impl Receiver {
    pub fn new() -> Self {
        Self { buffer: vec![0; BUFFER].into(), greetings: Greetings::default(), polls: 0, latest_pe: 0, streak: 0 }
    }
}

#[derive(Default)]
pub(super) struct Inbox {
    unfinished: Vec<u8>,
    sink: Option<Sink>,
    after_long_payload: bool,
}

/// Where the rest of a payload goes.
pub(super) struct Sink {
    dest: usize,
    left: usize,
    then: Then,
}

enum Then {
    Nothing,
    CountReply,
    Finish(Token),
    /// It fills the spare room of this letter, of that length.
    Deliver(Vec<u8>, usize),
}

/// Where a parcel is expected.
pub(super) struct Landing {
    pub dest: usize,
    pub len: usize,
    pub done: Token,
}

impl Tcp {
    #[inline]
    pub(super) fn receive(&self, thorough: bool) -> bool {
        let Some(mut receiver) = lock_if(thorough, &self.receiver) else { return false };
        let receiver = &mut *receiver;
        receiver.polls = receiver.polls.wrapping_add(1);
        if let Some(favourite) = self.favourite() {
            let served = self.read(receiver, favourite);
            if !thorough && !receiver.polls.is_multiple_of(THOROUGH_EVERY) {
                return served;
            }
            return self.ask_epoll(receiver) || served;
        }
        self.ask_epoll(receiver)
    }

    fn ask_epoll(&self, receiver: &mut Receiver) -> bool {
        let mut events = [EpollEvent::empty(); 32];
        let count = self.epoll.wait(&mut events, EpollTimeout::ZERO).unwrap_or(0);
        for event in &events[..count] {
            let Some(link) = self.links.get(event.data() as usize).and_then(|link| link.get()) else {
                self.greet(&mut receiver.greetings, event.data());
                continue;
            };
            if event.events() != EpollFlags::EPOLLOUT {
                self.read(receiver, link);
            }
            if event.events().contains(EpollFlags::EPOLLOUT) {
                self.resume(link, &mut lock(&link.outbox));
            }
        }
        count > 0
    }

    fn read(&self, receiver: &mut Receiver, link: &Link) -> bool {
        let Some(socket) = link.socket.get() else { return false };
        let inbox = &mut *lock(&link.inbox);
        let kept = inbox.unfinished.len();
        let room = if inbox.after_long_payload { PEEK } else { BUFFER - kept };
        let (dest, len) = match &inbox.sink {
            Some(sink) => (sink.dest as *mut u8, sink.left),
            None => (receiver.buffer[kept..].as_mut_ptr(), room),
        };
        // SAFETY: a sink has been checked, and the buffer has that room.
        let count = match unsafe { oxshmem_sys::tcp::receive(socket.as_fd(), dest, len) } {
            Ok(Some(count)) => count,
            Ok(None) => return false,
            Err(cause) => {
                self.broken(link, &mut lock(&link.outbox), cause);
                return false;
            }
        };
        self.count_streak(receiver, link);
        inbox.after_long_payload = inbox.sink.is_some();
        if let Some(sink) = inbox.sink.take() {
            inbox.sink = self.advance_sink(link, sink, count);
            return true;
        }
        receiver.buffer[..kept].copy_from_slice(&inbox.unfinished);
        match self.consume(link, &mut inbox.sink, &receiver.buffer[..kept + count]) {
            Ok(unfinished) => unfinished.clone_into(&mut inbox.unfinished),
            Err(what) => self.fail(Fault::Refused { pe: link.pe, what }),
        }
        true
    }

    /// There is no favourite when PEs share cores, since each poll may be this thread's last for a while.
    fn count_streak(&self, receiver: &mut Receiver, link: &Link) {
        let change = |link: &Link, from, to| {
            let mut out = lock(&link.outbox);
            if out.interest == from {
                self.set_interest(link, &mut out, to);
            }
        };
        let broken = std::mem::replace(&mut receiver.latest_pe, link.pe) != link.pe || crate::wait::crowded();
        receiver.streak = if broken { 0 } else { receiver.streak.wrapping_add(1) };
        match self.favourite() {
            Some(favourite) if broken => change(favourite, Interest::Favourite, Interest::Read),
            None if receiver.streak >= STREAK => change(link, Interest::Read, Interest::Favourite),
            _ => {}
        }
    }

    /// Carries out the frames in `bytes`, and returns the start of one that must wait for more.
    pub(super) fn consume<'a>(
        &self,
        link: &Link,
        sink: &mut Option<Sink>,
        mut bytes: &'a [u8],
    ) -> Result<&'a [u8], String> {
        let mut replied = false;
        while let Some((frame, rest)) = Frame::decode(bytes)? {
            let len = frame.payload();
            if rest.len() < len && len <= MAX_WHOLE {
                break;
            }
            let payload;
            (payload, bytes) = rest.split_at(len.min(rest.len()));
            if let Some(new) = self.carry_out(link, frame, payload, &mut replied)? {
                // SAFETY: a sink has room for its frame's payload.
                unsafe { mem::copy(new.dest as *mut u8, payload.as_ptr(), payload.len()) };
                *sink = self.advance_sink(link, new, payload.len());
            }
        }
        if replied {
            self.send_now(link, &mut lock(&link.outbox));
        }
        Ok(bytes)
    }

    /// Returns where the payload goes, unless it has been used.
    #[inline(always)]
    fn carry_out(&self, link: &Link, frame: Frame, payload: &[u8], replied: &mut bool) -> Result<Option<Sink>, String> {
        let sink = |dest, left, then| Ok(Some(Sink { dest, left, then }));
        match frame {
            Frame::Reply { len } => match lock(&link.outbox).next_awaited().filter(|awaited| awaited.len() == len) {
                Some(Awaited::Bytes { dest, .. }) => sink(dest, len, Then::CountReply),
                Some(blocks) => {
                    // SAFETY: the caller of the get lent these blocks.
                    unsafe { blocks.fill(payload) };
                    link.count_reply();
                    Ok(None)
                }
                None => Err("a reply that was not asked for".into()),
            },
            Frame::Letter { len } => {
                let mut letter = spare::take(len);
                sink(letter.as_mut_ptr() as usize, len, Then::Deliver(letter, len))
            }
            Frame::Parcel { ticket, len } => match lock(&self.landings).remove(&(link.pe, ticket)) {
                Some(landing) if landing.len == len => sink(landing.dest, len, Then::Finish(landing.done)),
                _ => Err("data for a collective that did not ask for it".into()),
            },
            Frame::Bye => {
                link.ended.store(true, Ordering::Relaxed);
                Ok(None)
            }
            request => match self.setup.serve(request, payload)? {
                Rest::Nothing => Ok(None),
                Rest::Store(dest) if payload.len() < request.payload() => {
                    sink(dest as usize, request.payload(), Then::Nothing)
                }
                Rest::Store(dest) => {
                    // SAFETY: the payload's place is within a segment.
                    unsafe { mem::copy(dest, payload.as_ptr(), payload.len()) };
                    Ok(None)
                }
                Rest::Answer(answer) => {
                    let queue = &mut lock(&link.outbox).queue;
                    if queue.copied() > OVERFLOW {
                        return Err("more requests than it has read replies".into());
                    }
                    queue.reply(answer);
                    *replied = true;
                    Ok(None)
                }
            },
        }
    }

    /// Notes that `count` more bytes are in place, and returns what is left.
    #[inline(always)]
    fn advance_sink(&self, link: &Link, sink: Sink, count: usize) -> Option<Sink> {
        if count < sink.left {
            return Some(Sink { dest: sink.dest + count, left: sink.left - count, ..sink });
        }
        match sink.then {
            Then::Nothing => {}
            Then::CountReply => link.count_reply(),
            Then::Finish(done) => done.finish(),
            Then::Deliver(mut letter, len) => {
                // SAFETY: the sink has filled that many bytes.
                unsafe { letter.set_len(len) };
                self.mailbox.deliver(link.pe, letter);
            }
        }
        None
    }
}
