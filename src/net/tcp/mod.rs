//! The built-in transport: one TCP connection for each pair of PEs that talk, opened on first use.
//!
//! A connection keeps its frames in order, and the target carries them out in that order. So a fence has nothing to wait
//! for, and any reply confirms everything before it.
//!
//! Locks are taken in this order: the receiver, a link's inbox, its outbox, then any other.

#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod greeting;
mod habits;
mod link;
mod operations;
mod queue;
mod receive;
mod send;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use socket2::{Domain, Socket, Type};

use super::Setup;
use super::bursts::Bursts;
use super::courier::{Mailbox, lock};
use super::fault::Fault;
use super::frame::Frame;
use super::progress::{self, Engine, Pacer};
use link::{Interest, Link, Outbox};
use receive::{Landing, Receiver};

pub(crate) struct Tcp {
    setup: Setup,
    listener: Socket,
    epoll: Epoll,
    /// These two are all that a PE costs until it is used.
    addresses: Box<[SocketAddr]>,
    links: Box<[OnceLock<Box<Link>>]>,
    /// The PEs whose links have a socket.
    connected: Mutex<Vec<usize>>,
    /// Those whose links may have a batch waiting.
    batched: Mutex<VecDeque<usize>>,
    /// Those whose links may have requests that a quiet must wait for.
    busy: Mutex<BTreeSet<usize>>,
    receiver: Mutex<Receiver>,
    /// The PE whose link is the favourite, or no PE. SeqCst, like the pacer's `parked`: a thread that blocks sees the
    /// new favourite, or is woken.
    favourite: AtomicUsize,
    /// By sender and ticket.
    landings: Mutex<HashMap<(usize, u64), Landing>>,
    mailbox: Mailbox,
    bursts: Bursts,
    pacer: Pacer,
    /// This PE has finalized. Relaxed throughout: it guards no data.
    closing: AtomicBool,
}

/// A socket with the host's congestion control, unless that is BBR. BBR paces every segment at the rate that it has
/// measured, which after a run of small requests is tiny: round trips then take four times as long.
fn open_socket(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    if socket.tcp_congestion().is_ok_and(|name| name.starts_with(b"bbr")) {
        // Only the second is open to every user. Failing both is merely slower.
        _ = socket.set_tcp_congestion(b"cubic").or_else(|_| socket.set_tcp_congestion(b"reno"));
    }
    Ok(socket)
}

/// Opens the socket on which a PE takes calls. With the unspecified IPv6 address, it takes IPv4 calls too.
pub(super) fn listen(address: SocketAddr) -> io::Result<Socket> {
    let listener = open_socket(address)?;
    if address.is_ipv6() {
        listener.set_only_v6(false)?;
    }
    listener.bind(&address.into())?;
    listener.listen(i32::MAX)?;
    Ok(listener)
}

