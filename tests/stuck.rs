//! From Rust, a deadlock ends the job and shows what every PE waits for, and a slow job is left alone.

mod common;

use std::thread;
use std::time::Duration;

use common::fails_on_every_route as fails;
use oxshmem::Cmp;
use oxshmem::raw::Bootstrap;
use oxshmem::testing::{Job, Output};

#[test]
fn a_wait_for_a_pe_that_has_finished() {
    let picture = "PE 0: a wait, until the variable at heap offset 4 >= 7 (it is 3); PE 1: shmem_finalize";
    fails(2, &["deadlock: PE 0 waits for ever, since PE 1 has finished", picture], |shmem| {
        let words = shmem.alloc::<u32>(2).unwrap();
        match shmem.my_pe() {
            0 => _ = shmem.wait_until(&words[1], Cmp::Ge, 7),
            _ => shmem.p(&words[1], 3, 0),
        }
    });
}

#[test]
fn collectives_on_two_teams_in_opposite_orders_while_another_pe_computes() {
    fails(3, &["PEs 0-1 wait for each other", "PE 1: a barrier or sync", "(PEs 0-1); PE 2: computing"], |shmem| {
        let teams = [(); 2].map(|()| shmem.world().split_strided(0, 1, 2).unwrap());
        match teams.get(shmem.my_pe()) {
            Some(team) => team.as_ref().unwrap().barrier(),
            None => thread::sleep(Duration::MAX),
        }
    });
}

#[test]
fn a_long_wait_that_is_fed_slowly_is_no_deadlock() {
    for nodes in [1, 2] {
        Job::new(2).nodes(nodes).run(|| {
            let shmem = oxshmem::init().unwrap();
            let word = shmem.alloc::<u32>(1).unwrap();
            // Each PE in turn waits long enough to be reported, and begins its own wait with a put under way.
            for turn in 1..=4 {
                if turn as usize % 2 == shmem.my_pe() {
                    thread::sleep(Duration::from_millis(400));
                    shmem.p(&word[0], turn, 1 - shmem.my_pe());
                } else {
                    assert_eq!(shmem.wait_until(&word[0], Cmp::Ge, turn), turn);
                }
            }
        });
    }
}

#[test]
fn the_time_limit_of_a_job_shows_every_pe() {
    let Output { status, stderr, .. } = Job::new(3).timeout(Duration::from_secs(4)).output(|| {
        let shmem = oxshmem::init().unwrap();
        if shmem.my_pe() == 1 {
            thread::sleep(Duration::MAX);
        }
        shmem.barrier_all();
    });
    let picture = "PEs 0, 2: a barrier or sync (such as shmem_barrier_all); PE 1: computing";
    assert!(status == 124 && stderr.contains(picture), "{status}: {stderr}");
}

#[test]
fn another_version_in_the_job_is_named() {
    for nodes in [1, 2] {
        let Output { status, stderr, .. } = Job::new(2).nodes(nodes).output(|| {
            if std::env::var("OXSHMEM_LAUNCH_PE").unwrap() == "0" {
                oxshmem::raw::fatal("init", &oxshmem::init().err().unwrap());
            }
            // What every version does first.
            let mut job = Bootstrap::from_env().unwrap();
            job.enter().and_then(|()| job.allgather(&"9.9.9".to_owned())).unwrap();
            thread::sleep(Duration::MAX);
        });
        assert!(status == 1 && stderr.contains("PE 1 runs oxshmem 9.9.9, but PE 0 runs "), "{status}: {stderr}");
    }
}
