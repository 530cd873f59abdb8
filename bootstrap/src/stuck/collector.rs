//! Keeps every PE's long waits, and judges whether some are deadlocked. It does no input or output.
//!
//! Reports alone prove nothing: a PE may be slow to notice that its wait is over, and data may be on its way. So the
//! suspects are probed in three rounds, each begun when all have answered the last. Equal answers show that none of their
//! threads ran from the first round on. In the second, they completed all that they had sent; so the look that each took
//! in the third saw everything that it will ever get from the others.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::polls::Polls;
use super::suspects::{self, is_finalizing};
use super::{Blocked, News, Probe, Wait, name_pes, picture, runs};

const COMPUTING: &str = "computing";
const ROUNDS: u32 = 3;
/// How long news gathers before it is judged. PEs that block together report together.
const GATHER: Duration = Duration::from_millis(50);
/// The pause after an inquiry that proved nothing, which doubles from the first to the second until there is news.
const PAUSE: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(2)];
/// How long a round may take. A stopped PE does not answer, and may not be sent every probe.
const ROUND_LIMIT: Duration = Duration::from_secs(10);

/// What the collector's owner must do.
#[derive(Debug, PartialEq)]
pub enum Action {
    /// Send this to the PEs.
    Probe(Probe),
    /// End the job with this status and message.
    End(i32, String),
    /// Print this, and let the job go on.
    Warn(String),
}

/// The one place in a job where the PEs' [`News`] comes together.
pub struct Collector {
    waits: Vec<Vec<Wait>>,
    polls: Polls,
    inquiry: Option<Inquiry>,
    /// The number of the latest probe.
    round: u64,
    due: Option<Instant>,
    pause: Duration,
}

struct Inquiry {
    suspects: Vec<usize>,
    rounds_left: u32,
    earlier: Option<HashMap<usize, Option<Blocked>>>,
    answers: HashMap<usize, Option<Blocked>>,
}

impl Collector {
    /// For a job of `size` PEs.
    pub fn new(size: usize) -> Self {
        Self {
            waits: vec![Vec::new(); size],
            polls: Polls::new(size),
            inquiry: None,
            round: 0,
            due: None,
            pause: PAUSE[0],
        }
    }

    /// Takes in what `pe` has said.
    pub fn hear(&mut self, pe: usize, news: News, now: Instant) -> Option<Action> {
        self.waits.get(pe)?;
        let is_suspect = self.inquiry.as_ref().is_some_and(|inquiry| inquiry.suspects.binary_search(&pe).is_ok());
        match news {
            News::Waits(waits) => {
                self.waits[pe] = waits;
                self.polls.end(pe);
                self.pause = PAUSE[0];
                if is_suspect || self.inquiry.is_none() {
                    self.inquiry = None;
                    self.due = Some(self.due.map_or(now + GATHER, |due| due.min(now + GATHER)));
                }
                None
            }
            News::Answer(round, blocked) => {
                let inquiry = self.inquiry.as_mut().filter(|_| is_suspect && round == self.round)?;
                inquiry.answers.insert(pe, blocked);
                (inquiry.answers.len() == inquiry.suspects.len()).then(|| self.end_round(now))?
            }
            News::Overdue(limit) => {
                let picture = self.picture(|_| COMPUTING, now);
                Some(Action::End(124, format!("oxshmem: PE {pe} has waited for {limit:?} (OXSHMEM_TIMEOUT).{picture}")))
            }
            News::Polling(poll) => {
                self.polls.renew(pe, poll, now);
                let warning = self.polls.warning(pe, |pe| is_finalizing(&self.waits[pe]), now)?;
                let picture = self.picture(|_| COMPUTING, now);
                Some(Action::Warn(format!(
                    "oxshmem: warning: {warning}. The job goes on, since a loop may give up.{picture}"
                )))
            }
        }
    }

    /// When to call [`tick`](Self::tick) next.
    pub fn due(&self) -> Option<Instant> {
        self.due
    }

    /// Lets time pass.
    pub fn tick(&mut self, now: Instant) -> Option<Action> {
        self.due.take_if(|due| *due <= now)?;
        self.inquire(suspects::find(&self.waits, |_| true), now)
    }

    /// Whether any PE is in a long wait, or polls.
    pub fn any_waits(&self, now: Instant) -> bool {
        self.waits.iter().enumerate().any(|(pe, waits)| !waits.is_empty() || self.polls.what(pe, now).is_some())
    }

    /// What every PE waits for, after a space or a new line. `otherwise` speaks for those that neither wait nor poll.
    pub fn picture(&self, otherwise: impl Fn(usize) -> &'static str, now: Instant) -> String {
        picture::draw(&self.waits, |pe| self.polls.what(pe, now).unwrap_or(otherwise(pe)))
    }

