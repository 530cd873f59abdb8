//! The device header's test kernels, on CPU threads and the simulated driver, with PEs that are not mapped.

use std::process::Command;
use std::sync::LazyLock;

use oxshmem_simulated_gpu::{can_run, environment};

use crate::harness::{Built, ending, repository, succeed, tool};

/// Built without checks, so that mistakes reach the rings.
static PROGRAM: LazyLock<Option<Built>> = LazyLock::new(|| {
    can_run().then_some(())?;
    let source = repository().join("device/tests/on_library.cpp");
    Some(Built::by(tool("oshc++").args(["-std=c++17", "-O1", "-Wall", "-Wextra", "-Werror", "-pthread"]).arg(source)))
});

fn job(n_pes: usize, options: &[&str], depth: usize, arguments: &[&str]) -> Option<Command> {
    let mut job = PROGRAM.as_ref()?.job(n_pes, options);
    job.args(arguments).envs(environment("cuda-mps")).env("OXSHMEM_TEST_RING_DEPTH", depth.to_string());
    Some(job)
}

#[test]
fn every_kernel_passes_on_two_nodes() {
    let Some(mut job) = job(4, &["--nodes=2"], 256, &["3", "1"]) else { return };
    assert!(succeed(&mut job).contains("laps of the first ring"));
}

#[test]
fn mixed_requests_pass_through_rings_that_fill_and_wrap_thousands_of_times() {
    let Some(mut job) = job(2, &["--nodes=2"], 4, &["3", "400", "flood"]) else { return };
    let output = succeed(&mut job);
    let laps = output.lines().find_map(|line| line.strip_suffix(" laps of the first ring")?.parse::<usize>().ok());
    assert!(output.contains("tests ran") && laps > Some(2000), "{output}");
}

#[test]
fn every_kernel_passes_with_ipc_off_and_long_rings() {
    let Some(mut job) = job(3, &["-x", "OXSHMEM_DISABLE_IPC=1"], 1024, &["4", "1"]) else { return };
    assert!(succeed(&mut job).contains("laps of the first ring"));
}

#[test]
fn a_request_outside_the_heap_ends_the_kernel_and_the_job_with_its_cause() {
    let Some(mut job) = job(2, &["--nodes=2"], 4, &["misuse", "13"]) else { return };
    let end = ending(&mut job);
    assert!(end.status == Some(1) && end.stderr.contains("PE 0") && end.stderr.contains("GPU heap"), "{end:?}");
}
