//! Who is in an oxshmem job, and small exchanges among them.
//!
//! A launcher only introduces the PEs to each other. Every exchange after that runs over their own sockets.

mod collectives;
pub mod control;
mod ending;
mod error;
mod mesh;
mod oshrun;
pub mod proof;
mod wire;

pub use ending::{await_launcher_verdict, end_job};
pub use error::{Error, Result};

use mesh::Mesh;
use proof::Secret;

/// What a PE tells the launcher that started it.
trait Launcher: Sync {
    /// From now on, this process's end is a failure of the job.
    fn enter(&self) -> Result<()>;
    /// From now on, this process may end.
    fn leave(&self) -> Result<()>;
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
    launcher: Option<&'static dyn Launcher>,
    /// The process that joined: its forked children inherit this value, and must not speak for it.
    pid: u32,
}

impl Bootstrap {
    /// Joins the job of whichever launcher started this process, and waits for the other PEs to do so.
    ///
    /// With no launcher the job is this one PE. So it is for a program that a PE has started.
    pub fn from_env() -> Result<Self> {
        match oshrun::link()? {
            Some(link) => link.join(),
            None => Ok(Self::new(0, vec![0], proof::new_secret()?, None)),
        }
    }

    fn new(rank: usize, nodes: Vec<u32>, secret: Secret, mesh: Option<Mesh>) -> Self {
        let local_ranks = (0..nodes.len()).filter(|&peer| nodes[peer] == nodes[rank]).collect();
        Self { rank, nodes, local_ranks, secret, mesh, launcher: None, pid: std::process::id() }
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
        self.check_process()?;
        self.launcher.map_or(Ok(()), Launcher::enter)
    }

    /// Tells the launcher that no other PE depends on this one any longer.
    pub fn leave(&mut self) -> Result<()> {
        self.check_process()?;
        self.launcher.map_or(Ok(()), Launcher::leave)
    }

    fn check_process(&self) -> Result<()> {
        if self.pid == std::process::id() { Ok(()) } else { Err(Error::Forked) }
    }
}
