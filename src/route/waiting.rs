//! Blocks a thread while serving the network; and, once the wait has lasted, tells the job what it is waiting for.

use std::cell::Cell;
use std::time::{Duration, Instant};

use oxshmem_bootstrap::stuck::{Needs, Poll, Vigil, Wait, report_poll};

use super::Routes;
use crate::error::Result;
use crate::wait::{self, Backoff};

/// A wait is reported after this long.
const REPORT_AFTER: Duration = Duration::from_millis(300);
/// How often a reported wait is described anew.
const REFRESH: Duration = Duration::from_secs(1);
/// Kernels have the same time limit, and their message says more, so where there are any a host wait gets this much longer.
const KERNELS_FIRST: Duration = Duration::from_secs(2);
/// A wait that keeps finding work in the network never sleeps. It counts as lasting after this many such rounds.
const BUSY_ROUNDS: u32 = 4096;

thread_local! {
    /// How many more tests may fail before the clock is read.
    static UNTIMED: Cell<u32> = const { Cell::new(0) };
    /// When it was last read, and when to report that this thread polls.
    static POLLING: Cell<Option<(Instant, Instant)>> = const { Cell::new(None) };
}

impl Routes {
    /// Blocks until `ready` has an answer. `describe` is called only if that takes long.
    #[inline]
    pub fn wait_for<T>(&self, describe: impl Fn() -> Wait, mut ready: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        let (mut backoff, mut busy_rounds) = (Backoff::default(), 0);
        loop {
            if let Some(answer) = ready()? {
                return Ok(answer);
            }
            if self.progress()? {
                (backoff, busy_rounds) = (Backoff::default(), busy_rounds + 1);
                if busy_rounds == BUSY_ROUNDS {
                    break;
                }
            } else if backoff.snooze().is_some() {
                break;
            }
        }
        let mut answer = None;
        self.wait_long(backoff, &describe, &mut move_into(&mut answer, ready))?;
        Ok(answer.expect("the wait is over"))
    }

    /// A test has failed, and its caller is probably polling in a loop: helps whatever it is waiting for. `describe` is
    /// called only if tests keep failing.
    #[inline]
    pub fn after_failed_test(&self, describe: impl Fn() -> String) -> Result<()> {
        if !self.progress()? && wait::crowded() {
            std::thread::yield_now();
            // That may have taken a whole time slice.
            UNTIMED.set(0);
        }
        if UNTIMED.with(|left| left.replace(left.get().wrapping_sub(1))) == 0 {
            self.time_the_polling(&describe);
        }
        Ok(())
    }

    #[cold]
    #[inline(never)]
    fn time_the_polling(&self, describe: &dyn Fn() -> String) {
        let now = Instant::now();
        let streak = POLLING.get().filter(|&(timed, _)| now - timed < Poll::LAPSE);
        let (timed, mut next_report) = streak.unwrap_or((now, now + REPORT_AFTER));
        // A tight loop must not pay for the clock each time, and one that sleeps must not go unnoticed.
        UNTIMED.set(if streak.is_some() && now - timed < Duration::from_micros(100) { 63 } else { 0 });
        if now >= next_report {
            report_poll(Poll { what: describe(), limit: self.patience.timeout });
            next_report = now + Poll::RENEWAL;
        }
        POLLING.set(Some((now, next_report)));
    }

    #[cold]
    #[inline(never)]
    fn wait_long(
        &self,
        mut backoff: Backoff,
        describe: &dyn Fn() -> Wait,
        is_over: &mut dyn FnMut() -> Result<bool>,
    ) -> Result<()> {
        let describe = || self.judged(describe());
        let (start, mut limit) = (Instant::now(), self.patience.timeout);
        // The other PEs' waits must be known by the time that one is overdue.
        let mut next_report = limit.map_or(REPORT_AFTER, |limit| REPORT_AFTER.min(limit / 2));
        let mut vigil: Option<Vigil> = None;
        loop {
            // Another thread may start it during the wait.
            let gpu = self.gpu.get();
            let grace = gpu.map_or(Duration::ZERO, |_| KERNELS_FIRST);
            let gpu_is_idle = gpu.map(|gpu| || gpu.is_idle());
            let probe = vigil.as_ref().and_then(Vigil::probe);
            if let Some(network) = self.network().filter(|_| probe.is_some()) {
                network.quiet()?;
                gpu.map_or(Ok(()), |gpu| gpu.quiet())?;
            }
            if is_over()? {
                return Ok(());
            }
            // The other PEs may be waiting for the kernel that has failed.
            gpu.map_or(Ok(()), |gpu| gpu.check())?;
            let waited = start.elapsed();
            let passed = limit.take_if(|limit| waited.saturating_sub(grace) >= *limit);
            if waited >= next_report || probe.is_some() || passed.is_some() {
                next_report = waited + REFRESH;
                let vigil = vigil.get_or_insert_with(Vigil::begin);
                vigil.update(describe());
                if let Some(probe) = probe {
                    let mailbox = self.network.as_ref().map(|network| network.transport.mailbox());
                    let traffic = mailbox.map(|it| it.traffic(|pe| probe.includes(pe))).unwrap_or_default();
                    vigil.answer(&probe, traffic, gpu_is_idle);
                }
                passed.inspect(|&limit| vigil.overdue(limit));
            }
            if self.progress()? {
                backoff = Backoff::default();
            } else if let Some(nap) = backoff.snooze() {
                self.network().map_or_else(|| std::thread::sleep(nap), |network| network.nap(nap));
            }
        }
    }

    /// Keeps `wait` out of any verdict of deadlock if the user wants none, or if a GPU could end it.
    fn judged(&self, wait: Wait) -> Wait {
        // Correct programs wait long for a GPU's store, and asking whether GPUs have work would spoil their captures.
        let awaits_a_gpu = wait.needs == Needs::Store && self.gpu.get().is_some() && self.checker.is_none();
        if self.patience.keep_deadlocks || awaits_a_gpu { Wait { needs: Needs::Unknown, ..wait } } else { wait }
    }
}

/// Turns `ready` into a test that has no type of its own, so that the long wait is compiled once.
#[inline(always)]
fn move_into<T>(answer: &mut Option<T>, mut ready: impl FnMut() -> Result<Option<T>>) -> impl FnMut() -> Result<bool> {
    move || {
        *answer = ready()?;
        Ok(answer.is_some())
    }
}
