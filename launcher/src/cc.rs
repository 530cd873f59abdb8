//! `oshcc` and `oshc++`: run the system's compiler with the flags for the oxshmem that is installed beside them.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

struct Language {
    command: &'static str,
    compiler: &'static str,
    /// Variables that name another compiler: Sandia OpenSHMEM's and Open MPI's. Not `CC`, which `make CC=oshcc` sets
    /// to this very command.
    variables: [&'static str; 2],
}

const C: Language = Language { command: "oshcc", compiler: "cc", variables: ["SHMEM_CC", "OSHMEM_CC"] };
const CXX: Language = Language { command: "oshc++", compiler: "c++", variables: ["SHMEM_CXX", "OSHMEM_CXX"] };

const STATIC_FLAG: &str = "-static-liboxshmem";

pub fn c(arguments: Vec<OsString>) -> ExitCode {
    C.main(arguments)
}

pub fn cxx(arguments: Vec<OsString>) -> ExitCode {
    CXX.main(arguments)
}

impl Language {
    fn main(&self, arguments: Vec<OsString>) -> ExitCode {
        match self.run(arguments) {
            Ok(text) => {
                println!("{text}");
                ExitCode::SUCCESS
            }
            Err(why) => {
                eprintln!("{}: {why}", self.command);
                ExitCode::FAILURE
            }
        }
    }

    /// Becomes the compiler, or returns what to print instead.
    fn run(&self, mut arguments: Vec<OsString>) -> Result<String, String> {
        if arguments == ["--help"] {
            return Ok(self.help());
        }
        let prefix = prefix()?;
        let question = arguments.iter().find_map(|argument| showme(argument)).map(str::to_owned);
        let link = link_flags(&prefix, &arguments);
        arguments.retain(|argument| argument != STATIC_FLAG && showme(argument).is_none());

        let compiler = self.compiler();
        let compile = vec![joined("-I", &prefix.join("include")), "-pthread".into()];
        let links = will_link(&arguments) || (question.is_some() && arguments.is_empty());
        let line = [&compiler[..], &compile, &arguments, if links { &link } else { &[] }].concat();
        let shown = match question.as_deref() {
            None => {
                let error = Command::new(&line[0]).args(&line[1..]).exec();
                return Err(format!(
                    "cannot run {}: {error}. Set {} to a compiler.",
                    line[0].display(),
                    self.variables[0]
                ));
            }
            Some("") => line,
            Some("command") => compiler,
            Some("compile") => compile,
            Some("link") => link,
            Some("incdirs") => vec![prefix.join("include").into()],
            Some("libdirs") => vec![prefix.join("lib").into()],
            Some("libs") => vec!["oxshmem".into()],
            Some("version") => return Ok(format!("{}: oxshmem {}", self.command, env!("CARGO_PKG_VERSION"))),
            Some(other) => return Err(format!("--showme:{other} is not known. See {} --help.", self.command)),
        };
        Ok(shown.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" "))
    }

    /// The value may have several words, as in `ccache gcc`, unless it is the path of a file.
    fn compiler(&self) -> Vec<OsString> {
        let mut values = self.variables.iter().filter_map(|name| std::env::var(name).ok());
        match values.find(|value| !value.trim().is_empty()) {
            Some(path) if Path::new(&path).is_file() => vec![path.into()],
            Some(words) => words.split_whitespace().map(OsString::from).collect(),
            None => vec![self.compiler.into()],
        }
    }

    fn help(&self) -> String {
        let Self { command, compiler, variables: [variable, _] } = self;
        format!(
            "Compile and link an OpenSHMEM program

Usage: {command} [OPTIONS] [ARGUMENTS OF THE COMPILER]

Options:
  {STATIC_FLAG}  Link oxshmem into the program
  --showme            Print the command instead of running it
  --showme:PART       Print one part: compile, link, command, incdirs, libdirs, libs or version

The compiler is {compiler}, or what {variable} names."
        )
    }
}

/// The installed tree is wherever this binary is now, so that the tree can be moved.
pub fn prefix() -> Result<PathBuf, String> {
    let binary = std::env::current_exe().map_err(|error| format!("cannot find its own path: {error}."))?;
    let prefix = binary.ancestors().nth(2).unwrap_or(&binary);
    let header = prefix.join("include/oxshmem/base.h");
    if !header.exists() {
        let prefix = prefix.display();
        return Err(format!("the C library is not installed in {prefix}. Install it with `make install PREFIX=DIR`."));
    }
    Ok(prefix.to_owned())
}

/// What follows the colon, if this is `--showme` in one of the spellings that build systems try.
fn showme(argument: &OsStr) -> Option<&str> {
    let argument = argument.to_str()?;
    let (flag, part) = argument.split_once(':').unwrap_or((argument, ""));
    ["--showme", "-showme", "--show", "-show"].contains(&flag).then_some(part)
}

/// With link flags, clang warns when it only compiles, and `cc -v` would try to link a program. A partial link
/// would take in a copy of the static library.
fn will_link(arguments: &[OsString]) -> bool {
    let stops_early = |argument: &OsString| {
        ["-c", "-S", "-E", "-M", "-MM", "-fsyntax-only", "-r", "c-header", "c++-header"]
            .iter()
            .any(|flag| argument == flag)
    };
    let is_input = |argument: &OsString| !matches!(argument.as_encoded_bytes(), [b'-', flag, ..] if *flag != b'l');
    arguments.iter().any(is_input) && !arguments.iter().any(stops_early)
}

fn link_flags(prefix: &Path, arguments: &[OsString]) -> Vec<OsString> {
    let lib = prefix.join("lib");
    let words = |words: &[&str]| words.iter().map(OsString::from).collect::<Vec<_>>();
    if arguments.iter().any(|argument| [STATIC_FLAG, "-static", "-static-pie"].iter().any(|flag| argument == flag)) {
        // The archive holds all of Rust's libraries, parts of which a static C library cannot satisfy.
        return [vec![joined("-L", &lib)], words(&["-Wl,--gc-sections", "-l:liboxshmem.a", "-pthread", "-ldl", "-lm"])]
            .concat();
    }
    // `-Wl,` is what other compilers' wrappers understand, but it splits a path at its commas.
    let run_path = match lib.to_string_lossy().contains(',') {
        false => vec![joined("-Wl,-rpath,", &lib)],
        true => vec!["-Xlinker".into(), joined("-rpath=", &lib)],
    };
    [vec![joined("-L", &lib)], run_path, words(&["-loxshmem", "-lm"])].concat()
}

fn joined(flag: &str, path: &Path) -> OsString {
    [OsStr::new(flag), path.as_os_str()].into_iter().collect()
}

/// As a shell would need it.
fn quoted(word: &OsStr) -> String {
    let word = word.to_string_lossy();
    let plain = !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./,:=+@%".contains(c));
    if plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}