    fn inquire(&mut self, suspects: Vec<usize>, now: Instant) -> Option<Action> {
        let inquiry = Inquiry { suspects, rounds_left: ROUNDS, earlier: None, answers: HashMap::new() };
        self.inquiry = None;
        (!inquiry.suspects.is_empty()).then(|| self.probe(inquiry, now))
    }

    fn probe(&mut self, inquiry: Inquiry, now: Instant) -> Action {
        self.round += 1;
        self.due = Some(now + ROUND_LIMIT);
        Action::Probe(Probe { round: self.round, pes: runs(&self.inquiry.insert(inquiry).suspects) })
    }

    fn end_round(&mut self, now: Instant) -> Option<Action> {
        let Inquiry { suspects, rounds_left, earlier, answers } = self.inquiry.take()?;
        self.due = Some(now + self.pause);
        let is_still = |pe: usize| {
            answers.get(&pe).is_some_and(|now| now.is_some() && earlier.as_ref().is_none_or(|then| then[&pe] == *now))
        };
        if !suspects.iter().all(|&pe| is_still(pe)) {
            self.pause = (2 * self.pause).min(PAUSE[1]);
            return self.inquire(suspects::find(&self.waits, is_still), now);
        }
        if rounds_left > 1 {
            let next =
                Inquiry { suspects, rounds_left: rounds_left - 1, earlier: Some(answers), answers: HashMap::new() };
            return Some(self.probe(next, now));
        }
        let traffic =
            answers.values().flatten().map(|Blocked { traffic, .. }| traffic.sent.wrapping_sub(traffic.received));
        let unfinished = suspects.iter().flat_map(|&pe| &self.waits[pe]).map(|wait| wait.unfinished);
        let in_flight = traffic.chain(unfinished).fold(0, u64::wrapping_add);
        (in_flight == 0).then(|| Action::End(1, self.verdict(&suspects, now)))
    }

    fn verdict(&self, stuck: &[usize], now: Instant) -> String {
        let (finished, waiting): (Vec<_>, Vec<_>) = stuck.iter().partition(|&&pe| is_finalizing(&self.waits[pe]));
        let verb = |pes: &[usize], one, many| format!("{} {}", name_pes(pes), if pes.len() == 1 { one } else { many });
        let cause = match (&finished[..], &waiting[..]) {
            ([], [_]) => "for what no PE is left to do".into(),
            ([], _) => "for each other".into(),
            _ => format!("for ever, since {} finished", verb(&finished, "has", "have")),
        };
        format!("oxshmem: deadlock: {} {cause}.{}", verb(&waiting, "waits", "wait"), self.picture(|_| COMPUTING, now))
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Needs, Poll, Traffic};
    use super::*;

    const STILL: Option<Blocked> = Some(Blocked { history: 0, traffic: Traffic { sent: 0, received: 0 } });

    fn each(pes: &[usize]) -> Option<Needs> {
        Some(Needs::Each(pes.into()))
    }

    fn waiting(needs: &[Option<Needs>]) -> (Collector, Instant) {
        let (mut collector, now) = (Collector::new(needs.len()), Instant::now());
        for (pe, needs) in needs.iter().enumerate() {
            let wait = |needs| Wait { what: format!("{needs:?}"), needs, unfinished: 0 };
            collector.hear(pe, News::Waits(Vec::from_iter(needs.clone().map(wait))), now);
        }
        (collector, now + GATHER)
    }

    /// Answers every probe with `answer(pe, round)`, and returns the verdict's first sentence.
    fn verdict(needs: &[Option<Needs>], answer: impl Fn(usize, u64) -> Option<Blocked>) -> Option<String> {
        let (mut collector, now) = waiting(needs);
        let mut action = collector.tick(now)?;
        loop {
            action = match action {
                Action::End(_, message) => return Some(message.split(['.', ':']).nth(2)?.trim().into()),
                Action::Warn(warning) => panic!("{warning}"),
                Action::Probe(probe) => (0..needs.len())
                    .filter(|&pe| probe.includes(pe))
                    .find_map(|pe| collector.hear(pe, News::Answer(probe.round, answer(pe, probe.round)), now))?,
            };
        }
    }

    #[test]
    fn only_pes_that_nobody_can_release_are_deadlocked() {
        let (store, finalize) = (|| Some(Needs::Store), || Some(Needs::Finalize));
        for (needs, expected) in [
            (vec![store()], Some("PE 0 waits for what no PE is left to do")),
            (vec![store(), each(&[0])], Some("PEs 0-1 wait for each other")),
            (vec![store(), finalize()], Some("PE 0 waits for ever, since PE 1 has finished")),
            (vec![each(&[2]), None, each(&[1, 0]), each(&[1])], Some("PEs 0, 2 wait for each other")),
            (vec![each(&[1]), each(&[3]), None, finalize()], Some("PEs 0-1 wait for ever, since PE 3 has finished")),
            (vec![store(), finalize(), None], None),
            (vec![each(&[1]), each(&[2]), each(&[3]), None, finalize()], None),
            (vec![each(&[1]), store(), None], None),
            (vec![finalize(), finalize()], None),
            (vec![store(), Some(Needs::Unknown)], None),
        ] {
            assert_eq!(verdict(&needs, |_, _| STILL).as_deref(), expected, "{needs:?}");
        }
    }

