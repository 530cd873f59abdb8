//! The library starts and ends cleanly, in every order that programs use.

use std::process::Command;

use crate::harness::{Built, LIBRARIES, STRICT, ending, quick_routes, repository, routes, succeed};

fn programs() -> [Built; 2] {
    LIBRARIES.map(|library| Built::c(&[&["lifecycle.c"], library].concat()))
}

#[test]
fn init_and_finalize_repeat_and_nest() {
    programs().iter().for_each(|program| program.passes_on_every_route(3, &["repeat"]));
}

#[test]
fn returning_from_main_exits_cleanly_200_times() {
    for program in programs() {
        (0..100).for_each(|_| _ = program.passes(2, &["once"]));
    }
}

#[test]
fn without_a_launcher_a_program_is_one_pe() {
    for program in programs() {
        succeed(Command::new("timeout").arg("60").arg(&program.path).arg("repeat").env_clear());
    }
}

#[test]
fn releasing_after_finalize_does_nothing() {
    programs().iter().for_each(|program| program.passes_on_every_route(2, &["release_late"]));
}

#[test]
fn exit_finalizes_after_the_programs_own_handlers() {
    programs().iter().for_each(|program| program.passes_on_every_route(3, &["never_finalize"]));
}

#[test]
fn after_main_calls_pthread_exit_a_pe_ends_with_its_last_thread() {
    for program in programs() {
        for (route, case) in
            quick_routes(2).flat_map(|route| [(route.clone(), "pthread_exit"), (route, "pthread_exit_finalized")])
        {
            assert_eq!(succeed(program.job(2, &route).arg(case)), "last thread\n".repeat(2));
        }
    }
}

#[test]
fn a_closed_standard_stream_never_becomes_shared_memory() {
    for program in programs() {
        succeed(
            Command::new("timeout").args(["60", "sh", "-c", "exec \"$0\" closed_streams <&- >&-"]).arg(&program.path),
        );
    }
}

#[test]
fn global_exit_ends_every_pe_with_its_status_after_the_callers_handlers_and_flushes_their_output() {
    let program = Built::c(&["lifecycle.c"]);
    for route in routes(4) {
        let job = ending(program.job(4, &route).arg("global_exit"));
        let mut lines: Vec<_> = job.stdout.lines().collect();
        lines.sort_unstable();
        assert_eq!(job.status, Some(7), "{job:?}");
        assert_eq!(lines[0], "exit handler");
        assert_eq!(lines[1..], [0, 1, 2, 3].map(|pe| format!("unflushed by PE {pe}")));
    }
}

#[test]
fn two_shared_libraries_share_one_runtime() {
    let plugins = [(); 2].map(|()| Built::c(&["plugin.c", "-shared", "-fPIC"]));
    let source = repository().join("capi/tests/c/plugin.c");
    let host = Built::by(Command::new("cc").args(STRICT).arg(source).args(["-DHOST", "-pthread", "-ldl"]));
    host.passes_on_every_route(2, &[plugins[0].as_str(), plugins[1].as_str()]);
}
