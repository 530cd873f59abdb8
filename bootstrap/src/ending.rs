//! Ends the whole job from one PE, without losing output and without waiting for a blocked thread.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use oxshmem_sys::process::{exit_now, flush_c_stdout, flush_c_streams, spawn_helper};

use crate::control::{MAX_MESSAGE, Report};
use crate::oshrun;

/// How long flushing may take. A blocked thread can hold a stream's lock for ever.
const FLUSH_LIMIT: Duration = Duration::from_secs(1);

/// Ends every PE of the job, which exits with `status`. Any thread may call this at any time.
///
/// The job's first `message` is printed to standard error. Output is flushed, and no exit handler runs.
pub fn end_job(status: i32, message: Option<&str>) -> ! {
    let told = oshrun::link().ok().flatten().is_some_and(|link| {
        let message = message.map(|text| String::from_utf8_lossy(&text.as_bytes()[..text.len().min(MAX_MESSAGE)]));
        link.report(&Report::End { status, message: message.map(Into::into) }).is_ok()
    });
    let line = message.filter(|_| !told).map(|text| format!("{}\n", text.trim_end_matches('\n')));
    flush_then(move || {
        if let Some(line) = &line {
            // Rust's `stderr` would take a lock.
            _ = nix::unistd::write(io::stderr(), line.as_bytes());
        }
        exit_now(status)
    })
}

/// Ends this PE because the job is ending. The launcher already knows the job's status.
pub(crate) fn end_with_the_job() -> ! {
    flush_then(|| exit_now(1))
}

/// Flushes, then calls `exit` once, on the first thread to get here.
fn flush_then(exit: impl Fn() + Clone + Send + 'static) -> ! {
    static FLUSHING: AtomicBool = AtomicBool::new(false);
    static EXITING: AtomicBool = AtomicBool::new(false);
    let exit_once = move || {
        // Relaxed, here and below: the flags only pick a thread, and guard no data.
        if !EXITING.swap(true, Ordering::Relaxed) {
            exit();
        }
    };
    if !FLUSHING.swap(true, Ordering::Relaxed) {
        let give_up = exit_once.clone();
        _ = spawn_helper("oxshmem-exit", move || {
            thread::sleep(FLUSH_LIMIT);
            give_up();
        });
        flush_c_stdout();
        _ = io::stdout().flush();
        flush_c_streams();
        exit_once();
    }
    loop {
        thread::park();
    }
}

/// Call this before reporting a lost peer. If the peer has died, the launcher knows how, and ends this PE meanwhile.
pub fn await_launcher_verdict() {
    if matches!(oshrun::link(), Ok(Some(_))) {
        thread::sleep(Duration::from_secs(3));
    }
}
