//! Runs one test body on every route.

#![allow(dead_code, reason = "each test program uses some of this")]

pub mod routes;

use oxshmem::Shmem;
use oxshmem::testing::{Job, Output};

/// A job of `n_pes` PEs for each way in which they can be connected.
pub fn routes(n_pes: usize) -> Vec<Job> {
    let job = |route: routes::Route| {
        route.env.iter().fold(Job::new(n_pes).nodes(route.nodes), |job, (name, value)| job.env(name, value))
    };
    routes::routes(n_pes).into_iter().map(job).collect()
}

/// Runs `body` between init and finalize, on each number of PEs and every route.
#[track_caller]
pub fn on_every_route(sizes: &[usize], body: impl Fn(&Shmem)) {
    for job in sizes.iter().flat_map(|&n_pes| routes(n_pes)) {
        job.run(|| {
            let shmem = oxshmem::init().unwrap();
            body(&shmem);
            shmem.finalize();
        });
    }
}

/// Asserts that `body` ends the job on every route, with a message that has all of `words`.
#[track_caller]
pub fn fails_on_every_route(n_pes: usize, words: &[&str], body: impl Fn(&Shmem)) {
    for job in routes(n_pes) {
        let Output { status, stderr, .. } = job.output(|| body(&oxshmem::init().unwrap()));
        assert!(matches!(status, 1 | 101), "{job:?} ended with status {status}: {stderr}");
        assert!(words.iter().all(|word| stderr.contains(word)), "{job:?} should say {words:?}, but said: {stderr}");
    }
}

/// This PE, the next in a ring, and the previous.
pub fn ring(shmem: &Shmem) -> (usize, usize, usize) {
    let (me, n) = (shmem.my_pe(), shmem.n_pes());
    (me, (me + 1) % n, (me + n - 1) % n)
}

/// `len` bytes that depend on `seed` and on their position, with no short period.
pub fn pattern(seed: usize, len: usize) -> Vec<u8> {
    let period: Vec<u8> =
        (0..len.min(4099)).map(|at| (((at + 1) * (2 * seed + 1) * 0x9e37_79b1) >> 13) as u8).collect();
    let mut bytes = period.repeat(len.div_ceil(period.len().max(1)));
    bytes.truncate(len);
    bytes
}
