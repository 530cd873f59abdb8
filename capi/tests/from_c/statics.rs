//! A program's static variables are symmetric, however it is linked.

use crate::harness::{Built, LIBRARIES, STATIC, ending, routes};

#[test]
fn statics_and_constants_are_reached_in_every_kind_of_executable() {
    let kinds: [&[&str]; 5] = [
        &["-fPIE", "-pie", "-Wl,-z,now"],
        &["-fPIC", "-pie", "-Wl,-z,norelro"],
        &["-fno-pie", "-no-pie"],
        &["-fPIE", "-pie", STATIC],
        &["-fno-pie", "-no-pie", STATIC],
    ];
    for kind in kinds {
        Built::c(&[&["statics.c"], kind].concat()).passes_on_quick_routes(3, &["plain"]);
    }
    let program = Built::c(&["statics.c", "-static"]);
    for route in routes(3) {
        let job = ending(program.job(3, &route).arg("plain"));
        match route.contains(&"OXSHMEM_NET=ofi".into()) {
            true => assert!(job.status == Some(1) && job.stderr.contains("-static cannot load it"), "{job:?}"),
            false => assert_eq!(job.status, Some(0), "{job:?}"),
        }
    }
}

#[test]
fn a_forked_child_has_private_statics_and_a_thread_started_before_init_loses_no_write() {
    for library in LIBRARIES {
        let program = Built::c(&[&["statics.c"], library].concat());
        program.passes_on_every_route(2, &["fork"]);
        program.passes(2, &["threads"]);
    }
}

#[test]
fn a_program_may_close_every_descriptor_before_init_unless_it_has_threads_by_then() {
    for library in LIBRARIES {
        let program = Built::c(&[&["statics.c"], library].concat());
        program.passes_on_quick_routes(2, &["close"]);
        let job = ending(program.job(2, &[""; 0]).arg("close_with_threads"));
        assert!(job.status == Some(1) && job.stderr.contains("the program has closed the descriptor"), "{job:?}");
    }
}

#[test]
fn a_gibibyte_of_untouched_bss_is_neither_copied_nor_read() {
    Built::c(&["statics.c", "-DLARGE"]).passes(2, &["plain"]);
}

#[test]
fn pes_that_run_different_executables_share_the_heap_but_not_statics() {
    let [first, others] = ["-O1", "-O2"].map(|level| Built::c(&["statics.c", level]));
    first.passes(1, &["strangers", ":", "-np", "2", others.as_str(), "strangers"]);
}
