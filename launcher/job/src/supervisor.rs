//! The launcher's event loop: starts the PEs, listens to them, and ends them in stages.

use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Waker};
use nix::sys::signal::{Signal, raise};
use nix::sys::signalfd::SignalFd;
use oxshmem_bootstrap::control::{Order, Report, Ticket};
use oxshmem_bootstrap::proof::new_secret;
use oxshmem_bootstrap::stuck::{self, Action, Collector};
use oxshmem_sys::process::spawn_helper;
use oxshmem_sys::spawn::await_end;

use crate::links::{ALWAYS, Links, News};
use crate::pes::Pes;
use crate::verdict::{Others, Roll, failure, unfinalized};
use crate::{Error, Job, Outcome, Sink, binding, output};

/// How long PEs get to exit by themselves after one has, since PE 0 may be about to print the reason.
const LINGER: Duration = Duration::from_millis(200);
/// How long PEs get to flush their output, or to handle a signal.
const GRACE: Duration = Duration::from_secs(2);
/// How long a closed connection waits for its process's status, which says more. A wrapper may outlive the PE.
const STATUS_DELAY: Duration = Duration::from_secs(1);

/// What helper threads tell the loop.
enum Note {
    Ended(usize),
    OutputDone(io::Result<()>),
}

/// What to do at a later time.
#[derive(Clone, Copy, PartialEq)]
enum Alarm {
    TimeLimit(Duration),
    Vanished(usize),
    OrderEnd,
    Terminate,
    Kill,
}

struct Supervisor<S> {
    sink: S,
    poll: Poll,
    notes: mpsc::Receiver<Note>,
    signals: Option<SignalFd>,
    pes: Pes,
    links: Links,
    roll: Roll,
    collector: Collector,
    size: usize,
    ready: usize,
    alarms: Vec<(Instant, Alarm)>,
    /// The first cause of the job's end.
    outcome: Option<Outcome>,
    ending: bool,
    ordered_end: bool,
    /// When a signal asked for the end.
    interrupted: Option<Instant>,
    output: Option<io::Result<()>>,
}

pub(crate) fn run(job: Job, sink: impl Sink) -> Result<Outcome, Error> {
    let size = job.commands.len();
    let secret = new_secret()?;
    let mut pes = Pes::new()?;
    let poll = Poll::new()?;
    let links = Links::new(secret, size, poll.registry())?;
    if let Some(signals) = &job.signals {
        poll.registry().register(&mut SourceFd(&signals.as_raw_fd()), ALWAYS, Interest::READABLE)?;
    }

    let cpus = if job.bind { binding::plan(size) } else { Vec::new() };
    let (mut pids, mut sources) = (Vec::new(), Vec::new());
    for (rank, mut command) in job.commands.into_iter().enumerate() {
        command.envs(Ticket { rank, size, nodes: job.nodes, secret }.to_env());
        let (pid, streams) = pes.start(command, cpus.get(rank).copied(), job.terminal)?;
        pids.push(pid);
        sources.extend(streams);
    }

    // A thread for each PE needs neither a descriptor nor SIGCHLD, which a test harness does not let a library own.
    let (sender, notes) = mpsc::channel();
    let waker = Arc::new(Waker::new(poll.registry(), ALWAYS)?);
    let helper = |name, work: Box<dyn FnOnce() -> Note + Send>| {
        let (sender, waker) = (sender.clone(), Arc::clone(&waker));
        spawn_helper(name, move || sender.send(work()).is_ok() && waker.wake().is_ok())
    };
    let (running, keep_running) = io::pipe()?;
    let output = sink.clone();
    helper("output", Box::new(move || Note::OutputDone(output::pump(sources, output, running))))?;
    for (rank, pid) in pids.into_iter().enumerate() {
        let wait = move || {
            await_end(pid);
            Note::Ended(rank)
        };
        helper("wait", Box::new(wait))?;
    }

    let mut supervisor = Supervisor {
        sink,
        poll,
        notes,
        signals: job.signals,
        pes,
        links,
        roll: Roll::new(size),
        collector: Collector::new(size),
        size,
        ready: 0,
        alarms: Vec::new(),
        outcome: None,
        ending: false,
        ordered_end: false,
        interrupted: None,
        output: None,
    };
    if let Some(limit) = job.timeout {
        supervisor.after(limit, Alarm::TimeLimit(limit));
    }
    while !supervisor.pes.all_reaped() {
        supervisor.turn()?;
    }
    supervisor.pes.signal(Signal::SIGKILL);
    drop(keep_running);
    Ok(supervisor.finish()?)
}

