//! Starts child processes so that none outlives its parent.

use std::io::{self, PipeWriter};
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr;

use nix::errno::Errno;
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, killpg};
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, Pid, fork, getpid, getppid, setpgid};

/// A process group that is killed when this value is dropped, or this process dies in any way.
///
/// Its leader is a small process that waits for the end of a pipe. It also keeps the group's number from reuse.
pub struct Group {
    leader: Pid,
    _lifeline: PipeWriter,
}

impl Group {
    /// Starts the leader.
    pub fn new() -> io::Result<Self> {
        let (reader, lifeline) = io::pipe()?;
        let (open_files, _) = getrlimit(Resource::RLIMIT_NOFILE)?;
        // The leader keeps this mask, and so outlasts the signals that are forwarded to its group.
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        // SAFETY: the child makes only async-signal-safe calls, and never returns to code that owns descriptors.
        let forked = unsafe {
            fork().map(|side| match side {
                ForkResult::Parent { child } => child,
                ForkResult::Child => {
                    libc::setpgid(0, 0);
                    libc::dup2(reader.as_raw_fd(), 0);
                    // Linux before 5.9 lacks this call.
                    if libc::syscall(libc::SYS_close_range, 1, u32::MAX, 0) != 0 {
                        (1..open_files as i32).for_each(|fd| _ = libc::close(fd));
                    }
                    libc::read(0, [0u8].as_mut_ptr().cast(), 1);
                    libc::kill(-libc::getpid(), libc::SIGKILL);
                    libc::_exit(0)
                }
            })
        };
        mask.thread_set_mask()?;
        let group = Self { leader: forked?, _lifeline: lifeline };
        // Both sides make the group, since a member may be started before the leader first runs.
        setpgid(group.leader, group.leader)?;
        Ok(group)
    }

    /// Makes `command` start in this group, on `cpus`, with no signal blocked and these limits on open files.
    /// The child is killed when the thread that starts it ends.
    pub fn adopt(&self, command: &mut Command, cpus: Option<CpuSet>, open_files: (u64, u64)) {
        let parent = getpid();
        let prepare = move || {
            prctl::set_pdeathsig(Signal::SIGKILL)?;
            if getppid() != parent {
                return Err(Errno::ESRCH.into());
            }
            if let Some(cpus) = &cpus {
                sched_setaffinity(Pid::from_raw(0), cpus)?;
            }
            setrlimit(Resource::RLIMIT_NOFILE, open_files.0, open_files.1)?;
            Ok(SigSet::empty().thread_set_mask()?)
        };
        // SAFETY: `prepare` makes plain system calls; it neither allocates nor locks.
        unsafe { command.process_group(self.leader.as_raw()).pre_exec(prepare) };
    }

    /// Sends `signal` to every member.
    pub fn signal(&self, signal: Signal) {
        // The unreaped leader is always a member, so the group exists.
        _ = killpg(self.leader, signal);
    }

    /// The group's number.
    pub fn id(&self) -> Pid {
        self.leader
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.signal(Signal::SIGKILL);
        _ = waitpid(self.leader, None);
    }
}

/// Blocks until `child` has ended, and leaves it to be reaped, so that its number stays safe to signal.
pub fn await_end(child: u32) {
    let mut info = MaybeUninit::uninit();
    // SAFETY: `info` has room for the one record that the call writes.
    while unsafe { libc::waitid(libc::P_PID, child, info.as_mut_ptr(), libc::WEXITED | libc::WNOWAIT) } != 0
        && Errno::last() == Errno::EINTR
    {}
}

/// Whether this process ignores `signal`, as `nohup` arranges.
pub fn is_ignored(signal: Signal) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action the call only fills `action`, for which zeros are valid too.
    unsafe {
        libc::sigaction(signal as i32, ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

/// Gives `signal` its default action.
pub fn restore_default(signal: Signal) {
    // SAFETY: the default action runs none of this process's code.
    _ = unsafe { nix::sys::signal::signal(signal, SigHandler::SigDfl) };
}
