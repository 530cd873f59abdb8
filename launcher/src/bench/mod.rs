//! `oxshmem bench`: times the library through its safe Rust interface, and checks the data that it moved.

mod copy;
mod host;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Parser;

/// Time puts, gets, atomics and collectives between PEs.
///
/// Started by itself, this launches 2 PEs on this machine. For any other job, start it under a launcher:
/// oshrun -np 16 oxshmem bench
///
/// `oxshmem bench copy` times copies between host and GPU memory instead.
#[derive(Parser)]
#[command(name = "oxshmem bench", bin_name = "oxshmem bench", no_binary_name = true, verbatim_doc_comment)]
struct Options {
    /// Launch this many PEs (also -np)
    #[arg(short, long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u32).range(2..))]
    np: u32,
    /// Print only "name <tab> microseconds"
    #[arg(long)]
    plain: bool,
    /// Run only the tests whose names contain one of these; "empty" only starts and ends
    words: Vec<String>,
}

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    if arguments.first().is_some_and(|word| word == "copy") {
        return copy::main(&arguments[1..]);
    }
    // Before the options, whose parser would count towards the library's resident memory.
    if arguments == ["empty"] || arguments == ["--plain", "empty"] {
        return crate::exit_code("bench", empty());
    }
    let options =
        Options::parse_from(arguments.iter().map(|word| if word == "-np" { "--np".into() } else { word.clone() }));
    crate::exit_code("bench", run(&options, arguments))
}

fn run(options: &Options, arguments: Vec<OsString>) -> Result<ExitCode, Box<dyn std::error::Error>> {
    let wanted = |name: &str| options.words.is_empty() || options.words.iter().any(|word| name.contains(word));
    let tests: Vec<_> = host::TESTS.iter().filter(|test| wanted(test.name)).collect();
    if tests.is_empty() {
        return Err(format!("no test's name contains any of {:?}", options.words).into());
    }
    let shmem = oxshmem::init()?;
    if shmem.n_pes() == 1 {
        shmem.finalize();
        let launch = ["-np".into(), options.np.to_string().into(), std::env::current_exe()?.into(), "bench".into()];
        return Ok(crate::run::main(launch.into_iter().chain(arguments).collect()));
    }
    let prints = shmem.my_pe() == 0;
    if prints && !options.plain {
        println!("{:<28} {:>12} {:>10}", format!("{} PEs", shmem.n_pes()), "microseconds", "GB/s");
    }
    let mut bench = host::Bench::new(&shmem)?;
    for test in tests {
        let microseconds = 1e6 * bench.measure(test)?;
        if prints && options.plain {
            println!("{}\t{microseconds:.6}", test.name);
        } else if prints {
            let rate = test.bytes().map(|bytes| format!("{:.1}", bytes as f64 / microseconds / 1e3));
            println!("{:<28} {microseconds:>12.4} {:>10}", test.name, rate.unwrap_or_default());
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn empty() -> Result<ExitCode, Box<dyn std::error::Error>> {
    if oxshmem::init()?.my_pe() == 0 {
        println!("resident memory, MiB\t{:.2}", peak_resident_kib()? as f64 / 1024.0);
    }
    Ok(ExitCode::SUCCESS)
}

fn peak_resident_kib() -> std::io::Result<u64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let field = status.split_once("VmHWM:").and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok());
    field.ok_or_else(|| std::io::Error::other("/proc/self/status has no VmHWM"))
}
