//! Does `oshrun`'s watching for a job that it did not start: a thread on each PE, connected in a binary tree.
//!
//! A request to end climbs to the root, which takes the first. Its order comes down, every PE flushes its output and
//! says so, and only then do they exit, since a launcher kills the rest at the first exit.
//!
//! News of long waits climbs to the root too, which keeps the job's [`Collector`].

use std::io::{self, ErrorKind, IoSlice};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags};
use nix::sys::signal::Signal;
use nix::sys::socket::MsgFlags;
use nix::sys::uio::writev;
use oxshmem_sys::crash::before_crash;
use oxshmem_sys::process::spawn_helper;
use serde::{Deserialize, Serialize};
use socket2::{Domain, Socket, Type};

use crate::ending::LINGER;
use crate::error::{Result, cannot};
use crate::mesh::Mesh;
use crate::proof::{self, Secret};
use crate::stuck::{Action, Collector, News, Probe, vigil};
use crate::wire::{Incoming, Outgoing, wait};
use crate::{Launcher, door, ending};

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
    /// The sender is about to exit with this status, which is not 0.
    Exiting(i32),
    /// The sender is crashing, and has printed that.
    Crashed,
    Request {
        status: i32,
        message: Option<String>,
    },
    Order {
        status: i32,
    },
    Flushed,
    /// From this PE, on its way up.
    News(usize, News),
    Probe(Probe),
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
    rank: usize,
    home: Socket,
    neighbours: Vec<Arc<Mutex<Socket>>>,
}

struct Branch {
    role: Role,
    rank: usize,
    reader: Incoming,
    writer: Arc<Mutex<Socket>>,
    inside: bool,
    /// How often it has entered the library. Each time needs every PE.
    starts: u64,
    exit_status: Option<i32>,
    crashed: bool,
}

/// A neighbour's untimely end, which ends the job at `time` unless something else has.
struct Loss {
    time: Instant,
    status: i32,
    /// Several PEs see a loss. Of those on one node, the one that holds this socket's name prints the message.
    _seat: Option<Socket>,
    message: Option<String>,
}

struct Watcher {
    rank: usize,
    secret: Secret,
    /// Those that are still connected.
    branches: Vec<Branch>,
    /// The root has it.
    collector: Option<Collector>,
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
        Self::start(rank, size, mesh.secret, links)
    }

    /// The tree of a job of one PE.
    pub fn alone() -> Result<Arc<Self>> {
        Self::start(0, 1, Secret::default(), Vec::new())
    }

    fn start(rank: usize, size: usize, secret: Secret, links: Vec<(Role, usize, Incoming)>) -> Result<Arc<Self>> {
        let start = || -> io::Result<Self> {
            let (home, inner) = Socket::pair(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
            let mut branches = Vec::new();
            for (role, rank, reader) in [(Role::Home, rank, Incoming::new(inner))].into_iter().chain(links) {
                let writer = Arc::new(Mutex::new(reader.socket.try_clone()?));
                branches.push(Branch {
                    role,
                    rank,
                    reader,
                    writer,
                    inside: false,
                    starts: 0,
                    exit_status: None,
                    crashed: false,
                });
            }
            let neighbours = branches[1..].iter().map(|branch| Arc::clone(&branch.writer)).collect();
            let collector = (rank == 0).then(|| Collector::new(size));
            spawn_helper("watch", move || Watcher { rank, secret, branches, collector }.watch())?;
            Ok(Self { rank, home, neighbours })
        };
        let tree = Arc::new(start().map_err(cannot("watch the other PEs"))?);
        *CURRENT.lock().unwrap_or_else(PoisonError::into_inner) = (std::process::id(), Arc::downgrade(&tree));
        Ok(tree)
    }

    /// Tells the neighbours this process's status, which they cannot otherwise learn.
    pub fn announce_exit(&self, status: i32) {
        self.neighbours.iter().for_each(|neighbour| tell(neighbour, &Word::Exiting(status)));
    }

    /// Has this PE name itself if it crashes, and tell its neighbours that they need not.
    pub fn announce_crashes(&self) {
        let copy = |writer: &Arc<Mutex<Socket>>| writer.lock().unwrap_or_else(PoisonError::into_inner).try_clone().ok();
        let neighbours = Vec::from_iter(self.neighbours.iter().filter_map(copy));
        let word = Outgoing::new(0, &postcard::to_stdvec(&Word::Crashed).unwrap_or_default(), &[]).into_bytes();
        let who = format!("oxshmem: PE {} was killed by ", self.rank);
        let announce = move |signal: Signal| {
            _ = writev(io::stderr(), &[&who, signal.as_str(), "\n"].map(|text| IoSlice::new(text.as_bytes())));
            neighbours.iter().for_each(|socket| _ = socket.send_with_flags(&word, MsgFlags::MSG_NOSIGNAL.bits()));
        };
        // SAFETY: it only makes system calls.
        unsafe { before_crash(announce) };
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
        _ = say(&self.home, &Word::Inside(inside));
        Ok(())
    }

    fn tell(&self, news: News) {
        _ = say(&self.home, &Word::News(self.rank, news));
    }
}

