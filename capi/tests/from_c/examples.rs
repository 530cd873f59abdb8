//! The C examples give the right answer on every route, and their own checks notice a wrong one.

use crate::harness::{Built, ending, repository};

fn example(name: &str, flags: &[&str]) -> Built {
    let source = repository().join(format!("examples/{name}.c"));
    Built::c(&[&[source.to_str().unwrap()], flags].concat())
}

/// `says` is how the output of 3 PEs with 1,500 items each starts, and `routine` is the one that carries the data.
fn is_right_and_checks_itself(name: &str, says: &str, routine: &str) {
    let program = example(name, &[]);
    program.passes(1, &["1"]);
    let output = program.passes(3, &["1500"]);
    assert!(output.starts_with(says), "{output}");
    program.passes_on_every_route(3, &["1500"]);

    let faulty = example(name, &["misdirected.c", "-DOXSHMEM_NO_INLINE", &format!("-Wl,--wrap={routine}")]);
    let end = ending(faulty.job(3, &[""; 0]).arg("1500"));
    let says_why = end.stderr.lines().any(|line| line.starts_with("PE "));
    assert!(end.status == Some(1) && says_why && end.stdout.is_empty(), "{end:?}");
}

#[test]
fn bucket_sort() {
    is_right_and_checks_itself("bucket_sort", "sorted 4500 keys on 3 PEs", "shmem_put32_nbi");
}

#[test]
fn random_updates() {
    is_right_and_checks_itself("random_updates", "made 18000 updates on 3 PEs", "shmem_ulong_atomic_add");
}

#[test]
fn breadth_first() {
    is_right_and_checks_itself("breadth_first", "reached 4498 of 4500 vertices in 7 levels", "shmem_putmem");
}
