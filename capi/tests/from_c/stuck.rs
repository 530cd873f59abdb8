//! Under every launcher, a job that is stuck or has failed ends at once and says why, and a slow one is left alone.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use tempfile::NamedTempFile;

use crate::harness::{Built, Ending, ending, installed, quick_routes, routes};

const FINISHED: &str = "shmem_finalize (or returned from main)";

/// A case in `stuck.c`, and parts of the message.
type Case = (&'static str, &'static [&'static str]);

const DEADLOCKS: &[Case] = &[
    (
        "variable",
        &[
            "deadlock: PE 0 waits for ever, since PEs 1-2 have finished. ",
            "PE 0: shmem_long_wait_until, until the variable at heap offset 8 == 1 (it is 0); PEs 1-2: ",
            FINISHED,
        ],
    ),
    ("all_wait", &["PEs 0-2 wait for each other. PEs 0-2: shmem_long_wait_until_any, until any of 4", "> 7"]),
    ("barrier", &["PEs 0-1: shmem_barrier_all; PE 2: shmem_long_wait_until"]),
    ("threads", &["PEs 0-2 wait for each other. PEs 0-2: shmem_long_wait_until, until the variable at static 0x"]),
    (
        "held_lock",
        &["since PE 1 has finished. PE 0: shmem_set_lock, for the lock at", "behind PE 1;", "PE 2: computing"],
    ),
    ("lock_cycle", &["PEs 0-1 wait for each other.", "behind PE 1; PE 1: shmem_set_lock", "PE 0; PE 2: computing"]),
    ("team", &["PE 0: shmem_team_sync on team ", "(PEs 0-1); PE 1: shmem_finalize", "PE 2: computing"]),
    ("large_broadcast", &["PE 0: shmem_long_broadcast on team ", FINISHED]),
    ("set_sizes", &["PE 0: shmem_barrier on team ", "(PEs 0-1); PE", "(PEs 0-2)"]),
    ("set_psyncs", &["PEs 0-1 wait for each other.", "(PEs 0-1); PE 1: shmem_barrier on team "]),
];

const MISTAKES: &[Case] = &[
    ("collectives", &["an fcollect of 8 bytes", "a barrier or sync"]),
    ("counts", &["a sum reduction of 2 signed", "a sum reduction of 3 signed"]),
    ("roots", &["from root 0", "from root 1"]),
    ("own_roots", &["from root 0", "from root 1"]),
    ("own_roots_in_a_set", &["called a broadcast of 8 bytes from root ", ", but at that point PE "]),
    ("lone_root", &["PE 0 called a broadcast of 8 bytes from root 0, but at that point PE 1 called ", FINISHED]),
    ("types", &["of 1 signed elements", "of 1 float elements"]),
    ("double_free", &["shmem_free: ", "Was it freed already?"]),
    ("early_return", &["a barrier or sync", FINISHED]),
    ("init_again", &["PE 1 ended without calling shmem_init again"]),
    ("pe", &["PE 1: shmem_long_p: PE 3 is out of range"]),
    ("address", &["PE 1: shmem_long_p: dest", "on the stack"]),
    ("misaligned", &["PE 1: shmem_int_atomic_inc: ", "not aligned to 4 bytes"]),
    ("foreign_free", &["PE 1: shmem_free: ", "not the start of a live"]),
];

/// The words that start three PEs: under `oshrun` on each of `routes`, then under the others on shared memory and on TCP.
fn launchers(program: &Built, routes: impl Iterator<Item = Vec<String>>) -> Vec<Vec<String>> {
    let words = |command: Command| {
        let words = [command.get_program()].into_iter().chain(command.get_args());
        Vec::from_iter(words.map(|word| word.to_str().unwrap().to_owned()))
    };
    let mut all = Vec::from_iter(routes.map(|route| words(program.job(3, &route))));
    let open_mpi = "--allow-run-as-root --oversubscribe --mca odls_base_sigkill_timeout 0 --mca oob_tcp_if_include lo";
    for (name, package, options) in [("mpirun.openmpi", "openmpi-bin", open_mpi), ("mpiexec.hydra", "mpich", "")] {
        for ipc in installed(&[name], "failures under other launchers", package).iter().flat_map(|_| [0, 1]) {
            let line = format!("env OXSHMEM_DISABLE_IPC={ipc} OXSHMEM_NET=tcp timeout 60 {name} {options} -n 3");
            all.push(line.split_whitespace().chain([program.as_str()]).map(String::from).collect());
        }
    }
    all
}

/// Runs the cases under each launcher, side by side since they mostly sleep.
fn each<T: Sync>(
    routes: impl Iterator<Item = Vec<String>>,
    cases: &[(&str, T)],
    env: &[(&str, &str)],
    is_right: impl Fn(&T, &Ending, bool) -> bool + Sync,
) {
    let program = Built::c(&["-pthread", "stuck.c"]);
    for some in launchers(&program, routes).chunks(3) {
        thread::scope(|scope| {
            for (words, (case, expected)) in some.iter().flat_map(|words| cases.iter().map(move |case| (words, case))) {
                let is_right = &is_right;
                scope.spawn(move || {
                    let mut command = Command::new(&words[0]);
                    command.args(&words[1..]).arg(case).envs(env.iter().copied()).env_remove("LD_LIBRARY_PATH");
                    // A case can watch what the job prints.
                    let log = NamedTempFile::new().unwrap();
                    let job =
                        ending(command.env("LOG", log.path()).stderr(File::options().append(true).open(&log).unwrap()));
                    let job = Ending { stderr: fs::read_to_string(&log).unwrap(), ..job };
                    assert!(is_right(expected, &job, words[0].ends_with("oshrun")), "{words:?} {case}: {job:#?}");
                });
            }
        });
    }
}

/// Whether the library printed one message, with all of `parts`. Other launchers add words of their own.
fn says(job: &Ending, parts: &[&str]) -> bool {
    let ours = Vec::from_iter(job.stderr.lines().filter(|line| line.starts_with("oxshmem: ")));
    ours.len() == 1 && parts.iter().all(|part| ours[0].contains(part))
}

#[test]
fn a_deadlock_ends_the_job_and_shows_every_pe() {
    each(routes(3), DEADLOCKS, &[], |parts, job, _| job.status == Some(1) && says(job, parts));
}

#[test]
fn a_mistake_gives_one_message_under_every_launcher() {
    each(quick_routes(3), MISTAKES, &[], |parts, job, _| job.status == Some(1) && says(job, parts));
}

#[test]
fn a_pe_that_dies_ends_the_job() {
    let cases = [
        ("killed", (137, "PE 1 was killed by SIGKILL")),
        ("crashed", (139, "PE 1 was killed by SIGSEGV")),
        ("exit_3", (3, "PE 1 exited with status 3")),
        ("quick_exit", (1, "PE 1 ended without finalizing")),
    ];
    // Another launcher sees the PE's end first, and has its own words and status for it.
    each(quick_routes(3), &cases, &[], |&(status, text), job, is_oshrun| match is_oshrun {
        true => job.status == Some(status) && says(job, &[text]),
        false => {
            !matches!(job.status, Some(0 | 124))
                && job.stderr.matches("oxshmem: ").count() <= 1
                && job.stdout.len() + job.stderr.len() > 0
        }
    });
}

#[test]
fn a_crash_is_named_under_hydra_which_knows_only_process_ids() {
    let Some(hydra) = installed(&["mpiexec.hydra"], "a crash under hydra", "mpich") else { return };
    let program = Built::c(&["-pthread", "stuck.c"]);
    let job = ending(
        Command::new("timeout")
            .args(["60", hydra, "-n", "3", program.as_str(), "crashed"])
            .env_remove("LD_LIBRARY_PATH"),
    );
    assert!(!matches!(job.status, Some(0 | 124)) && says(&job, &["PE 1 was killed by SIGSEGV"]), "{job:?}");
}

#[test]
fn a_call_before_init_ends_the_job() {
    const TEXT: &str = "oxshmem: shmem_barrier_all: the library is not initialized";
    let cases = [("before_init", ()), ("one_fails_before_init", ())];
    each(quick_routes(3), &cases, &[], |(), job, is_oshrun| {
        // Under another launcher the PEs wait only so long for each other, to agree on one message.
        let may_repeat = !is_oshrun && job.took >= Duration::from_millis(1200);
        job.status == Some(1) && (says(job, &[TEXT]) || may_repeat && job.stderr.contains(TEXT))
    });
}

#[test]
fn a_pe_that_ends_before_init_is_named() {
    each(quick_routes(3), &[("one_leaves_before_init", ())], &[], |(), job, _| {
        let is_named = says(job, &["PE 1 ended without calling shmem_init, while other PEs wait for it there"]);
        job.status == Some(1) && (is_named || job.stderr.contains("exiting improperly"))
    });
}

#[test]
fn a_loop_that_polls_for_a_finished_pe_gets_a_warning_and_may_end_by_itself() {
    let cases = [
        (
            "polling",
            [
                "warning: PE 0 keeps polling, but every other PE has finished",
                "PE 0: polling with shmem_long_test, until the variable at heap offset 0 == 1 (it is 0); PEs 1-2: ",
            ],
        ),
        (
            "polling_lock",
            ["warning: PEs 0-1 keep polling", "PEs 0-1: polling with shmem_test_lock, for the lock at static 0x"],
        ),
    ];
    each(quick_routes(3).take(2), &cases, &[], |parts, job, _| job.status == Some(0) && says(job, parts));
}

#[test]
fn a_static_on_a_pe_that_runs_another_executable_is_refused() {
    let [first, others] = ["-O1", "-O2"].map(|level| Built::c(&["-pthread", "stuck.c", level]));
    for route in quick_routes(3) {
        let job = ending(first.job(1, &route).args(["static", ":", "-np", "2", others.as_str(), "static"]));
        let parts = ["PE 1: shmem_long_p: dest", "PE 0 runs another executable"];
        assert!(job.status == Some(1) && says(&job, &parts), "{job:?}");
    }
}

#[test]
fn a_job_that_can_still_go_on_is_left_alone() {
    let cases =
        ["return", "slow_thread", "timed_wait", "handler", "child", "stopped", "late_start"].map(|case| (case, ()));
    each(routes(3), &cases, &[], |(), job, _| job.status == Some(0) && !job.stderr.contains("oxshmem"));
}

#[test]
fn the_timeout_shows_every_pe_and_a_deadlock_can_be_kept_for_it() {
    const PASSED: &str = " has waited for 2s (OXSHMEM_TIMEOUT). PEs 0-1: shmem_barrier_all; PE 2: ";
    let cases = [("computing", [PASSED, "PE 2: computing"]), ("barrier", [PASSED, "PE 2: shmem_long_wait_until"])];
    let env = [("OXSHMEM_TIMEOUT", "2s"), ("OXSHMEM_KEEP_DEADLOCK", "yes")];
    each(quick_routes(3), &cases, &env, |parts, job, _| job.status == Some(124) && says(job, parts));
}

#[test]
fn the_timeout_covers_a_start_that_one_pe_never_joins() {
    each(quick_routes(3), &[("one_never_starts", ())], &[("OXSHMEM_TIMEOUT", "0.3")], |(), job, _| {
        job.status != Some(0) && job.stderr.contains("shmem_init: the start has taken 300ms (OXSHMEM_TIMEOUT)")
    });
}

#[test]
fn a_pe_with_no_launcher_finds_its_own_deadlock() {
    let program = Built::c(&["-pthread", "stuck.c"]);
    let job = ending(Command::new("timeout").args(["60", program.as_str(), "variable"]).env_remove("LD_LIBRARY_PATH"));
    assert!(job.status == Some(1) && says(&job, &["PE 0 waits for what no PE is left to do"]), "{job:?}");
}

#[test]
fn sigusr1_shows_every_pe_and_sigquit_also_ends_the_job() {
    const PICTURE: &str = "oxshmem: PEs 0-1: shmem_barrier_all; PE 2: computing";
    let program = Built::c(&["-pthread", "stuck.c"]);
    let plain = program.job(3, &["--nodes=2"]);
    let mut oshrun = Command::new("sh");
    oshrun.args(["-c", "ulimit -c 0; exec env --default-signal \"$@\"", "sh"]).arg(plain.get_program());
    let mut job = oshrun.args(plain.get_args()).arg("computing").stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(job.stderr.take().unwrap()).lines().map(Result::unwrap);
    let mut ask = |signal| {
        thread::sleep(Duration::from_millis(200));
        // SAFETY: it only sends a signal, to a child that has not been reaped.
        unsafe { libc::kill(job.id() as i32, signal) };
        lines.next().expect("oshrun should answer")
    };
    // It starts its threads once it has taken over the signals.
    while fs::read_dir(format!("/proc/{}/task", job.id())).unwrap().count() == 1 {
        thread::sleep(Duration::from_millis(10));
    }
    while ask(libc::SIGUSR1) != PICTURE {}
    assert_eq!(ask(libc::SIGQUIT), PICTURE);
    assert_eq!(job.wait().unwrap().code(), Some(131));
}
