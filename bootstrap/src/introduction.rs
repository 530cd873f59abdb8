//! Builds a job from nothing but an allgather: agrees on a secret, finds the nodes, and connects the watchers.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread;

use crate::Bootstrap;
use crate::door::{self, Door};
use crate::ending::VERDICT_DELAY;
use crate::error::{Error, Result, cannot};
use crate::mesh::{self, Mesh, Network};
use crate::proof::{self, Secret};
use crate::tree::Tree;

/// Room for an encoded [`Card`].
const CARD: usize = 96;

/// The rank that stands for a PE's node, and the PE's addresses: none if it could not listen.
pub(crate) type Card = (u32, Vec<SocketAddr>);

/// Whatever can introduce PEs to each other. It is used only while the job starts.
pub(crate) trait Introducer {
    /// Fills `all` with every PE's `mine` in order. All are equally long, and not empty.
    fn allgather(&mut self, mine: &[u8], all: &mut [u8]) -> Result<()>;

    /// The job's secret, the same on every PE.
    fn share_secret(&mut self, size: usize) -> Result<Secret> {
        let mut all = vec![0; size * size_of::<Secret>()];
        self.allgather(&proof::new_secret()?, &mut all)?;
        Ok(*all.first_chunk().expect("a job has a PE"))
    }
}

impl<F: FnMut(&[u8], &mut [u8]) -> Result<()>> Introducer for F {
    fn allgather(&mut self, mine: &[u8], all: &mut [u8]) -> Result<()> {
        self(mine, all)
    }
}

pub(crate) fn check_rank(rank: usize, size: usize) -> Result<()> {
    if rank < size && size <= i32::MAX as usize {
        return Ok(());
    }
    Err(Error::Argument(format!("a job of {size} PEs cannot have a PE {rank}")))
}

pub(crate) fn introduce(rank: usize, size: usize, introducer: &mut impl Introducer) -> Result<Bootstrap> {
    check_rank(rank, size)?;
    if size == 1 {
        return Bootstrap::alone();
    }
    let secret = introducer.share_secret(size)?;
    let listener = door::listen(&mesh::local_address(&secret, rank)).map_err(|error| match error.kind() {
        ErrorKind::AddrInUse => Error::Argument(format!("two processes have joined the job as PE {rank}")),
        _ => cannot("listen for other PEs")(error),
    })?;
    let mut door = Door::new(secret, rank as u64, listener);

    // Of the PEs that can reach each other's Unix sockets, exactly one gets this address, and stands for their node.
    let seat = match door::listen(&proof::socket_name(&secret, "node", 0)) {
        Err(error) if error.kind() == ErrorKind::AddrInUse => None,
        other => Some(other.map_err(cannot("listen for other PEs"))?),
    };
    let mut seated = vec![0; size];
    introducer.allgather(&[seat.is_some().into()], &mut seated)?;
    let delegates: Vec<_> = (0..size).filter(|&rank| seated[rank] != 0).collect();
    let answers = |&&delegate: &&usize| {
        let call = door::call_locally(&mesh::local_address(&secret, delegate));
        call.err().is_none_or(|error| error.kind() == ErrorKind::WouldBlock)
    };
    let Some(&delegate) = delegates.iter().find(answers) else {
        return Err(Error::Argument("a PE of this node has ended, or the allgather gave a wrong result".into()));
    };

    let (nodes, network) = match delegates.len() {
        1 => (vec![0; size], Network::default()),
        _ => meet_other_nodes(rank, size, delegate as u32, &mut door, introducer)?,
    };
    let mut mesh = Mesh::new(rank, secret, door, network);
    let tree = Tree::grow(rank, size, &mut mesh)?;
    Ok(Bootstrap { launcher: Some(tree as Arc<_>), ..Bootstrap::new(rank, nodes, secret, Some(mesh)) })
}

/// Opens `door` to the network. Returns each PE's node, and how to reach the others.
fn meet_other_nodes(
    rank: usize,
    size: usize,
    my_delegate: u32,
    door: &mut Door,
    introducer: &mut impl Introducer,
) -> Result<(Vec<u32>, Network)> {
    let opened = door::interfaces().and_then(|interfaces| {
        if interfaces.iter().all(|interface| interface.address.is_loopback()) {
            let cause =
                "the job spans several nodes, and this one has only a loopback address, or OXSHMEM_IFACE names that";
            return Err(io::Error::other(cause));
        }
        Ok((door.open_to_network(&interfaces)?, interfaces))
    });
    let card: Card = (my_delegate, opened.as_ref().map_or(Vec::new(), |(addresses, _)| addresses.clone()));
    let (mut mine, mut all) = ([0; CARD], vec![0; size * CARD]);
    postcard::to_slice(&card, &mut mine)?;
    introducer.allgather(&mine, &mut all)?;
    let cards = all.chunks(CARD).map(postcard::from_bytes).collect::<postcard::Result<Vec<Card>>>()?;

    let (_, interfaces) = opened.map_err(|cause| Error::Listen { pe: rank, cause })?;
    if let Some(pe) = cards.iter().position(|(_, addresses)| addresses.is_empty()) {
        // That PE knows why, and a launcher ends this one once it has said so.
        thread::sleep(VERDICT_DELAY);
        return Err(Error::Lost { pe, cause: io::Error::other("it cannot listen on the network") });
    }
    let mut lowest = HashMap::new();
    let nodes = cards.iter().zip(0..).map(|((delegate, _), rank)| *lowest.entry(*delegate).or_insert(rank)).collect();
    let remote = |(delegate, addresses): Card| if delegate == my_delegate { Vec::new() } else { addresses };
    Ok((nodes, Network { interfaces, addresses: cards.into_iter().map(remote).collect() }))
}