impl Tcp {
    /// Starts serving. `addresses` says where every PE listens.
    pub(super) fn start(setup: Setup, listener: Socket, addresses: Box<[SocketAddr]>) -> io::Result<Arc<Self>> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        epoll.add(&listener, EpollEvent::new(EpollFlags::EPOLLIN, greeting::LISTENER))?;
        let (connected, batched, busy, landings, mailbox, closing) = Default::default();
        let tcp = Arc::new(Self {
            setup,
            listener,
            epoll,
            links: addresses.iter().map(|_| OnceLock::new()).collect(),
            addresses,
            connected,
            batched,
            busy,
            receiver: Mutex::new(Receiver::new()),
            favourite: usize::MAX.into(),
            landings,
            mailbox,
            bursts: Bursts::new(),
            pacer: Pacer::new()?,
            closing,
        });
        progress::start(&tcp)?;
        Ok(tcp)
    }

    /// Tells each peer that nothing more will come, and waits to hear the same. Closing a socket any earlier could reset
    /// the connection, and so discard what the peer has yet to read.
    fn stop(&self) {
        // The last barrier's letters may be waiting for a connection. A peer that has left had no need of them.
        self.closing.store(true, Ordering::Relaxed);
        let mut told = BTreeSet::new();
        self.wait(|| {
            let mut done = true;
            for link in self.links.iter().filter_map(OnceLock::get) {
                let mut out = lock(&link.outbox);
                if told.insert(link.pe) {
                    out.queue.push(Frame::Bye);
                    self.send_now(link, &mut out);
                }
                done &= link.ended.load(Ordering::Relaxed) && out.interest != Interest::ReadAndWrite;
            }
            done
        });
        self.pacer.stop();
        // Teams and contexts may keep the transport alive for long, but nobody should be able to call it.
        _ = self.listener.shutdown(std::net::Shutdown::Both);
    }

    #[inline(always)]
    fn link(&self, pe: usize) -> &Link {
        self.links[pe].get().map(Box::as_ref).unwrap_or_else(|| self.open_link(pe))
    }

    #[cold]
    fn open_link(&self, pe: usize) -> &Link {
        assert_ne!(pe, self.setup.me, "a PE's own memory is always mapped");
        let mut receiver = lock(&self.receiver);
        if self.links[pe].set(Box::new(Link::new(pe))).is_ok() {
            self.call(&mut receiver.greetings, pe, 1);
        }
        self.link(pe)
    }

    #[inline]
    fn favourite(&self) -> Option<&Link> {
        self.links.get(self.favourite.load(Ordering::SeqCst))?.get().map(Box::as_ref)
    }

    fn set_interest(&self, link: &Link, out: &mut Outbox, interest: Interest) {
        let before = std::mem::replace(&mut out.interest, interest);
        let Some(socket) = link.socket.get().filter(|_| before != interest) else { return };
        let event = |interest| match interest {
            Interest::Read => Some(EpollEvent::new(EpollFlags::EPOLLIN, link.pe as u64)),
            Interest::ReadAndWrite => Some(EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLOUT, link.pe as u64)),
            Interest::Closed | Interest::Favourite => None,
        };
        let changed = match (event(before), event(interest)) {
            (None, None) => Ok(()),
            (None, Some(event)) => self.epoll.add(socket, event),
            (Some(_), Some(mut event)) => self.epoll.modify(socket, &mut event),
            (Some(_), None) => self.epoll.delete(socket),
        };
        changed.unwrap_or_else(|cause| self.fail(Fault::System { action: "watch a socket", cause: cause.into() }));
        if interest == Interest::Favourite {
            self.favourite.store(link.pe, Ordering::SeqCst);
            self.pacer.unpark();
        } else if before == Interest::Favourite {
            self.favourite.store(usize::MAX, Ordering::SeqCst);
        }
    }

    #[cold]
    fn broken(&self, link: &Link, out: &mut Outbox, cause: io::Error) {
        if !self.excuse(link) {
            self.fail(Fault::Lost { pe: link.pe, address: self.addresses[link.pe], cause });
        }
        self.set_interest(link, out, Interest::Closed);
    }

    /// Whether a link may fail, since one of its ends has finalized. If so, it counts as ended.
    fn excuse(&self, link: &Link) -> bool {
        let closing = self.closing.load(Ordering::Relaxed);
        link.ended.fetch_or(closing, Ordering::Relaxed) || closing
    }

    fn is_silent(&self, socket: &Socket) -> bool {
        oxshmem_sys::tcp::silence(socket.as_fd()).is_ok_and(|silence| silence > self.setup.patience)
    }

    fn fail(&self, fault: Fault) -> ! {
        match (self.setup.on_fault)(fault) {}
    }
}

impl Engine for Tcp {
    fn pacer(&self) -> &Pacer {
        &self.pacer
    }

    #[inline]
    fn poll(&self, thorough: bool) -> bool {
        self.receive(thorough)
    }

    #[inline]
    fn flush(&self) {
        self.send_batches();
    }

    fn block(&self, longest: Duration, waker: Option<BorrowedFd>) {
        let favourite = self.favourite().and_then(|link| link.socket.get()).map(AsFd::as_fd);
        oxshmem_sys::service::wait_readable([Some(self.epoll.0.as_fd()), favourite, waker], longest);
    }

    fn watch(&self) {
        self.watch_greetings(&mut lock(&self.receiver).greetings);
        let connected = lock(&self.connected).clone();
        for link in connected.into_iter().map(|pe| self.link(pe)) {
            if link.socket.get().is_some_and(|socket| self.is_silent(socket)) && !link.ended.load(Ordering::Relaxed) {
                let (pe, seconds) = (link.pe, self.setup.patience.as_secs());
                self.fail(Fault::Silent { pe, address: self.addresses[pe], seconds });
            }
        }
    }
}
