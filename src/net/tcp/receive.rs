//! Reads frames and carries them out. Nothing that a peer names is touched before it is found to be within bounds.

use std::os::fd::AsFd;
use std::sync::atomic::{Ordering, fence};

use nix::sys::epoll::{EpollEvent, EpollFlags, EpollTimeout};

use super::Tcp;
use super::frame::{Blocks, Frame, LONGEST_HEAD, MAX_WHOLE};
use super::greeting::Greetings;
use super::link::{Awaited, Interest, Link, OVERFLOW};
use super::queue::Queue;
use crate::mem;
use crate::net::courier::{Token, lock, lock_if};
use crate::net::fault::Fault;
use crate::segment::Place;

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
        self.count_streak(receiver, link, inbox.sink.is_some());
        inbox.after_long_payload = inbox.sink.is_some();
        if let Some(sink) = inbox.sink.take() {
            inbox.sink = sink.advance(count, link);
            return true;
        }
        receiver.buffer[..kept].copy_from_slice(&inbox.unfinished);
        match self.consume(link, &mut inbox.sink, &receiver.buffer[..kept + count]) {
            Ok(unfinished) => unfinished.clone_into(&mut inbox.unfinished),
            Err(what) => self.fail(Fault::Refused { pe: link.pe, what }),
        }
        true
    }

    /// Reading a socket holds up the kernel's delivery to it, so a peer that sends long payloads is left to epoll. So is
    /// everyone when PEs share cores, since each poll may be this thread's last for a while.
    fn count_streak(&self, receiver: &mut Receiver, link: &Link, long: bool) {
        let change = |link: &Link, from, to| {
            let mut out = lock(&link.outbox);
            if out.interest == from {
                self.set_interest(link, &mut out, to);
            }
        };
        let broken = std::mem::replace(&mut receiver.latest_pe, link.pe) != link.pe || long || crate::wait::crowded();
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
            // Release: a fence at the origin costs nothing because every frame is ordered after those before it. Pairs
            // with the Acquire of whichever thread here waits for what this frame writes.
            fence(Ordering::Release);
            if let Some(new) = self.carry_out(link, frame, payload, &mut replied)? {
                // SAFETY: a sink has room for its frame's payload.
                unsafe { mem::copy(new.dest as *mut u8, payload.as_ptr(), payload.len()) };
                *sink = new.advance(payload.len(), link);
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
        let mut reply = |len, fill: &dyn Fn(&mut Queue)| {
            let queue = &mut lock(&link.outbox).queue;
            if queue.copied() > OVERFLOW {
                return Err("more requests than it has read replies".to_string());
            }
            // Acquire: pairs with the fence or barrier after which the origin may read what was written here.
            fence(Ordering::Acquire);
            queue.push(Frame::Reply { len });
            fill(queue);
            *replied = true;
            Ok(None)
        };
        match frame {
            Frame::Put { place, len } => sink(self.find(place, 0, len)? as usize, len, Then::Nothing),
            Frame::Get { place, len } => {
                let source = self.find(place, 0, len)?;
                // SAFETY: within a segment, and segments stay mapped until the transport has closed.
                reply(len, &|queue| unsafe { queue.payload(source, len, || None) })
            }
            Frame::PutStrided { place, blocks } => {
                // SAFETY: the blocks are within a segment, and the payload holds them all.
                unsafe { blocks.unpacking().copy(self.find_blocks(place, blocks)?, payload.as_ptr()) };
                Ok(None)
            }
            Frame::GetStrided { place, blocks } => {
                let source = self.find_blocks(place, blocks)?;
                // SAFETY: the blocks are within a segment.
                reply(blocks.len(), &|queue| unsafe { queue.pack(source, blocks.packing()) })
            }
            Frame::Atomic { place, atomic, fetch } => {
                let len = atomic.width as usize;
                let word = self.find(place, 0, len)?;
                if !(word as usize).is_multiple_of(len) {
                    return Err("an atomic operation on a word that is not aligned".into());
                }
                let mut old = [0; 8];
                // SAFETY: the word is aligned and within a segment, and `old` is as wide as any.
                unsafe { atomic.width.write(old.as_mut_ptr(), atomic.apply(word)) };
                if fetch { reply(len, &|queue| queue.push_bytes(&old[..len])) } else { Ok(None) }
            }
            Frame::Sync => reply(0, &|_| ()),
            Frame::Reply { len } => match lock(&link.outbox).next_awaited().filter(|awaited| awaited.len() == len) {
                Some(Awaited::Bytes { dest, .. }) => sink(dest, len, Then::CountReply),
                Some(Awaited::Blocks { dest, unpacking }) => {
                    // SAFETY: the caller of the get lent these blocks, and a reply this short has come whole.
                    unsafe { unpacking.copy(dest as *mut u8, payload.as_ptr()) };
                    link.count_reply();
                    Ok(None)
                }
                None => Err("a reply that was not asked for".into()),
            },
            Frame::Letter { .. } => {
                self.mailbox.deliver(link.pe, payload);
                Ok(None)
            }
            Frame::Parcel { ticket, len } => match lock(&self.landings).remove(&(link.pe, ticket)) {
                Some(landing) if landing.len == len => sink(landing.dest, len, Then::Finish(landing.done)),
                _ => Err("data for a collective that did not ask for it".into()),
            },
            Frame::Bye => {
                link.ended.store(true, Ordering::Relaxed);
                Ok(None)
            }
        }
    }

    /// The address of `place`, if the `len` bytes that begin `before` bytes earlier are all in its segment.
    #[inline(always)]
    fn find(&self, place: Place, before: usize, len: usize) -> Result<*mut u8, String> {
        let segment = (self.setup.memory)(place.segment);
        match place.offset.checked_sub(before).and_then(|start| start.checked_add(len)) {
            Some(end) if end <= segment.len() => Ok((segment.start + place.offset) as *mut u8),
            _ => Err(out_of_bounds(place, len, segment.len())),
        }
    }

    fn find_blocks(&self, place: Place, blocks: Blocks) -> Result<*mut u8, String> {
        let span = blocks.packing().span(blocks.stride).map_err(|_| "a strided request whose size overflows")?;
        self.find(place, span.start.unsigned_abs(), span.len())
    }
}

#[cold]
fn out_of_bounds(place: Place, len: usize, size: usize) -> String {
    format!("a request for {len} bytes at offset {} of {}, which has {size} here", place.offset, place.segment.name())
}

impl Sink {
    /// Notes that `count` more bytes are in place, and returns what is left.
    #[inline(always)]
    fn advance(self, count: usize, link: &Link) -> Option<Self> {
        if count < self.left {
            return Some(Self { dest: self.dest + count, left: self.left - count, ..self });
        }
        match self.then {
            Then::Nothing => {}
            Then::CountReply => link.count_reply(),
            Then::Finish(done) => done.finish(),
        }
        None
    }
}
