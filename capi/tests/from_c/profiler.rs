//! A profiler sees each of the program's calls once, inlined or not, and none of the library's own.

use std::process::Command;

use crate::harness::{Built, LIBRARIES, STATIC, compilers, succeed};

const SEEN: &str = "puts: 4, signals: 1, quiets: 1\n";
const EXECUTABLES: [&[&str]; 2] = [&["-fPIE", "-pie"], &["-fno-pie", "-no-pie"]];

#[test]
fn a_profiler_in_the_program_overrides_both_libraries_from_each_language() {
    let program = Built::c(&["-c", "profiled.c"]);
    for (compiler, _) in compilers() {
        let profiler = Built::by(compiler().args(["-c", "profiler.c"]));
        for library in LIBRARIES {
            let linked = Built::c(&[&[program.as_str(), profiler.as_str()], library].concat());
            assert_eq!(linked.passes(2, &[]), SEEN.repeat(2));
        }
    }
}

#[test]
fn a_profiler_in_an_archive_overrides_the_static_library() {
    let profiler = Built::c(&["-c", "profiler.c"]);
    let archive = format!("{}.a", profiler.as_str());
    succeed(Command::new("ar").args(["rcs", &archive, profiler.as_str()]));
    assert_eq!(Built::c(&["profiled.c", &archive, STATIC]).passes(2, &[]), SEEN.repeat(2));
}

#[test]
fn a_profiler_in_a_shared_library_needs_no_rebuild() {
    let profiler = Built::c(&["profiler.c", "-shared", "-fPIC"]);
    for kind in EXECUTABLES {
        let program = Built::c(&[&["profiled.c"], kind].concat());
        let preloaded = succeed(&mut program.job(2, &["-x", &format!("LD_PRELOAD={}", profiler.as_str())]));
        assert_eq!(preloaded, SEEN.repeat(2));
        let linked = Built::c(&[&["profiled.c", profiler.as_str()], kind].concat());
        assert_eq!(linked.passes(2, &[]), SEEN.repeat(2));
    }
}

#[test]
fn without_a_profiler_the_fast_path_is_open() {
    for (kind, library) in EXECUTABLES.into_iter().flat_map(|kind| LIBRARIES.map(|library| (kind, library))) {
        assert_eq!(Built::c(&[&["profiled.c"], kind, library].concat()).passes(2, &[]), "inlined\n".repeat(2));
    }
}
