//! Every way for an `oshrun` job to end. The harness checks each time that no process is left.

use std::process::{Command, Stdio};

use nix::sys::signal::Signal;

use crate::harness::{OXSHMEM, Run, eventually, greetings, oshrun, pe, script};

#[test]
fn the_pe_that_fails_is_named_once_and_gives_the_status() {
    for (program, status, line) in [
        ("exit-3", 3, "oxshmem: PE 2 exited with status 3\n"),
        ("killed", 137, "oxshmem: PE 2 was killed by SIGKILL\n"),
        ("vanish", 1, "oxshmem: PE 2 ended without finalizing."),
        ("init-again", 1, "oxshmem: PE 2 ended without calling shmem_init again,"),
        ("global-exit-7", 7, "the end\n"),
        ("locked-streams", 7, "the end\n"),
    ] {
        let ended = oshrun("-np 3").args(pe(program)).run().expect(status, line);
        assert_eq!(ended.stderr.lines().count(), 1, "{ended:#?}");
        assert!(ended.sorted().starts_with(&greetings(3)[..2]), "the others' output is lost: {ended:#?}");
    }
}

#[test]
fn a_pe_that_never_joins_ends_the_job_whether_it_leaves_early_or_late() {
    for text in
        ["[ $ME = 1 ] || $PE hello", "[ $ME = 1 ] && sleep 0.3 || $PE hello", "[ $ME = 1 ] || (sleep 0.3; $PE hello)"]
    {
        oshrun("-np 3").args(script(text)).run().expect(1, "PE 1 ended without calling shmem_init,");
    }
}

#[test]
fn a_failure_before_joining_is_all_that_is_printed() {
    let ended = oshrun("-np 2").args(pe("hello")).args([":", "-n", "2"]).args(pe("early-fatal")).run();
    assert_eq!((ended.status, &*ended.stderr), (9, "a bad setting\n"));
}

#[test]
fn after_finalize_a_failure_lets_the_others_finish() {
    assert_eq!(oshrun("-np 3").args(pe("fail-late")).run().expect(4, "PE 2 exited").sorted(), greetings(3));
}

#[test]
fn a_pe_that_dies_behind_a_living_wrapper_ends_the_job() {
    oshrun("-np 2").args(script("$PE killed; sleep 1000")).run().expect(1, "PE 1 ended without finalizing");
}

#[test]
fn a_script_may_run_one_program_after_another() {
    let lines = oshrun("-np 3").args(script("for i in $(seq 20); do $PE hello || exit; done")).run().lines();
    assert_eq!(lines.len(), 60);
    assert!(lines.iter().all(|line| greetings(3).contains(line)));
}

#[test]
fn programs_that_ignore_sigterm_and_their_background_children_are_killed() {
    oshrun("-np 2").args(script("trap '' TERM; sleep 1000 & [ $ME = 0 ] && wait; exit 3")).run().expect(3, "PE 1");
    oshrun("-np 2").args(script("sleep 1000 &")).run().expect(0, "");
}

#[test]
fn no_signal_to_the_launcher_leaves_anything_running() {
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGKILL] {
        // Plain; behind a wrapper with a child of its own; and outside the job's process group.
        for text in ["exec \"$0\" --pe wait", "sleep 1000 & $PE wait; :", "exec timeout 1000 \"$0\" --pe wait"] {
            let job =
                Command::new("env").args(["--default-signal", OXSHMEM, "run", "-np", "2"]).args(script(text)).start();
            job.await_output("ready", 2);
            job.signal(signal);
            assert_eq!(job.finish().expect(128 + signal as i32, "").stderr, "");
        }
    }
}

#[test]
fn pes_can_handle_forwarded_signals() {
    let text = "trap 'echo usr1' USR1; trap 'echo term; exit' TERM; echo ready; while :; do sleep 1000 & wait; done";
    let job = oshrun("-np 2").args(script(text)).start();
    job.await_output("ready", 2);
    job.signal(Signal::SIGUSR1);
    job.await_output("usr1", 2);
    job.signal(Signal::SIGTERM);
    assert_eq!(job.finish().expect(143, "").stdout.matches("term").count(), 2);
}

#[test]
fn ctrl_z_stops_the_pes_until_the_launcher_continues() {
    let job = oshrun("-np 1").args(pe("wait")).start();
    let stat = format!("/proc/{}/stat", job.await_output("\n", 1).trim().trim_start_matches("ready "));
    let stopped = |path: &str| std::fs::read_to_string(path).unwrap().contains(") T ");
    job.signal(Signal::SIGTSTP);
    eventually("both stop", || stopped(&stat) && stopped(&format!("/proc/{}/stat", job.child.id())));
    job.signal(Signal::SIGCONT);
    eventually("the PE continues", || !stopped(&stat));
    job.signal(Signal::SIGTERM);
    job.finish().expect(143, "");
}

#[test]
fn signals_that_the_parent_ignores_do_no_harm() {
    let text = "kill -HUP $PPID; sleep 0.1; exit 3";
    let mut command = Command::new("env");
    command.args(["--ignore-signal=HUP,CHLD", OXSHMEM, "run", "-np", "1"]).args(script(text)).run().expect(3, "PE 0");
}

#[test]
fn a_stalled_reader_does_not_keep_the_job_from_ending() {
    let job = oshrun("-np 2 --timeout 0.2 yes").start_with(Some(Stdio::piped()));
    eventually("the PEs start", || job.processes().len() > 2);
    eventually("only the launcher is left", || job.processes().len() == 1);
    job.signal(Signal::SIGTERM);
    job.finish().expect(124, "");
}

#[test]
fn the_time_limit_names_who_still_runs() {
    oshrun("-np 3 --timeout 1").args(script("[ $ME = 0 ] || sleep 1000")).run().expect(124, "running: PE 1, PE 2\n");
}

#[test]
fn many_more_pes_than_cores_need_no_flag() {
    assert_eq!(oshrun("-np 64").args(pe("hello")).run().lines(), greetings(64));
}
