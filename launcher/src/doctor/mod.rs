//! `oxshmem doctor`: what this machine has, what a job will use and what to change, proved by short jobs.

mod exercise;
mod survey;

use std::ffi::OsString;
use std::process::{Command, ExitCode, Stdio};
use std::time::Instant;

use clap::Parser;
use oxshmem::raw::gpu::Driver;

use exercise::Memory;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Check this machine, say what to change, and run short jobs. The status is 0 if they all worked.
///
/// Under a launcher, test that job, on its own nodes and network:
/// mpirun -np 4 --map-by node oxshmem doctor
#[derive(Parser)]
#[command(name = "oxshmem doctor", bin_name = "oxshmem doctor", no_binary_name = true, verbatim_doc_comment)]
struct Options {
    /// Be a PE of one of the short jobs.
    #[arg(long, hide = true)]
    pe: Option<Memory>,
}

/// What has been found so far. Facts are printed at once, and advice at the end.
#[derive(Default)]
struct Report {
    advice: Vec<String>,
    failures: usize,
}

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    crate::exit_code("doctor", run(Options::parse_from(arguments)))
}

fn run(options: Options) -> Result<ExitCode> {
    if let Some(memory) = options.pe {
        let shmem = oxshmem::init()?;
        let used = exercise::run(&shmem, memory)?;
        if shmem.my_pe() == 0 {
            println!("{used}");
        }
        return Ok(ExitCode::SUCCESS);
    }
    let mut report = Report::default();
    match oxshmem::init() {
        Ok(shmem) if shmem.n_pes() > 1 => {
            if shmem.my_pe() == 0 {
                survey::all(&mut report);
                heading("Jobs");
            }
            let has_gpu = shmem.shared().n_pes() == shmem.n_pes() && Driver::get().is_ok();
            let with_gpus = shmem.world().reduce_value(oxshmem::Min, u8::from(has_gpu)) == 1;
            for memory in [Memory::Host].into_iter().chain(with_gpus.then_some(Memory::Gpu)) {
                // A PE that fails ends the job, since the others would wait for it.
                let (start, used) = (Instant::now(), exercise::run(&shmem, memory)?);
                if shmem.my_pe() == 0 {
                    report.job(&format!("these {} PEs", shmem.n_pes()), start, Ok(used));
                }
            }
            if shmem.my_pe() != 0 {
                return Ok(ExitCode::SUCCESS);
            }
        }
        alone => {
            let (start, alone) = (Instant::now(), alone.map(|shmem| shmem.finalize()));
            survey::all(&mut report);
            heading("Jobs");
            match alone {
                Ok(()) => launch_jobs(&mut report),
                Err(cause) => report.job("1 PE", start, Err(cause.into())),
            }
        }
    }
    Ok(report.conclude())
}

fn launch_jobs(report: &mut Report) {
    let gpu = Driver::get().is_ok().then_some(("GPU memory", "1", "gpu"));
    for (name, nodes, memory) in
        [("one node", "1", "host"), ("two simulated nodes", "2", "host")].into_iter().chain(gpu)
    {
        let launch = || {
            let me = std::env::current_exe()?;
            let mut command = Command::new(&me);
            command
                .args(["run", "--timeout", "60", "-np", "2", "--nodes", nodes])
                .arg(me)
                .args(["doctor", "--pe", memory]);
            let output = command.stdin(Stdio::null()).output()?;
            let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
            // Settings such as SHMEM_INFO print lines before the PE's own.
            match stdout.lines().last().filter(|_| output.status.success()) {
                Some(used) => Ok(used.into()),
                None => Err(format!("{}\n{}", output.status, stderr.trim_end()).into()),
            }
        };
        report.job(name, Instant::now(), launch());
    }
}

fn heading(title: &str) {
    println!("\n{title}");
}

fn fact(subject: &str, text: &str) {
    println!("  {subject:<21}{}", text.replace('\n', &format!("\n{:23}", "")));
}

impl Report {
    fn job(&mut self, name: &str, start: Instant, outcome: Result<String>) {
        self.failures += usize::from(outcome.is_err());
        match outcome {
            Ok(used) => fact(name, &format!("ok in {:.2} s: {used}", start.elapsed().as_secs_f64())),
            Err(cause) => fact(name, &format!("FAILED: {cause}")),
        }
    }

    fn conclude(self) -> ExitCode {
        if !self.advice.is_empty() {
            heading("To change");
            self.advice.iter().for_each(|advice| println!("  - {advice}"));
        }
        match self.failures {
            0 => heading("oxshmem works here."),
            _ => heading("oxshmem does not work here: see FAILED above."),
        }
        ExitCode::from(u8::from(self.failures > 0))
    }
}
