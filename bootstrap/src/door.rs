//! Listening sockets, and the greeting with which a connection proves the job's secret before it is heard.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags};
use oxshmem_sys::interfaces::{self, Interface};
use socket2::{Domain, SockAddr, Socket, TcpKeepalive, Type};

use crate::proof::{self, Secret};
use crate::wire::{Incoming, wait};

/// The caller's number, then its proof.
pub(crate) const GREETING: usize = 8 + 32;

/// The most TCP addresses that a process offers.
const MAX_ADDRESSES: usize = 4;

/// How many connections may wait to prove themselves. Past that, the oldest is dropped.
const MAX_STRANGERS: usize = 128;

/// How long one address is tried before the next is tried as well.
const HEAD_START: Duration = Duration::from_millis(250);
const CONNECT_LIMIT: Duration = Duration::from_secs(20);

/// Notices within half a minute that the other host is gone or cut off.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(10)).with_interval(Duration::from_secs(5)).with_retries(4);

pub(crate) fn greeting(secret: &Secret, from: u64, to: u64) -> Vec<u8> {
    [&from.to_le_bytes()[..], &proof::prove(secret, "greeting", &[from, to].map(u64::to_le_bytes).concat())].concat()
}

/// Who sent `greeting` to `to`, if it is genuine.
pub(crate) fn caller(secret: &Secret, greeting: &[u8; GREETING], to: u64) -> Option<u64> {
    let from = u64::from_le_bytes(*greeting.first_chunk()?);
    proof::verify(secret, "greeting", &[from, to].map(u64::to_le_bytes).concat(), greeting.last_chunk()?)
        .then_some(from)
}

pub(crate) fn listen(address: &SockAddr) -> io::Result<Socket> {
    let socket = Socket::new(address.domain(), Type::STREAM.nonblocking(), None)?;
    socket.bind(address)?;
    socket.listen(i32::MAX)?;
    Ok(socket)
}

/// Connects to a Unix address. `WouldBlock` means that its backlog is full.
pub(crate) fn call_locally(address: &SockAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
    socket.connect(address).map(|()| socket)
}

/// The interfaces that this process may use.
pub(crate) fn interfaces() -> io::Result<Vec<Interface>> {
    interfaces::candidates(std::env::var_os("OXSHMEM_IFACE").as_ref().map(|text| text.to_string_lossy()).as_deref())
}

/// Connects to whichever of another node's addresses answers first, giving the better ones a head start.
pub(crate) fn call_remotely(mine: &[Interface], theirs: &[SocketAddr]) -> io::Result<Socket> {
    let order = interfaces::order_for_peer(mine, &Vec::from_iter(theirs.iter().map(SocketAddr::ip)));
    let mut untried = order.iter().filter_map(|&ip| theirs.iter().find(|address| address.ip() == ip));
    let mut attempts: Vec<Socket> = Vec::new();
    let mut cause = io::Error::other("none of these leads out of this node");
    let start = Instant::now();
    while start.elapsed() < CONNECT_LIMIT {
        match untried.next().map(|&address| begin_call(address)) {
            Some(Ok(socket)) => attempts.push(socket),
            Some(Err(error)) => cause = error,
            None if attempts.is_empty() => break,
            None => {}
        }
        let mut fds: Vec<_> = attempts.iter().map(|socket| PollFd::new(socket.as_fd(), PollFlags::POLLOUT)).collect();
        wait(&mut fds, Some(if attempts.is_empty() { Duration::ZERO } else { HEAD_START }))?;
        if let Some(index) = fds.iter().position(|fd| fd.any() != Some(false)) {
            let socket = attempts.remove(index);
            let Some(error) = socket.take_error()? else { return Ok(socket) };
            cause = error;
        }
    }
    let cause = if attempts.is_empty() { cause } else { ErrorKind::TimedOut.into() };
    let message =
        format!("cannot connect to {theirs:?}: {cause}. Set OXSHMEM_IFACE to a network that all nodes share.");
    Err(io::Error::new(cause.kind(), message))
}

fn begin_call(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    tune(&socket)?;
    match socket.connect(&address.into()) {
        Err(error) if error.raw_os_error() != Some(Errno::EINPROGRESS as i32) => Err(error),
        _ => Ok(socket),
    }
}

fn tune(socket: &Socket) -> io::Result<()> {
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&KEEPALIVE)
}

pub(crate) struct Door {
    secret: Secret,
    me: u64,
    listeners: Vec<Socket>,
    strangers: VecDeque<Incoming>,
}

impl Door {
    pub fn new(secret: Secret, me: u64, listener: Socket) -> Self {
        Self { secret, me, listeners: vec![listener], strangers: VecDeque::new() }
    }

    /// Also listens on the best of these interfaces, and returns where.
    pub fn open_to_network(&mut self, interfaces: &[Interface]) -> io::Result<Vec<SocketAddr>> {
        let mut addresses = Vec::new();
        for interface in interfaces.iter().take(MAX_ADDRESSES) {
            let listener = match listen(&SocketAddr::new(interface.address, 0).into()) {
                // An IPv6 address is listed before it may be used.
                Err(error) if error.kind() == ErrorKind::AddrNotAvailable && !addresses.is_empty() => continue,
                other => other?,
            };
            // Accepted connections inherit the options.
            tune(&listener)?;
            addresses.extend(listener.local_addr()?.as_socket());
            self.listeners.push(listener);
        }
        Ok(addresses)
    }

    /// What to poll for news.
    pub fn fds(&self) -> impl Iterator<Item = PollFd<'_>> {
        let sockets = self.listeners.iter().chain(self.strangers.iter().map(|stranger| &stranger.socket));
        sockets.map(|socket| PollFd::new(socket.as_fd(), PollFlags::POLLIN))
    }

    /// Accepts what is waiting, and returns the connections that have now proved the secret, with their callers.
    pub fn admit(&mut self) -> io::Result<Vec<(u64, Incoming)>> {
        let mut admitted = Vec::new();
        for stranger in std::mem::take(&mut self.strangers) {
            admitted.extend(self.examine(stranger)?);
        }
        for index in 0..self.listeners.len() {
            for _ in 0..MAX_STRANGERS {
                let socket = match self.listeners[index].accept() {
                    Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::ConnectionAborted) => break,
                    accepted => accepted?.0,
                };
                socket.set_nonblocking(true)?;
                admitted.extend(self.examine(Incoming::new(socket))?);
            }
        }
        Ok(admitted)
    }

    fn examine(&mut self, mut stranger: Incoming) -> io::Result<Option<(u64, Incoming)>> {
        match stranger.read_greeting() {
            Ok(greeting) => return Ok(caller(&self.secret, &greeting, self.me).map(|from| (from, stranger))),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                if self.strangers.len() == MAX_STRANGERS {
                    self.strangers.pop_front();
                }
                self.strangers.push_back(stranger);
            }
            Err(error) if error.raw_os_error() == Some(Errno::EMFILE as i32) => return Err(error),
            Err(_) => {}
        }
        Ok(None)
    }
}
