//! A batch's life at its origin: it gathers requests, gets its bulk from the GPU, is sent, and has its reply delivered.
//!
//! A batch holds the requests of one ring, and rings take turns for room. So no ring waits for another's backlog.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use oxshmem_sys::gpu::{self, Context, Event, OwnedStream, Transfer};

use super::batch::Batch;
use super::post::{Arena, Heading, Message, Post, Room, SHARE, Subject};
use super::request::{Access, Action, Local, Request};
use super::{Fault, Map};

/// While a path has this many batches unanswered, its next one waits until it is full. So a lone request leaves at
/// once, and batches grow with the load.
const EAGER: usize = 3;

/// Fetched data shorter than this goes to the agent, in pieces that suit a head. The driver's short copies to the GPU
/// can wait for a time slice, and the agent has quicker ways.
const SHORT: usize = 64 << 10;
const SHORT_PIECE: usize = 4 << 10;

/// A ring whose target has stopped answering leaves the others room for long transfers.
const ARENA: usize = SHARE + SHARE / 2;

/// The way from one ring to one PE.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Path {
    ring: usize,
    pe: usize,
}

pub(super) struct Origin {
    me: usize,
    /// The address of the GPU heap.
    heap: usize,
    context: Context,
    // Before the arena, which its copies use.
    stream: OwnedStream,
    spare_events: Vec<Event>,
    arena: Arena,
    spare_batches: Vec<Batch>,
    /// The number of batches begun, and so the next one's serial number.
    begun: u64,
    /// By ring.
    backlogs: Vec<Backlog>,
    paths: Map<Path, Traffic>,
    /// The batches that take requests, each with its serial number.
    open: Vec<(Path, u64, Batch)>,
    /// The rings that have closed batches, in the order in which they are offered room.
    line: VecDeque<usize>,
    /// The batches that have room, by serial number.
    flights: BTreeMap<u64, Flight>,
    /// The flights whose copies are queued on the stream, in its order.
    copying: VecDeque<(u64, Event)>,
    /// The batches whose replies this PE has sent on to itself, each with the last batch that carries some.
    forwarded: Vec<(u64, u64)>,
}

/// The batches of one ring that are not complete.
#[derive(Default)]
struct Backlog {
    incomplete: BTreeSet<u64>,
    /// Those that wait for room.
    closed: VecDeque<(Path, u64, Batch)>,
    /// The bytes of room that the others have.
    held: usize,
}

#[derive(Default)]
struct Traffic {
    /// Where in `open` its batch is.
    open: Option<usize>,
    turns: u64,
    /// How many of its batches are closed and not complete.
    unanswered: usize,
}

struct Flight {
    path: Path,
    batch: Batch,
    heading: Heading,
    room: Room,
    stage: Stage,
    /// The target's ticket for the bulk, from when it has come until it is used.
    ticket: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    /// The GPU is filling the bulk.
    Gathering,
    /// The bulk waits for its ticket.
    Gathered,
    Sent,
    /// The reply is in its room, or is coming as a parcel.
    Answered,
    /// The GPU is emptying the reply.
    Delivering,
    Delivered,
}

impl Origin {
    pub fn new(context: Context, node: Option<usize>, me: usize, heap: usize, rings: usize) -> gpu::Result<Self> {
        let (spare_events, spare_batches, paths, open, line, flights, copying, forwarded) = Default::default();
        let (stream, arena) = (OwnedStream::urgent(context)?, Arena::new(context, node, ARENA)?);
        let backlogs = std::iter::repeat_with(Backlog::default).take(rings).collect();
        #[rustfmt::skip]
        return Ok(Self {
            me, heap, context, stream, spare_events, arena, spare_batches, begun: 0, backlogs, paths, open, line,
            flights, copying, forwarded,
        });
    }

    /// Whether it has room for more of `ring`'s requests.
    pub fn has_room(&self, ring: usize) -> bool {
        self.backlogs[ring].closed.is_empty()
    }

    pub fn is_idle(&self) -> bool {
        self.open.is_empty() && self.line.is_empty() && self.flights.is_empty()
    }

    /// Whether it has requests for `pe` that have not left yet.
    pub fn has_requests_for(&self, pe: usize) -> bool {
        self.open.iter().any(|(path, ..)| path.pe == pe)
    }

    /// Whether it has any to which `pe` has not answered.
    pub fn awaits(&self, pe: usize) -> bool {
        self.flights.values().any(|flight| flight.path.pe == pe && flight.stage < Stage::Answered)
    }

    /// All of `ring`'s batches with lower serial numbers than this are complete.
    pub fn complete(&self, ring: usize) -> u64 {
        self.backlogs[ring].incomplete.first().copied().unwrap_or(self.begun)
    }

