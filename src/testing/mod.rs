//! Runs a closure on several PEs from an ordinary `cargo test`.
//!
//! ```
//! oxshmem::testing::launch(2, || {
//!     // Each PE runs this closure, and calls `oxshmem::init()` in it.
//! });
//! ```
//!
//! # What a PE runs
//!
//! Each PE is a new process that runs the same test **from its beginning**, up to the launch that it was started for.
//! There it runs the closure and exits with status 0. So:
//!
//! - Earlier launches of the test are not repeated. They return what they returned the first time, so assertions on
//!   an earlier [`Output`] hold in the PE too.
//! - All other code before the launch runs once more in every PE, with its output hidden. It must lead to the same
//!   launches in the same order. A value that differs between runs, such as a temporary directory's name, must
//!   reach the closure through [`Job::env`].
//! - A launch must be made on the test's own thread, whose name tells which test to run.

mod capture;
mod replay;

use std::ffi::OsString;
use std::panic::Location;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use capture::Capture;
use replay::{Record, Turn};

/// Runs `body` on `n_pes` PEs, and panics unless all succeed within a minute. See [`Job`] for more choices.
#[track_caller]
pub fn launch(n_pes: usize, body: impl FnOnce()) {
    Job::new(n_pes).run(body);
}

/// Says that a test of `what` cannot run without `package`. The test should then return.
///
/// # Panics
///
/// If `OXSHMEM_TEST_NO_SKIP` is set, as it is where everything should be installed.
pub fn skip(what: &str, package: &str) {
    oxshmem_sys::skip(&format!("{package}, to test {what}"));
}

/// How a job ended, and what it printed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Output {
    /// What `oshrun` would exit with: 101 after a panic, 128 plus the number of a fatal signal, 124 past the limit.
    pub status: i32,
    /// The PEs' standard output, in whole lines.
    pub stdout: String,
    /// Their standard error, then the message that ended the job.
    pub stderr: String,
}

/// A job for a test. Its PEs are not bound to cores, since tests run side by side.
#[derive(Clone, Debug)]
#[must_use = "a job does nothing until `run` or `output` is called"]
pub struct Job {
    n_pes: usize,
    nodes: usize,
    env: Vec<(OsString, OsString)>,
    timeout: Duration,
}

impl Job {
    /// A job of `n_pes` PEs on one node, with a time limit of a minute.
    pub fn new(n_pes: usize) -> Self {
        Self { n_pes, nodes: 1, env: Vec::new(), timeout: Duration::from_secs(60) }
    }

    /// Spreads the PEs over simulated nodes, as `oshrun --nodes` does.
    pub fn nodes(self, nodes: usize) -> Self {
        Self { nodes, ..self }
    }

    /// Sets a variable in every PE's environment.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Sets the time limit.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Runs `body` on every PE. Their output becomes the test's own, which the harness shows on failure.
    ///
    /// # Panics
    ///
    /// If the job fails.
    #[track_caller]
    pub fn run(&self, body: impl FnOnce()) {
        let Output { status, stderr, .. } = self.launch(body, true);
        assert!(status == 0, "a job of {} PEs failed with status {status}:\n{}", self.n_pes, stderr.trim_end());
    }

    /// Runs `body` on every PE, and returns how the job ended: for tests of jobs that should fail.
    ///
    /// # Panics
    ///
    /// If the PEs cannot be started, or do not get as far as `body`.
    #[track_caller]
    #[must_use = "use `run` to require success"]
    pub fn output(&self, body: impl FnOnce()) -> Output {
        self.launch(body, false)
    }

    #[track_caller]
    fn launch(&self, body: impl FnOnce(), show: bool) -> Output {
        let place = Location::caller().to_string();
        match replay::turn(&place) {
            Turn::Earlier(output) => return output,
            Turn::Mine => replay::be_a_pe(body),
            Turn::Launcher => {}
        }
        let mut output = match self.start_pes(&place) {
            Ok(output) => output,
            Err(error) => panic!("cannot launch {} PEs: {error}", self.n_pes),
        };
        if show {
            print!("{}", std::mem::take(&mut output.stdout));
            if output.status == 0 {
                eprint!("{}", std::mem::take(&mut output.stderr));
            }
        }
        replay::remember(Record { place, output: output.clone() });
        output
    }

    fn start_pes(&self, place: &str) -> Result<Output, Box<dyn std::error::Error>> {
        oxshmem_job::Job::check_size(self.n_pes, self.nodes)?;
        let mut commands = replay::commands(self.n_pes, place)?;
        commands.iter_mut().for_each(|command| _ = command.envs(self.env.iter().cloned()));
        let (nodes, timeout) = (self.nodes, Some(self.timeout));
        let job = oxshmem_job::Job { commands, nodes, bind: false, terminal: false, timeout, signals: None };
        let capture = Capture::new(self.n_pes);
        let outcome = job.run(capture.clone())?;
        Ok(capture.finish(outcome)?)
    }
}
