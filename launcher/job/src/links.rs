//! The launcher's side of its connections to the PEs.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;

use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use oxshmem_bootstrap::control::{self, Order, Report};
use oxshmem_bootstrap::proof::Secret;
use socket2::{Domain, Socket, Type};

/// The token of everything that is looked at on each wake-up. Higher ones name connections.
pub(crate) const ALWAYS: Token = Token(0);

/// What a PE said, or `None` when its connection closed.
pub(crate) type News = Vec<(usize, Option<Report>)>;

pub(crate) struct Links {
    secret: Secret,
    listener: Socket,
    /// Oldest first, each with its PE once that is proven.
    connections: BTreeMap<Token, (Socket, Option<usize>)>,
    by_rank: Vec<Option<Token>>,
    last: Token,
}

impl Links {
    pub fn new(secret: Secret, size: usize, registry: &Registry) -> io::Result<Self> {
        let listener = Socket::new(Domain::UNIX, Type::SEQPACKET.nonblocking(), None)?;
        listener.bind(&control::address(&secret))?;
        listener.listen(i32::MAX)?;
        registry.register(&mut SourceFd(&listener.as_raw_fd()), ALWAYS, Interest::READABLE)?;
        Ok(Self { secret, listener, connections: BTreeMap::new(), by_rank: vec![None; size], last: ALWAYS })
    }

    pub fn accept(&mut self, registry: &Registry, news: &mut News) -> io::Result<()> {
        loop {
            let socket = match self.listener.accept() {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                accepted => accepted?.0,
            };
            socket.set_nonblocking(true)?;
            self.last.0 += 1;
            registry.register(&mut SourceFd(&socket.as_raw_fd()), self.last, Interest::READABLE)?;
            self.connections.insert(self.last, (socket, None));
            self.read(self.last, news);
            // Silent strangers must not use up the descriptors.
            if self.connections.len() > self.by_rank.len() + 16
                && let Some((&oldest, _)) = self.connections.iter().find(|(_, (_, rank))| rank.is_none())
            {
                self.connections.remove(&oldest);
            }
        }
    }

    /// Reads all that has come on one connection.
    pub fn read(&mut self, token: Token, news: &mut News) {
        while let Some((socket, rank)) = self.connections.get_mut(&token) {
            match (control::receive(socket), *rank) {
                (Err(error), _) if error.kind() == ErrorKind::WouldBlock => return,
                (Ok(report), Some(rank)) => news.push((rank, Some(report))),
                (Ok(Report::Hello { rank: claimed, proof }), None)
                    if claimed < self.by_rank.len() && control::is_genuine(&self.secret, claimed, &proof) =>
                {
                    *rank = Some(claimed);
                    // A script may run one program after another, and the earlier one's news comes first.
                    if let Some(earlier) = self.by_rank[claimed] {
                        self.read(earlier, news);
                        self.close(earlier, news);
                    }
                    self.by_rank[claimed] = Some(token);
                }
                _ => self.close(token, news),
            }
        }
    }

    /// Reads all that any PE has sent.
    pub fn read_all(&mut self, news: &mut News) {
        for token in Vec::from_iter(self.connections.keys().copied()) {
            self.read(token, news);
        }
    }

    fn close(&mut self, token: Token, news: &mut News) {
        if let Some((_, Some(rank))) = self.connections.remove(&token) {
            self.by_rank[rank] = None;
            news.push((rank, None));
        }
    }

    /// Sends to every connected PE. One that has just died is noticed elsewhere.
    pub fn order(&self, order: &Order) {
        for (socket, _) in self.connections.values().filter(|(_, rank)| rank.is_some()) {
            _ = control::send(socket, order);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.by_rank.iter().all(Option::is_none)
    }
}