    /// Adds a request of `ring` to the batches, and returns how many have been begun.
    #[inline(always)]
    pub fn take(&mut self, ring: usize, request: Request) -> u64 {
        let mut rest = match request {
            Request::Access(access) => Some(access),
            Request::Fence => {
                self.open.iter_mut().filter(|(path, ..)| path.ring == ring).for_each(|(.., batch)| batch.fence());
                None
            }
        };
        while let Some(access) = rest {
            let path = Path { ring, pe: access.pe };
            // Requests come in runs, and the look-up would be much of the cost of each.
            let is_latest = self.open.last().is_some_and(|(latest, ..)| *latest == path);
            let index = if is_latest { self.open.len() - 1 } else { self.open_batch(path) };
            rest = self.open[index].2.push(access).inspect(|_| self.close(index));
        }
        self.begun
    }

    /// Where in `open` the batch of `path` is, which is begun if need be.
    fn open_batch(&mut self, path: Path) -> usize {
        *self.paths.entry(path).or_default().open.get_or_insert_with(|| {
            self.open.push((path, self.begun, self.spare_batches.pop().unwrap_or_default()));
            self.backlogs[path.ring].incomplete.insert(self.begun);
            self.begun += 1;
            self.open.len() - 1
        })
    }

    fn close(&mut self, index: usize) {
        let closed @ (path, ..) = self.open.swap_remove(index);
        if self.has_room(path.ring) {
            self.line.push_back(path.ring);
        }
        self.backlogs[path.ring].closed.push_back(closed);
        self.traffic(path).unanswered += 1;
        self.traffic(path).open = None;
        if let Some(&(moved, ..)) = self.open.get(index) {
            self.traffic(moved).open = Some(index);
        }
    }

    fn traffic(&mut self, path: Path) -> &mut Traffic {
        self.paths.entry(path).or_default()
    }

    /// Takes a target's answer.
    pub fn hear(&mut self, message: &Message) -> Result<(), Fault> {
        let refuse = || Fault::Peer { pe: message.from, what: "an answer that was not asked for" };
        let flight = self.flights.get_mut(&message.heading.serial).filter(|flight| flight.path.pe == message.from);
        let Flight { heading, room, stage, ticket, .. } = flight.ok_or_else(refuse)?;
        match (message.subject, *stage) {
            (Subject::Ready, Stage::Gathering | Stage::Gathered) => *ticket = Some(message.heading.ticket),
            (Subject::Done, Stage::Sent) if message.body().len() == heading.layout.reply().len() => {
                // SAFETY: the reply is not coming as a parcel, or the stage would be past this one.
                unsafe { room.bytes(heading.layout.reply()) }.copy_from_slice(message.body());
                *stage = Stage::Answered;
            }
            _ => return Err(refuse()),
        }
        Ok(())
    }

    /// Moves every batch on as far as it can go, and says whether any moved.
    pub fn advance(&mut self, post: &Post) -> gpu::Result<bool> {
        let mut moved = false;
        while let Some((serial, event)) = self.copying.front()
            && event.is_complete()?
        {
            let flight = self.flights.get_mut(serial).expect("a flight outlasts its copies");
            match flight.stage {
                Stage::Gathering => flight.gathered(post),
                _ => flight.stage = Stage::Delivered,
            }
            self.spare_events.extend(self.copying.pop_front().map(|(_, event)| event));
            moved = true;
        }

        let is_due = |flight: &Flight| match flight.stage {
            Stage::Gathered => flight.ticket.is_some(),
            Stage::Answered | Stage::Delivered => flight.room.is_settled(),
            _ => false,
        };
        let mut from = 0;
        while let Some((&serial, flight)) = self.flights.range_mut(from..).find(|(_, flight)| is_due(flight)) {
            match (flight.stage, flight.ticket.take()) {
                (Stage::Gathered, Some(ticket)) => {
                    post.send_parcel(flight.path.pe, ticket, &flight.room, flight.heading.layout.bulk());
                    flight.sent();
                }
                (Stage::Answered, _) => self.deliver(serial)?,
                _ => self.finish(serial),
            }
            (from, moved) = (serial, true);
        }

        for index in (0..self.open.len()).rev() {
            if self.traffic(self.open[index].0).unanswered < EAGER {
                self.close(index);
            }
        }
        let mut place = 0;
        while let Some(&ring) = self.line.get(place) {
            let Backlog { closed, held, .. } = &mut self.backlogs[ring];
            let layout = Some(closed[0].2.layout()).filter(|layout| *held + layout.reply().end <= SHARE);
            let Some(room) = layout.and_then(|layout| self.arena.take(layout)) else {
                place += 1;
                continue;
            };
            let (path, serial, batch) = closed.pop_front().expect("a ring in line has a batch");
            *held += room.block.len();
            self.line.remove(place);
            self.line.extend((!closed.is_empty()).then_some(ring));
            self.start(post, path, serial, batch, room)?;
            moved = true;
        }
        Ok(moved)
    }

