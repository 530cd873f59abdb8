//! `oxshmem::testing` itself.

use std::panic::catch_unwind;
use std::process::Command;
use std::time::Duration;
use std::{env, thread};

use oxshmem::testing::{Job, Output, launch};
use oxshmem_bootstrap::Bootstrap;

fn panic_message(body: fn()) -> String {
    *catch_unwind(body).unwrap_err().downcast().unwrap()
}

#[test]
fn each_launch_of_a_loop_runs_its_own_closure_and_sees_earlier_results() {
    let mut earlier = String::new();
    for n_pes in [1, 3, 2] {
        launch(n_pes, || assert_eq!(Bootstrap::from_env().unwrap().size(), n_pes));
        println!("this is outside the closure, and so is no part of its output");
        let output = Job::new(n_pes).output(|| println!("{n_pes} after {} bytes", earlier.len()));
        let stdout = format!("{n_pes} after {} bytes\n", earlier.len()).repeat(n_pes);
        assert_eq!(output, Output { status: 0, stdout, stderr: String::new() });
        earlier = output.stdout;
    }
}

#[test]
fn the_builder_sets_nodes_and_variables_and_binds_nobody() {
    let cpus = || thread::available_parallelism().unwrap().to_string();
    Job::new(2).nodes(2).env("CPUS", cpus()).run(|| {
        assert_eq!(Bootstrap::from_env().unwrap().nodes(), [0, 1]);
        assert_eq!(env::var("CPUS").unwrap(), cpus());
    });
}

#[test]
fn a_panic_on_one_pe_fails_the_test_with_its_message() {
    let message = panic_message(|| {
        launch(3, || {
            let mut job = Bootstrap::from_env().unwrap();
            assert_ne!(job.rank(), 1, "the wrong answer");
            job.barrier().unwrap();
        });
    });
    for part in ["status 101", "the wrong answer", "PE 1 panicked"] {
        assert!(message.contains(part), "{message}");
    }
}

#[test]
fn a_hang_ends_at_the_time_limit() {
    let output = Job::new(2).timeout(Duration::from_secs(1)).output(|| thread::sleep(Duration::MAX));
    assert_eq!(output.status, 124);
    assert!(output.stderr.contains("still running: PE 0, PE 1"), "{output:?}");
}

#[test]
fn a_test_whose_pes_miss_the_closure_cannot_pass() {
    let message = panic_message(|| {
        if env::var_os("IN_A_PE").is_some() {
            std::process::exit(0);
        }
        Job::new(2).env("IN_A_PE", "1").run(|| {});
    });
    assert!(message.contains("did not reach the closure"), "{message}");
}

#[test]
fn a_launch_from_a_spawned_thread_is_refused() {
    let message = thread::spawn(|| panic_message(|| launch(2, || {}))).join().unwrap();
    assert!(message.contains("the test's own thread"), "{message}");
}

#[test]
fn a_launch_inside_a_pe_is_refused() {
    let output = Job::new(1).output(|| launch(1, || {}));
    assert!(output.status == 101 && output.stderr.contains("cannot launch a job of its own"), "{output:?}");
}

#[test]
#[ignore = "the next test runs it"]
fn prints_and_fails() {
    if env::var_os("FAIL_ON_PURPOSE").is_none() {
        return;
    }
    launch(2, || {
        println!("printed by a PE");
        std::process::exit(3);
    });
}

#[test]
fn the_harness_shows_a_failed_jobs_output_even_with_one_thread() {
    let mut command = Command::new(env::current_exe().unwrap());
    command.env("FAIL_ON_PURPOSE", "1");
    let output = command.args(["--ignored", "--test-threads=1"]).env_remove("RUST_TEST_NOCAPTURE").output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    let (_, captured) = report.split_once("---- prints_and_fails stdout ----").expect(&report);
    assert!(captured.contains("printed by a PE") && captured.contains("exited with status 3"), "{report}");
}
