//! Under a low `ulimit`, a job either works with what it has, or ends with one message that names the limit.
//! A container's limits cost it nothing.

use std::process::Command;

use crate::harness::{Built, Ending, ending, tool};

fn limited(program: &Built, nodes: usize, limit: &str) -> Ending {
    let mut oshrun = tool("oshrun");
    oshrun.args(["--timeout", "120", "-np", "3", &format!("--nodes={nodes}"), "sh", "-c"]);
    // Three rounds of the soak, which needs a heap of 128 KiB and has 65 KiB of statics.
    ending(oshrun.arg(format!("ulimit {limit}; exec \"$0\" 1 3 0")).arg(&program.path))
}

#[test]
fn a_low_limit_gives_a_smaller_heap_or_a_clear_error() {
    let program = Built::c(&["soak.c"]);
    // Each list goes from too little to enough. Files are measured in blocks of 512 bytes, and addresses in KiB.
    let limits =
        [("-n", Vec::from_iter((6..=24).chain([40]))), ("-f", vec![0, 8, 600]), ("-v", vec![22_000, 50_000, 300_000])];
    for ((flag, values), nodes) in limits.iter().flat_map(|limit| [(limit, 1), (limit, 2)]) {
        let jobs = Vec::from_iter(values.iter().map(|value| limited(&program, nodes, &format!("{flag} {value}"))));
        for job in jobs.iter().filter(|job| job.status != Some(0)) {
            let is_clear = job.stderr.lines().count() == 1 && job.stderr.contains(&format!("ulimit {flag}"));
            assert!(job.status == Some(1) && is_clear, "{flag} on {nodes}: {job:?}");
        }
        assert_eq!([jobs[0].status, jobs[jobs.len() - 1].status], [Some(1), Some(0)], "{flag} on {nodes}: {jobs:?}");
    }
}

#[test]
fn statics_that_are_too_large_to_share_are_named_when_they_are_used() {
    let job = limited(&Built::c(&["soak.c", "-DBALLAST"]), 1, "-f 600");
    assert!(job.status == Some(1) && job.stderr.contains("a static that could not be shared"), "{job:?}");
    assert!(job.stderr.contains("ulimit -f"), "{job:?}");
}

#[test]
fn in_a_container_every_pe_still_maps_its_neighbours() {
    let program = Built::c(&["contained.c"]);
    let oshrun = program.job(3, &[""; 0]);
    let job = ending(
        Command::new(&program.path).arg(oshrun.get_program()).args(oshrun.get_args()).env_remove("LD_LIBRARY_PATH"),
    );
    match job.status {
        Some(77) => oxshmem::testing::skip("a job in a container", "the right to make user namespaces"),
        status => assert!(status == Some(0) && job.stderr.is_empty(), "{job:?}"),
    }
}
