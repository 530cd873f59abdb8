//! One suite for every way to start a job, then what is particular to each.

use std::io::Write;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::process::Command;
use std::{env, fs};

use oxshmem_bootstrap::{Bootstrap, UniqueId};

use crate::harness::{Ended, OXSHMEM, Run, greetings, have, oshrun, pe, script};

/// `launch` runs a program from `pe` on that many PEs.
fn suite(launch: impl Fn(usize, &str) -> Ended) {
    for size in [1, 2, 5] {
        assert_eq!(launch(size, "conformance").lines(), greetings(size));
    }
    assert_eq!(launch(2, "children").lines(), greetings(2));
    assert_eq!(launch(2, "sockets").lines()[2..], ["tcp sockets: 0"; 2]);
    launch(2, "mismatch").expect(1, "is in a different exchange");

    assert_eq!(launch(5, "global-exit-0").expect(0, "cleaned up").sorted(), greetings(5));
    let ended = launch(5, "global-exit-7").expect(7, "the end\n");
    assert_eq!((ended.sorted(), ended.stderr.matches("the end").count()), (greetings(5), 1));
    assert_eq!(launch(5, "all-fatal").expect(5, "").stderr.matches("fatal on PE").count(), 1);
    for program in ["vanish", "killed"] {
        let ended = launch(3, program);
        assert_ne!(ended.status, 0, "{ended:#?}");
    }
}

/// Starts the PEs as separate commands, with no launcher over them.
fn by_unique_id(places: &[(usize, usize)], program: &str) -> Ended {
    let maker = Command::new("env").arg("OXSHMEM_IFACE=lo").args(pe("make-id")).start();
    let id = maker.await_output("\n", 1);
    let start = |&(rank, size): &(usize, usize)| {
        let [executable, arguments @ ..] = pe(program);
        let place = [("TEST_ID", id.clone()), ("TEST_RANK", rank.to_string()), ("TEST_SIZE", size.to_string())];
        Command::new(executable).args(arguments).envs(place).start()
    };
    let ended = Vec::from_iter(places.iter().map(start)).into_iter().map(|running| running.finish());
    let merge = |a: Ended, b: Ended| Ended { stdout: a.stdout + &b.stdout, stderr: a.stderr + &b.stderr, ..a };
    let ended = ended.reduce(merge).unwrap();
    maker.finish();
    ended
}

fn places(size: usize) -> Vec<(usize, usize)> {
    (0..size).map(|rank| (rank, size)).collect()
}

fn mpirun(program: &str, options: &str, size: usize) -> Command {
    let mut command = Command::new(program);
    command.env("OMPI_MCA_oob_tcp_if_include", "lo");
    command.args(options.split_whitespace()).args(["-n", &size.to_string()]);
    command
}

/// Another release can be tested by naming its `mpirun`.
pub fn open_mpi() -> Option<String> {
    Some(env::var("OXSHMEM_TEST_MPIRUN").unwrap_or("mpirun.openmpi".into()))
        .filter(|program| have(program, "openmpi-bin"))
}

pub const OPEN_MPI: &str = "--allow-run-as-root --oversubscribe --mca odls_base_sigkill_timeout 0";

#[test]
fn oshrun_conforms() {
    suite(|size, program| oshrun(&format!("-np {size}")).args(pe(program)).run());
}

#[test]
fn simulated_nodes_conform() {
    suite(|size, program| oshrun(&format!("-np {size} --nodes {}", size.min(2))).args(pe(program)).run());
    assert_eq!(
        oshrun("-np 7 --nodes=3").args(pe("nodes")).run().lines()[7..],
        ["[0, 0, 0, 3, 3, 5, 5] one host: true"; 7]
    );
}

#[test]
fn a_unique_id_conforms() {
    suite(|size, program| by_unique_id(&places(size), program));
}

#[test]
fn an_allgather_callback_conforms() {
    let launch = |size: usize, program: &str| oshrun(&format!("-np {size} -x TEST_CALLBACK=1")).args(pe(program)).run();
    suite(launch);
}

