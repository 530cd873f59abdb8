//! The processes of a job: starts them, signals them, and leaves none behind.

use std::io;
use std::process::{Child, Command, ExitStatus};
use std::sync::OnceLock;

use nix::sched::CpuSet;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, getpgid};
use oxshmem_sys::spawn::Group;
use oxshmem_sys::threads::expects_signal;

use crate::Error;
use crate::output::{Source, Stream};

/// Raises this process's limit on open files as far as it goes, and returns the limits that it had, for the PEs.
pub(crate) fn open_file_limits() -> io::Result<(u64, u64)> {
    static ORIGINAL: OnceLock<nix::Result<(u64, u64)>> = OnceLock::new();
    Ok((*ORIGINAL.get_or_init(|| {
        let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, hard, hard).map(|()| (soft, hard))
    }))?)
}

pub(crate) struct Pes {
    group: Group,
    /// By rank; `None` once reaped.
    children: Vec<Option<Child>>,
}

impl Pes {
    pub fn new() -> io::Result<Self> {
        Ok(Self { group: Group::new()?, children: Vec::new() })
    }

    /// Starts the next PE. Returns its process id and its output.
    pub fn start(
        &mut self,
        mut command: Command,
        cpus: Option<CpuSet>,
        terminal: bool,
    ) -> Result<(u32, [Source; 2]), Error> {
        let (out, stdout) = Source::new(self.children.len(), Stream::Out, terminal)?;
        let (err, stderr) = Source::new(self.children.len(), Stream::Err, false)?;
        self.group.adopt(command.stdout(stdout).stderr(stderr), cpus, open_file_limits()?);
        let child = command.spawn();
        let child =
            child.map_err(|cause| Error::Start { program: command.get_program().display().to_string(), cause })?;
        let pid = child.id();
        self.children.push(Some(child));
        Ok((pid, [out, err]))
    }

    /// Collects the status of a PE that has ended.
    pub fn reap(&mut self, rank: usize) -> io::Result<ExitStatus> {
        let mut child = self.children[rank].take().expect("a PE ends once");
        // If it made a group of its own, this is the last moment at which the number is safe to use.
        _ = killpg(Pid::from_raw(child.id() as i32), Signal::SIGKILL);
        child.wait()
    }

    pub fn all_reaped(&self) -> bool {
        self.children.iter().all(Option::is_none)
    }

    /// Passes on a signal that must end no PE: to the whole job if every PE expects it, and otherwise to those that do.
    pub fn offer(&self, signal: Signal) {
        let pids = self.children.iter().flatten().map(|child| child.id() as i32);
        let (willing, unwilling): (Vec<_>, Vec<_>) = pids.partition(|&pid| expects_signal(pid, signal as i32));
        match unwilling.is_empty() {
            true => self.signal(signal),
            false => willing.into_iter().for_each(|pid| _ = kill(Pid::from_raw(pid), signal)),
        }
    }

    /// Signals the PEs and their descendants.
    pub fn signal(&self, signal: Signal) {
        self.group.signal(signal);
        for pid in self.children.iter().flatten().map(|child| Pid::from_raw(child.id() as i32)) {
            // Wrappers such as `timeout` and `setsid` leave the job's group.
            _ = match getpgid(Some(pid)) {
                Ok(group) if group == self.group.id() => continue,
                Ok(group) if group == pid => killpg(pid, signal),
                _ => kill(pid, signal),
            };
        }
    }
}

impl Drop for Pes {
    fn drop(&mut self) {
        self.signal(Signal::SIGKILL);
        self.children.iter_mut().flatten().for_each(|child| _ = child.wait());
    }
}
