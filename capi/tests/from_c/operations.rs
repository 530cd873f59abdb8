//! Progress, threads, and sizes large and small, through the inlined routines.

use crate::harness::{Built, repository};

fn passes(case: &str, n_pes: usize) {
    Built::c(&["operations.c", "-O3"]).passes_on_every_route(n_pes, &[case]);
}

#[test]
fn operations_complete_and_puts_arrive_while_pes_compute() {
    passes("passive_target", 2);
}

#[test]
fn a_loop_that_polls_sees_the_change() {
    passes("polling", 2);
}

#[test]
fn every_small_length_is_copied_exactly() {
    passes("lengths", 3);
}

#[test]
fn offsets_past_4_gib_are_not_truncated() {
    passes("far_offsets", 2);
}

#[test]
fn threads_use_contexts_and_teams_at_once() {
    passes("threads", 3);
}

#[test]
fn there_can_be_thousands_of_teams_and_contexts() {
    passes("many_handles", 2);
}

#[test]
fn the_example_checks_its_own_answer() {
    let example = Built::c(&[repository().join("examples/bucket_sort.c").to_str().unwrap()]);
    assert!(example.passes(1, &["1000"]).contains("sorted 1000 keys"));
    example.passes_on_every_route(3, &["20000"]);
}
