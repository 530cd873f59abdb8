//! Has a process that crashes say who it is.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::{io, mem, ptr};

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise, sigaction};

const SIGNALS: [Signal; 5] = [Signal::SIGSEGV, Signal::SIGBUS, Signal::SIGILL, Signal::SIGFPE, Signal::SIGABRT];

/// The process, which its forked children must not speak for, and its line for each signal.
static LINES: OnceLock<(u32, [String; SIGNALS.len()])> = OnceLock::new();

/// Prints `who` and the signal's name before a fault ends this process, unless the program handles that signal itself.
pub fn announce_as(who: &str) {
    extern "C" fn announce(number: c_int) {
        let Some(index) = SIGNALS.iter().position(|&signal| signal as c_int == number) else { return };
        if let Some((_, lines)) = LINES.get().filter(|(pid, _)| *pid == std::process::id()) {
            _ = nix::unistd::write(io::stderr(), lines[index].as_bytes());
        }
        // It stays blocked until this returns, so a core dump shows the place of the fault.
        _ = raise(SIGNALS[index]);
    }
    LINES.get_or_init(|| (std::process::id(), SIGNALS.map(|signal| format!("{who} was killed by {signal}\n"))));
    let action = SigAction::new(SigHandler::Handler(announce), SaFlags::SA_RESETHAND, SigSet::empty());
    for signal in SIGNALS {
        // SAFETY: the first call only fills `old`, and the handler neither locks nor allocates.
        unsafe {
            let mut old: libc::sigaction = mem::zeroed();
            if libc::sigaction(signal as c_int, ptr::null(), &mut old) == 0 && old.sa_sigaction == libc::SIG_DFL {
                _ = sigaction(signal, &action);
            }
        }
    }
}