#[test]
fn open_mpi_conforms() {
    if let Some(program) = open_mpi() {
        suite(|size, name| mpirun(&program, OPEN_MPI, size).args(pe(name)).run());
    }
}

#[test]
fn hydra_conforms() {
    if have("mpiexec.hydra", "mpich") {
        suite(|size, name| mpirun("mpiexec.hydra", "", size).args(pe(name)).run());
    }
}

#[test]
#[ignore = "needs a Slurm cluster that can run 5 tasks on one node"]
fn srun_conforms() {
    for options in ["-N1 --overcommit --mpi=pmi2", "-N1 --overcommit --mpi=pmix"] {
        suite(|size, name| mpirun("srun", options, size).args(pe(name)).run());
    }
    mpirun("srun", "-N1 --overcommit --mpi=none", 2).args(pe("hello")).run().expect(1, "--mpi=pmix");
}

#[test]
fn with_no_launcher_a_program_is_one_pe() {
    let alone = |program| Command::new(&pe(program)[0]).args(&pe(program)[1..]).run();
    assert_eq!(alone("conformance").lines(), greetings(1));
    assert_eq!(alone("locked-streams").expect(7, "the end\n").sorted(), greetings(1));
}

#[test]
fn a_launcher_that_cannot_be_joined_is_an_error() {
    let under = |variables: &str| Command::new("env").args(variables.split(' ')).args(pe("hello")).run();
    under("SLURM_STEP_NUM_TASKS=2").expect(1, "srun --mpi=pmix");
    under("OMPI_COMM_WORLD_SIZE=2").expect(1, "through mpirun");
    under("PMI_SIZE=2").expect(1, "through mpiexec");
    under("PMI_SIZE=2 PMI_RANK=0 PMI_FD=1").expect(1, "PMI_FD");
    under("OXSHMEM_LAUNCH_PE=1").expect(1, "through oshrun");
    let secret = "5a".repeat(32);
    under(&format!("OXSHMEM_LAUNCH_PE=0 OXSHMEM_LAUNCH_N_PES=2 OXSHMEM_LAUNCH_NODES=1 OXSHMEM_LAUNCH_SECRET={secret}"))
        .expect(1, "oshrun: it has ended");
    // A batch script is no job step.
    assert_eq!(under("SLURM_NTASKS=4 SLURM_PROCID=0").lines(), greetings(1));
}

#[test]
fn hydra_ends_a_job_when_a_pe_fails_before_joining() {
    if have("mpiexec.hydra", "mpich") {
        let mut command = mpirun("mpiexec.hydra", "", 2);
        command.args(pe("hello")).args([":", "-n", "1"]).args(pe("early-fatal")).run().expect(9, "");
    }
}

#[test]
fn without_a_launcher_the_watchers_name_a_dead_pe() {
    by_unique_id(&places(4), "killed").expect(1, "lost PE 3, which had not finalized");
}

#[test]
fn pes_that_disagree_about_a_unique_id_are_told_so() {
    by_unique_id(&[(0, 2), (0, 2)], "hello").expect(1, "two processes have come as PE 0");
    by_unique_id(&[(0, 2), (1, 3)], "hello").expect(1, "PEs, but PE");
    let refusal = |id, rank| Bootstrap::from_unique_id(&id, rank, 2).err().unwrap().to_string();
    assert!(refusal(UniqueId([0; UniqueId::BYTES]), 0).contains("not a unique id"));
    assert!(refusal(UniqueId([0; UniqueId::BYTES]), 2).contains("cannot have a PE 2"));
}

#[test]
fn a_failing_or_wrong_allgather_is_an_error() {
    let failing = Bootstrap::from_allgather(0, 2, |_, _| Err("no network"));
    assert!(failing.err().unwrap().to_string().contains("no network"));
    let idle = Bootstrap::from_allgather(1, 2, |_, _| Ok::<_, String>(()));
    assert!(idle.err().unwrap().to_string().contains("in place 1"));
}

