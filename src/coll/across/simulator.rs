//! Runs every PE of a team on one thread, in a seeded order, over a network that does the worst that `Messages` allows.
//!
//! Messages arrive in any order, after any delay. Each send is, by chance, either copied at once or held until its
//! receive is posted. A schedule that leaves a PE blocked or a message unread fails.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::buf::{Buf, Scratch};
use super::combine::Operation;
use super::group::{Messages, Part, Tuning};
use super::layout::Layout;
use super::levels::{Levels, Node};
use crate::error::Result;

/// Sender, receiver, call and tag.
type Key = (usize, usize, usize, u64);

enum Event {
    Run(usize),
    Arrive(Key, Message),
}

enum Message {
    Copied(Scratch),
    Held(Buf<'static>),
}

/// What a PE has done on the network.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    pub messages: usize,
    pub bytes: usize,
}

#[derive(Clone, Copy)]
struct Post {
    dest: *mut u8,
    source: *const u8,
    number: usize,
}

struct World {
    rng: TestRng,
    events: Vec<Event>,
    arrived: HashMap<Key, Message>,
    expected: HashMap<Key, Buf<'static>>,
    /// For each PE, how many things it is waiting for.
    blocked: Vec<usize>,
    /// Each PE's posts on its node, step by step.
    posts: Vec<Vec<Post>>,
    /// For a node and a step, how many mates have posted.
    posted: HashMap<(usize, usize), usize>,
    traffic: Vec<Traffic>,
}

impl World {
    fn unblock(&mut self, pe: usize) {
        self.blocked[pe] -= 1;
        if self.blocked[pe] == 0 {
            self.events.push(Event::Run(pe));
        }
    }

    fn deliver(&mut self, (from, to, ..): Key, message: Message, buf: Buf) {
        match message {
            Message::Copied(mut copy) => buf.copy_from(copy.buf()),
            Message::Held(held) => {
                buf.copy_from(held);
                self.unblock(from);
            }
        }
        self.unblock(to);
    }
}

/// One simulated PE.
pub struct Pe<'a> {
    pub rank: usize,
    world: &'a RefCell<World>,
    layout: &'a Layout,
    tuning: Tuning,
    calls: Cell<usize>,
}

impl Pe<'_> {
    /// Begins the next collective call.
    pub fn call(&self) -> Levels<'_, Self, Self> {
        self.calls.set(self.calls.get() + 1);
        Levels::new(self.layout, self.rank, self, self, self.tuning)
    }

    /// Lets others run, until nothing is left that this PE waits for.
    async fn pause(&self) {
        self.world.borrow_mut().unblock(self.rank);
        let mut resumed = false;
        std::future::poll_fn(|_| if std::mem::replace(&mut resumed, true) { Poll::Ready(()) } else { Poll::Pending })
            .await;
        self.world.borrow_mut().blocked[self.rank] = 1;
    }

    fn mates(&self) -> &[u32] {
        self.layout.members(self.layout.node_of(self.rank))
    }

    fn post_of(&self, mate: usize) -> Post {
        let world = self.world.borrow();
        world.posts[self.mates()[mate] as usize][world.posts[self.rank].len() - 1]
    }
}

impl Messages for Pe<'_> {
    async fn exchange(&self, sends: &[Part<'_>], receives: &[Part<'_>]) -> Result<()> {
        // SAFETY: this PE stays in `pause` until the world has let go of the buffer.
        let lend = |buf: Buf| unsafe { Buf::new(buf.ptr(), buf.len()) };
        {
            let (world, me) = (&mut *self.world.borrow_mut(), self.rank);
            for part in sends {
                assert_ne!(part.peer, me);
                let message = if world.rng.next_u32().is_multiple_of(2) {
                    let mut copy = Scratch::new(part.buf.len());
                    copy.buf().copy_from(part.buf);
                    Message::Copied(copy)
                } else {
                    world.blocked[me] += 1;
                    Message::Held(lend(part.buf))
                };
                world.events.push(Event::Arrive((me, part.peer, self.calls.get(), part.tag), message));
                world.traffic[me].messages += 1;
                world.traffic[me].bytes += part.buf.len();
            }
            for part in receives {
                let key = (part.peer, me, self.calls.get(), part.tag);
                world.blocked[me] += 1;
                match world.arrived.remove(&key) {
                    Some(message) => world.deliver(key, message, part.buf),
                    None => assert!(world.expected.insert(key, lend(part.buf)).is_none()),
                }
            }
        }
        self.pause().await;
        Ok(())
    }
}

