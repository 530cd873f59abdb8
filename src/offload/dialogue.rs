//! Notices that this PE's kernel answers each of another PE's puts with a put of its own.
//!
//! Sending the target's acknowledgement takes about as long as the kernel needs for its put, which then waits behind it
//! at both ends. So in such a dialogue the acknowledgement waits for the put, and one message carries both.

use std::time::{Duration, Instant};

/// How long a kernel may take: about as long as a send, since a later put would not have waited. It is less than a quiet,
/// so a PE that waits for each acknowledgement is in no dialogue.
const PROMPT: Duration = Duration::from_micros(6);
/// After so many prompt puts in a row, the next is expected. A wrong guess costs [`PROMPT`], and starts the count again.
const HABIT: u32 = 8;

#[derive(Default)]
pub(super) struct Dialogue {
    pe: usize,
    /// No put has followed its latest batches yet.
    open: bool,
    /// When the first of those was found to be complete.
    since: Option<Instant>,
    prompt_puts: u32,
}

impl Dialogue {
    /// A batch from `pe` has been started. If it is `urgent`, a kernel is probably waiting for its acknowledgement.
    pub fn heard(&mut self, pe: usize, urgent: bool) {
        if urgent || pe != self.pe {
            *self = Self { pe, ..Self::default() };
        }
        self.open = !urgent;
    }

    /// Looks for the put, which can come sooner than the news that the batch is complete. `is_leaving` says whether a
    /// batch for a PE is about to be sent.
    #[inline]
    pub fn watch(&mut self, is_leaving: impl FnOnce(usize) -> bool) {
        if self.open && is_leaving(self.pe) {
            (self.open, self.since, self.prompt_puts) = (false, None, HABIT.min(self.prompt_puts + 1));
        }
    }

    /// Once the batch is complete: whether its acknowledgement should still wait.
    #[inline]
    pub fn expects_a_put(&mut self, now: impl FnOnce() -> Instant) -> bool {
        if let Some(now) = self.open.then(now)
            && now - *self.since.get_or_insert(now) > PROMPT
        {
            (self.open, self.since, self.prompt_puts) = (false, None, 0);
        }
        self.open && self.prompt_puts == HABIT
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
            dialogue.heard(pe, urgent);
            let waits = |&time: &u64| {
                dialogue.watch(|to| to == pe && time == put);
                dialogue.expects_a_put(|| at(time))
            };
            (0..=put).filter(waits).count() as u64
        };
        (0..).zip(batches).map(delay).collect()
    }

    #[test]
    fn only_a_habit_of_prompt_puts_delays_an_acknowledgement_and_a_wrong_guess_ends_it() {
        let habit = [(1, false, 5); 9];
        assert_eq!(delays(habit), [0, 0, 0, 0, 0, 0, 0, 0, 5]);
        for (odd, delay) in [((1, false, 100), 7), ((1, true, 5), 0), ((2, false, 5), 0)] {
            assert_eq!(delays(habit.into_iter().chain([odd, habit[0]]))[9..], [delay, 0]);
        }
        // A put, a quiet and then a flag, which the kernel answers.
        assert_eq!(delays([(1, false, 30), (1, false, 5)].repeat(20)), [0; 40]);
    }
}
