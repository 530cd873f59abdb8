//! Decides, from what the PEs report and how they end, whether the job has failed and whose fault it is.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use nix::sys::signal::Signal;

use crate::Outcome;

#[derive(Clone, Default)]
struct Pe {
    /// How many start-ups it has begun. Each needs every PE.
    starts: u64,
    /// Between init and the end of finalize.
    inside: bool,
    /// Waiting for the others to join the job.
    joining: bool,
    ended: bool,
}

/// What a PE's failure means for the others.
#[derive(Debug, PartialEq)]
pub(crate) enum Others {
    /// They no longer depend on it, and may be writing their results.
    MayFinish,
    /// It chose to exit, and they may be about to, with the explanation.
    EndSoon,
    EndNow,
}

pub(crate) struct Roll {
    pes: Vec<Pe>,
    most_starts: u64,
    /// Of the PEs that have ended, the first with the fewest start-ups.
    earliest_leaver: Option<usize>,
}

pub(crate) fn failure(status: i32, what: String) -> Outcome {
    Outcome { status, message: Some(format!("oxshmem: {what}")), ..Outcome::default() }
}

/// For a PE that ended inside the library with no sign of failure.
pub(crate) fn unfinalized(rank: usize) -> Outcome {
    failure(1, format!("PE {rank} ended without finalizing. Call shmem_finalize, or return from main, on every PE."))
}

impl Roll {
    pub fn new(size: usize) -> Self {
        Self { pes: vec![Pe::default(); size], most_starts: 0, earliest_leaver: None }
    }

    pub fn begin_start(&mut self, rank: usize) {
        self.pes[rank].starts += 1;
        self.pes[rank].joining = true;
        self.most_starts = self.most_starts.max(self.pes[rank].starts);
    }

    pub fn set_inside(&mut self, rank: usize, inside: bool) {
        self.pes[rank].inside = inside;
        self.pes[rank].joining = false;
    }

    pub fn is_inside(&self, rank: usize) -> bool {
        self.pes[rank].inside
    }

    /// Records the end of a PE's process, and judges it.
    pub fn end(&mut self, rank: usize, status: ExitStatus) -> Option<(Outcome, Others)> {
        self.pes[rank].ended = true;
        let pe = &self.pes[rank];
        if self.earliest_leaver.is_none_or(|other| pe.starts < self.pes[other].starts) {
            self.earliest_leaver = Some(rank);
        }
        match (status.signal(), status.code().unwrap_or(0)) {
            (Some(number), _) => {
                let name = Signal::try_from(number).map_or(format!("signal {number}"), |signal| signal.to_string());
                Some((failure(128 + number, format!("PE {rank} was killed by {name}")), Others::EndNow))
            }
            (None, 0) => pe.inside.then(|| (unfinalized(rank), Others::EndSoon)),
            (None, code) => {
                let others = if pe.starts > 0 && !pe.inside { Others::MayFinish } else { Others::EndSoon };
                Some((failure(code, format!("PE {rank} exited with status {code}")), others))
            }
        }
    }

    /// The failure of a job in which some PEs wait in a start-up for one that has ended.
    pub fn stranded(&self) -> Option<Outcome> {
        let rank = self.earliest_leaver.filter(|&rank| self.pes[rank].starts < self.most_starts)?;
        let again = if self.pes[rank].starts > 1 { " again" } else { "" };
        let what = format!("PE {rank} ended without calling shmem_init{again}, while other PEs wait for it there");
        Some(failure(1, what))
    }

    /// What a PE is doing if it has reported no long wait.
    pub fn state(&self, rank: usize) -> &'static str {
        match self.pes[rank] {
            Pe { ended: true, .. } => "ended",
            Pe { inside: true, .. } => "computing",
            Pe { starts: 0, .. } => "has not called shmem_init",
            Pe { joining: true, .. } => "shmem_init",
            Pe { .. } => "running after shmem_finalize",
        }
    }

    /// The first few PEs that still run.
    pub fn running(&self) -> String {
        let ranks: Vec<_> = (0..self.pes.len()).filter(|&rank| !self.pes[rank].ended).collect();
        let shown: Vec<_> = ranks.iter().take(8).map(|rank| format!("PE {rank}")).collect();
        match ranks.len() - shown.len() {
            0 => shown.join(", "),
            more => format!("{} and {more} more", shown.join(", ")),
        }
    }
}
