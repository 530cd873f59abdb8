//! The programs that the tests launch. With `--pe NAME` this executable runs one, before the test harness starts.

use std::ffi::CString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::process::{Command, exit};
use std::time::Duration;
use std::{env, fs, thread};

use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::{Signal, raise};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};
use oxshmem_bootstrap::{Bootstrap, Error, UniqueId, end_job, exit_job};
use oxshmem_sys::process::exit_now;

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn before_main() {
        let arguments: Vec<_> = env::args().collect();
        if let [_, flag, name, ..] = &arguments[..]
            && flag == "--pe"
        {
            let other = || name.strip_prefix("profile-").map_or_else(|| run(name), crate::profile::run);
            name.strip_prefix("shmem-").map_or_else(other, crate::network::run);
            exit(0);
        }
    }
    before_main
};

/// `TEST_JOIN` picks the back end. The two that an application drives get their help from the launcher's job.
fn join() -> Bootstrap {
    let join = || {
        if let Ok(id) = env::var("TEST_ID") {
            let number = |name| env::var(name).unwrap().parse().unwrap();
            return Bootstrap::from_unique_id(&id.parse::<UniqueId>()?, number("TEST_RANK"), number("TEST_SIZE"));
        }
        let mut outer = Bootstrap::from_env()?;
        if env::var_os("TEST_CALLBACK").is_none() {
            return Ok(outer);
        }
        Bootstrap::from_allgather(outer.rank(), outer.size(), |mine, all| {
            outer.allgather(&mine.to_vec()).map(|parts| all.copy_from_slice(&parts.concat()))
        })
    };
    join().and_then(|mut job| job.enter().map(|()| job)).unwrap_or_else(|error| end_job(1, Some(&error.to_string())))
}

/// Leaves a line in C's buffer, whatever the stream leads to.
fn buffer_in_c(line: &str) {
    unsafe extern "C" {
        static mut stdout: *mut libc::FILE;
    }
    let buffer = Vec::leak(vec![0; 4096]);
    // SAFETY: the buffer is never freed, and the string outlives the call.
    unsafe {
        libc::setvbuf(stdout, buffer.as_mut_ptr(), libc::_IOFBF, buffer.len());
        libc::puts(CString::new(line).unwrap().as_ptr());
    }
}

/// Stays out of the library for good.
fn compute() -> ! {
    loop {
        thread::sleep(Duration::from_secs(1));
    }
}

fn run(name: &str) {
    match name {
        "make-id" => {
            println!("{}", UniqueId::new().unwrap());
            io::stdin().read_line(&mut String::new()).unwrap();
            return;
        }
        "early-fatal" => end_job(9, Some("a bad setting")),
        // SAFETY: the string is terminated, and the other call has no precondition.
        "c-line" => unsafe {
            libc::puts(c"prompt".as_ptr());
            libc::pause();
        },
        _ => {}
    }
    let inherited_sockets = if name == "sockets" { tcp_sockets() } else { 0 };
    let mut job = join();
    let (me, last) = (job.rank(), job.rank() == job.size() - 1);
    buffer_in_c(&format!("PE {me} of {}", job.size()));
    job.barrier().unwrap();
    match name {
        "hello" => {}
        "conformance" => conformance(&mut job),
        "descriptors" => descriptors(&mut job, 4),
        "nodes" => println!("{:?} one host: {}", job.nodes(), job.one_host()),
        "sockets" => println!("tcp sockets: {}", tcp_sockets() - inherited_sockets),
        "children" => children(&mut job),
        "stray" => {
            // The test visits every socket now, before most connections are made.
            if me == 0 {
                println!("ready");
                io::stdin().read_line(&mut String::new()).unwrap();
            }
            conformance(&mut job);
        }
        "mismatch" => {
            let result = if last { job.barrier() } else { job.allgather(&1).map(drop) };
            end_job(1, Some(&result.unwrap_err().to_string()));
        }
        "wait" => {
            println!("ready {}", std::process::id());
            thread::sleep(Duration::MAX);
        }
        "locked-streams" => {
            thread::spawn(|| (io::stdout().lock(), io::stderr().lock(), thread::sleep(Duration::MAX)).2);
            thread::sleep(Duration::from_millis(50));
            if last { end_job(7, Some("the end")) } else { compute() }
        }
        "all-fatal" => end_job(5, Some(&format!("fatal on PE {me}"))),
        "fail-late" => {
            job.leave().unwrap();
            thread::sleep(Duration::from_millis(if last { 0 } else { 600 }));
            exit(if last { 4 } else { 0 });
        }
        "init-again" => {
            job.leave().unwrap();
            if !last {
                job.enter().unwrap();
                compute();
            }
            exit(0);
        }
        _ if !last => compute(),
        "global-exit-7" => end_job(7, Some("the end")),
        "global-exit-0" => exit_job(0, || eprintln!("cleaned up")),
        "exit-3" => exit(3),
        "vanish" => exit_now(0),
        "killed" => raise(Signal::SIGKILL).unwrap(),
        _ => panic!("no program is named {name}"),
    }
    job.barrier().unwrap();
    job.leave().unwrap();
    // As the runtime does, until the process ends.
    std::mem::forget(job);
}

