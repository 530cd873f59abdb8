//! A mistake ends the job with one message that names the PE, the routine and the cause.

use crate::harness::{Built, ending, quick_routes, succeed};

/// The case in `mistakes.c`, the routine, and a part of the cause.
const MISTAKES: &[(&str, &str, &str)] = &[
    ("pe_too_high", "shmem_long_p", "PE 3 is out of range: the job has PEs 0 to 2"),
    ("pe_negative", "shmem_long_atomic_inc", "PE -1 is out of range"),
    ("pe_outside_team", "shmem_ctx_long_get", "team has PEs 0 to 1"),
    ("long_double", "shmem_longdouble_p", "PE 9 is out of range"),
    ("stack", "shmem_long_put", "on the stack, not in symmetric memory"),
    ("malloc", "shmem_long_g", "not in symmetric memory"),
    ("null", "shmem_putmem", "dest 0x0"),
    ("signal_on_stack", "shmem_long_put_signal", "sig_addr"),
    ("wait_on_stack", "shmem_long_wait_until", "on the stack"),
    ("constant", "shmem_long_p", "is a constant"),
    ("past_the_end", "shmem_long_get", "past the end"),
    ("overflow", "shmem_long_put", "the size overflows"),
    ("misaligned", "shmem_long_atomic_add", "not aligned to 8 bytes"),
    ("sig_op", "shmem_long_put_signal", "sig_op 9"),
    ("cmp", "shmem_long_wait_until", "cmp 9"),
    ("invalid_ctx", "shmem_ctx_long_p", "SHMEM_CTX_INVALID"),
    ("ctx_twice", "shmem_ctx_destroy", "destroyed already"),
    ("destroy_world", "shmem_team_destroy", "predefined"),
    ("foreign_free", "shmem_free", "not the start of a live symmetric allocation"),
    ("root", "shmem_long_broadcast", "root PE 2 is out of range"),
    ("active_set", "shmem_barrier", "does not include this PE"),
];

/// Those that only check mode finds.
const CHECKED: &[(&str, &str, &str)] = &[
    ("one_past", "shmem_long_p", "runs past its allocation: 8 bytes at offset 64"),
    ("straddle", "shmem_long_g", "8 bytes at offset 16 of the block"),
    ("straddling_atomic", "shmem_long_atomic_inc", "8 bytes at offset 16 of the block"),
    ("overrun", "shmem_getmem", "13 bytes at offset 8 of the block"),
    ("strided_overrun", "shmem_long_iput", "72 bytes at offset 0"),
    ("wait_overrun", "shmem_long_test_all", "which has 20"),
    ("after_free", "shmem_long_atomic_inc", "which has been freed"),
    ("double_free", "shmem_free", "freed already"),
    ("source_changed", "shmem_quiet", "the source of a non-blocking put, changed"),
    ("signal_source_changed", "shmem_barrier_all", "the source of a non-blocking put, changed"),
    ("unlock", "shmem_clear_lock", "does not hold that lock"),
    ("relock", "shmem_test_lock", "already holds that lock"),
    ("dead_team", "shmem_team_sync", "the team has been destroyed"),
    ("dead_ctx", "shmem_ctx_long_p", "the context has been destroyed"),
];

#[track_caller]
fn assert_reported(program: &Built, route: &[String], case: &str, parts: [&str; 2]) {
    let job = ending(program.job(3, route).arg(case));
    let is_right = parts.iter().all(|part| job.stderr.contains(part)) && job.stderr.lines().count() == 1;
    assert!(job.status == Some(1) && is_right, "{case} {route:?}: {job:?}");
}

#[test]
fn a_bad_argument_is_named() {
    let program = Built::c(&["mistakes.c"]);
    for route in quick_routes(3) {
        for (case, routine, cause) in MISTAKES {
            assert_reported(&program, &route, case, [&format!("oxshmem: PE 1: {routine}: "), cause]);
        }
    }
}

#[test]
fn a_call_outside_init_and_finalize_is_named() {
    let program = Built::c(&["mistakes.c"]);
    for (case, routine) in [
        ("put_before_init", "shmem_long_p"),
        ("barrier_before_init", "shmem_barrier_all"),
        ("put_after_finalize", "shmem_long_p"),
    ] {
        assert_reported(&program, &[], case, [&format!(" {routine}: "), "Call shmem_init first"]);
    }
}

#[test]
fn check_mode_finds_more_with_no_rebuild() {
    let program = Built::c(&["mistakes.c"]);
    for route in [&["-x", "OXSHMEM_CHECK=1"][..], &["-x", "OXSHMEM_CHECK=on", "--nodes", "3"]] {
        let route: Vec<_> = route.iter().map(|word| word.to_string()).collect();
        for (case, routine, cause) in CHECKED {
            assert_reported(&program, &route, case, [&format!("oxshmem: PE 1: {routine}: "), cause]);
        }
        assert_reported(&program, &route, "unequal_sizes", ["shmem_malloc: ", "different sizes, from 8 to 10 bytes"]);
        assert_reported(&program, &route, "overlap", ["shmem_long_alltoall: ", "overlaps source"]);
    }
}

#[test]
fn check_mode_keeps_calls_inlined_exactly_while_they_stay_in_a_block() {
    succeed(&mut Built::c(&["margins.c"]).job(2, &["-x", "OXSHMEM_CHECK=1"]));
}

#[test]
fn mistakes_that_other_libraries_let_pass_get_one_warning() {
    let program = Built::c(&["mistakes.c"]);
    for case in ["unequal_sizes", "overlap"] {
        let job = ending(program.job(3, &[""; 0]).arg(case));
        assert!(job.status == Some(0) && job.stderr.lines().count() == 1 && job.stderr.contains("warning"), "{job:?}");
    }
}
