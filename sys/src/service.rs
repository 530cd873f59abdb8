//! Threads that serve a PE in the background, and the waits that they need.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::thread::JoinHandle;
use std::time::Duration;

use nix::sys::time::TimeSpec;

/// Starts a helper thread whose short sleeps end on time.
pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    crate::process::spawn_helper(name, move || {
        // The default slack, 50 us, is as long as the sleeps themselves. If this fails, they are only later.
        _ = nix::sys::prctl::set_timerslack(5_000);
        body();
    })
}

/// Blocks until one of the descriptors is readable, a signal arrives, or `longest` has passed.
pub fn wait_readable<const N: usize>(descriptors: [Option<BorrowedFd>; N], longest: Duration) {
    let mut entries =
        descriptors.map(|fd| libc::pollfd { fd: fd.map_or(-1, |fd| fd.as_raw_fd()), events: libc::POLLIN, revents: 0 });
    // SAFETY: `entries` holds `N` entries; a negative descriptor is ignored.
    unsafe { libc::ppoll(entries.as_mut_ptr(), N as _, TimeSpec::from(longest).as_ref(), std::ptr::null()) };
}