fn conformance(job: &mut Bootstrap) {
    let (me, size) = (job.rank(), job.size());
    let world = Vec::from_iter(0..size);
    assert_eq!(job.allgather(&me).unwrap(), world);
    assert_eq!(job.allgather(&job.secret()).unwrap(), vec![job.secret(); size]);
    assert_eq!(job.allgather(&job.nodes().to_vec()).unwrap(), vec![job.nodes().to_vec(); size]);
    assert!(job.local_ranks().contains(&me) && job.local_ranks()[0] == job.nodes()[me] as usize);

    let backwards = world.iter().rev().copied().collect();
    let strided = (me % 2..size).step_by(2).collect();
    let shuffled = (1..size).step_by(2).rev().chain((0..size).step_by(2)).collect();
    for ranks in [vec![me], backwards, strided, shuffled] {
        let text = |rank| "x".repeat(rank);
        assert_eq!(job.group_allgather(&ranks, &text(me)).unwrap(), Vec::from_iter(ranks.iter().copied().map(text)));
        let got = job.group_alltoall(&ranks, ranks.iter().map(|&to| (me, to)).collect()).unwrap();
        assert_eq!(got, Vec::from_iter(ranks.iter().map(|&from| (from, me))));
    }
    // Larger than any socket's buffer.
    let large = |rank: usize| rank.to_string().repeat(5 << 20);
    assert!(job.allgather(&large(me)).unwrap() == Vec::from_iter((0..size).map(large)));

    for bad in [&[][..], &[me, me], &[me, size]] {
        assert!(matches!(job.group_allgather(bad, &0), Err(Error::Argument(_))), "{bad:?}");
    }
    descriptors(job, 2);

    job.leave().unwrap();
    job.enter().unwrap();
    // Every PE of a test runs on this machine, so they share a clock.
    thread::sleep(Duration::from_millis(if me == size / 2 { 20 } else { 0 }));
    let arrived = std::time::SystemTime::now();
    job.barrier().unwrap();
    let left = std::time::SystemTime::now();
    assert!(job.allgather(&arrived).unwrap().iter().all(|&time| time <= left));
}

/// Passes `count` files that hold their owner's rank and their own index, in descending order of rank.
fn descriptors(job: &mut Bootstrap, count: usize) {
    let contents = |rank: usize, index: usize| (rank * count + index).to_le_bytes();
    let file = |index| {
        let mut file = File::from(memfd_create("test", MFdFlags::MFD_CLOEXEC).unwrap());
        file.write_all(&contents(job.rank(), index)).unwrap();
        file
    };
    let files = Vec::from_iter((0..count).map(file));
    let ranks = Vec::from_iter(job.local_ranks().iter().rev().copied());
    let mut seen = vec![job.rank()];
    // The others' descriptors pile up in front of a late PE.
    thread::sleep(Duration::from_millis(if job.rank() == 0 { 5 * ranks.len() as u64 } else { 0 }));
    let check = |position: usize, fds: Vec<_>| {
        assert_eq!(fds.len(), count);
        for (index, fd) in fds.into_iter().enumerate() {
            let mut bytes = [0; 8];
            File::from(fd).read_exact_at(&mut bytes, 0).unwrap();
            assert_eq!(bytes, contents(ranks[position], index));
        }
        seen.push(ranks[position]);
    };
    job.group_allgather_fds(&ranks, &Vec::from_iter(files.iter().map(File::as_fd)), check).unwrap();
    seen.sort();
    assert_eq!(seen, job.local_ranks());
}

fn children(job: &mut Bootstrap) {
    let run =
        |name| Command::new(env::current_exe().unwrap()).args(["--pe", name]).env_remove("TEST_ID").output().unwrap();
    assert_eq!(run("hello").stdout, b"PE 0 of 1\n");
    assert_eq!(run("early-fatal").stderr, b"a bad setting\n");
    oxshmem_sys::process::flush_c_streams();
    for fatal in [false, true] {
        // SAFETY: the other threads are asleep and hold no lock.
        match unsafe { fork() }.unwrap() {
            ForkResult::Parent { child } => assert_eq!(waitpid(child, None).unwrap(), WaitStatus::Exited(child, 6)),
            ForkResult::Child if !matches!((job.barrier(), job.leave()), (Err(Error::Forked), Err(_))) => exit(1),
            ForkResult::Child if fatal => end_job(6, None),
            ForkResult::Child => exit(6),
        }
    }
}

/// How many TCP sockets this process listens on.
fn tcp_sockets() -> usize {
    let table = ["tcp", "tcp6"].map(|name| fs::read_to_string(format!("/proc/self/net/{name}")).unwrap_or_default());
    let rows = table.iter().flat_map(|text| text.lines()).map(|row| row.split_whitespace().collect::<Vec<_>>());
    let listening: Vec<_> = rows.filter(|row| row[3] == "0A").map(|row| format!("socket:[{}]", row[9])).collect();
    let mine = fs::read_dir("/proc/self/fd").unwrap().filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    mine.filter(|target| listening.iter().any(|socket| target.as_os_str() == socket.as_str())).count()
}