    fn start(&mut self, post: &Post, path: Path, serial: u64, mut batch: Batch, mut room: Room) -> gpu::Result<()> {
        let (Path { ring, pe }, layout, traffic) = (path, batch.layout(), self.traffic(path));
        let (mut heading, head) = (Heading::new(serial, ring, traffic.turns, layout), 0..layout.bulk().start);
        traffic.turns += 1;
        // SAFETY: the room is fresh.
        batch.write_head(unsafe { room.bytes(head.clone()) });
        if !heading.encloses_reply() {
            heading.ticket = post.expect_parcel(pe, &room, layout.reply());
        }
        let mut copies = Vec::new();
        for (part, source) in batch.sources() {
            let (dest, len) = (room.address(&part), part.len());
            match source {
                // SAFETY: the room is fresh, and the source stays until its request is complete.
                Local::Host(source) => unsafe { crate::mem::copy(dest as *mut u8, source as *const u8, len) },
                Local::Device(source) => copies.push(Transfer { dest, source, len }),
            }
        }
        // SAFETY: the room stays until the copies are complete, and so do the sources.
        let copies = unsafe { self.copy(serial, copies) }?;
        if !heading.encloses_bulk() {
            // The target finds room while the GPU copies.
            // SAFETY: the copies are into the bulk.
            post.send_letter(pe, &heading, unsafe { room.bytes(head) }, false);
        }
        let mut flight = Flight { path, batch, heading, room, stage: Stage::Gathering, ticket: None };
        if !copies {
            flight.gathered(post)
        }
        self.flights.insert(serial, flight);
        Ok(())
    }

    fn deliver(&mut self, serial: u64) -> gpu::Result<()> {
        let mut flight = self.flights.remove(&serial).expect("the caller found it");
        let (home, mut copies, mut forwards) = (Path { pe: self.me, ..flight.path }, Vec::new(), false);
        for (part, dest) in flight.batch.fetches() {
            // SAFETY: the reply has come, and stays until the copies are complete. The decoder checked `dest`.
            unsafe {
                let data = &*flight.room.bytes(part);
                match dest {
                    Local::Host(dest) => crate::mem::copy(dest as *mut u8, data.as_ptr(), data.len()),
                    Local::Device(dest) if data.len() < SHORT => {
                        self.forward(home, dest - self.heap, data);
                        forwards = true;
                    }
                    Local::Device(dest) => {
                        copies.push(Transfer { dest, source: data.as_ptr() as usize, len: data.len() })
                    }
                }
            }
        }
        if let Some(open) = self.traffic(home).open.filter(|_| forwards) {
            self.forwarded.push((serial, self.open[open].1));
        }
        // SAFETY: as above.
        flight.stage = if unsafe { self.copy(serial, copies) }? { Stage::Delivering } else { Stage::Delivered };
        self.flights.insert(serial, flight);
        Ok(())
    }

    /// Writes `data` into this PE's heap, by way of the open batch on the path that leads `home`.
    fn forward(&mut self, home: Path, offset: usize, data: &[u8]) {
        for (offset, piece) in (offset..).step_by(SHORT_PIECE).zip(data.chunks(SHORT_PIECE)) {
            let access = Access { pe: home.pe, offset, fenced: false, action: Action::WriteInline(piece) };
            self.take(home.ring, Request::Access(access));
        }
    }

    fn finish(&mut self, serial: u64) {
        let Flight { path, mut batch, room, .. } = self.flights.remove(&serial).expect("the caller found it");
        let Backlog { incomplete, held, .. } = &mut self.backlogs[path.ring];
        if self.forwarded.iter().all(|&(first, _)| first != serial) {
            incomplete.remove(&serial);
        }
        // A batch to this PE is answered in its turn, and that of a flight that is still here ends with the flight.
        for (first, _) in self.forwarded.extract_if(.., |&mut (_, last)| last == serial) {
            if !self.flights.contains_key(&first) {
                incomplete.remove(&first);
            }
        }
        *held -= room.block.len();
        self.traffic(path).unanswered -= 1;
        self.arena.give_back(room);
        batch.clear();
        self.spare_batches.push(batch);
    }

    /// Queues a flight's copies, and says whether it has any.
    ///
    /// # Safety
    /// Their ranges stay valid until the flight has left `copying`.
    unsafe fn copy(&mut self, serial: u64, copies: Vec<Transfer>) -> gpu::Result<bool> {
        if copies.is_empty() {
            return Ok(false);
        }
        let event = self.spare_events.pop().map_or_else(|| Event::new(self.context), Ok)?;
        // SAFETY: the caller's.
        unsafe { self.stream.copy_all(copies) }?;
        self.stream.record(&event)?;
        self.copying.push_back((serial, event));
        Ok(true)
    }
}

impl Flight {
    fn gathered(&mut self, post: &Post) {
        self.stage = Stage::Gathered;
        if self.heading.encloses_bulk() {
            // SAFETY: the GPU has finished, and the only parcel can be the reply.
            let body = unsafe { self.room.bytes(0..self.heading.layout.bulk().end) };
            post.send_letter(self.path.pe, &self.heading, body, false);
            self.sent();
        }
    }

    fn sent(&mut self) {
        self.stage = if self.heading.encloses_reply() { Stage::Sent } else { Stage::Answered };
    }
}
