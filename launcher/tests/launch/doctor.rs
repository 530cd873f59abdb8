//! `oxshmem doctor`.

use std::process::Command;

use crate::harness::{Ended, OXSHMEM, Run, oshrun};

/// The doctor, after these shell commands.
fn doctor(first: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", &format!("{first} exec \"$0\" doctor"), OXSHMEM]).env("CUDA_VISIBLE_DEVICES", "-1");
    command.env("OXSHMEM_NET", "tcp");
    command
}

#[track_caller]
fn expect(ended: Ended, status: i32, texts: &[&str]) {
    let words = Vec::from_iter(ended.stdout.split_whitespace()).join(" ");
    assert!(
        ended.status == status && texts.iter().all(|text| words.contains(text)),
        "{texts:?}: {}{}",
        ended.stdout,
        ended.stderr
    );
}

#[test]
fn it_proves_both_routes_and_advises_on_a_limit() {
    let texts = [
        "mpirun not in PATH",
        "address space 4.0 GiB",
        "one node ok in",
        "s: shared memory;",
        "s: TCP between nodes;",
        "- Run ulimit -v unlimited",
        "oxshmem works here.",
    ];
    expect(doctor("ulimit -v 4194304; PATH=/absent;").run(), 0, &texts);
}

#[test]
fn it_fails_with_the_cause_if_a_job_does() {
    let texts = ["one node ok", "two simulated nodes FAILED", "OXSHMEM_IFACE=absent0 leaves no interface"];
    expect(doctor("").env("OXSHMEM_IFACE", "absent0").run(), 1, &texts);
    expect(
        doctor("").env("OXSHMEM_NET", "ucx").run(),
        1,
        &["FAILED: OXSHMEM_NET=\"ucx\" is not valid", "does not work"],
    );
}

#[test]
fn under_a_launcher_it_tests_that_job() {
    let ended = oshrun("-np 3 --nodes 2 -x OXSHMEM_NET=tcp").args([OXSHMEM, "doctor"]).run();
    assert_eq!(ended.stdout.matches("Limits").count(), 1);
    expect(ended, 0, &["these 3 PEs ok in", "TCP between nodes"]);
}

#[test]
fn it_tests_a_gpu_and_advises_mps_only_where_that_is_off() {
    if !oxshmem_simulated_gpu::can_run() {
        return;
    }
    for (driver, advises) in [("cuda", true), ("cuda-mps", false)] {
        let ended = doctor("").envs(oxshmem_simulated_gpu::environment(driver)).env("CUDA_VISIBLE_DEVICES", "0").run();
        assert_eq!(ended.stdout.contains("nvidia-cuda-mps-control -d"), advises, "{}", ended.stdout);
        expect(ended, 0, &["GPU memory ok in", "GPU 0 (Simulated GPU)"]);
    }
}