#[test]
fn descriptors_pass_within_a_small_limit_and_without_privilege() {
    // 4 descriptors from each of 40 PEs exceed the quota in flight, as those of 300 PEs would with the usual 1,024.
    let drop_privilege = if nix::unistd::geteuid().is_root() { "setpriv --bounding-set -all" } else { "" };
    let text = format!("ulimit -n 100 && exec {drop_privilege} \"$0\" --pe descriptors");
    assert_eq!(oshrun("-np 40").args(script(&text)).run().lines(), greetings(40));
}

#[test]
fn strays_neither_harm_nor_stall_a_job_and_no_command_line_holds_its_secret() {
    let job = oshrun("-np 5").args(pe("stray")).start();
    job.await_output("ready", 1);
    let read = |pid, name| String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{name}")).unwrap()).into_owned();
    let processes = job.processes();
    let environments: String = processes.iter().map(|&pid| read(pid, "environ")).collect();
    let secret = &environments.split_once("OXSHMEM_LAUNCH_SECRET=").unwrap().1[..64];
    assert!(processes.iter().all(|&pid| !read(pid, "cmdline").contains(secret)));

    // Only this job's own listeners.
    let fds = processes.iter().flat_map(|pid| fs::read_dir(format!("/proc/{pid}/fd")).unwrap());
    let held: Vec<_> = fds.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok()).collect();
    let table = fs::read_to_string("/proc/net/unix").unwrap();
    let rows = table.lines().map(|row| row.split_whitespace().collect::<Vec<_>>());
    let listeners = rows.filter(|row| row[3] == "00010000" && held.contains(&format!("socket:[{}]", row[6]).into()));
    let mut strays = Vec::new();
    for row in listeners {
        for junk in [&[][..], &[1; 7], &[0; 40], &[0xff; 5000]].repeat(40) {
            let stream = if row[4] == "0001" {
                UnixStream::connect_addr(&SocketAddr::from_abstract_name(&row[7][1..]).unwrap()).unwrap()
            } else {
                let socket = socket2::Socket::new(socket2::Domain::UNIX, socket2::Type::SEQPACKET, None).unwrap();
                socket.connect(&socket2::SockAddr::unix(row[7].replacen('@', "\0", 1)).unwrap()).unwrap();
                socket.into()
            };
            _ = (&stream).write_all(junk);
            strays.extend((junk.len() < 40).then_some(stream));
        }
    }
    assert_eq!(strays.len(), 6 * 80);
    assert_eq!(job.finish().lines()[..5], greetings(5));
}

#[test]
fn hosts_are_handed_to_whichever_mpirun_is_installed() {
    for (program, package) in [("mpirun.openmpi", "openmpi-bin"), ("mpiexec.hydra", "mpich")] {
        if !have(program, package) {
            continue;
        }
        let directory = tempfile::tempdir().unwrap();
        let wrapper =
            format!("printf '#!/bin/sh\\nexec {program} \"$@\"\\n' > mpirun; chmod +x mpirun; echo localhost > hosts");
        Command::new("sh").args(["-c", &wrapper]).current_dir(&directory).run().lines();
        let path = format!("{}:{}", directory.path().display(), env::var("PATH").unwrap());
        for hosts in ["--host localhost", "-hostfile hosts"] {
            let mut command = oshrun(&format!("{hosts} --mca oob_tcp_if_include lo -np 3 -x WORD=a;b"));
            command.env("PATH", &path).current_dir(&directory).args(script("echo $WORD; exec \"$0\" --pe hello"));
            assert_eq!(command.run().lines(), [greetings(3), vec!["a;b".into(); 3]].concat());
        }
    }
    Command::new(OXSHMEM)
        .args(["run", "-H", "localhost", "true"])
        .env("PATH", "/nowhere")
        .run()
        .expect(127, "Install Open MPI");
}
