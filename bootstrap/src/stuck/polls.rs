//! Keeps track of the PEs that poll, as with a loop around `shmem_test`.
//!
//! Such a loop may do other work and may end by itself, so it is never judged; but it is shown, and one that looks
//! hopeless gets a warning. The library does not see it end, so a report of it is renewed, or else lapses.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::name_pes;

/// How long loops must have been known before they are worth a warning.
const PATIENCE: Duration = Duration::from_millis(1500);
/// The least time between two looks at all PEs, each of which may be reporting.
const SURVEY: Duration = Duration::from_millis(1);

/// A thread's tests keep failing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Poll {
    /// The latest one, for people.
    pub what: String,
    /// The PE's `OXSHMEM_TIMEOUT`.
    pub limit: Option<Duration>,
}

impl Poll {
    /// How often a loop is reported.
    pub const RENEWAL: Duration = Duration::from_secs(1);
    /// A loop that has shown no sign of life for this long has ended.
    pub const LAPSE: Duration = Duration::from_millis(2500);
}

struct Streak {
    poll: Poll,
    since: Instant,
    /// Since when every report has been the same.
    unchanged_since: Instant,
    renewed: Instant,
}

pub(super) struct Polls {
    streaks: Vec<Option<Streak>>,
    surveyed: Option<Instant>,
    warned: bool,
}

impl Polls {
    pub fn new(size: usize) -> Self {
        Self { streaks: (0..size).map(|_| None).collect(), surveyed: None, warned: false }
    }

    /// The PE has gone on to a wait.
    pub fn end(&mut self, pe: usize) {
        self.streaks[pe] = None;
    }

    pub fn renew(&mut self, pe: usize, poll: Poll, now: Instant) {
        let old = self.streak(pe, now);
        let since = old.map_or(now, |old| old.since);
        let unchanged_since = old.filter(|old| old.poll == poll).map_or(now, |old| old.unchanged_since);
        self.streaks[pe] = Some(Streak { poll, since, unchanged_since, renewed: now });
    }

    pub fn what(&self, pe: usize, now: Instant) -> Option<&str> {
        self.streak(pe, now).map(|streak| &*streak.poll.what)
    }

    /// The job's one warning, if `pe`'s report gives cause for it.
    pub fn warning(&mut self, pe: usize, has_finished: impl Fn(usize) -> bool, now: Instant) -> Option<String> {
        let streak = self.streak(pe, now).filter(|_| !self.warned)?;
        let warning = match streak.poll.limit.filter(|&limit| now - streak.unchanged_since >= limit) {
            Some(limit) => format!("PE {pe} has polled for {limit:?} (OXSHMEM_TIMEOUT)"),
            None => self.abandoned(has_finished, now)?,
        };
        self.warned = true;
        Some(warning)
    }

    /// Whether all PEs that have not finished poll, and show no sign of serving each other.
    fn abandoned(&mut self, has_finished: impl Fn(usize) -> bool, now: Instant) -> Option<String> {
        if self.surveyed.is_some_and(|then| now - then < SURVEY) {
            return None;
        }
        self.surveyed = Some(now);
        let (finished, polling): (Vec<_>, Vec<_>) = (0..self.streaks.len()).partition(|&pe| has_finished(pe));
        let has_lasted =
            |it: &Streak| it.renewed - if polling.len() == 1 { it.since } else { it.unchanged_since } >= PATIENCE;
        let is_hopeless =
            !finished.is_empty() && polling.iter().all(|&pe| self.streak(pe, now).is_some_and(has_lasted));
        let keep = if polling.len() == 1 { "keeps" } else { "keep" };
        is_hopeless.then(|| format!("{} {keep} polling, but every other PE has finished", name_pes(&polling)))
    }

    fn streak(&self, pe: usize, now: Instant) -> Option<&Streak> {
        self.streaks[pe].as_ref().filter(|streak| now - streak.renewed < Poll::LAPSE)
    }
}