impl Watcher {
    /// Returns when the [`Tree`] is dropped.
    fn watch(mut self) {
        let mut loss: Option<Loss> = None;
        // Of the neighbours that ended outside the library, the fewest starts, and who had them.
        let mut leaver: Option<(u64, usize)> = None;
        loop {
            let due = self.collector.as_ref().and_then(Collector::due);
            match self.hear(loss.iter().map(|loss| loss.time).chain(due).min()) {
                Some((Role::Home, _, Err(_))) => return,
                Some((_, _, Err((Branch { inside: true, crashed: true, .. }, _)))) => {
                    loss.get_or_insert(Loss { time: Instant::now() + LINGER, status: 1, _seat: None, message: None });
                }
                Some((_, _, Err((Branch { rank: pe, inside: true, exit_status, .. }, cause)))) => {
                    loss.get_or_insert_with(|| match exit_status {
                        Some(status) => self.loss(LINGER, status, format!("PE {pe} exited with status {status}")),
                        None => {
                            let what = format!("PE {}: lost PE {pe}, which had not finalized: {cause}", self.rank);
                            self.loss(LOSS_DELAY, 1, what)
                        }
                    });
                }
                Some((_, _, Err((left, _)))) => leaver = leaver.into_iter().chain([(left.starts, left.rank)]).min(),
                Some((_, _, Ok(Word::Request { status, message }))) => self.decide(status, message),
                Some((_, _, Ok(Word::Order { status }))) => self.end(status, None),
                Some((_, _, Ok(Word::News(pe, news)))) => match &mut self.collector {
                    Some(collector) => collector.hear(pe, news, Instant::now()).map_or((), |action| self.act(action)),
                    None => self.tell(Role::Parent, &Word::News(pe, news)),
                },
                Some((_, _, Ok(Word::Probe(probe)))) => self.act(Action::Probe(probe)),
                Some(_) | None => {}
            }
            // The first branch is this PE's own.
            if let Some((_, pe)) = leaver.take_if(|(starts, _)| (1..self.branches[0].starts).contains(starts)) {
                let what = format!("PE {pe} ended without calling shmem_init again, while other PEs wait for it there");
                loss.get_or_insert_with(|| self.loss(LINGER, 1, what));
            }
            let now = Instant::now();
            if let Some(Loss { status, message, _seat, .. }) = loss.take_if(|loss| loss.time <= now) {
                self.decide(status, message);
            }
            if let Some(action) = self.collector.as_mut().and_then(|collector| collector.tick(now)) {
                self.act(action);
            }
        }
    }

    fn loss(&self, delay: Duration, status: i32, what: String) -> Loss {
        let seat = door::listen(&proof::socket_name(&self.secret, "speaker", 0));
        let is_silent = seat.as_ref().is_err_and(|error| error.kind() == ErrorKind::AddrInUse);
        // A request with no message must not be the first to reach the root.
        let time = Instant::now() + delay + if is_silent { LINGER } else { Duration::ZERO };
        Loss { time, status, message: (!is_silent).then(|| format!("oxshmem: {what}")), _seat: seat.ok() }
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::End(status, message) => self.decide(status, Some(message)),
            Action::Warn(warning) => ending::print(Some(&warning)),
            Action::Probe(probe) => {
                // A child that has been stopped for long has no room, and must not hold up this watcher.
                let has_room = |branch: &&Branch| {
                    let mut fds = [PollFd::new(branch.reader.socket.as_fd(), PollFlags::POLLOUT)];
                    branch.role == Role::Child
                        && wait(&mut fds, Some(Duration::ZERO)).is_ok()
                        && fds[0].any() == Some(true)
                };
                self.branches
                    .iter()
                    .filter(has_room)
                    .for_each(|child| tell(&child.writer, &Word::Probe(probe.clone())));
                vigil::post(probe, self.rank);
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
                let branch = &mut self.branches[index];
                let (role, rank) = (branch.role, branch.rank);
                match branch
                    .reader
                    .read_frame()
                    .and_then(|frame| postcard::from_bytes(&frame.bytes).map_err(io::Error::other))
                {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                    Err(error) => return Some((role, rank, Err((self.branches.remove(index), error)))),
                    Ok(word) => {
                        match word {
                            Word::Inside(now) => (branch.inside, branch.starts) = (now, branch.starts + u64::from(now)),
                            Word::Exiting(status) => branch.exit_status = Some(status),
                            Word::Crashed => branch.crashed = true,
                            _ => {}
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

/// From whom; then what it said, or the branch that was lost, and how.
type Heard = (Role, usize, std::result::Result<Word, (Branch, io::Error)>);