impl<S: Sink> Supervisor<S> {
    /// Waits for something to happen, and acts on it.
    fn turn(&mut self) -> io::Result<()> {
        let mut events = Events::with_capacity(64);
        let next = self.alarms.iter().map(|(time, _)| *time).chain(self.collector.due()).min();
        let timeout = next.map(|time| time.saturating_duration_since(Instant::now()));
        match self.poll.poll(&mut events, timeout) {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            other => other?,
        }
        // Ends are taken first and judged last, so that all that was said before them has been heard.
        let notes: Vec<_> = self.notes.try_iter().collect();
        while let Some(info) = self.signals.as_ref().map_or(Ok(None), SignalFd::read_signal)? {
            self.on_signal(Signal::try_from(info.ssi_signo as i32)?);
        }
        let mut news = News::new();
        events.iter().for_each(|event| self.links.read(event.token(), &mut news));
        self.links.accept(self.poll.registry(), &mut news)?;
        if !notes.is_empty() {
            self.links.read_all(&mut news);
        }
        news.into_iter().for_each(|(rank, report)| self.on_report(rank, report));
        for note in notes {
            match note {
                Note::OutputDone(result) => self.output = Some(result),
                Note::Ended(rank) => {
                    if let Some((outcome, others)) = self.roll.end(rank, self.pes.reap(rank)?) {
                        self.conclude(outcome, others);
                    }
                }
            }
        }
        if let Some(outcome) = self.roll.stranded() {
            self.conclude(outcome, Others::EndNow);
        }
        let now = Instant::now();
        for (_, alarm) in Vec::from_iter(self.alarms.extract_if(.., |(time, _)| *time <= now)) {
            self.on_alarm(alarm);
        }
        let action = self.collector.tick(now);
        self.act(action);
        Ok(())
    }

    fn on_report(&mut self, rank: usize, report: Option<Report>) {
        match report {
            Some(Report::Ready) if self.ordered_end => self.order_end(),
            Some(Report::Ready) if self.roll.is_inside(rank) => self.conclude(unfinalized(rank), Others::EndNow),
            Some(Report::Ready) => {
                self.roll.begin_start(rank);
                self.ready += 1;
                if self.ready.is_multiple_of(self.size) {
                    self.links.order(&Order::Start);
                }
            }
            Some(Report::Enter) => {
                self.roll.begin_start(rank);
                self.roll.set_inside(rank, true);
            }
            Some(Report::Leave) => self.roll.set_inside(rank, false),
            Some(Report::End { status, message }) => {
                self.conclude(Outcome { status: status & 0xff, message, ..Outcome::default() }, Others::EndNow);
            }
            Some(Report::News(news)) => {
                let action = self.collector.hear(rank, news, Instant::now());
                self.act(action);
            }
            None if self.roll.is_inside(rank) => {
                self.collector.hear(rank, stuck::News::Waits(Vec::new()), Instant::now());
                self.after(STATUS_DELAY, Alarm::Vanished(rank));
            }
            None | Some(Report::Hello { .. }) => {}
        }
    }

    fn act(&mut self, action: Option<Action>) {
        match action.filter(|_| !self.ending) {
            Some(Action::Probe(probe)) => self.links.order(&Order::Probe(probe)),
            Some(Action::End(status, message)) => {
                self.conclude(Outcome { status, message: Some(message), ..Outcome::default() }, Others::EndNow);
            }
            Some(Action::Warn(warning)) => self.report(warning),
            None => {}
        }
    }

