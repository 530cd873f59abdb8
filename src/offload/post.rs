//! What the PEs' offload threads say to each other, and the pinned memory in which batches travel.
//!
//! 1. The origin sends [`Subject::Batch`].
//! 2. If the bulk is not enclosed, the target finds room and answers [`Subject::Ready`], and the origin sends a parcel.
//! 3. The target carries the batch out, and answers [`Subject::Done`]; or with a parcel, if the reply is long.

use std::cell::RefCell;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use oxshmem_sys::gpu::{self, Context, Pinned};

use super::Map;
use super::batch::{Layout, MAX_HEAD, MAX_LEN};
use crate::mem::Allocator;
use crate::net::{Countdown, Courier, Letter, MAX_LETTER, Token};

/// Collectives' letters begin with their team's id, and the offload threads' with this.
const PREFIX: [u8; 8] = *b"offload1";
/// The most that travels in a letter.
const MAX_ENCLOSED: usize = MAX_LETTER - size_of::<Heading>();
const _: () = assert!(MAX_HEAD <= MAX_ENCLOSED);

/// An arena is handed out in multiples of this.
pub(super) const GRAIN: usize = 1 << 10;
/// The most room that the batches of one ring hold at their origin: enough for four stages of a long transfer.
pub(super) const SHARE: usize = 4 * MAX_LEN.next_multiple_of(GRAIN);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Subject {
    Batch,
    Ready,
    Done,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Heading {
    prefix: [u8; 8],
    subject: u64,
    /// The batch's number among all of its origin's.
    pub serial: u64,
    /// The origin's ring. The batches of different rings are not ordered.
    pub ring: u64,
    /// Its number among that ring's for this target. Letters may pass each other.
    pub turn: u64,
    /// For the parcel that this letter asks for.
    pub ticket: u64,
    pub layout: Layout,
}

impl Heading {
    pub fn new(serial: u64, ring: usize, turn: u64, layout: Layout) -> Self {
        Self { prefix: PREFIX, subject: Subject::Batch as u64, serial, ring: ring as u64, turn, ticket: 0, layout }
    }

    pub fn about(self, subject: Subject) -> Self {
        Self { subject: subject as u64, ..self }
    }

    pub fn encloses_bulk(&self) -> bool {
        self.layout.bulk().end <= MAX_ENCLOSED
    }

    pub fn encloses_reply(&self) -> bool {
        self.layout.reply().len() <= MAX_ENCLOSED
    }
}

/// A letter from another offload thread, or from this one.
pub(super) struct Message {
    pub from: usize,
    pub subject: Subject,
    pub heading: Heading,
    bytes: Vec<u8>,
}

impl Message {
    pub fn open(Letter { from, bytes }: Letter) -> Option<Self> {
        let heading: Heading = bytemuck::pod_read_unaligned(bytes.get(..size_of::<Heading>())?);
        let subject = *[Subject::Batch, Subject::Ready, Subject::Done].get(heading.subject as usize)?;
        Some(Self { from, subject, heading, bytes })
    }

    pub fn body(&self) -> &[u8] {
        &self.bytes[size_of::<Heading>()..]
    }
}

/// The network, and a way from this PE to itself, which its own atomics take.
pub(super) struct Post<'a> {
    courier: &'a dyn Courier,
    me: usize,
    /// Where the parcels that this PE expects of itself go.
    own_parcels: RefCell<Map<u64, (usize, Token)>>,
}

impl<'a> Post<'a> {
    pub fn new(courier: &'a dyn Courier, me: usize) -> Self {
        Self { courier, me, own_parcels: RefCell::default() }
    }

    pub fn is_own(&self, pe: usize) -> bool {
        pe == self.me
    }

    /// `seen` is the caller's note of when it last looked.
    pub fn take_letters(&self, seen: &mut usize, letters: &mut Vec<Letter>) {
        self.courier.mailbox().take(&PREFIX, seen, letters);
    }

    /// `more` says that another to the same PE follows at once.
    pub fn send_letter(&self, pe: usize, heading: &Heading, body: &[u8], more: bool) {
        let heading = bytemuck::bytes_of(heading);
        self.courier.mailbox().count(pe, |traffic| traffic.sent += 1);
        if pe == self.me {
            return self.courier.mailbox().deliver(pe, [heading, body].concat());
        }
        // SAFETY: `body` is a slice.
        unsafe { self.courier.send_letter(pe, heading, body.as_ptr(), body.len(), more) }
    }

    /// Makes ready for `part` of `room` to come from `pe`, and returns the ticket that `pe` needs.
    pub fn expect_parcel(&self, pe: usize, room: &Room, part: Range<usize>) -> u64 {
        let ticket = self.courier.mailbox().tickets(1);
        // SAFETY: the part is within the room, which is not given back until its countdown is over.
        unsafe {
            let (dest, done) = (room.address(&part), room.parcels.token());
            match pe == self.me {
                true => _ = self.own_parcels.borrow_mut().insert(ticket, (dest, done)),
                false => self.courier.expect_parcel(pe, ticket, dest as *mut u8, part.len(), done),
            }
        }
        ticket
    }

    pub fn send_parcel(&self, pe: usize, ticket: u64, room: &Room, part: Range<usize>) {
        let source = room.address(&part) as *const u8;
        // SAFETY: as above; a parcel of this PE's own has the same layout at both ends.
        unsafe {
            if pe != self.me {
                return self.courier.send_parcel(pe, ticket, source, part.len(), room.parcels.token());
            }
            let (dest, done) = self.own_parcels.borrow_mut().remove(&ticket).expect("this PE gave out the ticket");
            (dest as *mut u8).copy_from(source, part.len());
            done.finish();
        }
    }
}

/// Pinned memory for the batches of one role. An origin and a target that shared it could wait for each other's room.
pub(super) struct Arena {
    memory: Pinned,
    allocator: Allocator,
}

/// One batch's part of an arena.
pub(super) struct Room {
    start: usize,
    /// Its offsets in the arena.
    pub block: Range<usize>,
    parcels: Box<Countdown>,
}

impl Arena {
    pub fn new(context: Context, node: Option<usize>, len: usize) -> gpu::Result<Self> {
        Ok(Self { memory: Pinned::new(context, len, node)?, allocator: Allocator::new(len) })
    }

    pub fn on_device(&self) -> usize {
        self.memory.on_device()
    }

    pub fn take(&mut self, layout: Layout) -> Option<Room> {
        let block = self.allocator.allocate(layout.reply().end.next_multiple_of(GRAIN), GRAIN)?;
        Some(Room { start: self.memory.as_ptr() as usize + block.start, block, parcels: Box::default() })
    }

    pub fn give_back(&mut self, room: Room) {
        assert!(room.is_settled());
        self.allocator.truncate(room.block, 0);
    }
}

impl Room {
    /// Whether all of its parcels have come or gone.
    pub fn is_settled(&self) -> bool {
        self.parcels.is_over()
    }

    /// The host's address of `part`.
    pub fn address(&self, part: &Range<usize>) -> usize {
        assert!(part.start <= part.end && part.end <= self.block.len());
        self.start + part.start
    }

    /// # Safety
    /// Neither the GPU nor the network is using `part`.
    pub unsafe fn bytes(&mut self, part: Range<usize>) -> &mut [u8] {
        // SAFETY: the part is within this room, and the arena outlives its rooms.
        unsafe { std::slice::from_raw_parts_mut(self.address(&part) as *mut u8, part.len()) }
    }
}
