//! Seeing a stuck job: what each PE waits for, and whether any of them can ever go on.
//!
//! A thread whose wait has lasted keeps a [`Vigil`], which tells the job's one [`Collector`] (in `oshrun`, or at the root
//! of the watchers' tree) when the wait begins, changes and ends. Nothing is polled, and a short wait sends nothing.

mod collector;
mod picture;
mod polls;
mod suspects;
pub(crate) mod vigil;

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use collector::{Action, Collector};
pub use picture::name_pes;
pub use polls::Poll;
pub use vigil::{Vigil, report_poll};

/// What one thread waits for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wait {
    /// For people. PEs with the same text are shown together.
    pub what: String,
    /// Who can end it.
    pub needs: Needs,
    /// How many of its messages are counted in this PE's [`Traffic`] but are not complete.
    pub unfinished: u64,
}

/// Who can end a wait.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Needs {
    /// A call by each of these PEs, and perhaps by others.
    Each(Vec<usize>),
    /// A store, which any PE could make.
    Store,
    /// That every PE finalizes. This one does nothing else for them any longer.
    Finalize,
    /// Something that the library cannot see, such as a kernel on a GPU.
    Unknown,
}

/// How many messages a PE has sent to some PEs and received from them, other than those that a quiet completes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the type describes its fields")]
pub struct Traffic {
    pub sent: u64,
    pub received: u64,
}

/// From the collector: each waiting thread of these PEs is to complete the network, look again, and answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Probe {
    round: u64,
    pes: Vec<Range<usize>>,
}

impl Probe {
    /// Whether `pe` is among those asked.
    pub fn includes(&self, pe: usize) -> bool {
        self.pes.get(self.pes.partition_point(|run| run.end <= pe)).is_some_and(|run| run.contains(&pe))
    }
}

/// A PE's word that none of its threads can run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Blocked {
    /// Differs if any has run since the last answer.
    history: u64,
    /// With the other PEs of the probe.
    traffic: Traffic,
}

/// From a PE to the collector.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum News {
    /// These are now its long waits.
    Waits(Vec<Wait>),
    /// Its answer to the probe with this number.
    Answer(u64, Option<Blocked>),
    /// One of its waits has passed this limit.
    Overdue(Duration),
    /// One of its threads is polling.
    Polling(Poll),
}

/// The runs of consecutive numbers in `pes`, which ascend.
fn runs(pes: &[usize]) -> Vec<Range<usize>> {
    pes.chunk_by(|pe, next| pe + 1 == *next).map(|run| run[0]..run[0] + run.len()).collect()
}
