//! How a job starts and ends.

mod common;

use common::{ring, routes};
use oxshmem::testing::Job;
use oxshmem::{Cmp, Sum};

fn count(directory: &str) -> usize {
    std::fs::read_dir(directory).unwrap().count()
}

#[test]
fn init_and_finalize_nest_and_repeat_without_leaking() {
    for job in routes(3) {
        job.run(|| {
            let mut held = Vec::new();
            for round in 0..5 {
                let (outer, inner) = (oxshmem::init().unwrap(), oxshmem::init().unwrap());
                let (me, next, previous) = ring(&outer);
                let word = outer.alloc::<usize>(1).unwrap();
                inner.p(&word[0], me + round, next);
                inner.finalize();
                assert_eq!(word[0].get(), previous + round);
                outer.finalize();
                let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
                assert!(!maps.contains("memfd:oxshmem"), "{maps}");
                held.push(count("/proc/self/fd"));
            }
            assert_eq!(held[1], held[4]);
        });
    }
}

#[test]
fn a_pe_that_returns_without_finalize_keeps_serving_the_others() {
    for job in routes(2) {
        job.run(|| {
            let shmem = oxshmem::init().unwrap();
            let word = shmem.alloc::<u64>(1).unwrap();
            if shmem.my_pe() == 0 {
                std::thread::sleep(std::time::Duration::from_millis(50));
                assert_eq!([1, 1].map(|pe| shmem.atomic_fetch_add(&word[0], 7, pe)), [0, 7]);
                shmem.finalize();
            } else {
                // Only the low byte is the status.
                std::process::exit(256);
            }
        });
    }
}

#[test]
fn global_exit_ends_pes_that_wait_or_compute() {
    for (job, status) in [7, 0].into_iter().flat_map(|status| routes(3).into_iter().map(move |job| (job, status))) {
        let output = job.output(|| {
            let shmem = oxshmem::init().unwrap();
            let never = shmem.alloc::<u64>(1).unwrap();
            match shmem.my_pe() {
                0 => _ = shmem.wait_until(&never[0], Cmp::Ne, 0),
                1 => std::thread::park(),
                _ => {
                    print!("unfinished line");
                    oxshmem::global_exit(status);
                }
            }
        });
        assert_eq!((output.status, output.stdout.trim(), output.stderr.as_str()), (status, "unfinished line", ""));
    }
}

#[test]
fn a_panic_on_any_thread_ends_the_job() {
    common::fails_on_every_route(2, &["on a side thread", "PE 1"], |shmem| {
        if shmem.my_pe() == 1 {
            let _ = std::thread::spawn(|| panic!("on a side thread")).join();
        }
        shmem.barrier_all();
    });
}

#[test]
fn a_bad_setting_is_an_error_from_init() {
    let output = Job::new(2).env("SHMEM_SYMMETRIC_SIZE", "plenty").output(|| {
        let Err(error) = oxshmem::init() else { return };
        oxshmem::raw::fatal("init", &error);
    });
    assert_eq!((output.status, output.stderr.lines().count()), (1, 1), "{}", output.stderr);
    assert!(output.stderr.contains("SHMEM_SYMMETRIC_SIZE=\"plenty\" is not valid"), "{}", output.stderr);
}

#[test]
fn info_and_warnings_are_printed_once() {
    let output = Job::new(3).env("SMA_INFO", "").env("OXSHMEM_DISABLE_ICP", "1").output(|| {
        assert_eq!(oxshmem::init().unwrap().world().reduce_value(Sum, 1), 3);
    });
    assert_eq!(output.status, 0);
    assert_eq!(output.stdout.matches("SHMEM_SYMMETRIC_SIZE (size): not set").count(), 1, "{}", output.stdout);
    assert_eq!(output.stderr.matches("Did you mean OXSHMEM_DISABLE_IPC?").count(), 1, "{}", output.stderr);
}
