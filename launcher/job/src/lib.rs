//! Starts and supervises the processes of an oxshmem job.

mod binding;
mod links;
mod output;
mod pes;
mod supervisor;
mod verdict;

use std::io;
use std::process::Command;
use std::time::Duration;

use nix::sys::signal::Signal;
use nix::sys::signalfd::SignalFd;

pub use output::{Sink, Stream};

/// A job to run on this machine.
pub struct Job {
    /// One command for each PE, with its environment and standard input.
    pub commands: Vec<Command>,
    /// How many nodes to simulate, from 1 to the number of PEs.
    pub nodes: usize,
    /// Whether to share out the cores among the PEs, where they suffice.
    pub bind: bool,
    /// Whether the PEs' standard output is a terminal, so that they flush each line.
    pub terminal: bool,
    /// How long the job may run.
    pub timeout: Option<Duration>,
    /// Where to read signals to pass on to the PEs. It must not block.
    pub signals: Option<SignalFd>,
}

/// How a job ended.
#[derive(Debug, Default, PartialEq)]
pub struct Outcome {
    /// The status of the first failure, as a shell would give it; 124 past the time limit.
    pub status: i32,
    /// What to tell the user, after the PEs' output.
    pub message: Option<String>,
    /// The signal from [`Job::signals`] that ended the job.
    pub signal: Option<Signal>,
    /// Whether the time limit ended it.
    pub timed_out: bool,
}

/// Why a job could not be run.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each variant's message says what it means")]
pub enum Error {
    #[error("cannot start {program}: {cause}")]
    Start { program: String, cause: io::Error },
    #[error("{pes} PEs cannot fill {nodes} nodes: a job needs a node, and each node a PE")]
    Shape { pes: usize, nodes: usize },
    #[error("{pes} PEs need {needed} open files, but the limit is {limit}. Raise it (ulimit -Hn), or start fewer.")]
    OpenFiles { pes: usize, needed: u64, limit: u64 },
    #[error("cannot supervise the job: {0}{remedy}", remedy = oxshmem_sys::capacity::remedy(.0))]
    System(#[from] io::Error),
    #[error(transparent)]
    Bootstrap(#[from] oxshmem_bootstrap::Error),
}

impl Job {
    /// Refuses a job that cannot run here. Call it before building many commands.
    pub fn check_size(pes: usize, nodes: usize) -> Result<(), Error> {
        if !(1..=pes).contains(&nodes) {
            return Err(Error::Shape { pes, nodes });
        }
        // Two streams and a connection for each PE.
        let needed = (pes as u64).saturating_mul(3).saturating_add(32);
        let (_, limit) = pes::open_file_limits()?;
        if needed > limit { Err(Error::OpenFiles { pes, needed, limit }) } else { Ok(()) }
    }

    /// Runs the job to its end, and gives the PEs' output to `sink`. No process of the job is left on return.
    pub fn run(self, sink: impl Sink) -> Result<Outcome, Error> {
        Self::check_size(self.commands.len(), self.nodes)?;
        supervisor::run(self, sink)
    }
}
