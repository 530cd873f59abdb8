//! Notices that this PE's kernel answers each of another PE's puts with a put of its own.
//!
//! Sending the target's acknowledgement takes about as long as the kernel needs for its put, which then waits behind it
//! at both ends. So in such a dialogue the acknowledgement waits for the put, and one message carries both.

use std::time::{Duration, Instant};

/// How long a kernel may take. It is less than a quiet, so a PE that waits for each acknowledgement is in no dialogue.
const PROMPT: Duration = Duration::from_micros(15);
/// After so many prompt puts in a row, the next is expected. A wrong guess costs [`PROMPT`], and starts the count again.
const HABIT: u32 = 8;

#[derive(Default)]
pub(super) struct Dialogue {
    pe: usize,
    /// When the first of its batches was applied that no put has followed yet.
    since: Option<Instant>,
    prompt_puts: u32,
}

impl Dialogue {
    /// A batch from `pe` has been applied. If it is `urgent`, a kernel is probably waiting for its acknowledgement.
    pub fn heard(&mut self, pe: usize, urgent: bool, now: Instant) {
        if urgent || pe != self.pe {
            *self = Self { pe, ..Self::default() };
        }
        self.since = self.since.or((!urgent).then_some(now));
    }

    /// Whether acknowledgements should still wait. `is_leaving` says whether a batch for a PE is about to be sent.
    #[inline]
    pub fn expects_a_put(&mut self, is_leaving: impl FnOnce(usize) -> bool, now: impl FnOnce() -> Instant) -> bool {
        let Some(since) = self.since else { return false };
        if now() - since > PROMPT {
            (self.since, self.prompt_puts) = (None, 0);
        } else if is_leaving(self.pe) {
            (self.since, self.prompt_puts) = (None, HABIT.min(self.prompt_puts + 1));
        }
        self.since.is_some() && self.prompt_puts == HABIT
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For each batch from a PE, urgent or not, after which the kernel puts so many microseconds later: how long its
    /// acknowledgement waits.
    fn delays(batches: impl IntoIterator<Item = (usize, bool, u64)>) -> Vec<u64> {
        let (mut dialogue, start) = (Dialogue::default(), Instant::now());
        let delay = |(round, (pe, urgent, put)): (u64, _)| {
            let at = |time: u64| start + Duration::from_micros(1000 * round + time);
            dialogue.heard(pe, urgent, at(0));
            (0..=put).filter(|&time| dialogue.expects_a_put(|to| to == pe && time == put, || at(time))).count() as u64
        };
        (0..).zip(batches).map(delay).collect()
    }

    #[test]
    fn only_a_habit_of_prompt_puts_delays_an_acknowledgement_and_a_wrong_guess_ends_it() {
        let habit = [(1, false, 5); 9];
        assert_eq!(delays(habit), [0, 0, 0, 0, 0, 0, 0, 0, 5]);
        for (odd, delay) in [((1, false, 100), 16), ((1, true, 5), 0), ((2, false, 5), 0)] {
            assert_eq!(delays(habit.into_iter().chain([odd, habit[0]]))[9..], [delay, 0]);
        }
        // A put, a quiet and then a flag, which the kernel answers.
        assert_eq!(delays([(1, false, 30), (1, false, 5)].repeat(20)), [0; 40]);
    }
}
