//! A PE's side: keeps the list of its threads' long waits, reports it, and answers probes.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use oxshmem_sys::threads;

use super::suspects::is_finalizing;
use super::{Blocked, Needs, News, Poll, Probe, Traffic, Wait};
use crate::Launcher;
use crate::tree::Tree;

/// These keep a report within the size of a message. A PE with more waits is shown in part, and never judged.
const MOST_WAITS: usize = 24;
const MOST_NEEDED: usize = 32;
const LONGEST_TEXT: usize = 400;

struct Desk {
    /// The process that is inside the library, or 0. A forked child must not speak for it.
    pid: u32,
    launcher: Option<Arc<dyn Launcher>>,
    entries: Vec<Entry>,
    serial: u64,
}

struct Entry {
    serial: u64,
    thread: i32,
    wait: Wait,
    /// The last round in which the thread has looked.
    round: u64,
}

/// Held while news is sent, so that it arrives in order.
static DESK: Mutex<Desk> = Mutex::new(Desk { pid: 0, launcher: None, entries: Vec::new(), serial: 0 });
/// Apart from the desk, since the thread that brings a probe may be the one that a sender is waiting for.
static PROBE: Mutex<Option<Arc<Probe>>> = Mutex::new(None);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Says whether this process is inside the library, and so reports to `launcher`.
pub(crate) fn set_inside(inside: bool, launcher: Option<&Arc<dyn Launcher>>) {
    let mut desk = lock(&DESK);
    desk.pid = if inside { std::process::id() } else { 0 };
    desk.launcher = launcher.filter(|_| inside).cloned();
    *lock(&PROBE) = None;
}

/// Leaves a probe for the waiting threads of PE `me`.
pub(crate) fn post(probe: Probe, me: usize) {
    *lock(&PROBE) = probe.includes(me).then(|| probe.into());
}

/// Says that the calling thread is polling, which holds for [`Poll::LAPSE`].
pub fn report_poll(poll: Poll) {
    lock(&DESK).tell(News::Polling(poll));
}

/// One thread's long wait, which the collector knows of until this is dropped.
pub struct Vigil {
    serial: u64,
    round: u64,
}

impl Vigil {
    /// Starts the calling thread's vigil. The first [`update`](Self::update) reports it.
    pub fn begin() -> Self {
        let mut desk = lock(&DESK);
        desk.serial += 1;
        let serial = desk.serial;
        let wait = Wait { what: String::new(), needs: Needs::Unknown, unfinished: 0 };
        desk.entries.push(Entry { serial, thread: nix::unistd::gettid().as_raw(), wait, round: 0 });
        Self { serial, round: 0 }
    }

    /// Reports the wait if it has changed.
    pub fn update(&self, wait: Wait) {
        let (mut desk, wait) = (lock(&DESK), trimmed(wait));
        if std::mem::replace(&mut desk.entry(self.serial).wait, wait.clone()) != wait {
            desk.report();
        }
    }

    /// A probe that this thread has not answered.
    pub fn probe(&self) -> Option<Arc<Probe>> {
        lock(&PROBE).clone().filter(|probe| probe.round != self.round)
    }

    /// Says that, since it got `probe`, the thread has completed this PE's operations, and then found that it must
    /// still wait. The last thread to say so answers for the PE. If that uses a GPU, `gpu_is_idle` is asked too, once
    /// no thread can run.
    pub fn answer(&mut self, probe: &Probe, traffic: Traffic, gpu_is_idle: Option<impl Fn() -> bool>) {
        let mut desk = lock(&DESK);
        self.round = probe.round;
        desk.entry(self.serial).round = probe.round;
        if desk.entries.iter().all(|entry| entry.round == probe.round) {
            let blocked = desk.history(gpu_is_idle).map(|history| Blocked { history, traffic });
            desk.tell(News::Answer(probe.round, blocked));
        }
    }

    /// Asks for the job's end, since the wait has passed `limit`.
    pub fn overdue(&self, limit: Duration) {
        lock(&DESK).tell(News::Overdue(limit));
    }
}

impl Drop for Vigil {
    fn drop(&mut self) {
        let mut desk = lock(&DESK);
        desk.entries.retain(|entry| entry.serial != self.serial);
        desk.report();
    }
}

impl Desk {
    fn entry(&mut self, serial: u64) -> &mut Entry {
        self.entries.iter_mut().find(|entry| entry.serial == serial).expect("a vigil has an entry")
    }

    fn waits(&self) -> Vec<Wait> {
        let mut waits = Vec::from_iter(self.entries.iter().take(MOST_WAITS).map(|entry| entry.wait.clone()));
        if self.entries.len() > MOST_WAITS {
            waits[0].needs = Needs::Unknown;
        }
        waits
    }

    fn report(&mut self) {
        self.tell(News::Waits(self.waits()));
    }

    fn tell(&mut self, news: News) {
        if self.pid != std::process::id() {
            return;
        }
        // A job of one PE has had no need of a watcher until now.
        self.launcher = self.launcher.take().or_else(|| Tree::alone().ok().map(|tree| tree as _));
        if let Some(launcher) = &self.launcher {
            launcher.tell(news);
        }
    }

    /// `None` if a thread of this PE could run without another PE's help; otherwise a number that changes if one does.
    fn history(&self, gpu_is_idle: Option<impl Fn() -> bool>) -> Option<u64> {
        let (mut history, waits) = (DefaultHasher::new(), self.waits());
        self.entries.iter().for_each(|entry| entry.serial.hash(&mut history));
        // Once one thread finalizes, no other may use the library.
        if !is_finalizing(&waits) {
            let waiting = Vec::from_iter(self.entries.iter().map(|entry| entry.thread));
            let others = threads::dormant(&waiting, gpu_is_idle.is_some())?;
            // A signal handler or a child cannot call the library, but can store to a variable or wake a thread.
            let can_be_released = others.count > 0 || waits.iter().any(|wait| wait.needs == Needs::Store);
            if can_be_released && threads::is_exposed() || gpu_is_idle.is_some_and(|is_idle| !is_idle()) {
                return None;
            }
            others.hash(&mut history);
        }
        Some(history.finish())
    }
}

fn trimmed(mut wait: Wait) -> Wait {
    if let Some((end, _)) = wait.what.char_indices().find(|&(start, _)| start >= LONGEST_TEXT) {
        wait.what.replace_range(end.., "...");
    }
    if let Needs::Each(pes) = &mut wait.needs {
        pes.truncate(MOST_NEEDED);
    }
    wait
}
