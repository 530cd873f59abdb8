//! `make install` gives a tree that works after it is moved, through each way of finding it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::harness::{ending, installed, make, repository, scratch, succeed, tool, tree};

/// Installs under `directory`, and moves the tree to a directory of this name there.
fn install(directory: &Path, name: &str) -> PathBuf {
    tree();
    let staging = directory.join("it's \"staged\"");
    succeed(make().args(["install", "PREFIX=/opt/oxshmem"]).env("DESTDIR", &staging));
    fs::rename(staging.join("opt/oxshmem"), directory.join(name)).unwrap();
    directory.join(name)
}

fn example() -> PathBuf {
    repository().join("examples/bucket_sort.c")
}

/// Runs the example, and checks that it was linked with the shared library in `prefix`, or with none.
fn run(prefix: &Path, program: &Path, shared: bool) {
    let mut oshrun = Command::new(prefix.join("bin/oshrun"));
    let output = succeed(oshrun.env_clear().args(["--timeout", "60", "-np", "2"]).arg(program).arg("1000"));
    assert!(output.contains("sorted 2000 keys on 2 PEs"), "{output}");
    let libraries = succeed(Command::new("ldd").arg(program).env_remove("LD_LIBRARY_PATH"));
    let library = libraries.lines().find(|line| line.contains("liboxshmem"));
    assert_eq!(library.map(|line| line.contains(prefix.to_str().unwrap())), shared.then_some(true), "{libraries}");
}

#[test]
fn oshcc_works_from_a_moved_tree_with_an_awkward_name() {
    let directory = scratch();
    let (prefix, program) = (install(directory.path(), "it's moved, twice"), directory.path().join("sort"));
    let oshcc = || Command::new(prefix.join("bin/oshcc"));
    succeed(oshcc().arg(example()).arg("-o").arg(&program));
    run(&prefix, &program, true);

    fs::remove_file(&program).unwrap();
    let shown = succeed(oshcc().args(["--showme", "-static-liboxshmem"]).arg(example()).arg("-o").arg(&program));
    assert!(!program.exists());
    succeed(Command::new("sh").args(["-c", &shown]));
    run(&prefix, &program, false);

    succeed(make().arg("uninstall").env("PREFIX", &prefix));
    assert_eq!(succeed(Command::new("find").arg(&prefix).args(["!", "-type", "d"])), "");
}

#[test]
fn pkg_config_finds_a_moved_tree() {
    let Some(pkg_config) = installed(&["pkg-config"], "oxshmem.pc", "pkg-config") else { return };
    let directory = scratch();
    let (prefix, program) = (install(directory.path(), "moved"), directory.path().join("sort"));
    let mut query = Command::new(pkg_config);
    let flags =
        succeed(query.env("PKG_CONFIG_PATH", prefix.join("lib/pkgconfig")).args(["--cflags", "--libs", "oxshmem"]));
    // The flags are quoted for a shell.
    succeed(Command::new("sh").args(["-c", &format!("cc \"$0\" -o \"$1\" {flags}")]).arg(example()).arg(&program));
    run(&prefix, &program, true);
}

#[test]
fn cmake_finds_both_libraries_in_a_moved_tree() {
    let Some(cmake) = installed(&["cmake"], "find_package(oxshmem)", "cmake") else { return };
    let directory = scratch();
    let (prefix, build) = (install(directory.path(), "moved here"), directory.path().join("build"));
    let mut configure = Command::new(cmake);
    succeed(
        configure
            .env("CMAKE_PREFIX_PATH", &prefix)
            .arg("-S")
            .arg(repository().join("capi/tests/c"))
            .arg("-B")
            .arg(&build),
    );
    succeed(Command::new(cmake).arg("--build").arg(&build));
    run(&prefix, &build.join("shared"), true);
    run(&prefix, &build.join("static"), false);
}

#[test]
fn oshcc_adds_link_flags_only_to_link() {
    let shown = |arguments: &[&str]| succeed(tool("oshcc").env("SHMEM_CC", "ccache gcc").args(arguments));
    assert!(shown(&["--showme"]).starts_with("ccache gcc -I"));
    for links in [&["--showme"][..], &["-show", "a.o"], &["--showme:link"]] {
        assert!(shown(links).contains("-loxshmem"), "{links:?}");
    }
    for does_not in [
        &["--showme", "-c", "a.c"][..],
        &["-showme", "-v"],
        &["-show", "-r", "a.o"],
        &["-show", "-x", "c-header", "a.h"],
        &["--showme:compile"],
    ] {
        assert!(!shown(does_not).contains("-loxshmem"), "{does_not:?}");
    }
}

#[test]
fn oshcc_says_what_is_missing() {
    let no_compiler = ending(tool("oshcc").env("SHMEM_CC", "no-such-compiler").arg("a.c"));
    assert!(no_compiler.status == Some(1) && no_compiler.stderr.contains("cannot run no-such-compiler"));

    let directory = scratch();
    let alone = directory.path().join("oshcc");
    fs::hard_link(tree().join("bin/oxshmem"), &alone).unwrap();
    let no_library = ending(Command::new(alone).arg("a.c"));
    assert!(no_library.status == Some(1) && no_library.stderr.contains("make install"), "{no_library:?}");
}
