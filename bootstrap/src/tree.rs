//! Does `oshrun`'s watching for a job that it did not start: a thread on each PE, connected in a binary tree.
//!
//! A request to end climbs to the root, which takes the first. Its order comes down, every PE flushes its output and
//! says so, and only then do they exit, since a launcher kills the rest at the first exit.

use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags};
use oxshmem_sys::process::spawn_helper;
use serde::{Deserialize, Serialize};
use socket2::{Domain, Socket, Type};

use crate::error::{Result, cannot};
use crate::mesh::Mesh;
use crate::wire::{Incoming, Outgoing, wait};
use crate::{Launcher, ending};

/// How long a child may take to connect: longer than it tries for, so that it can say why it failed.
const CONNECT_LIMIT: Duration = Duration::from_secs(60);
/// How long a lost PE goes unreported, since a launcher that knows its exit status says it better.
const LOSS_DELAY: Duration = Duration::from_millis(1500);
/// How long each wave of the ending may take.
const WAVE_LIMIT: Duration = Duration::from_secs(2);

/// The newest tree, and the process that grew it. The lock is never held across anything that blocks.
static CURRENT: Mutex<(u32, Weak<Tree>)> = Mutex::new((0, Weak::new()));

#[derive(Serialize, Deserialize)]
pub(crate) enum Word {
    /// Whether the sender is between init and finalize.
    Inside(bool),
    Request {
        status: i32,
        message: Option<String>,
    },
    Order {
        status: i32,
    },
    Flushed,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// This process's other threads.
    Home,
    Parent,
    Child,
}

/// What the application's threads hold.
pub(crate) struct Tree {
    home: Socket,
    neighbours: Vec<Arc<Mutex<Socket>>>,
}

struct Branch {
    role: Role,
    rank: usize,
    reader: Incoming,
    writer: Arc<Mutex<Socket>>,
    inside: bool,
}

struct Watcher {
    rank: usize,
    /// Those that are still connected.
    branches: Vec<Branch>,
}

/// The tree of this process, which a forked child does not share.
pub(crate) fn current() -> Option<Arc<Tree>> {
    let (pid, tree) = &*CURRENT.lock().unwrap_or_else(PoisonError::into_inner);
    tree.upgrade().filter(|_| *pid == std::process::id())
}

fn say(socket: &Socket, word: &Word) -> io::Result<()> {
    let mut message = Outgoing::new(0, &postcard::to_stdvec(word).map_err(io::Error::other)?, &[]);
    message.write_all(socket)
}

/// A neighbour that has gone is noticed by the watcher, so a failure needs no answer here.
fn tell(writer: &Mutex<Socket>, word: &Word) {
    _ = say(&writer.lock().unwrap_or_else(PoisonError::into_inner), word);
}

impl Tree {
    pub fn grow(rank: usize, size: usize, mesh: &mut Mesh) -> Result<Arc<Self>> {
        let mut links = Vec::new();
        if let Some(parent) = rank.checked_sub(1).map(|before| before / 2) {
            links.push((Role::Parent, parent, mesh.call_privately(parent)?));
        }
        for child in (2 * rank + 1..size).take(2) {
            links.push((Role::Child, child, mesh.answer_privately(child, CONNECT_LIMIT)?));
        }
        let start = || -> io::Result<Self> {
            let (home, inner) = Socket::pair(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
            let mut branches = Vec::new();
            for (role, rank, reader) in [(Role::Home, rank, Incoming::new(inner))].into_iter().chain(links) {
                let writer = Arc::new(Mutex::new(reader.socket.try_clone()?));
                branches.push(Branch { role, rank, reader, writer, inside: false });
            }
            let neighbours = branches[1..].iter().map(|branch| Arc::clone(&branch.writer)).collect();
            spawn_helper("oxshmem-watch", move || Watcher { rank, branches }.watch())?;
            Ok(Self { home, neighbours })
        };
        let tree = Arc::new(start().map_err(cannot("watch the other PEs"))?);
        *CURRENT.lock().unwrap_or_else(PoisonError::into_inner) = (std::process::id(), Arc::downgrade(&tree));
        Ok(tree)
    }

    /// Asks for the job's end, and waits. It returns only if the request has not been met in time.
    pub fn request_end(&self, status: i32, message: Option<String>) {
        if say(&self.home, &Word::Request { status, message }).is_ok() {
            std::thread::sleep(3 * WAVE_LIMIT);
        }
    }
}

impl Launcher for Tree {
    fn set_inside(&self, inside: bool) -> Result<()> {
        self.neighbours.iter().for_each(|neighbour| tell(neighbour, &Word::Inside(inside)));
        Ok(())
    }
}

impl Watcher {
    /// Returns when the [`Tree`] is dropped.
    fn watch(mut self) {
        let mut loss: Option<(Instant, String)> = None;
        loop {
            match self.hear(loss.as_ref().map(|(time, _)| *time)) {
                Some((Role::Home, _, Err(_))) => return,
                Some((_, pe, Err((true, cause)))) => {
                    let message = format!("oxshmem: PE {}: lost PE {pe}, which had not finalized: {cause}", self.rank);
                    loss.get_or_insert((Instant::now() + LOSS_DELAY, message));
                }
                Some((_, _, Ok(Word::Request { status, message }))) => self.decide(status, message),
                Some((_, _, Ok(Word::Order { status }))) => self.end(status, None),
                Some(_) => {}
                None => self.decide(1, loss.map(|(_, message)| message)),
            }
        }
    }

