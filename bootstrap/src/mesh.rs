//! Messages between any two PEs, over one-way connections that open on first use.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use socket2::{Domain, SockAddr, Socket, Type};

use crate::await_launcher_verdict;
use crate::error::{Error, Result, cannot};
use crate::proof::{self, Secret};
use crate::wire::{Frame, Incoming, Outgoing};

/// The sender's rank, then its proof.
const GREETING: usize = 8 + 32;

/// How many connections may wait to prove themselves. Past that, the oldest is dropped.
const MAX_STRANGERS: usize = 128;

/// How long to wait for room among the descriptors in flight, which all of a user's processes share.
const CONGESTION_LIMIT: Duration = Duration::from_secs(30);

pub(crate) struct Mesh {
    rank: usize,
    secret: Secret,
    listeners: Vec<Socket>,
    strangers: VecDeque<Incoming>,
    incoming: HashMap<usize, Incoming>,
    outgoing: HashMap<usize, Socket>,
}

/// One step of a collective: a message to one PE, and one from another.
pub(crate) struct Step {
    pub to: usize,
    pub from: usize,
    pub label: u64,
}

/// Takes the Unix address at which PE `rank` is reached from its own node.
pub(crate) fn listen_locally(secret: &Secret, rank: usize) -> io::Result<Socket> {
    listen(&proof::socket_name(secret, "pe", rank))
}

fn listen(address: &SockAddr) -> io::Result<Socket> {
    let socket = Socket::new(address.domain(), Type::STREAM.nonblocking(), None)?;
    socket.bind(address)?;
    socket.listen(i32::MAX)?;
    Ok(socket)
}

fn claim(from: usize, to: usize) -> Vec<u8> {
    [from as u64, to as u64].map(u64::to_le_bytes).concat()
}

impl Mesh {
    pub fn new(rank: usize, secret: Secret, listeners: Vec<Socket>) -> Self {
        Self { rank, secret, listeners, strangers: VecDeque::new(), incoming: HashMap::new(), outgoing: HashMap::new() }
    }

    pub fn is_local(&self) -> bool {
        self.listeners.len() == 1
    }

    /// Sends and receives at once, so that messages larger than a socket's buffer cannot deadlock a ring of PEs.
    pub fn exchange(&mut self, step: &Step, bytes: &[u8], fds: &[BorrowedFd]) -> Result<Frame> {
        let &Step { to, from, label } = step;
        let greeting = if self.outgoing.contains_key(&to) { Vec::new() } else { self.greeting(to) };
        let mut message = Outgoing::new(&greeting, label, bytes, fds);
        let mut congested_since = None;
        loop {
            let (sent, congested) = match self.connection(to).and_then(|socket| message.write(socket)) {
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
            if !sent || !self.incoming.contains_key(&from) {
                self.admit().map_err(cannot("accept a connection from another PE"))?;
            }
            let mut received = false;
            if let Some(incoming) = self.incoming.get_mut(&from) {
                // The descriptors that fill the kernel's quota may be waiting for this PE, so it reads ahead then.
                if incoming.frames.is_empty() || congested {
                    match incoming.read_frame() {
                        Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                        Err(error) if incoming.frames.is_empty() || !is_disconnection(&error) => {
                            return Err(lost(from, error));
                        }
                        _ => {}
                    }
                }
                received = !incoming.frames.is_empty();
                if let Some(frame) = sent.then(|| incoming.frames.pop_front()).flatten() {
                    return if frame.label == label { Ok(frame) } else { Err(Error::Mismatch { pe: from }) };
                }
            }
            // Nothing signals room in a full backlog or in the quota, so those are tried again shortly.
            let retry = congested || !self.outgoing.contains_key(&to);
            self.wait((!sent && !retry).then_some(to), (!received).then_some(from), retry)?;
        }
    }

    fn greeting(&self, to: usize) -> Vec<u8> {
        let proof = proof::prove(&self.secret, "mesh", &claim(self.rank, to));
        [&(self.rank as u64).to_le_bytes()[..], &proof].concat()
    }

    fn connection(&mut self, to: usize) -> io::Result<&Socket> {
        Ok(match self.outgoing.entry(to) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
                socket.connect(&proof::socket_name(&self.secret, "pe", to))?;
                entry.insert(socket)
            }
        })
    }

    /// Accepts new connections, and keeps those that prove the secret.
    fn admit(&mut self) -> io::Result<()> {
        for stranger in std::mem::take(&mut self.strangers) {
            self.examine(stranger)?;
        }
        for index in 0..self.listeners.len() {
            for _ in 0..MAX_STRANGERS {
                match self.listeners[index].accept() {
                    Ok((socket, _)) => {
                        socket.set_nonblocking(true)?;
                        self.examine(Incoming::new(socket))?;
                    }
                    Err(error) if error.kind() == ErrorKind::WouldBlock || is_disconnection(&error) => break,
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }

    fn examine(&mut self, mut stranger: Incoming) -> io::Result<()> {
        match stranger.read_greeting::<GREETING>() {
            Ok(greeting) => {
                let from = u64::from_le_bytes(*greeting.first_chunk().expect("it holds a rank")) as usize;
                let proof = greeting.last_chunk().expect("it holds a proof");
                // A PE connects once, so a replayed greeting finds its place taken.
                if proof::verify(&self.secret, "mesh", &claim(from, self.rank), proof) {
                    self.incoming.entry(from).or_insert(stranger);
                }
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                if self.strangers.len() == MAX_STRANGERS {
                    self.strangers.pop_front();
                }
                self.strangers.push_back(stranger);
            }
            Err(error) if error.raw_os_error() == Some(Errno::EMFILE as i32) => return Err(error),
            Err(_) => {}
        }
        Ok(())
    }

    /// Sleeps until there is room towards `to`, data from `from`, or a new connection that may matter.
    fn wait(&self, to: Option<usize>, from: Option<usize>, briefly: bool) -> Result<()> {
        let writable = to.map(|to| &self.outgoing[&to]);
        let readable = from.and_then(|from| self.incoming.get(&from));
        let mut fds: Vec<_> = writable.iter().map(|socket| PollFd::new(socket.as_fd(), PollFlags::POLLOUT)).collect();
        let mut sockets: Vec<_> = readable.iter().map(|incoming| &incoming.socket).collect();
        if readable.is_none() || writable.is_some() {
            sockets.extend(self.listeners.iter().chain(self.strangers.iter().map(|stranger| &stranger.socket)));
        }
        fds.extend(sockets.iter().map(|socket| PollFd::new(socket.as_fd(), PollFlags::POLLIN)));
        match poll(&mut fds, if briefly { PollTimeout::from(2u8) } else { PollTimeout::NONE }) {
            Ok(_) | Err(Errno::EINTR) => Ok(()),
            Err(error) => Err(cannot("wait for another PE")(error)),
        }
    }
}

fn is_disconnection(error: &io::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionRefused, ConnectionReset};
    matches!(error.kind(), BrokenPipe | ConnectionAborted | ConnectionRefused | ConnectionReset)
}

fn lost(pe: usize, cause: io::Error) -> Error {
    if is_disconnection(&cause) {
        await_launcher_verdict();
        Error::Lost { pe, cause }
    } else {
        Error::System { action: "exchange a message with another PE", cause }
    }
}
