//! Brings a new process to the same launch of the same test.

use std::cell::{Cell, RefCell};
use std::error::Error;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::{env, thread};

use nix::sys::memfd::{MFdFlags, memfd_create};
use oxshmem_bootstrap::end_job;
use serde::{Deserialize, Serialize};

use super::Output;
use super::capture::START_MARK;

/// In a PE, the place of its launch in the source. The earlier launches' records are on its standard input.
const PLACE: &str = "OXSHMEM_LAUNCH_TEST";

/// A launch that this test has made.
#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    pub place: String,
    pub output: Output,
}

thread_local! {
    /// The harness gives each test a thread of its own.
    static HISTORY: RefCell<Vec<Record>> = const { RefCell::new(Vec::new()) };
    /// In a PE, how many launches it has come to.
    static REACHED: Cell<usize> = const { Cell::new(0) };
}

/// What this process does at a launch.
pub(super) enum Turn {
    Launcher,
    /// It is a PE of a later launch.
    Earlier(Output),
    Mine,
}

pub(super) fn turn(place: &str) -> Turn {
    let Ok(my_place) = env::var(PLACE) else { return Turn::Launcher };
    let index = REACHED.replace(REACHED.get() + 1);
    let (expected, turn) = HISTORY.with_borrow_mut(|history| {
        if index == 0 {
            *history = read_history().expect("a test's PE finds the earlier launches on its standard input");
        }
        assert!(index <= history.len(), "a PE cannot launch a job of its own");
        let earlier = history.get(index);
        earlier.map_or((my_place, Turn::Mine), |record| (record.place.clone(), Turn::Earlier(record.output.clone())))
    });
    assert!(place == expected, "this PE came to the launch at {place}, but the test came to the one at {expected}");
    turn
}

fn read_history() -> Result<Vec<Record>, Box<dyn Error>> {
    let file = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut bytes = vec![0; file.metadata()?.len() as usize];
    file.read_exact_at(&mut bytes, 0)?;
    Ok(postcard::from_bytes(&bytes)?)
}

pub(super) fn remember(record: Record) {
    HISTORY.with_borrow_mut(|history| history.push(record));
}

/// Commands that run the current test again, as PEs of the launch at `place`.
pub(super) fn commands(n_pes: usize, place: &str) -> Result<Vec<Command>, Box<dyn Error>> {
    let arguments: Vec<_> = match thread::current().name() {
        // A doctest, or a program with no harness.
        Some("main") => env::args_os().skip(1).collect(),
        Some(test) => [test, "--exact", "--include-ignored", "--nocapture", "--test-threads=1"].map(Into::into).into(),
        None => return Err("launch on the test's own thread, not on one that it has spawned".into()),
    };
    // The offset stays at the end, so a closure that reads its standard input finds it empty.
    let mut history = File::from(memfd_create("oxshmem-test", MFdFlags::MFD_CLOEXEC)?);
    history.write_all(&HISTORY.with_borrow(postcard::to_stdvec)?)?;
    let program = env::current_exe()?;
    let command = |_| {
        let mut command = Command::new(&program);
        command.args(&arguments).env(PLACE, place).stdin(history.try_clone()?);
        Ok(command)
    };
    (0..n_pes).map(command).collect()
}

pub(super) fn be_a_pe(body: impl FnOnce()) -> ! {
    println!("\n{START_MARK}");
    eprintln!("\n{START_MARK}");
    if catch_unwind(AssertUnwindSafe(body)).is_err() {
        let ticket = oxshmem_bootstrap::control::Ticket::from_env().ok().flatten();
        end_job(101, ticket.map(|ticket| format!("oxshmem: PE {} panicked", ticket.rank)).as_deref());
    }
    std::process::exit(0)
}
