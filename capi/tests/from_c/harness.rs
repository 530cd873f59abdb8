//! Makes the installed tree, and builds and runs programs with it.

use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use tempfile::TempDir;

pub const STRICT: [&str; 4] = ["-Wall", "-Wextra", "-pedantic", "-Werror"];
pub const STATIC: &str = "-static-liboxshmem";
/// The two ways to link the library.
pub const LIBRARIES: [&[&str]; 2] = [&[], &[STATIC]];

pub const CLANG: &[&str] = &["clang", "clang-19"];
pub const CLANG_CXX: &[&str] = &["clang++", "clang++-19"];

#[path = "../../../tests/common/routes.rs"]
mod routes;

/// The arguments of `oshrun` that choose each route for a job of `n_pes` PEs.
pub fn routes(n_pes: usize) -> impl Iterator<Item = Vec<String>> {
    routes::routes(n_pes).into_iter().map(|route| {
        let variables = route.env.iter().flat_map(|(name, value)| ["-x".into(), format!("{name}={value}")]);
        variables.chain([format!("--nodes={}", route.nodes)]).collect()
    })
}

/// The first of them, which leave out libfabric: it is slow to start, and some tests start many jobs.
pub fn quick_routes(n_pes: usize) -> impl Iterator<Item = Vec<String>> {
    routes(n_pes).take(3)
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// `make`, for the profile and the target directory that this test was built with.
pub fn make() -> Command {
    let mut make = Command::new("make");
    // In a cross build, the scratch directory is one level further down.
    let depth = 1 + usize::from(std::env::var_os("CARGO_BUILD_TARGET").is_some());
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).ancestors().nth(depth).unwrap();
    make.current_dir(repository()).env_remove("MAKEFLAGS").env("CARGO", env!("CARGO"));
    make.env("CARGO_TARGET_DIR", target.strip_prefix(repository()).unwrap_or(target));
    make.arg(if cfg!(debug_assertions) { "PROFILE=dev" } else { "PROFILE=release" });
    make
}

/// The tree that `make install` copies.
pub fn tree() -> &'static Path {
    static TREE: LazyLock<PathBuf> = LazyLock::new(|| {
        // Some test runners start a process for each test.
        let scratch = Path::new(env!("CARGO_TARGET_TMPDIR"));
        let lock = File::create(scratch.join("tree.lock")).unwrap();
        lock.lock().unwrap();
        succeed(&mut make());
        scratch.with_file_name(if cfg!(debug_assertions) { "debug" } else { "release" }).join("tree")
    });
    &TREE
}

/// One of the tree's commands, to be run in `tests/c`, with none of cargo's help in finding libraries.
pub fn tool(name: &str) -> Command {
    let mut command = Command::new(tree().join("bin").join(name));
    command.current_dir(repository().join("capi/tests/c")).env_remove("LD_LIBRARY_PATH");
    command
}

/// The first of `names` that is installed. If none is, the test of `what` is skipped.
pub fn installed<'a>(names: &[&'a str], what: &str, package: &str) -> Option<&'a str> {
    // Under qemu-user, a program that is missing seems to start, and ends with status 127.
    let starts =
        |name: &&str| Command::new(name).arg("--version").output().is_ok_and(|it| it.status.code() != Some(127));
    let found = names.iter().copied().find(starts);
    if found.is_none() {
        oxshmem::testing::skip(what, package);
    }
    found
}

/// `oshcc` or `oshc++` over each compiler that is installed, with the flags of each language that it should take.
pub fn compilers() -> Vec<(impl Fn() -> Command, &'static [&'static str])> {
    const C: &[&str] = &["-std=c11", "-std=c99", "-std=gnu17", "-std=c2x"];
    const CXX: &[&str] = &["-std=c++11", "-std=c++14", "-std=c++17", "-std=c++20"];
    let all = [(&["cc"][..], "gcc", C), (CLANG, "clang", C), (&["c++"], "g++", CXX), (CLANG_CXX, "clang", CXX)];
    let wrapped = |(names, package, standards): (&[&'static str], _, &'static [&'static str])| {
        let compiler = installed(names, "the headers under each compiler", package)?;
        let command = move || {
            let mut command = tool(if standards == C { "oshcc" } else { "oshc++" });
            command.env("SHMEM_CC", compiler).env("SHMEM_CXX", compiler).args(STRICT);
            command.args(["-O2", standards[0], if standards == C { "-xc" } else { "-xc++" }]);
            command
        };
        Some((command, standards))
    };
    all.into_iter().filter_map(wrapped).collect()
}

/// How a command ended.
#[derive(Debug)]
pub struct Ending {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    pub took: Duration,
}

pub fn ending(command: &mut Command) -> Ending {
    let start = Instant::now();
    let output = command.stdin(Stdio::null()).output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Ending { status: output.status.code(), stdout, stderr, took: start.elapsed() }
}

/// Runs a command that must succeed, and returns what it printed.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let Ending { status, stdout, stderr, .. } = ending(command);
    assert_eq!(status, Some(0), "{command:?}\n{stdout}{stderr}");
    stdout
}

/// A file that the compiler made, which is removed with this.
pub struct Built {
    pub path: PathBuf,
    _directory: TempDir,
}

impl Built {
    /// Compiles with `oshcc`, with warnings as errors, and optimized so that routines are inlined.
    #[track_caller]
    pub fn c(arguments: &[&str]) -> Self {
        Self::by(tool("oshcc").args(STRICT).arg("-O2").args(arguments))
    }

    #[track_caller]
    pub fn by(compiler: &mut Command) -> Self {
        let directory = scratch();
        let path = directory.path().join("built");
        succeed(compiler.arg("-o").arg(&path));
        Self { path, _directory: directory }
    }

    pub fn as_str(&self) -> &str {
        self.path.to_str().unwrap()
    }

    /// A job of this program, to which the program's arguments can be added.
    pub fn job(&self, n_pes: usize, options: &[impl AsRef<OsStr>]) -> Command {
        let mut oshrun = tool("oshrun");
        oshrun.args(["--timeout", "120", "--bind-to", "none", "-np", &n_pes.to_string()]).args(options).arg(&self.path);
        oshrun
    }

    #[track_caller]
    pub fn passes(&self, n_pes: usize, arguments: &[&str]) -> String {
        succeed(self.job(n_pes, &[""; 0]).args(arguments))
    }

    #[track_caller]
    pub fn passes_on_every_route(&self, n_pes: usize, arguments: &[&str]) {
        self.passes_on(routes(n_pes), n_pes, arguments);
    }

    #[track_caller]
    pub fn passes_on_quick_routes(&self, n_pes: usize, arguments: &[&str]) {
        self.passes_on(quick_routes(n_pes), n_pes, arguments);
    }

    #[track_caller]
    fn passes_on(&self, routes: impl Iterator<Item = Vec<String>>, n_pes: usize, arguments: &[&str]) {
        for route in routes {
            succeed(self.job(n_pes, &route).args(arguments));
        }
    }
}

/// Under `target/`, since the system's temporary directory may forbid executables.
pub fn scratch() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}