impl Node for Pe<'_> {
    async fn sync(&self) -> Result<()> {
        self.publish(std::ptr::null_mut(), std::ptr::null(), 0).await
    }

    async fn broadcast(&self, dest: Buf<'_>, source: Buf<'_>, root: usize) -> Result<()> {
        self.publish(dest.ptr(), source.ptr(), 0).await?;
        if self.mates()[root] as usize != self.rank {
            dest.copy_from(self.source_of(root, dest.len())?);
        }
        self.sync().await
    }

    async fn reduce(&self, dest: Buf<'_>, source: Buf<'_>, op: Operation<'_>) -> Result<()> {
        self.publish(dest.ptr(), source.ptr(), 0).await?;
        if self.mates()[0] as usize == self.rank {
            dest.copy_from(source);
            for mate in 1..self.mates().len() {
                (op.apply)(dest, self.source_of(mate, dest.len())?);
            }
        }
        self.sync().await
    }

    async fn publish(&self, dest: *mut u8, source: *const u8, number: usize) -> Result<()> {
        {
            let world = &mut *self.world.borrow_mut();
            world.posts[self.rank].push(Post { dest, source, number });
            world.blocked[self.rank] += 1;
            let posted = world.posted.entry((self.mates()[0] as usize, world.posts[self.rank].len())).or_default();
            *posted += 1;
            if *posted == self.mates().len() {
                self.mates().iter().for_each(|&mate| world.unblock(mate as usize));
            }
        }
        self.pause().await;
        Ok(())
    }

    fn number_of(&self, mate: usize) -> Result<usize> {
        Ok(self.post_of(mate).number)
    }

    fn source_of(&self, mate: usize, len: usize) -> Result<Buf<'_>> {
        // SAFETY: the tests' buffers outlive the simulation, and are as long as the calls say.
        Ok(unsafe { Buf::new(self.post_of(mate).source, len) })
    }

    fn dest_of(&self, mate: usize, len: usize) -> Result<Buf<'_>> {
        // SAFETY: as above.
        Ok(unsafe { Buf::new(self.post_of(mate).dest, len) })
    }
}

/// Runs `body` on every PE. `nodes` names each one's node.
pub fn simulate(nodes: &[usize], tuning: Tuning, seed: u64, body: impl AsyncFn(&Pe)) -> Vec<Traffic> {
    let (layout, size) = (&Layout::new(nodes.iter().copied()), nodes.len());
    let world = &RefCell::new(World {
        rng: TestRng::from_seed(RngAlgorithm::XorShift, &[seed.to_le_bytes(), [1; 8]].concat()),
        events: (0..size).map(Event::Run).collect(),
        arrived: HashMap::new(),
        expected: HashMap::new(),
        blocked: vec![0; size],
        posts: vec![Vec::new(); size],
        posted: HashMap::new(),
        traffic: vec![Traffic::default(); size],
    });
    // A PE that is running counts as waiting for itself, so that it is not scheduled twice.
    world.borrow_mut().blocked.fill(1);
    let pes: Vec<_> = (0..size).map(|rank| Pe { rank, world, layout, tuning, calls: Cell::new(0) }).collect();
    let mut tasks: Vec<Pin<Box<dyn Future<Output = ()>>>> = pes.iter().map(|pe| Box::pin(body(pe)) as _).collect();
    let mut running = size;
    loop {
        let mut state = world.borrow_mut();
        let count = state.events.len();
        if count == 0 {
            assert_eq!((running, state.arrived.len()), (0, 0), "blocked PEs and unread messages, with seed {seed}");
            return state.traffic.clone();
        }
        // Mostly taking the newest event lets some PEs run far ahead while other events grow old.
        let roll = state.rng.next_u64() as usize;
        let index = if roll % 4 < seed as usize % 4 { count - 1 } else { roll / 4 % count };
        match state.events.swap_remove(index) {
            Event::Arrive(key, message) => match state.expected.remove(&key) {
                Some(buf) => state.deliver(key, message, buf),
                None => assert!(state.arrived.insert(key, message).is_none(), "two messages with the tag {key:?}"),
            },
            Event::Run(pe) => {
                drop(state);
                running -= usize::from(tasks[pe].as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready());
            }
        }
    }
}
