//! `oshrun`'s command line, in the spellings that users of other launchers type.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{CommandFactory, FromArgMatches, Parser};

/// Runs a program on several PEs.
///
/// Long options also take one dash. Separate programs with a colon: oshrun -np 1 ./a : -np 3 ./b
#[derive(Debug, Parser)]
#[command(name = "oshrun", display_name = "oshrun (oxshmem)", version, args_override_self = true)]
#[command(override_usage = "oshrun -np N [OPTIONS] PROGRAM [ARGUMENTS]...")]
pub struct Options {
    /// Number of PEs, also as -np N; may exceed the cores [default: one for each CPU]
    #[arg(short, long, short_alias = 'c', aliases = ["n", "ntasks"], value_name = "N", value_parser = count)]
    #[arg(allow_negative_numbers = true)]
    pub np: Option<usize>,
    /// Set a variable for the PEs, which inherit the whole environment anyway
    #[arg(short = 'x', value_name = "VAR[=VALUE]", value_parser = OsStringValueParser::new().try_map(variable))]
    pub env: Vec<(OsString, Option<OsString>)>,
    /// Simulate K nodes on this machine, with the network route between them
    #[arg(long, value_name = "K", value_parser = count, allow_negative_numbers = true)]
    pub nodes: Option<usize>,
    /// Start each line of output with its PE's number
    #[arg(long, short = 'l', aliases = ["tag", "label", "prepend-rank"])]
    pub tag_output: bool,
    /// Share out the cores among the PEs where they suffice, or leave PEs unbound [default: core]
    #[arg(long, value_name = "WHAT", value_parser = ["core", "none"])]
    pub bind_to: Option<String>,
    /// End the job, with status 124, after this long
    #[arg(long, value_name = "SECONDS", value_parser = seconds, allow_negative_numbers = true)]
    pub timeout: Option<Duration>,
    /// Write NAME.html, a page of the job's traffic and waits, and NAME.json, a timeline for Perfetto [default: oxshmem-profile]
    #[arg(long, value_name = "NAME", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = crate::profile::DEFAULT_NAME)]
    pub profile: Option<OsString>,
    /// Start the PEs in this directory
    #[arg(long, alias = "wd", value_name = "DIR")]
    pub wdir: Option<PathBuf>,
    /// Run on these hosts, by handing the job to the installed mpirun
    #[arg(long, short = 'H', alias = "hosts", value_name = "HOST[:SLOTS],...")]
    pub host: Vec<String>,
    /// Likewise, with the hosts in a file of mpirun's format
    #[arg(long, short = 'f', alias = "machinefile", value_name = "FILE")]
    pub hostfile: Option<PathBuf>,
    /// Number of PEs on each node
    #[arg(long, short = 'N', alias = "ppn", value_name = "N", value_parser = count)]
    pub npernode: Option<usize>,
    /// Passed to mpirun; one machine needs no map.
    #[arg(long, hide = true)]
    pub map_by: Option<String>,
    /// Open MPI asks for these permissions, which are always given here.
    #[arg(long, hide = true, aliases = ["allow-run-as-root", "use-hwthread-cpus"])]
    oversubscribe: bool,
    /// Passed to Open MPI's mpirun; there is nothing to tune on one machine.
    #[arg(long, hide = true, num_args = 2, aliases = ["gmca", "prtemca", "pmixmca"])]
    pub mca: Vec<OsString>,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

/// One `Options` for each program. Those that concern the whole job may stand with any of them.
pub fn parse(arguments: Vec<OsString>) -> Result<Vec<Options>, clap::Error> {
    let mut parser = Options::command().no_binary_name(true);
    parser.build();
    let mut programs = Vec::new();
    let mut rest = arguments;
    loop {
        let literal = respell(&parser, &mut rest);
        let mut options = Options::from_arg_matches(&parser.try_get_matches_from_mut(rest)?)?;
        let colon = options.command.iter().position(|word| word == ":" && !literal);
        rest = colon.map(|colon| options.command.drain(colon..).skip(1).collect()).unwrap_or_default();
        programs.push(options);
        if colon.is_none() {
            return Ok(programs);
        }
    }
}

/// Gives a second dash to long options typed with one, up to the program's name. Returns whether `--` precedes that.
fn respell(parser: &clap::Command, words: &mut [OsString]) -> bool {
    let mut words = words.iter_mut();
    while let Some(word) = words.next() {
        let text = word.to_string_lossy().into_owned();
        if text == "--" || !text.starts_with('-') {
            return text == "--";
        }
        let bare = text.trim_start_matches('-');
        if let Some(number) = bare.strip_prefix("np").filter(|rest| rest.parse::<usize>().is_ok()) {
            *word = format!("--np={number}").into();
            continue;
        }
        let name = bare.split('=').next().unwrap_or_default();
        let is_long = |arg: &&clap::Arg| {
            arg.get_long() == Some(name) || arg.get_all_aliases().is_some_and(|aliases| aliases.contains(&name))
        };
        let is_short = |arg: &&clap::Arg| {
            let mut shorts = arg.get_short().into_iter().chain(arg.get_all_short_aliases().unwrap_or_default());
            shorts.any(|short| name.chars().eq([short]))
        };
        let long = parser.get_arguments().find(is_long);
        // An unknown word gets two dashes too, so that the error names all of it, and not just its first letter.
        let is_word = name.len() > 1 && !name.starts_with(['x', 'H']) && !name.contains(|c: char| c.is_ascii_digit());
        if !text.starts_with("--") && (long.is_some() || is_word) {
            *word = OsString::from_vec([b"-", word.as_bytes()].concat());
        }
        if let Some(arg) = long.or_else(|| parser.get_arguments().find(is_short)).filter(|_| name == bare) {
            words.by_ref().take(arg.get_num_args().map_or(0, |range| range.min_values())).for_each(drop);
        }
    }
    false
}

fn count(text: &str) -> Result<usize, &'static str> {
    text.trim().parse::<u32>().ok().filter(|&n| n > 0).map(|n| n as usize).ok_or("expected a whole number, 1 or more")
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let number = text.trim_end_matches('s').parse().ok().filter(|&seconds| seconds > 0.0);
    number.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).ok_or("expected a positive number of seconds")
}

fn variable(word: OsString) -> Result<(OsString, Option<OsString>), &'static str> {
    let mut parts = word.as_bytes().splitn(2, |&byte| byte == b'=').map(|part| OsString::from_vec(part.into()));
    Ok((parts.next().filter(|name| !name.is_empty()).ok_or("expected VAR or VAR=VALUE")?, parts.next()))
}
