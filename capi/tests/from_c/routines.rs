//! Every routine is declared, exported and right, from each language and compiler.

use std::collections::BTreeSet;
use std::process::Command;

use crate::harness::{Built, CLANG_CXX, STATIC, STRICT, compilers, ending, installed, succeed, tool, tree};

const PES: usize = 5;

/// The test of every routine. `calls` compiles the generated calls, and `flags` are for the checks and the link.
fn every_routine(calls: &mut Command, flags: &[&str]) -> Built {
    let generated = concat!("-I", env!("OUT_DIR"));
    let calls = Built::by(calls.args(STRICT).args([generated, "-c", "every/calls.c"]));
    let checks = ["main", "transfers", "waits", "collectives", "rest"].map(|name| format!("every/{name}.c"));
    Built::by(tool("oshcc").args(STRICT).arg(generated).args(flags).args(checks).arg(&calls.path))
}

/// The names that `nm` lists, each with its letter.
fn symbols(nm: &mut Command) -> BTreeSet<(String, String)> {
    let symbol = |line: &str| Some((line.split(' ').next()?.to_owned(), line.split(' ').nth(1)?.to_owned()));
    succeed(nm.arg("--portability")).lines().filter_map(symbol).collect()
}

/// The routines that the shared library exports, bar the `shmemx_` ones.
fn exported() -> BTreeSet<String> {
    let mut all = symbols(Command::new("nm").args(["-D", "--defined-only"]).arg(tree().join("lib/liboxshmem.so")));
    assert!(all.remove(&("oxshmem_ctx_default".into(), "B".into())));
    let (weak, strong): (BTreeSet<_>, BTreeSet<_>) = all.into_iter().partition(|(_, letter)| letter == "W");
    assert_eq!(strong, weak.iter().map(|(name, _)| (format!("p{name}"), "T".to_owned())).collect());
    weak.into_iter().map(|(name, _)| name).filter(|name| !name.starts_with("shmemx_")).collect()
}

#[test]
fn the_header_declares_what_is_exported_and_the_standards_1788_routines_are_there() {
    let text = succeed(tool("oshcc").args(["-std=c99", "-E", "-P", "-include", "shmem.h", "-xc", "/dev/null"]));
    let name = |line: &str| Some(line.strip_suffix(");")?.rsplit_once('(')?.0.rsplit([' ', '*']).next()?.to_owned());
    let declared: BTreeSet<_> = text.lines().filter_map(name).collect();
    assert_eq!(declared, exported());
    let extensions =
        std::fs::read_to_string(tree().join("include/shmem.h")).unwrap().matches("/* extension */").count();
    assert_eq!(declared.len() - extensions, 1788);
}

#[test]
fn every_exported_routine_gives_the_right_result() {
    let program = every_routine(tool("oshcc").arg("-std=c99"), &["-std=c99"]);
    program.passes_on_every_route(PES, &[]);

    let called = symbols(Command::new("nm").arg("-u").arg(&program.path)).into_iter().map(|(name, _)| name).collect();
    let untested: Vec<_> = exported().difference(&called).cloned().collect();
    assert_eq!(untested, ["shmem_global_exit"], "it alone has a test of its own");
}

#[test]
fn every_inlined_routine_gives_the_right_result_with_the_static_library() {
    every_routine(tool("oshcc").args(["-std=c99", "-O1"]), &["-O2", STATIC]).passes_on_quick_routes(PES, &[]);
}

#[test]
fn every_c11_generic_form_chooses_the_right_routine() {
    every_routine(tool("oshcc").args(["-std=c11", "-DGENERIC"]), &["-std=c11"]).passes(PES, &[]);
}

#[test]
fn every_cxx_overload_chooses_the_right_routine() {
    if installed(&["c++"], "the C++ overloads", "g++").is_some() {
        every_routine(tool("oshc++").args(["-xc++", "-std=c++11", "-DGENERIC"]), &[]).passes(PES, &[]);
    }
}

#[test]
fn every_routine_that_clang_inlines_gives_the_right_result() {
    if let Some(clang) = installed(CLANG_CXX, "the headers under clang", "clang") {
        let mut calls = tool("oshc++");
        every_routine(calls.env("SHMEM_CXX", clang).args(["-xc++", "-O1", "-DGENERIC"]), &[]).passes(PES, &[]);
    }
}

#[test]
fn the_headers_are_clean_in_every_language_and_the_fast_path_is_inlined() {
    for (compiler, standards) in compilers() {
        for standard in standards {
            // Freestanding, the compiler leaves out its own system header that has a warning.
            let flags =
                [standard, "-ffreestanding", "-Wsystem-headers", "-Wshadow", "-Wundef", "-S", "-o-", "headers.c"];
            let assembly = succeed(compiler().args(flags));
            assert!(assembly.contains("oxshmem_ctx_default"), "{:?} {standard} inlined nothing", compiler());
        }
    }
}

#[test]
fn a_generic_form_refuses_a_type_that_has_no_routine() {
    for (compiler, _) in compilers() {
        let refusal = ending(compiler().args(["-DWRONG_TYPE", "-fsyntax-only", "headers.c"]));
        assert!(refusal.status != Some(0) && refusal.stderr.contains("shmem_atomic_add"), "{refusal:?}");
    }
}
