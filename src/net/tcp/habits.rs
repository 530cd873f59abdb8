//! Learns at which points a program always has more for the same peer, so that one message can take it all.
//!
//! A *cue* is a point at which a batch should leave, since the peer may be waiting for what is in it. But a put, a fence and
//! a flag are three cues and need be only one message. So each link keeps a score for each kind of cue, of how often another
//! request has followed at once, and lets the cue pass while that is a habit.

use crate::net::bursts::{Moment, PAUSE};

/// In nanoseconds: a few system calls. A request that comes within this follows at once, and no cue passes a batch as old.
const SOON: u64 = 25_000;
/// A cue that is followed gains 1, up to twice this. One that is not loses half of this.
const HABIT: i16 = 8;
/// The score of a cue that passed when nothing followed, not even a wait, so that its batch was late.
const DISGRACE: i16 = -1024;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Cue {
    /// The first request after a wait or a pause.
    First,
    Fence,
    /// The first request after a fence, or a put with a signal.
    Flag,
}

#[derive(Default)]
pub(super) struct Habits {
    scores: [i16; 3],
    /// The cues that have come since the latest request, or with it.
    open: [bool; 3],
    /// Whether the last of those passed.
    passed: bool,
    latest: Moment,
    /// When the batch began.
    oldest: u64,
}

impl Habits {
    /// Whether it must hear of the next request, even if that only joins a batch.
    #[inline]
    pub fn is_curious(&self) -> bool {
        self.open != [false; 3]
    }

    /// Whether a request should leave at once. It may be the `first` in its batch, and may update a `signal`.
    pub fn request(&mut self, now: Moment, first: bool, signal: bool) -> bool {
        let before = std::mem::replace(&mut self.latest, now);
        let followed = now.waits == before.waits && now.nanoseconds.saturating_sub(before.nanoseconds) < SOON;
        self.settle(|score| if followed { (score + 1).min(2 * HABIT) } else { (score - HABIT / 2).max(score.min(0)) });
        if first {
            self.oldest = now.nanoseconds;
        }
        match signal {
            false if now.burst == before.burst => false,
            false if now.waits != before.waits => self.cue(Cue::First, now),
            _ => self.cue(Cue::Flag, now),
        }
    }

    /// Whether the batch should leave at a fence.
    pub fn fence(&mut self, now: Moment) -> bool {
        if !self.is_curious() {
            self.latest.nanoseconds = now.nanoseconds;
        }
        self.cue(Cue::Fence, now)
    }

    /// Notes that the batch leaves for a wait or for the timer.
    pub fn flushed(&mut self, nanoseconds: impl FnOnce() -> u64) {
        if std::mem::take(&mut self.passed) && nanoseconds().saturating_sub(self.latest.nanoseconds) > PAUSE {
            self.settle(|_| DISGRACE);
        }
    }

    fn cue(&mut self, cue: Cue, now: Moment) -> bool {
        self.open[cue as usize] = true;
        self.passed = self.scores[cue as usize] >= HABIT && now.nanoseconds.saturating_sub(self.oldest) < SOON;
        !self.passed
    }

    fn settle(&mut self, rescore: impl Fn(i16) -> i16) {
        for (score, open) in self.scores.iter_mut().zip(std::mem::take(&mut self.open)) {
            *score = if open { rescore(*score) } else { *score };
        }
        self.passed = false;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a program of puts (p), puts with a signal (s), fences (f), waits (w), 10 us of work (.) and long work, in which
    /// the timer strikes (_). Returns it with a ! after each step that sent a message.
    fn run(program: &str) -> String {
        let (mut habits, mut now, mut queued) =
            (Habits::default(), Moment { nanoseconds: 0, burst: 1, waits: 1 }, false);
        let step = |step| {
            now.nanoseconds += [('.', 10_000), ('_', 2 * PAUSE)].iter().find(|it| it.0 == step).map_or(100, |it| it.1);
            now.burst += u64::from("fw_".contains(step));
            now.waits += u64::from("w_".contains(step));
            let sends = match step {
                'p' | 's' => habits.request(now, !std::mem::replace(&mut queued, true), step == 's'),
                'f' => queued && habits.fence(now),
                '.' => false,
                _ => (habits.flushed(|| now.nanoseconds), queued).1,
            };
            queued &= !sends;
            format!("{step}{}", if sends { "!" } else { "" })
        };
        program.chars().map(step).collect()
    }

    #[track_caller]
    fn settles_on(round: &str, expected: &str) {
        let sent = run(&round.repeat(100));
        assert!(sent.ends_with(&expected.repeat(4)), "{sent}");
    }

    #[test]
    fn a_lone_request_always_leaves_at_once() {
        for round in ["p!w", "p!_", "s!_", "p!...fp!_", "p!pw!p!_"] {
            assert_eq!(run(&round.replace('!', "").repeat(100)), round.repeat(100));
        }
    }

    #[test]
    fn requests_that_always_come_together_share_a_message_which_a_flag_still_sends() {
        assert_eq!(run("ppfp_"), "p!pf!p!_");
        settles_on("ppfp_", "ppfp!_");
        settles_on("ps_", "ps!_");
        settles_on("pppw", "pppw!");
    }

    #[test]
    fn a_stream_of_flags_leaves_in_batches_that_never_grow_old() {
        let sent = run(&"pfp.".repeat(200));
        let batches: Vec<_> = sent.rsplit('!').skip(1).take(20).map(|batch| batch.matches('.').count()).collect();
        assert!(batches.iter().all(|work| (3..=4).contains(work)), "{sent}");
    }

    #[test]
    fn a_habit_that_has_made_a_request_late_is_dropped() {
        let round = "ppw".repeat(20) + "p_";
        assert_eq!(run(&round.repeat(10)).matches("_!").count(), 1);
    }
}
