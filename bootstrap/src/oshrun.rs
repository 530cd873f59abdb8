//! The PE's side of its connection to `oshrun`.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Once, OnceLock};

use oxshmem_sys::process::{Mpi, mpi_state, spawn_helper};
use socket2::{Domain, Socket, Type};

use crate::control::{self, Order, Report, Ticket};
use crate::door::{self, Door};
use crate::error::{Error, Result, cannot};
use crate::mesh::{self, Mesh, Network};
use crate::stuck::{News, vigil};
use crate::{Bootstrap, Launcher, ending};

pub(crate) struct Link {
    ticket: Ticket,
    socket: Socket,
    /// Holding the PE's address is what makes this process the PE.
    listener: Socket,
    pid: u32,
    joined: AtomicBool,
}

static LINK: OnceLock<std::result::Result<Option<Link>, String>> = OnceLock::new();

pub(crate) fn is_linked() -> bool {
    matches!(LINK.get(), Some(Ok(Some(_))))
}

pub(crate) fn is_ancestor() -> bool {
    matches!(Ticket::from_env(), Ok(Some(_)))
}

/// The connection to `oshrun`, opened on first use. `None` if this process is not one of its PEs.
pub(crate) fn link() -> Result<Option<&'static Link>> {
    match LINK.get_or_init(Link::open) {
        Ok(link) => Ok(link.as_ref().filter(|link| link.pid == std::process::id())),
        Err(cause) => Err(unjoinable(cause)),
    }
}

fn unjoinable(cause: impl ToString) -> Error {
    Error::Join { launcher: "oshrun", cause: cause.to_string() }
}

impl Link {
    fn open() -> std::result::Result<Option<Self>, String> {
        let Some(ticket) = Ticket::from_env()? else { return Ok(None) };
        let connect = || {
            let listener = match door::listen(&mesh::local_address(&ticket.secret, ticket.rank)) {
                // The PE lives, so this is a program that it started, and the ticket is merely inherited.
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => return Ok(None),
                other => other?,
            };
            let socket = Socket::new(Domain::UNIX, Type::SEQPACKET, None)?;
            control::uninterrupted(|| socket.connect(&control::address(&ticket.secret)))?;
            control::send(&socket, &ticket.hello())?;
            Ok(Some(Self { ticket, socket, listener, pid: std::process::id(), joined: AtomicBool::new(false) }))
        };
        connect().map_err(|error: io::Error| match error.kind() {
            io::ErrorKind::ConnectionRefused => "it has ended, or runs on another host or network namespace".into(),
            _ => format!("{error}{}", oxshmem_sys::capacity::remedy(&error)),
        })
    }

    pub(crate) fn join(&'static self) -> Result<Bootstrap> {
        // Relaxed: the flag guards no data.
        if self.joined.swap(true, Ordering::Relaxed) {
            return Err(unjoinable("this process has joined it already"));
        }
        self.report(&Report::Ready)?;
        self.await_start();
        // The start is ordered once, so this second wait ends only with the process.
        spawn_helper("watch", || self.await_start()).map_err(cannot("start a thread"))?;

        let Ticket { rank, secret, .. } = self.ticket;
        let listener = self.listener.try_clone().map_err(cannot("listen for other PEs"))?;
        let mesh = Mesh::new(rank, secret, Door::new(secret, rank as u64, listener), Network::default());
        Ok(Bootstrap {
            launcher: Some(Arc::new(self)),
            ..Bootstrap::new(rank, self.ticket.node_table(), secret, Some(mesh))
        })
    }

    /// Ends this process if the launcher orders that instead, or has died.
    fn await_start(&self) {
        loop {
            match control::receive(&self.socket) {
                Ok(Order::Start) => return,
                Ok(Order::Probe(probe)) => vigil::post(probe, self.ticket.rank),
                Ok(Order::End(status)) => ending::end_this_pe(status),
                Err(_) => ending::end_this_pe(1),
            }
        }
    }

    pub(crate) fn report(&self, report: &Report) -> Result<()> {
        control::send(&self.socket, report).map_err(cannot("reach oshrun"))
    }
}

impl Launcher for &Link {
    fn set_inside(&self, inside: bool) -> Result<()> {
        static WARNING: Once = Once::new();
        if self.ticket.rank == 0 && self.ticket.size > 1 && mpi_state() != Mpi::Unused {
            let text = "oxshmem: PE 0: warning: this program uses MPI, but under oshrun each PE is an MPI job of its own. \
                        Start it with mpirun.";
            WARNING.call_once(|| ending::print(Some(text)));
        }
        self.report(if inside { &Report::Enter } else { &Report::Leave })
    }

    fn tell(&self, news: News) {
        _ = self.report(&Report::News(news));
    }
}
