//! Who is in an oxshmem job, and small exchanges among them.
//!
//! A launcher only introduces the PEs to each other. Every exchange after that runs over their own sockets.

mod absence;
mod collectives;
pub mod control;
mod door;
mod ending;
mod error;
mod foreign;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod introduction;
mod mesh;
mod oshrun;
mod pmi1;
pub mod proof;
mod rendezvous;
pub mod stuck;
mod tree;
mod wire;

use std::fmt::Display;
use std::sync::Arc;

pub use ending::{announce_exit, await_launcher_verdict, end_job, exit_job};
pub use error::{Error, Result};
pub use rendezvous::UniqueId;

use introduction::{check_rank, introduce};
use mesh::Mesh;
use proof::Secret;

/// Whoever ends the job when this PE dies: `oshrun`, or the other PEs' watchers.
trait Launcher: Send + Sync {
    /// Says whether this process's end would now be a failure of the job.
    fn set_inside(&self, inside: bool) -> Result<()>;

    /// Passes `news` to the job's collector. If that is gone, the job is ending anyway.
    fn tell(&self, news: stuck::News);
}

/// This process's membership of a job. Create it once, and keep it across finalize and a later init.
///
/// Members of a group must make the same exchanges in the same order. A member's slot in a result is its position in
/// the list of ranks, which need not be sorted.
pub struct Bootstrap {
    rank: usize,
    nodes: Vec<u32>,
    local_ranks: Vec<usize>,
    secret: Secret,
    /// A job of one PE has no peer to reach.
    mesh: Option<Mesh>,
    launcher: Option<Arc<dyn Launcher>>,
    /// Whether a PMIx or PMI launcher expects to hear of an orderly exit.
    foreign: bool,
    /// The process that joined: its forked children inherit this value, and must not speak for it.
    pid: u32,
}

impl Bootstrap {
    /// Joins the job of whichever launcher started this process, and waits for the other PEs to do so.
    ///
    /// With no launcher the job is this one PE. So it is for a program that a PE has started.
    pub fn from_env() -> Result<Self> {
        if let Some(link) = oshrun::link()? {
            return link.join();
        }
        // What started `oshrun` has not started this process.
        let joined = if oshrun::is_ancestor() { None } else { foreign::join()? };
        joined.map_or_else(Self::alone, Ok)
    }

    /// Joins as PE `rank` the job of `size` PEs that are all given `id`, and waits for the others to do so.
    pub fn from_unique_id(id: &UniqueId, rank: usize, size: usize) -> Result<Self> {
        check_rank(rank, size)?;
        introduce(rank, size, &mut rendezvous::Guest::arrive(id, rank, size)?)
    }

    /// Makes a job of processes that can already communicate, such as those of an MPI communicator.
    ///
    /// `allgather(mine, all)` must fill `all` with every process's `mine`, all equally long, in order of rank. It is
    /// called up to three times, all before this returns.
    pub fn from_allgather<E: Display>(
        rank: usize,
        size: usize,
        mut allgather: impl FnMut(&[u8], &mut [u8]) -> std::result::Result<(), E>,
    ) -> Result<Self> {
        let mut checked = |mine: &[u8], all: &mut [u8]| {
            let failed = |cause| Error::Join { launcher: "the application's allgather", cause };
            allgather(mine, all).map_err(|error| failed(error.to_string()))?;
            let in_place = all.chunks(mine.len()).nth(rank) == Some(mine);
            if in_place { Ok(()) } else { Err(failed(format!("it did not put this PE's bytes in place {rank}"))) }
        };
        introduce(rank, size, &mut checked)
    }

    fn alone() -> Result<Self> {
        Ok(Self::new(0, vec![0], proof::new_secret()?, None))
    }

    fn new(rank: usize, nodes: Vec<u32>, secret: Secret, mesh: Option<Mesh>) -> Self {
        let local_ranks = (0..nodes.len()).filter(|&peer| nodes[peer] == nodes[rank]).collect();
        Self { rank, nodes, local_ranks, secret, mesh, launcher: None, foreign: false, pid: std::process::id() }
    }

    /// This PE's number.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of PEs.
    pub fn size(&self) -> usize {
        self.nodes.len()
    }

    /// The PEs of this node in order, this one included: those that a Unix socket reaches.
    pub fn local_ranks(&self) -> &[usize] {
        &self.local_ranks
    }

    /// For every PE, the lowest rank on its node.
    pub fn nodes(&self) -> &[u32] {
        &self.nodes
    }

    /// Whether all PEs share a network namespace, as simulated nodes do. Loopback is then all that they need.
    pub fn one_host(&self) -> bool {
        self.mesh.as_ref().is_none_or(Mesh::is_local)
    }

    /// Random bytes known to this job's PEs alone. See [`proof`].
    pub fn secret(&self) -> [u8; 32] {
        self.secret
    }

    /// Tells the launcher that the library is starting: if this PE ends before [`leave`](Self::leave), the job fails.
    pub fn enter(&mut self) -> Result<()> {
        self.set_inside(true)
    }

    /// Tells the launcher that no other PE depends on this one any longer.
    pub fn leave(&mut self) -> Result<()> {
        self.set_inside(false)
    }

    fn set_inside(&self, inside: bool) -> Result<()> {
        self.check_process()?;
        self.launcher.as_ref().map_or(Ok(()), |launcher| launcher.set_inside(inside))?;
        stuck::vigil::set_inside(inside, self.launcher.as_ref());
        if self.foreign {
            foreign::set_inside(inside);
        }
        Ok(())
    }

    fn check_process(&self) -> Result<()> {
        if self.pid == std::process::id() { Ok(()) } else { Err(Error::Forked) }
    }
}
