//! Unique ids: a thread in the process that makes one introduces the PEs that are given it, and then ends.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::{Duration, Instant};
use std::{fmt, str};

use oxshmem_sys::process::spawn_helper;
use serde::{Deserialize, Serialize};

use crate::door::{self, Door};
use crate::error::{Error, Result, cannot};
use crate::introduction::Introducer;
use crate::proof::{self, Secret};
use crate::wire::{Incoming, Outgoing, wait};

/// The thread's number in greetings.
const HOST: u64 = u64::MAX;
/// Tells an id from other bytes.
const MAGIC: [u8; 4] = *b"oxid";
/// How long after the first PE the last may come.
const ARRIVAL_LIMIT: Duration = Duration::from_secs(300);
/// The label of a reply that holds the reason for a failure.
const REFUSAL: u64 = 0;

/// Names a job that is yet to start. One process makes it, and the application hands it to every PE.
///
/// It holds the job's secret, so keep it off command lines. As text, it is hexadecimal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct UniqueId(pub [u8; Self::BYTES]);

#[derive(Serialize, Deserialize)]
pub(crate) struct Contents {
    magic: [u8; 4],
    secret: Secret,
    addresses: Vec<SocketAddr>,
}

impl UniqueId {
    /// The size of an id.
    pub const BYTES: usize = 128;

    /// Makes an id for one job. This process, which need not be a PE, must live until they have all joined.
    ///
    /// Until then it listens on the network, since nothing says yet where the PEs are.
    pub fn new() -> Result<Self> {
        let secret = proof::new_secret()?;
        let open = || -> io::Result<_> {
            let mut door = Door::new(secret, HOST, door::listen(&proof::socket_name(&secret, "rendezvous", 0))?);
            let addresses = door.open_to_network(&door::interfaces()?)?;
            spawn_helper("meet", move || host(secret, door))?;
            Ok(addresses)
        };
        let addresses = open().map_err(cannot("listen for the job's PEs"))?;
        let mut bytes = [0; Self::BYTES];
        postcard::to_slice(&Contents { magic: MAGIC, secret, addresses }, &mut bytes)?;
        Ok(Self(bytes))
    }
}

impl fmt::Debug for UniqueId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("UniqueId").finish_non_exhaustive()
    }
}

impl fmt::Display for UniqueId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&proof::to_hex(&self.0))
    }
}

impl str::FromStr for UniqueId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        proof::from_hex(text.trim()).and_then(|bytes| bytes.try_into().ok()).map(Self).ok_or_else(not_an_id)
    }
}

fn not_an_id() -> Error {
    Error::Argument("this is not a unique id. Make one in one process, and give all of its bytes to every PE.".into())
}

fn unjoinable(cause: impl ToString) -> Error {
    Error::Join { launcher: "a unique id", cause: cause.to_string() }
}

/// Serves allgathers until the PEs hang up. If anything fails, they are all told why.
fn host(secret: Secret, door: Door) {
    let mut guests = Vec::new();
    if let Err(error) = gather_guests(&secret, door, &mut guests).and_then(|()| serve(&mut guests)) {
        let reason = error.to_string();
        guests
            .iter()
            .for_each(|(_, guest)| _ = Outgoing::new(REFUSAL, reason.as_bytes(), &[]).write_all(&guest.socket));
    }
}

