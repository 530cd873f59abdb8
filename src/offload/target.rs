//! A batch's life at its target: it waits for its turn, for room and for its bulk, is carried out, and is answered.

use std::collections::VecDeque;
use std::time::Instant;

use oxshmem_sys::gpu;

use super::agent::Agent;
use super::dialogue::Dialogue;
use super::origin::Origin;
use super::post::{Arena, GRAIN, Heading, Message, Post, Room, SHARE, Subject};
use super::{Fault, Map};

/// Room for one ring's long transfer, and for short batches beside it. An order numbers its grains in 16 bits.
pub(super) const ARENA: usize = SHARE + SHARE / 8;
const _: () = assert!(ARENA / GRAIN <= u16::MAX as usize);

/// The most batches that are answered together.
const ANSWERS: usize = 2;

/// An origin and one of its rings, whose batches are carried out in order.
type Source = (usize, u64);

pub(super) struct Target {
    // Before the arena, which it uses.
    agent: Agent,
    arena: Arena,
    /// For each source, how many of its batches have had their turn.
    turns: Map<Source, u64>,
    /// The letters that have passed earlier ones, by source and turn.
    early: Map<(Source, u64), Message>,
    /// Those that wait for room.
    waiting: VecDeque<Message>,
    admitted: VecDeque<Job>,
    running: Option<Job>,
    /// Those that are carried out and not answered.
    finished: Vec<Job>,
    dialogue: Dialogue,
    /// The rooms whose replies are on their way.
    replying: Vec<Room>,
}

struct Job {
    from: usize,
    heading: Heading,
    room: Room,
}

impl Target {
    pub fn new(agent: Agent, arena: Arena) -> Self {
        let (turns, early, waiting, admitted, running, finished, dialogue, replying) = Default::default();
        Self { agent, arena, turns, early, waiting, admitted, running, finished, dialogue, replying }
    }

    pub fn is_idle(&self) -> bool {
        let has_jobs = self.running.is_some() || !self.admitted.is_empty() || !self.finished.is_empty();
        !has_jobs && self.waiting.is_empty() && self.replying.is_empty()
    }

    /// Takes a batch for a heap of `heap` bytes.
    pub fn hear(&mut self, message: Message, heap: usize) -> Result<(), Fault> {
        let (pe, heading) = (message.from, message.heading);
        let (bulk, body) = (heading.layout.bulk(), message.body());
        heading.layout.check(body, heap).map_err(|what| Fault::Peer { pe, what })?;
        if body.len() != if heading.encloses_bulk() { bulk.end } else { bulk.start } {
            return Err(Fault::Peer { pe, what: "a batch of the wrong length" });
        }
        let source = (pe, heading.ring);
        self.early.insert((source, heading.turn), message);
        let turn = self.turns.entry(source).or_default();
        while let Some(next) = self.early.remove(&(source, *turn)) {
            self.waiting.push_back(next);
            *turn += 1;
        }
        Ok(())
    }

    /// Moves every batch on as far as it can go, and says whether any moved.
    pub fn advance(&mut self, post: &Post, origin: &Origin) -> gpu::Result<bool> {
        let mut moved = false;
        for room in self.replying.extract_if(.., |room| room.is_settled()) {
            self.arena.give_back(room);
            moved = true;
        }
        while let Some(room) = self.waiting.front().and_then(|message| self.arena.take(message.heading.layout)) {
            let message = self.waiting.pop_front().expect("it has a front");
            self.admit(post, &message, room);
            moved = true;
        }

        self.dialogue.watch(|pe| origin.has_requests_for(pe));
        if let Some(job) = &mut self.running
            && !self.agent.is_done(&mut job.room, job.heading.layout)?
        {
            return Ok(moved);
        }
        if let Some(job) = self.running.take() {
            self.finished.push(job);
            moved = true;
        }
        // The GPU starts on the next batch while this one's answer is sent.
        self.running = self.next_job();
        if let Some(Job { from, heading, room }) = &mut self.running {
            self.agent.start(room, heading.layout)?;
            // A kernel waits for a reply, and to have its source back; and if this PE waits too, neither may hold back.
            let urgent = heading.layout.reply > heading.layout.head || post.is_own(*from) || origin.awaits(*from);
            self.dialogue.heard(*from, urgent);
            moved = true;
        }
        // A signal comes right behind its data. Sending takes longer than applying it, so one send answers both.
        let [last, next] = [self.finished.last(), self.running.as_ref()].map(|job| job.map(|job| job.from));
        let waits = if next.is_some() {
            last == next && self.finished.len() < ANSWERS
        } else {
            self.dialogue.expects_a_put(Instant::now)
        };
        if let Some(last) = last.filter(|_| !waits) {
            self.answer(post, origin.has_requests_for(last));
            moved = true;
        }
        Ok(moved)
    }

    /// Answers the finished batches. `followed` says that a batch for the origin of the last is about to be sent.
    fn answer(&mut self, post: &Post, followed: bool) {
        let mut jobs = self.finished.drain(..).peekable();
        while let Some(Job { from, heading, mut room }) = jobs.next() {
            let more = jobs.peek().map_or(followed, |next| next.from == from);
            match heading.layout.reply() {
                reply if !heading.encloses_reply() => post.send_parcel(from, heading.ticket, &room, reply),
                // SAFETY: the agent has finished.
                reply => post.send_letter(from, &heading.about(Subject::Done), unsafe { room.bytes(reply) }, more),
            }
            self.replying.push(room);
        }
    }

    fn admit(&mut self, post: &Post, message: &Message, mut room: Room) {
        let &Message { from, heading, .. } = message;
        // SAFETY: the room is fresh.
        unsafe { room.bytes(0..message.body().len()) }.copy_from_slice(message.body());
        if !heading.encloses_bulk() {
            let mut ready = heading.about(Subject::Ready);
            ready.ticket = post.expect_parcel(from, &room, heading.layout.bulk());
            post.send_letter(from, &ready, &[], false);
        }
        self.admitted.push_back(Job { from, heading, room });
    }

    /// The oldest batch that has its bulk, and follows none of the same source. So a slow source holds up no other.
    fn next_job(&mut self) -> Option<Job> {
        let source = |job: &Job| (job.from, job.heading.ring);
        let leads = |index: usize, job: &Job| self.admitted.range(..index).all(|other| source(other) != source(job));
        let index = self.admitted.iter().enumerate().position(|(at, job)| job.room.is_settled() && leads(at, job))?;
        self.admitted.remove(index)
    }
}