    fn report(&self, message: String) {
        // On a thread, since a stalled reader must not hold up the supervision.
        let sink = self.sink.clone();
        _ = spawn_helper("report", move || sink.report(&message));
    }

    /// What every PE is doing, after a space or a new line.
    fn picture(&self) -> String {
        self.collector.picture(|rank| self.roll.state(rank), Instant::now())
    }

    fn on_signal(&mut self, signal: Signal) {
        if signal == Signal::SIGUSR1 {
            self.report(format!("oxshmem:{}", self.picture()));
            return self.pes.offer(signal);
        }
        self.pes.signal(signal);
        match signal {
            Signal::SIGUSR2 | Signal::SIGCONT => {}
            Signal::SIGTSTP => _ = raise(Signal::SIGSTOP),
            _ if self.interrupted.is_some() => self.pes.signal(Signal::SIGKILL),
            _ => {
                self.interrupted = Some(Instant::now());
                let message = (signal == Signal::SIGQUIT).then(|| format!("oxshmem:{}", self.picture()));
                let outcome = Outcome { status: 128 + signal as i32, message, signal: Some(signal), timed_out: false };
                self.outcome.get_or_insert(outcome);
                self.ending = true;
                self.after(GRACE, Alarm::Kill);
            }
        }
    }

    fn on_alarm(&mut self, alarm: Alarm) {
        match alarm {
            Alarm::TimeLimit(_) if self.pes.all_reaped() => {}
            Alarm::TimeLimit(limit) => {
                let what = match self.collector.any_waits(Instant::now()) {
                    true => format!("the job passed its time limit of {limit:?}.{}", self.picture()),
                    false => {
                        format!("the job passed its time limit of {limit:?}; still running: {}", self.roll.running())
                    }
                };
                self.conclude(Outcome { timed_out: true, ..failure(124, what) }, Others::EndNow);
            }
            Alarm::Vanished(rank) => self.conclude(unfinalized(rank), Others::EndNow),
            Alarm::OrderEnd => {
                self.ordered_end = true;
                self.order_end();
                self.after(LINGER, Alarm::Terminate);
                self.after(GRACE, Alarm::Kill);
            }
            // The signal is for wrappers and for PEs that never joined. It would cut short a PE that is flushing.
            Alarm::Terminate if !self.links.is_empty() => self.after(LINGER, Alarm::Terminate),
            Alarm::Terminate => self.pes.signal(Signal::SIGTERM),
            Alarm::Kill => self.pes.signal(Signal::SIGKILL),
        }
    }

    fn order_end(&self) {
        self.links.order(&Order::End(self.outcome.as_ref().map_or(1, |outcome| outcome.status)));
    }

    /// Keeps the first cause, and sets about ending the other PEs.
    fn conclude(&mut self, outcome: Outcome, others: Others) {
        self.outcome.get_or_insert(outcome);
        if others != Others::MayFinish && !std::mem::replace(&mut self.ending, true) {
            self.after(if others == Others::EndSoon { LINGER } else { Duration::ZERO }, Alarm::OrderEnd);
        }
    }

    fn after(&mut self, delay: Duration, alarm: Alarm) {
        self.alarms.extend(Instant::now().checked_add(delay).map(|time| (time, alarm)));
    }

    /// Waits for the last output to be taken, which only a signal cuts short.
    fn finish(mut self) -> io::Result<Outcome> {
        while self.output.is_none() && self.interrupted.is_none_or(|time| time.elapsed() < GRACE) {
            self.turn()?;
        }
        let outcome = self.outcome.unwrap_or_default();
        let broken_pipe = outcome.status == 128 + Signal::SIGPIPE as i32;
        Ok(match self.output {
            // As in `oshrun ... | head`, where a lone program would say nothing either.
            Some(Err(error)) if error.kind() == ErrorKind::BrokenPipe => {
                Outcome { message: outcome.message.filter(|_| !broken_pipe), ..outcome }
            }
            Some(Err(error)) if outcome.status == 0 || broken_pipe => {
                failure(1, format!("cannot write the job's output: {error}"))
            }
            _ => outcome,
        })
    }
}