/// A guest's number in its greeting is its rank, with the job's size in the upper half.
fn gather_guests(secret: &Secret, mut door: Door, guests: &mut Vec<(usize, Incoming)>) -> io::Result<()> {
    let mut sizes = BTreeMap::new();
    let mut first_arrival = None;
    while sizes.values().next() != Some(&sizes.len()) {
        let left = first_arrival.map(|time: Instant| ARRIVAL_LIMIT.saturating_sub(time.elapsed()));
        if left == Some(Duration::ZERO) {
            let absent = (0..).find(|rank| !sizes.contains_key(rank)).unwrap_or_default();
            return Err(io::Error::other(format!("PE {absent} has not come within {ARRIVAL_LIMIT:?} of the first")));
        }
        wait(&mut Vec::from_iter(door.fds()), left)?;
        let mut conflict = None;
        for (number, guest) in door.admit()? {
            let (rank, size) = (number as u32 as usize, (number >> 32) as usize);
            Outgoing::bare(door::greeting(secret, HOST, number)).write_all(&guest.socket)?;
            guests.push((rank, guest));
            first_arrival.get_or_insert_with(Instant::now);
            if let Some((other, theirs)) = sizes.first_key_value().filter(|(_, theirs)| **theirs != size) {
                conflict = Some(format!("PE {rank} expects {size} PEs, but PE {other} expects {theirs}"));
            } else if sizes.insert(rank, size).is_some() {
                conflict = Some(format!("two processes have come as PE {rank}"));
            }
        }
        if let Some(conflict) = conflict {
            return Err(io::Error::other(conflict));
        }
    }
    guests.sort_by_key(|(rank, _)| *rank);
    Ok(())
}

fn serve(guests: &mut [(usize, Incoming)]) -> io::Result<()> {
    loop {
        let mut all = Vec::new();
        for (rank, guest) in guests.iter_mut() {
            all.extend(
                guest
                    .patiently(Incoming::read_frame)
                    .map_err(|error| io::Error::other(format!("lost PE {rank}: {error}")))?
                    .bytes,
            );
        }
        // One that has gone is found by the next read, or by its neighbours.
        guests.iter().for_each(|(_, guest)| _ = Outgoing::new(!REFUSAL, &all, &[]).write_all(&guest.socket));
    }
}

/// A PE's connection to the thread behind an id.
pub(crate) struct Guest {
    secret: Secret,
    link: Incoming,
}

impl Guest {
    pub fn arrive(id: &UniqueId, rank: usize, size: usize) -> Result<Self> {
        let contents = postcard::from_bytes(&id.0).ok().filter(|contents: &Contents| contents.magic == MAGIC);
        let Contents { secret, addresses, .. } = contents.ok_or_else(not_an_id)?;
        let number = (size as u64) << 32 | rank as u64;
        let connect = || {
            let socket = match door::call_locally(&proof::socket_name(&secret, "rendezvous", 0)) {
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
                    door::call_remotely(&door::interfaces()?, &addresses)?
                }
                other => other?,
            };
            Outgoing::bare(door::greeting(&secret, number, HOST)).write_all(&socket)?;
            let mut link = Incoming::new(socket);
            let answer = link.patiently(Incoming::read_greeting)?;
            let genuine = door::caller(&secret, &answer, number) == Some(HOST);
            genuine.then_some(link).ok_or_else(|| io::Error::other("another program answers at its address"))
        };
        let advice = "An id serves one job, and its maker must live until all have joined";
        Ok(Self { secret, link: connect().map_err(|error| unjoinable(format!("{advice}: {error}")))? })
    }
}

impl Introducer for Guest {
    fn allgather(&mut self, mine: &[u8], all: &mut [u8]) -> Result<()> {
        // If the host has hung up, its reason is waiting to be read.
        _ = Outgoing::new(0, mine, &[]).write_all(&self.link.socket);
        let reply = self
            .link
            .patiently(Incoming::read_frame)
            .map_err(|error| unjoinable(format!("lost the id's maker: {error}")))?;
        if reply.label == REFUSAL || reply.bytes.len() != all.len() {
            return Err(unjoinable(String::from_utf8_lossy(&reply.bytes)));
        }
        all.copy_from_slice(&reply.bytes);
        Ok(())
    }

    /// Derived, so that it never crosses the network.
    fn share_secret(&mut self, _size: usize) -> Result<Secret> {
        Ok(proof::prove(&self.secret, "job", &[]))
    }
}
