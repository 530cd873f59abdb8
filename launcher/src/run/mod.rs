//! `oshrun`: turns a command line into a job, and the job's end into an exit status.

mod console;
pub mod mpirun;
mod options;

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind, IsTerminal};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{SigSet, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use oxshmem::raw::trace::Categories;
use oxshmem_job::{Error, Job, Sink};
use oxshmem_sys::spawn::{is_ignored, restore_default};

use console::Console;
use options::Options;

use crate::profile::Profile;

const FORWARDED: [Signal; 8] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGTSTP, SIGCONT];

/// Why no job ran: the exit status, and one line for the user.
pub struct Refusal(u8, String);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match &error {
            Error::Start { cause, .. } if cause.kind() == ErrorKind::NotFound => 127,
            Error::Start { .. } => 126,
            Error::Shape { .. } => 2,
            _ => 1,
        };
        Self(status, error.to_string())
    }
}

impl From<clap::Error> for Refusal {
    fn from(error: clap::Error) -> Self {
        if !error.use_stderr() {
            error.exit();
        }
        let text = error.to_string();
        let lines =
            text.lines().map(str::trim).take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
        let lines: Vec<_> = lines.filter(|line| !line.is_empty() && !line.starts_with("tip: to pass")).collect();
        let cause = lines.join(" ").replacen("error: ", "", 1).replace(" tip: ", "; ");
        Self(2, format!("{cause}. See oshrun --help."))
    }
}

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    run(arguments).unwrap_or_else(|Refusal(status, line)| {
        eprintln!("oshrun: {line}");
        ExitCode::from(status)
    })
}

fn run(arguments: Vec<OsString>) -> Result<ExitCode, Refusal> {
    let programs = options::parse(arguments)?;
    if programs.iter().any(|options| options.command.is_empty()) {
        return Err(Refusal(2, "no program was given. Usage: oshrun -np N PROGRAM [ARGUMENTS]".into()));
    }
    if programs.iter().any(|options| !options.host.is_empty() || options.hostfile.is_some()) {
        return Err(mpirun::hand_over(&programs));
    }
    let mut job = plan(&programs)?;
    let profile = programs.iter().find_map(|options| options.profile.as_ref());
    let profile =
        profile.map(|name| Profile::attach(&mut job, name.as_ref())).transpose().map_err(|why| Refusal(2, why))?;
    let console = Console::new(job.commands.len(), programs.iter().any(|options| options.tag_output));
    let mut outcome = job.run(console.clone())?;
    if let Some(message) = &outcome.message {
        console.report(message);
    }
    if let Some(written) = profile.map(|profile| profile.write(&outcome)) {
        if written.is_err() && outcome.status == 0 {
            outcome.status = 1;
        }
        console.report(&format!("oshrun: {}", written.unwrap_or_else(|why| why)));
    }
    // A shell leaves a loop at Ctrl-C only if the command dies of it.
    if outcome.signal == Some(SIGINT) {
        _ = SigSet::from(SIGINT).thread_unblock().and_then(|()| raise(SIGINT));
    }
    Ok(ExitCode::from(outcome.status as u8))
}

fn plan(programs: &[Options]) -> Result<Job, Refusal> {
    let nodes = programs.iter().find_map(|options| options.nodes).unwrap_or(1);
    let count = |options: &Options| match options.np.or(options.npernode.map(|count| count.saturating_mul(nodes))) {
        Some(count) => Ok(count),
        _ if programs.len() > 1 => Err(Refusal(2, "each program around a ':' needs its own -np".into())),
        _ => Ok(std::thread::available_parallelism().map_or(1, usize::from).max(nodes)),
    };
    let counts = programs.iter().map(count).collect::<Result<Vec<_>, _>>()?;
    Job::check_size(counts.iter().copied().fold(0, usize::saturating_add), nodes)?;

    let mut commands = Vec::new();
    for (options, count) in programs.iter().zip(counts) {
        let directory = options.wdir.as_deref();
        if let Some(directory) = directory.filter(|directory| !directory.is_dir()) {
            return Err(Refusal(2, format!("--wdir {} is not a directory", directory.display())));
        }
        let program = locate(&options.command[0], directory);
        // The first program's variables hold for all, since that is where a job's options are typed.
        let variables = programs[0].env.iter().chain(&options.env);
        let variables = variables.filter_map(|(name, value)| Some((name, value.as_ref()?)));
        for _ in 0..count {
            let mut command = Command::new(&program);
            command.args(&options.command[1..]).envs(variables.clone()).stdin(Stdio::null());
            if io::stderr().is_terminal() {
                command.env(Categories::TERMINAL_VARIABLE, "1");
            }
            if let Some(directory) = directory {
                command.current_dir(directory);
            }
            commands.push(command);
        }
    }
    commands[0].stdin(console::input().map_err(Error::from)?);
    Ok(Job {
        commands,
        nodes,
        bind: programs.iter().all(|options| options.bind_to.as_deref() != Some("none")),
        terminal: io::stdout().is_terminal(),
        timeout: programs.iter().find_map(|options| options.timeout),
        signals: Some(take_signals().map_err(Error::from)?),
    })
}

/// As other launchers do, looks for a bare name in `PATH` and then in the PEs' working directory.
fn locate(program: &OsStr, directory: Option<&Path>) -> PathBuf {
    let holds = |directory: &Path| directory.join(program).is_file();
    let in_path = || std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).any(|path| holds(&path));
    if !program.as_bytes().contains(&b'/') && holds(directory.unwrap_or(Path::new("."))) && !in_path() {
        Path::new(".").join(program)
    } else {
        program.into()
    }
}

fn take_signals() -> io::Result<SignalFd> {
    // If that were left ignored by the parent, the kernel would discard the PEs' statuses.
    restore_default(SIGCHLD);
    let signals: SigSet = FORWARDED.into_iter().filter(|&signal| !is_ignored(signal)).collect();
    signals.thread_block()?;
    Ok(SignalFd::with_flags(&signals, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?)
}
