//! Messages between any two PEs, over one-way connections that open on first use.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags};
use oxshmem_sys::interfaces::Interface;
use socket2::{SockAddr, Socket};

use crate::await_launcher_verdict;
use crate::door::{self, Door};
use crate::error::{Error, Result, cannot};
use crate::proof::{self, Secret};
use crate::wire::{Frame, Incoming, Outgoing, wait};

/// How long to wait for room among the descriptors in flight, which all of a user's processes share.
const CONGESTION_LIMIT: Duration = Duration::from_secs(30);

/// Nothing signals room in that quota, or in a full backlog, so they are tried again after this long.
const RETRY: Duration = Duration::from_millis(2);

/// Marks the caller of a connection that is handed out, not used for exchanges.
const PRIVATE: u64 = 1 << 62;

pub(crate) struct Mesh {
    rank: usize,
    pub secret: Secret,
    door: Door,
    network: Network,
    incoming: HashMap<u64, Incoming>,
    outgoing: HashMap<usize, Socket>,
}

/// How to reach other nodes. It is empty when Unix sockets reach every PE.
#[derive(Default)]
pub(crate) struct Network {
    pub interfaces: Vec<Interface>,
    /// By rank; none for a local PE.
    pub addresses: Vec<Vec<SocketAddr>>,
}

/// One step of a collective: a message to one PE, and one from another.
pub(crate) struct Step {
    pub to: usize,
    pub from: usize,
    pub label: u64,
}

/// Where PE `rank` is reached from its own node.
pub(crate) fn local_address(secret: &Secret, rank: usize) -> SockAddr {
    proof::socket_name(secret, "pe", rank)
}

impl Mesh {
    pub fn new(rank: usize, secret: Secret, door: Door, network: Network) -> Self {
        Self { rank, secret, door, network, incoming: HashMap::new(), outgoing: HashMap::new() }
    }

    pub fn is_local(&self) -> bool {
        self.network.addresses.is_empty()
    }

    /// Sends and receives at once, so that messages larger than a socket's buffer cannot deadlock a ring of PEs.
    pub fn exchange(&mut self, step: &Step, bytes: &[u8], fds: &[BorrowedFd]) -> Result<Frame> {
        let &Step { to, from, label } = step;
        if !self.outgoing.contains_key(&to) {
            let socket = self.call(to, self.rank as u64)?;
            self.outgoing.insert(to, socket);
        }
        let mut message = Outgoing::new(label, bytes, fds);
        let mut congested_since = None;
        loop {
            let (sent, congested) = match message.write(&self.outgoing[&to]) {
                Ok(()) => (true, false),
                Err(error) if error.kind() == ErrorKind::WouldBlock => (false, false),
                Err(error)
                    if error.raw_os_error() == Some(Errno::ETOOMANYREFS as i32)
                        && congested_since.get_or_insert_with(Instant::now).elapsed() < CONGESTION_LIMIT =>
                {
                    (false, true)
                }
                Err(error) => return Err(lost(to, error)),
            };
            if !self.incoming.contains_key(&(from as u64)) {
                self.admit()?;
            }
            let mut fds = Vec::new();
            if let Some(incoming) = self.incoming.get_mut(&(from as u64)) {
                // The descriptors that fill the kernel's quota may be waiting for this PE, so it reads ahead then.
                if (incoming.frames.is_empty() || congested)
                    && let Err(error) = incoming.read_frame().map(|frame| incoming.frames.push_back(frame))
                    && error.kind() != ErrorKind::WouldBlock
                    && (incoming.frames.is_empty() || is_local_fault(&error))
                {
                    return Err(lost(from, error));
                }
                if sent && let Some(frame) = incoming.frames.pop_front() {
                    return if frame.label == label { Ok(frame) } else { Err(Error::Mismatch { pe: from }) };
                }
                if incoming.frames.is_empty() {
                    fds.push(PollFd::new(incoming.socket.as_fd(), PollFlags::POLLIN));
                }
            } else {
                fds.extend(self.door.fds());
            }
            if !sent && !congested {
                fds.push(PollFd::new(self.outgoing[&to].as_fd(), PollFlags::POLLOUT));
            }
            wait(&mut fds, congested.then_some(RETRY)).map_err(cannot("wait for another PE"))?;
        }
    }

    /// Opens a connection for the caller's own use, which PE `to` takes with [`answer_privately`].
    ///
    /// [`answer_privately`]: Self::answer_privately
    pub fn call_privately(&mut self, to: usize) -> Result<Incoming> {
        self.call(to, self.rank as u64 | PRIVATE).map(Incoming::new)
    }

    pub fn answer_privately(&mut self, from: usize, limit: Duration) -> Result<Incoming> {
        let start = Instant::now();
        loop {
            self.admit()?;
            if let Some(incoming) = self.incoming.remove(&(from as u64 | PRIVATE)) {
                return Ok(incoming);
            }
            let silence = || io::Error::other("it has not connected. It has ended, or cannot reach this node.");
            let left = limit.checked_sub(start.elapsed()).ok_or_else(|| Error::Lost { pe: from, cause: silence() })?;
            wait(&mut Vec::from_iter(self.door.fds()), Some(left)).map_err(cannot("wait for another PE"))?;
        }
    }

    fn call(&mut self, to: usize, caller: u64) -> Result<Socket> {
        loop {
            let socket = match self.network.addresses.get(to).filter(|addresses| !addresses.is_empty()) {
                Some(addresses) => door::call_remotely(&self.network.interfaces, addresses),
                None => door::call_locally(&local_address(&self.secret, to)),
            };
            if socket.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
                // That PE may be waiting for room in this one's backlog.
                self.admit()?;
                std::thread::sleep(RETRY);
                continue;
            }
            let greeting = door::greeting(&self.secret, caller, to as u64);
            let greet = |socket| Outgoing::bare(greeting).write(&socket).map(|()| socket);
            return socket.and_then(greet).map_err(|error| lost(to, error));
        }
    }

    fn admit(&mut self) -> Result<()> {
        for (from, incoming) in self.door.admit().map_err(cannot("accept a connection from another PE"))? {
            // A PE connects once, so a replayed greeting finds its place taken.
            self.incoming.entry(from).or_insert(incoming);
        }
        Ok(())
    }
}

fn is_local_fault(error: &io::Error) -> bool {
    use Errno::{EMFILE, ENFILE, ENOBUFS, ENOMEM, ETOOMANYREFS};
    matches!(error.raw_os_error().map(Errno::from_raw), Some(EMFILE | ENFILE | ENOBUFS | ENOMEM | ETOOMANYREFS))
}

fn lost(pe: usize, cause: io::Error) -> Error {
    if is_local_fault(&cause) {
        return Error::System { action: "exchange a message with another PE", cause };
    }
    await_launcher_verdict();
    Error::Lost { pe, cause }
}
