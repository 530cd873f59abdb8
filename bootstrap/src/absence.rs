//! Finds a PE that has ended before `shmem_init`, for which another launcher would let the rest wait for ever.
//!
//! Time proves nothing, since a PE may be slow to start. A PE has ended if the launcher's daemon on this node is known to
//! have started it, and no process that could be it is left. So a node on which no PE waits is not watched.

use std::collections::BTreeSet;
use std::env;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use oxshmem_sys::process::spawn_helper;
use oxshmem_sys::process_table::{Process, ProcessTable};

use crate::foreign::{Store, claim_for_the_node, number};
use crate::stuck::name_pes;

/// Between two looks at the processes; and before the look that confirms a suspicion.
const PERIODS: [Duration; 2] = [Duration::from_millis(250), Duration::from_millis(50)];

/// Variables that are the same throughout a job, and differ between jobs.
const MARKS: [&str; 4] = ["PMIX_NAMESPACE", "PMI_SIZE", "SLURM_JOB_ID", "SLURM_STEP_ID"];

/// The PEs that a daemon has started.
struct Roster {
    daemon: i32,
    /// In which each finds its number.
    variable: &'static str,
    numbers: BTreeSet<usize>,
    /// Whether those are their numbers in the job, or only on the node.
    global: bool,
    /// Which of the daemon's children they are, if it has others.
    pids: Option<Vec<i32>>,
}

/// Runs `first_fence`, and ends the job if a PE of this node can never come to it.
pub(crate) fn watch<T>(store: &'static dyn Store, rank: usize, size: usize, first_fence: impl FnOnce() -> T) -> T {
    let (waiting, over) = mpsc::channel::<()>();
    let watcher = spawn_helper("absence", move || {
        let (mut seat, mut roster, mut suspected) = (None, None, None);
        while over.recv_timeout(PERIODS[usize::from(suspected.is_some())]) == Err(RecvTimeoutError::Timeout) {
            seat = seat.or_else(|| claim_for_the_node("watcher"));
            let Some(table) = seat.as_ref().and_then(|_| ProcessTable::read().ok()) else { continue };
            roster = roster.or_else(|| Roster::find(store, rank, size, &table));
            let Some(roster) = &roster else { continue };
            // One pass can miss a process that forks and exits meanwhile.
            match roster.absent(&table) {
                Some(absent) if suspected.as_ref() == Some(&absent) => crate::end_job(1, Some(&roster.blame(&absent))),
                absent => suspected = absent,
            }
        }
    });
    let result = first_fence();
    drop(waiting);
    // It may be asking the store, which is about to be closed.
    _ = watcher.map(|watcher| watcher.join());
    result
}

impl Roster {
    /// `None` under a launcher that is not known here, or that has yet to start some PEs.
    fn find(store: &dyn Store, rank: usize, size: usize, table: &ProcessTable) -> Option<Self> {
        let ancestor = |test: &dyn Fn(&Process) -> bool| table.lineage(std::process::id() as i32).find(|it| test(it));
        let is_this_job = |ranks, sizes| (number(ranks), number(sizes)) == (Some(rank), Some(size));
        if is_this_job("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE") {
            let (ranks, pids): (Vec<_>, Vec<_>) = store.started_here()?.into_iter().unzip();
            // Inside a container the daemon's numbers for processes mean nothing, and none is an ancestor's.
            let mine = pids[ranks.iter().position(|&other| other == rank)?];
            let (daemon, numbers) = (ancestor(&|it| it.pid == mine)?.parent, ranks.into_iter().collect());
            return Some(Self { daemon, variable: "PMIX_RANK", numbers, global: true, pids: Some(pids) });
        }
        // Hydra's proxy forks all of its PEs before it answers any, and Slurm's before it lets any run.
        let daemon = ancestor(&|it| ["hydra_pmi_proxy", "slurmstepd"].contains(&&*it.name))?;
        let (variable, numbers, global) = if daemon.name == "slurmstepd" {
            let ranks = env::var("SLURM_GTIDS").ok().filter(|_| is_this_job("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"))?;
            ("SLURM_PROCID", ranks.split(',').map(|rank| rank.parse().ok()).collect::<Option<_>>()?, true)
        } else {
            let count = number("MPI_LOCALNRANKS").filter(|_| is_this_job("PMI_RANK", "PMI_SIZE"))?;
            (if count == size { "PMI_RANK" } else { "MPI_LOCALRANKID" }, (0..count.min(size)).collect(), count == size)
        };
        Some(Self { daemon: daemon.pid, variable, numbers, global, pids: None })
    }

    /// The numbers of those that have ended. `None` if there are none, or it is in doubt.
    fn absent(&self, table: &ProcessTable) -> Option<Vec<usize>> {
        let daemon = table.lineage(self.daemon).next()?;
        let is_pe =
            |it: &&Process| it.parent == daemon.pid && self.pids.as_ref().is_none_or(|pids| pids.contains(&it.pid));
        let children = Vec::from_iter(table.all().filter(is_pe));
        if children.len() >= self.numbers.len() {
            return None;
        }
        let number_of = |process: &Process| {
            let variables = process.environment();
            let is_of_the_job = MARKS.iter().all(|&mark| variables.get(mark) == env::var(mark).ok().as_ref());
            variables.get(self.variable).filter(|_| is_of_the_job)?.parse::<usize>().ok()
        };
        let mut present = children.into_iter().map(number_of).collect::<Option<BTreeSet<_>>>()?;
        // A wrapper may have left its PE running in the background, where it has lost its ancestors.
        let its_daemon = |process: &Process| table.lineage(process.pid).find(|it| it.name == daemon.name);
        present.extend(table.all().filter(|it| its_daemon(it).is_none_or(|it| it == daemon)).filter_map(number_of));
        Some(Vec::from_iter(self.numbers.difference(&present).copied())).filter(|absent| !absent.is_empty())
    }

    fn blame(&self, absent: &[usize]) -> String {
        let host = nix::unistd::gethostname().unwrap_or_default();
        let (who, them) = match absent {
            [first, ..] if !self.global => {
                (format!("the PE with {}={first} on {}", self.variable, host.display()), "it")
            }
            _ => (name_pes(absent), if absent.len() == 1 { "it" } else { "them" }),
        };
        format!("oxshmem: {who} ended without calling shmem_init, while other PEs wait for {them} there")
    }
}
