//! The protocol between `oshrun` and its PEs, for both sides.
//!
//! It runs over a `SOCK_SEQPACKET` socket, so that any thread can send a whole message without a lock.

use std::env;
use std::io::{self, Read};

use nix::sys::socket::MsgFlags;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use socket2::{SockAddr, Socket};

use crate::proof::{self, Secret};
use crate::stuck::{News, Probe};

const PE: &str = "OXSHMEM_LAUNCH_PE";
const N_PES: &str = "OXSHMEM_LAUNCH_N_PES";
const NODES: &str = "OXSHMEM_LAUNCH_NODES";
const SECRET: &str = "OXSHMEM_LAUNCH_SECRET";

/// The longest text that [`Report::End`] carries.
pub(crate) const MAX_MESSAGE: usize = 16 << 10;

/// A PE's place in a job, as the launcher hands it over in the environment.
#[derive(Clone, Copy)]
pub struct Ticket {
    /// The PE's number.
    pub rank: usize,
    /// The number of PEs.
    pub size: usize,
    /// The number of simulated nodes, from 1 to `size`.
    pub nodes: usize,
    /// The job's secret.
    pub secret: Secret,
}

impl Ticket {
    /// The variables that carry this ticket.
    pub fn to_env(&self) -> [(&'static str, String); 4] {
        let Self { rank, size, nodes, secret } = self;
        [(PE, rank.to_string()), (N_PES, size.to_string()), (NODES, nodes.to_string()), (SECRET, proof::to_hex(secret))]
    }

    /// Reads this process's ticket, if it has one.
    pub fn from_env() -> Result<Option<Self>, String> {
        if [PE, N_PES, NODES, SECRET].iter().all(|name| env::var_os(name).is_none()) {
            return Ok(None);
        }
        let number = |name| env::var(name).ok()?.parse::<u32>().ok().map(|number| number as usize);
        let read = || {
            let secret = proof::from_hex(&env::var(SECRET).ok()?)?.try_into().ok()?;
            let ticket = Self { rank: number(PE)?, size: number(N_PES)?, nodes: number(NODES)?, secret };
            (ticket.rank < ticket.size && (1..=ticket.size).contains(&ticket.nodes)).then_some(ticket)
        };
        read().map(Some).ok_or_else(|| format!("{PE}, {N_PES}, {NODES} or {SECRET} was changed or removed"))
    }

    /// For every PE, the lowest rank on its node. Nodes hold consecutive ranks, and differ by one PE at most.
    pub(crate) fn node_table(&self) -> Vec<u32> {
        (0..self.size).map(|rank| (rank * self.nodes / self.size * self.size).div_ceil(self.nodes) as u32).collect()
    }

    pub(crate) fn hello(&self) -> Report {
        Report::Hello { rank: self.rank, proof: proof::prove(&self.secret, "oshrun hello", &self.rank.to_le_bytes()) }
    }
}

/// Whether a [`Report::Hello`] comes from a PE of the job with this secret.
pub fn is_genuine(secret: &Secret, rank: usize, proof: &[u8; 32]) -> bool {
    proof::verify(secret, "oshrun hello", &rank.to_le_bytes(), proof)
}

/// Where the launcher of the job with this secret listens.
pub fn address(secret: &Secret) -> SockAddr {
    proof::socket_name(secret, "oshrun", 0)
}

/// From a PE to the launcher.
#[derive(Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the variants describe their fields")]
pub enum Report {
    /// The first message: who speaks.
    Hello { rank: usize, proof: [u8; 32] },
    /// The PE listens for its peers, and waits for [`Order::Start`].
    Ready,
    /// The PE has begun to initialize the library.
    Enter,
    /// The PE has finalized it.
    Leave,
    /// End the job with this status, and print this message if it is the first.
    End { status: i32, message: Option<String> },
    /// About the PE's long waits.
    News(News),
}

/// From the launcher to a PE.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// Every PE is ready.
    Start,
    /// Flush your output and exit with this status.
    End(i32),
    /// Confirm that you still wait.
    Probe(Probe),
}

/// Sends one message.
pub fn send(socket: &Socket, message: &impl Serialize) -> io::Result<()> {
    let bytes = postcard::to_stdvec(message).map_err(io::Error::other)?;
    uninterrupted(|| socket.send_with_flags(&bytes, MsgFlags::MSG_NOSIGNAL.bits())).map(drop)
}

/// Receives one message. A closed connection is an error.
pub fn receive<T: DeserializeOwned>(mut socket: &Socket) -> io::Result<T> {
    let mut bytes = vec![0; MAX_MESSAGE + 64];
    let length = match uninterrupted(|| socket.read(&mut bytes)) {
        // A peer that closed with messages unread is reported once, ahead of what it had sent.
        Err(error) if error.kind() == io::ErrorKind::ConnectionReset => socket.read(&mut bytes)?,
        other => other?,
    };
    postcard::from_bytes(&bytes[..length]).map_err(io::Error::other)
}

/// Repeats a call that one of the application's signal handlers interrupted.
pub(crate) fn uninterrupted<T>(mut call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    loop {
        match call() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}
