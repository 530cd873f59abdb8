//! Many jobs: killed at random moments, left to finish, and crowded. `make soak` runs them at full length.

use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use crate::harness::{Built, ending, quick_routes, routes, scratch};

/// `full` under `make soak`, and otherwise `quick`.
fn length(quick: usize, full: usize) -> usize {
    if env::var_os("OXSHMEM_TEST_SOAK").is_some() { full } else { quick }
}

/// Job `number` of a series, on one node or two. The seed of its program is that number.
fn job(program: &Built, number: usize, rounds: usize) -> Command {
    let mut job = program.job(2 + number % 3, &[format!("--nodes={}", 1 + number / 2 % 2)]);
    job.args([number, rounds, 0].map(|number| number.to_string()));
    job
}

fn children(pid: u32) -> Vec<u32> {
    let list = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
    list.split_whitespace().map(|pid| pid.parse().unwrap()).collect()
}

#[test]
fn a_kill_at_any_moment_leaves_nothing_behind() {
    let (program, directory) = (Built::c(&["soak.c"]), scratch());
    let (mut lifetimes, mut state) = ([Duration::from_millis(20); 12], 1u64);
    let mut random = || {
        state = state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
        (state >> 40) as f64 / f64::from(1 << 24)
    };
    while_counting(length(30, 1000), |number| {
        let plain = job(&program, number, 3);
        // Every process of the job inherits descriptor 9, so the output ends only when the last of them has.
        let mut command = Command::new("sh");
        command.args(["-c", "exec \"$@\" 9>&1", "sh"]).arg(plain.get_program()).args(plain.get_args());
        command.current_dir(directory.path()).env("TMPDIR", directory.path());
        let oshrun = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();

        // The moments cover a job's whole life, whose length is learned from the jobs that outrun their kill.
        let lifetime = &mut lifetimes[number % 12];
        thread::sleep(lifetime.mul_f64(random()));
        let mut processes = children(oshrun.id());
        processes.push(oshrun.id());
        let victim = processes[(random() * processes.len() as f64) as usize];
        let is_over = fs::read_to_string(format!("/proc/{}/stat", oshrun.id())).unwrap().contains(") Z ");
        *lifetime = lifetime.mul_f64(if is_over { 0.7 } else { 1.1 });
        // SAFETY: it only sends a signal.
        unsafe { libc::kill(victim as i32, libc::SIGKILL) };

        let (killed_launcher, (sender, receiver)) = (victim == oshrun.id(), mpsc::channel());
        thread::spawn(move || sender.send(oshrun.wait_with_output().unwrap()));
        let output = receiver.recv_timeout(Duration::from_secs(30)).expect("a process is left");
        let stderr = String::from_utf8_lossy(&output.stderr);
        let is_named = stderr.lines().count() == 1 && stderr.ends_with(" was killed by SIGKILL\n");
        match output.status.code() {
            Some(0) => assert_eq!(stderr, "", "job {number}"),
            Some(137) => assert!(is_named, "job {number}: {stderr}"),
            status => assert!(status.is_none() && killed_launcher, "job {number}: {status:?}: {stderr}"),
        }
        !output.status.success()
    });
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 0);
    let mut shared = fs::read_dir("/dev/shm").into_iter().flatten().flatten();
    assert!(!shared.any(|file| file.file_name().to_string_lossy().contains("oxshmem")));
}

/// Runs numbered attempts until `wanted` have counted.
fn while_counting(wanted: usize, mut attempt: impl FnMut(usize) -> bool) {
    let start = Instant::now();
    let last = (0..10 * wanted).filter(|&number| attempt(number)).nth(wanted - 1).expect("too few jobs counted");
    println!("{wanted} of {} jobs counted, in {:.0?}", last + 1, start.elapsed());
}

fn succeeds_in_silence(command: &mut Command) {
    let job = ending(command);
    assert!(job.status == Some(0) && job.stderr.is_empty(), "{command:?}: {job:?}");
}

#[test]
fn clean_jobs_in_a_row_all_succeed() {
    let program = Built::c(&["soak.c"]);
    (0..length(24, 10_000)).for_each(|number| succeeds_in_silence(&mut job(&program, number, 1)));
}

#[test]
fn crowded_pes_with_random_delays_get_right_values() {
    let program = Built::c(&["soak.c"]);
    let n_pes = length(7, 4 * thread::available_parallelism().unwrap().get()).clamp(7, 16);
    for (seed, route) in quick_routes(n_pes).chain((0..length(0, 6)).flat_map(|_| routes(n_pes))).enumerate() {
        // The longest delay makes the others' waits long enough to be reported and judged.
        // On a loaded machine each step waits for a time slice, so a hang is told by one wait's length, not the job's.
        let limits = [format!("--timeout={}", length(120, 1800)), "-x".into(), "OXSHMEM_TIMEOUT=100".into()];
        succeeds_in_silence(
            program
                .job(n_pes, &[&route[..], &limits].concat())
                .args([seed, length(10, 100), 450_000].map(|it| it.to_string())),
        );
    }
}
