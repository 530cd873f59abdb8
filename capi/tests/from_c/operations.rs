//! Progress, threads, and sizes large and small, through the inlined routines.

use crate::harness::Built;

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
