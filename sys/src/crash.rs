//! Lets a process that crashes have a last word.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::{mem, ptr};

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise, sigaction};

type Hook = Box<dyn Fn(Signal) + Send + Sync>;

/// With the process that set it, which its forked children must not speak for.
static HOOK: OnceLock<(u32, Hook)> = OnceLock::new();

/// Has `hook` called before a fault or an abort ends this process, unless the program handles that signal itself.
///
/// # Safety
/// `hook` neither locks nor allocates, since it runs in a signal handler.
pub unsafe fn before_crash(hook: impl Fn(Signal) + Send + Sync + 'static) {
    extern "C" fn handle(number: c_int) {
        let Ok(signal) = Signal::try_from(number) else { return };
        HOOK.get().filter(|(pid, _)| *pid == std::process::id()).inspect(|(_, hook)| hook(signal));
        // It stays blocked until this returns, so a core dump shows the place of the fault.
        _ = raise(signal);
    }
    HOOK.get_or_init(|| (std::process::id(), Box::new(hook)));
    let action = SigAction::new(SigHandler::Handler(handle), SaFlags::SA_RESETHAND, SigSet::empty());
    for signal in [Signal::SIGSEGV, Signal::SIGBUS, Signal::SIGILL, Signal::SIGFPE, Signal::SIGABRT] {
        // SAFETY: the first call only fills `old`, and the handler is as safe as the hook.
        unsafe {
            let mut old: libc::sigaction = mem::zeroed();
            if libc::sigaction(signal as c_int, ptr::null(), &mut old) == 0 && old.sa_sigaction == libc::SIG_DFL {
                _ = sigaction(signal, &action);
            }
        }
    }
}