    #[test]
    fn a_thread_that_runs_or_a_message_in_flight_in_any_round_prevents_the_verdict() {
        let pair = [each(&[1]), each(&[0])];
        let with = |history, sent, received| Some(Blocked { history, traffic: Traffic { sent, received } });
        for (odd_round, odd) in (1..=3).flat_map(|round| [None, with(1, 0, 0), with(0, 1, 1)].map(|odd| (round, odd))) {
            assert_eq!(verdict(&pair, |pe, round| if (pe, round) == (1, odd_round) { odd } else { STILL }), None);
        }
        assert_eq!(verdict(&pair, |pe, _| [with(0, 2, 0), with(0, 0, 1)][pe]), None);
        assert!(verdict(&pair, |pe, _| [with(0, 2, 0), with(0, 0, 2)][pe]).is_some());
    }

    #[test]
    fn a_busy_bystander_does_not_hide_a_cycle() {
        let found = verdict(&[each(&[1]), each(&[0]), each(&[0])], |pe, _| STILL.filter(|_| pe != 2));
        assert_eq!(found.as_deref(), Some("PEs 0-1 wait for each other"));
    }

    #[test]
    fn news_from_a_suspect_and_silence_both_start_the_inquiry_again() {
        let (mut collector, now) = waiting(&[each(&[0])]);
        let is_probe = |action| matches!(action, Some(Action::Probe(_)));
        assert!(is_probe(collector.tick(now)) && is_probe(collector.hear(0, News::Answer(1, STILL), now)));
        assert!(is_probe(collector.tick(now + ROUND_LIMIT)));
        assert_eq!(collector.hear(0, News::Answer(2, STILL), now), None);
        assert!(is_probe(collector.hear(0, News::Answer(3, STILL), now)));
        assert!(is_probe(collector.hear(0, News::Answer(4, STILL), now)));
        collector.hear(0, News::Waits(Vec::new()), now);
        assert_eq!(collector.hear(0, News::Answer(5, STILL), now), None);
    }

    #[test]
    fn a_poll_is_shown_until_it_lapses_and_warned_of_once_if_nobody_else_is_left() {
        /// The seconds at which there is a warning, when the PEs with no need report `what(second)` every second.
        fn warnings(needs: &[Option<Needs>], limit: Option<Duration>, what: fn(u32) -> u32) -> Vec<u32> {
            let (mut collector, start) = waiting(needs);
            let reports = (0..9).flat_map(|second| (0..needs.len()).map(move |pe| (second, pe)));
            let warned = Vec::from_iter(reports.filter(|&(second, pe)| {
                let poll = News::Polling(Poll { what: format!("poll {}", what(second)), limit });
                let now = start + second * Poll::RENEWAL + pe as u32 * GATHER;
                needs[pe].is_none() && collector.hear(pe, poll, now).is_some_and(|it| matches!(it, Action::Warn(_)))
            }));
            let is_shown = |second| collector.picture(|_| "", start + second * Poll::RENEWAL).contains("poll");
            assert!(is_shown(9) && !is_shown(11));
            warned.into_iter().map(|(second, _)| second).collect()
        }
        let (finalize, same, changing) = (|| Some(Needs::Finalize), |_| 0, |second| second);
        assert_eq!(warnings(&[finalize(), None], None, changing), [2]);
        assert_eq!(warnings(&[None, finalize(), None], None, same), [2]);
        assert_eq!(warnings(&[None, finalize(), None], None, changing), [0; 0]);
        assert_eq!(warnings(&[None, finalize(), each(&[0])], None, same), [0; 0]);
        assert_eq!(warnings(&[None, None], None, same), [0; 0]);
        assert_eq!(warnings(&[None, None], Some(Duration::from_secs(5)), same), [5]);
        assert_eq!(warnings(&[None, None], Some(Duration::from_secs(5)), changing), [0; 0]);
    }

    #[test]
    fn like_pes_are_shown_together() {
        let needs = Vec::from_iter((0..64).map(|pe| (pe != 7 && pe != 63).then_some(Needs::Store)));
        assert_eq!(
            waiting(&needs).0.picture(|_| COMPUTING, Instant::now()),
            " PEs 0-6, 8-62: Store; PEs 7, 63: computing"
        );
        let needs = Vec::from_iter((0..5).map(|pe| each(&[pe])));
        assert!(waiting(&needs).0.picture(|_| "", Instant::now()).starts_with("\n  PE 0: Each([0])\n  PE 1: "));
    }
}
