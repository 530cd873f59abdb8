//! Runs commands with a time limit, and checks that they leave no process behind.

use std::fs::{self, File};
use std::io::{Read, Seek};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use std::{env, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

pub const OXSHMEM: &str = env!("CARGO_BIN_EXE_oxshmem");
const LIMIT: Duration = Duration::from_secs(60);

/// `oshrun` with these words.
pub fn oshrun(words: &str) -> Command {
    let mut command = Command::new(OXSHMEM);
    command.arg("run").args(words.split_whitespace());
    command
}

/// The words that run one of the programs in `pe`.
pub fn pe(name: &str) -> [PathBuf; 3] {
    [env::current_exe().unwrap(), "--pe".into(), name.into()]
}

/// A shell script, in which `$PE NAME` runs one of the programs in `pe`, and `$ME` is the rank under `oshrun`.
pub fn script(text: &str) -> [PathBuf; 4] {
    let text = format!("ME=$OXSHMEM_LAUNCH_PE; PE=pe; pe() {{ \"$0\" --pe \"$1\"; }}; {text}");
    ["sh".into(), "-c".into(), text.into(), env::current_exe().unwrap()]
}

/// Whether `program` is installed. If not, the test says that it is skipped.
pub fn have(program: &str, package: &str) -> bool {
    let found = env::split_paths(&env::var_os("PATH").unwrap()).any(|directory| directory.join(program).exists());
    if !found {
        oxshmem::testing::skip(program, package);
    }
    found
}

#[derive(Debug)]
pub struct Ended {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ended {
    #[track_caller]
    pub fn expect(self, status: i32, in_stderr: &str) -> Self {
        assert!(self.status == status && self.stderr.contains(in_stderr), "wanted {status}, {in_stderr:?}: {self:#?}");
        self
    }

    /// The sorted lines of a job that succeeded.
    #[track_caller]
    pub fn lines(self) -> Vec<String> {
        self.expect(0, "").sorted()
    }

    pub fn sorted(&self) -> Vec<String> {
        let mut lines: Vec<_> = self.stdout.lines().map(String::from).collect();
        lines.sort();
        lines
    }
}

/// What every program in `pe` prints, sorted.
pub fn greetings(size: usize) -> Vec<String> {
    let mut lines: Vec<_> = (0..size).map(|rank| format!("PE {rank} of {size}")).collect();
    lines.sort();
    lines
}

pub struct Running {
    pub child: Child,
    /// A variable that all of the command's descendants inherit.
    mark: String,
    streams: [File; 2],
}

pub trait Run {
    /// Starts it with a pipe for standard input, and its output going to `stdout`, or else kept.
    fn start_with(&mut self, stdout: Option<Stdio>) -> Running;

    fn start(&mut self) -> Running {
        self.start_with(None)
    }

    fn run(&mut self) -> Ended {
        self.start().finish()
    }
}

impl Run for Command {
    fn start_with(&mut self, stdout: Option<Stdio>) -> Running {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let mark = format!("TEST_MARK_{}_{}_", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
        let streams = [(); 2].map(|()| tempfile::tempfile().unwrap());
        let [out, err] = [0, 1].map(|index| Stdio::from(streams[index].try_clone().unwrap()));
        let child =
            self.env(&mark, "1").stdin(Stdio::piped()).stdout(stdout.unwrap_or(out)).stderr(err).spawn().unwrap();
        Running { child, mark, streams }
    }
}

#[track_caller]
pub fn eventually(what: &str, mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < LIMIT, "timed out waiting until {what}");
        thread::sleep((start.elapsed() / 8).clamp(Duration::from_millis(1), Duration::from_millis(50)));
    }
}

impl Running {
    /// Waits until standard output holds `text` that many times, and returns it.
    pub fn await_output(&self, text: &str, times: usize) -> String {
        let path = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&self.streams[0]));
        eventually(&format!("{text:?} is printed"), || {
            fs::read_to_string(&path).unwrap().matches(text).count() >= times
        });
        fs::read_to_string(&path).unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
    }

    /// The command and its descendants.
    pub fn processes(&self) -> Vec<Pid> {
        let pids = fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        let environment = |pid: &i32| fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        pids.filter(|pid| String::from_utf8_lossy(&environment(pid)).contains(&self.mark)).map(Pid::from_raw).collect()
    }

    pub fn finish(mut self) -> Ended {
        drop(self.child.stdin.take());
        eventually("the command ends", || self.child.try_wait().unwrap().is_some());
        eventually("no process is left", || self.processes().is_empty());
        let status = self.child.wait().unwrap();
        let [stdout, stderr] = self.streams.each_mut().map(|file| {
            let mut bytes = Vec::new();
            file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
            String::from_utf8_lossy(&bytes).into_owned()
        });
        Ended { status: status.code().unwrap_or_else(|| 128 + status.signal().unwrap()), stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if thread::panicking() {
            self.processes().into_iter().for_each(|pid| _ = kill(pid, Signal::SIGKILL));
        }
    }
}
