//! Ends the whole job from one PE, without losing output and without waiting for a blocked thread.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use oxshmem_sys::process::{exit_now, flush_c_stdout, flush_c_streams, spawn_helper};

use crate::control::{MAX_MESSAGE, Report};
use crate::{foreign, oshrun, tree};

/// How long flushing may take. A blocked thread can hold a stream's lock for ever.
const FLUSH_LIMIT: Duration = Duration::from_secs(1);

/// How long the others get to exit by themselves after one has, since PE 0 may be about to print the reason.
pub(crate) const LINGER: Duration = Duration::from_millis(200);

/// Longer than a launcher or a watcher takes to end a job in which a PE has died.
pub(crate) const VERDICT_DELAY: Duration = Duration::from_secs(3);

/// Ends every PE of the job, which exits with `status`. Any thread may call this at any time.
///
/// The job's first `message` is printed to standard error. Output is flushed, and no exit handler runs.
pub fn end_job(status: i32, message: Option<&str>) -> ! {
    end(status, message, || {})
}

/// Like [`end_job`] with no message, but this thread also runs `cleanup`, for a second at most.
pub fn exit_job(status: i32, cleanup: fn()) -> ! {
    end(status, None, cleanup)
}

fn end(status: i32, message: Option<&str>, cleanup: fn()) -> ! {
    // Before `oshrun` is told, since its answer sends the watcher the same way.
    be_first();
    let message = message.map(|text| String::from_utf8_lossy(&text.as_bytes()[..text.len().min(MAX_MESSAGE)]).into());
    let tree = tree::current();
    let link = if tree.is_some() { None } else { oshrun::link().ok().flatten() };
    if link.is_some_and(|link| link.report(&Report::End { status, message: message.clone() }).is_ok()) {
        flush_then(cleanup, move || exit_now(status));
    }
    flush_then(cleanup, move || {
        if let Some(tree) = &tree {
            tree.request_end(status, message.clone());
        }
        if tree.is_some() || oshrun::is_ancestor() {
            print(message.as_deref());
        } else {
            foreign::print_once(status, message.as_deref());
        }
        if !oshrun::is_ancestor() {
            foreign::abandon(status);
        }
        exit_now(status)
    })
}

/// Call this when the process has begun to exit inside the library, with a `status` that is not 0.
pub fn announce_exit(status: i32) {
    if let Some(tree) = tree::current() {
        tree.announce_exit(status);
        foreign::leave_to_the_watchers();
    }
}

/// Ends this PE because `oshrun`, which already knows the job's status, is ending the job.
pub(crate) fn end_this_pe(status: i32) -> ! {
    be_first();
    flush_then(|| {}, move || exit_now(status))
}

/// Exits as all the other PEs are doing, so that the launcher has none to kill or to blame.
pub(crate) fn exit_with_the_others(status: i32) -> ! {
    within(FLUSH_LIMIT, || foreign::finalize(true));
    exit_now(status)
}

pub(crate) fn print(message: Option<&str>) {
    if let Some(text) = message {
        // Rust's `stderr` would take a lock.
        _ = nix::unistd::write(io::stderr(), format!("{}\n", text.trim_end_matches('\n')).as_bytes());
    }
}

pub(crate) fn flush_in_time() {
    within(FLUSH_LIMIT, flush);
}

/// The streams that are least likely to be locked for long come first.
fn flush() {
    flush_c_stdout();
    _ = io::stdout().flush();
    flush_c_streams();
}

/// The result of `work`, unless that takes longer than `limit`.
pub(crate) fn within<T: Send + 'static>(limit: Duration, work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    let (done, wait) = mpsc::channel();
    // A late result is kept, since the process is ending and dropping it could disturb that.
    _ = spawn_helper("exit", move || std::mem::forget(done.send(work())));
    wait.recv_timeout(limit).ok()
}

/// Returns only on the first thread to get here, which ends the process.
fn be_first() {
    static TAKEN: AtomicBool = AtomicBool::new(false);
    // Relaxed: the flag only picks a thread, and guards no data.
    while TAKEN.swap(true, Ordering::Relaxed) {
        thread::park();
    }
}

/// Flushes and cleans up, then calls `exit` once, in time.
///
/// This thread does the flushing itself, since it may hold a stream's lock already.
fn flush_then(cleanup: fn(), exit: impl Fn() + Clone + Send + 'static) -> ! {
    static EXITING: AtomicBool = AtomicBool::new(false);
    let exit_once = move || {
        // Relaxed: as in `be_first`.
        if !EXITING.swap(true, Ordering::Relaxed) {
            exit();
        }
    };
    let give_up = exit_once.clone();
    _ = spawn_helper("exit", move || {
        thread::sleep(FLUSH_LIMIT);
        give_up();
    });
    // Only standard output goes first: a thread that is blocked reading another stream must not hold up `cleanup`.
    flush_c_stdout();
    _ = io::stdout().flush();
    cleanup();
    flush();
    exit_once();
    loop {
        thread::park();
    }
}

/// Call this before reporting a lost peer. If the peer has died, the launcher knows how, and ends this PE meanwhile.
pub fn await_launcher_verdict() {
    if tree::current().is_some() || oshrun::is_linked() {
        thread::sleep(VERDICT_DELAY);
    }
}
