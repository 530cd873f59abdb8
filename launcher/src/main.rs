//! The `oxshmem` command, also known as `oshrun`, `oshcc` and `oshc++`: picks a subcommand.

mod bench;
mod cc;
mod doctor;
mod info;
mod profile;
mod run;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

struct Subcommand {
    name: &'static str,
    /// The name of a link to this binary that stands for the subcommand.
    alias: Option<&'static str>,
    about: &'static str,
    /// Takes the arguments after the subcommand's name.
    main: fn(Vec<OsString>) -> ExitCode,
}

const SUBCOMMANDS: &[Subcommand] = &[
    Subcommand { name: "run", alias: Some("oshrun"), about: "Run a program on several PEs", main: run::main },
    Subcommand { name: "cc", alias: Some("oshcc"), about: "Compile and link a C program", main: cc::c },
    Subcommand { name: "c++", alias: Some("oshc++"), about: "Compile and link a C++ program", main: cc::cxx },
    Subcommand { name: "bench", alias: None, about: "Time the library on this machine", main: bench::main },
    Subcommand { name: "info", alias: None, about: "Show the NUMA nodes, the GPUs and the routes", main: info::main },
    Subcommand { name: "doctor", alias: None, about: "Check this machine, and run short jobs", main: doctor::main },
];

fn main() -> ExitCode {
    let mut arguments = std::env::args_os();
    let invoked = arguments.next().unwrap_or_default();
    let invoked = Path::new(&invoked).file_name().unwrap_or_default();
    if let Some(command) = SUBCOMMANDS.iter().find(|command| command.alias.is_some_and(|alias| invoked == alias)) {
        return (command.main)(arguments.collect());
    }
    let name = arguments.next().unwrap_or_default();
    if let Some(command) = SUBCOMMANDS.iter().find(|command| name == command.name) {
        return (command.main)(arguments.collect());
    }
    match &*name.to_string_lossy() {
        "-h" | "--help" | "help" => print!("{}", usage()),
        "-V" | "--version" => println!("oxshmem {}", env!("CARGO_PKG_VERSION")),
        "" => {
            eprint!("{}", usage());
            return ExitCode::from(2);
        }
        name => {
            let known: Vec<_> = SUBCOMMANDS.iter().map(|command| command.name).collect();
            eprintln!("oxshmem: unknown command '{name}'. The commands are: {}.", known.join(", "));
            return ExitCode::from(2);
        }
    }
    ExitCode::SUCCESS
}

/// Ends a subcommand: with its status, or with its error printed.
fn exit_code(name: &str, result: Result<ExitCode, Box<dyn std::error::Error>>) -> ExitCode {
    result.unwrap_or_else(|error| {
        eprintln!("oxshmem {name}: {error}");
        ExitCode::FAILURE
    })
}

fn usage() -> String {
    let line = |Subcommand { name, alias, about, .. }: &Subcommand| {
        format!("  {name:<8}{about}{}\n", alias.map(|alias| format!(" (also: {alias})")).unwrap_or_default())
    };
    let commands: String = SUBCOMMANDS.iter().map(line).collect();
    format!("OpenSHMEM for CPUs and GPUs\n\nUsage: oxshmem COMMAND [ARGUMENTS]\n\nCommands:\n{commands}")
}