    /// Passes a request up. Where there is nobody above, or nobody answers, this PE has the last word.
    fn decide(&mut self, status: i32, message: Option<String>) -> ! {
        self.tell(Role::Parent, &Word::Request { status, message: message.clone() });
        let deadline = Instant::now() + WAVE_LIMIT;
        while self.has(Role::Parent)
            && let Some(heard) = self.hear(Some(deadline))
        {
            if let (_, _, Ok(Word::Order { status })) = heard {
                self.end(status, None);
            }
        }
        self.branches.retain(|branch| branch.role != Role::Parent);
        self.end(status, message)
    }

    fn end(&mut self, status: i32, message: Option<String>) -> ! {
        self.tell(Role::Child, &Word::Order { status });
        let deadline = Instant::now() + WAVE_LIMIT;
        ending::flush_in_time();
        let mut unflushed = self.branches.iter().filter(|branch| branch.role == Role::Child).count();
        while unflushed > 0
            && self.has(Role::Child)
            && let Some(heard) = self.hear(Some(deadline))
        {
            unflushed -= usize::from(matches!(heard, (Role::Child, _, Ok(Word::Flushed))));
        }
        self.tell(Role::Parent, &Word::Flushed);
        let deadline = Instant::now() + WAVE_LIMIT;
        while self.has(Role::Parent) && self.hear(Some(deadline)).is_some() {}
        ending::print(message.as_deref());
        // Closing would not do, since a forked child may hold the same sockets.
        self.branches.iter().for_each(|branch| _ = branch.reader.socket.shutdown(Shutdown::Write));
        ending::exit_with_the_others(status)
    }

    fn has(&self, role: Role) -> bool {
        self.branches.iter().any(|branch| branch.role == role)
    }

    fn tell(&self, role: Role, word: &Word) {
        self.branches.iter().filter(|branch| branch.role == role).for_each(|branch| tell(&branch.writer, word));
    }

    /// The next word, or the loss of a branch; `None` at the deadline.
    fn hear(&mut self, deadline: Option<Instant>) -> Option<Heard> {
        loop {
            for index in 0..self.branches.len() {
                let Branch { role, rank, ref mut reader, ref mut inside, .. } = self.branches[index];
                match reader.read_frame().and_then(|frame| postcard::from_bytes(&frame.bytes).map_err(io::Error::other))
                {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                    Err(error) => return Some((role, rank, Err((self.branches.remove(index).inside, error)))),
                    Ok(word) => {
                        if let Word::Inside(now) = word {
                            *inside = now;
                        }
                        return Some((role, rank, Ok(word)));
                    }
                }
            }
            let left = match deadline {
                Some(deadline) => Some(deadline.checked_duration_since(Instant::now())?),
                None => None,
            };
            let sockets = self.branches.iter().map(|branch| branch.reader.socket.as_fd());
            _ = wait(&mut Vec::from_iter(sockets.map(|fd| PollFd::new(fd, PollFlags::POLLIN))), left);
        }
    }
}

/// From whom; then what it said, or whether it was inside the library when it was lost, and how.
type Heard = (Role, usize, std::result::Result<Word, (bool, io::Error)>);
