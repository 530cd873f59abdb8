//! The lines that `OXSHMEM_TRACE` prints, and its categories.

use std::fmt::{self, Display};
use std::io::{self, IsTerminal};
use std::str::FromStr;
use std::sync::RwLock;
use std::time::Duration;
use std::{env, ops};

use nix::errno::Errno;

use super::{Event, Kind, now, thread};

/// Which lines to print.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Categories(u8);

const API: Categories = Categories(1);
const SIGNAL: Categories = Categories(2);
const SYNC: Categories = Categories(4);
const COPY: Categories = Categories(8);
const MEM: Categories = Categories(16);

/// Each with its names and its colour. A line that belongs to two that are on is labelled with the first.
const TABLE: [(Categories, &[&str], u8); 5] = [
    (API, &["api", "call", "calls"], 34),
    (SIGNAL, &["signal", "signals"], 35),
    (SYNC, &["sync", "synchronization", "synchronisation"], 33),
    (COPY, &["copy", "copies", "rma"], 36),
    (MEM, &["mem", "memory"], 32),
];

impl Categories {
    /// Set by a launcher whose own standard error is a terminal, where that of its PEs is a pipe.
    pub const TERMINAL_VARIABLE: &str = "OXSHMEM_LAUNCH_TERMINAL";

    /// Whether nothing is printed.
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    fn of(kind: Kind) -> Self {
        match kind {
            Kind::Put | Kind::Get | Kind::Atomic => COPY,
            Kind::PutSignal => SIGNAL | COPY,
            Kind::Signal => SIGNAL,
            Kind::Wait => SIGNAL | SYNC,
            Kind::Lock | Kind::Order | Kind::Barrier | Kind::Setup | Kind::Init => SYNC,
            Kind::Collective => SYNC | COPY,
            Kind::Memory => MEM,
        }
    }
}

impl ops::BitOr for Categories {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// Names in any case, with commas or the like between them. A name after `-` or `^` is left out.
impl FromStr for Categories {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let all = TABLE.iter().fold(0, |all, (category, ..)| all | category.0);
        let text = text.to_lowercase();
        let words = text.split(|c: char| c.is_whitespace() || ",;:+|".contains(c)).filter(|word| !word.is_empty());
        let (mut wanted, mut unwanted) = (None, None);
        for word in words {
            let name = word.trim_start_matches(['-', '^']);
            let bits = match name {
                "all" | "*" | "1" | "true" | "yes" | "on" => all,
                "none" | "0" | "false" | "no" | "off" => 0,
                _ => match TABLE.iter().find(|(_, names, _)| names.contains(&name)) {
                    Some((category, ..)) => category.0,
                    None => return Err("use all, or some of api, sync, mem, copy and signal with commas between them"),
                },
            };
            *(if name == word { &mut wanted } else { &mut unwanted }).get_or_insert(0) |= bits;
        }
        Ok(Self(wanted.or(unwanted.map(|_| all)).unwrap_or(0) & !unwanted.unwrap_or(0)))
    }
}

#[derive(Clone, Copy)]
struct Log {
    me: usize,
    categories: Categories,
    coloured: bool,
    origin: u64,
}

static LOG: RwLock<Log> = RwLock::new(Log { me: 0, categories: Categories(0), coloured: false, origin: 0 });

pub(super) fn start(me: usize, categories: Categories) {
    let coloured = !categories.is_empty() && wants_colour();
    *LOG.write().unwrap() = Log { me, categories, coloured, origin: now() };
}

fn wants_colour() -> bool {
    let is_pipe = || nix::sys::stat::fstat(io::stderr()).is_ok_and(|stat| stat.st_mode & libc::S_IFMT == libc::S_IFIFO);
    let terminal = io::stderr().is_terminal() || (env::var_os(Categories::TERMINAL_VARIABLE).is_some() && is_pipe());
    let refused = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    terminal && !refused && env::var_os("TERM").is_none_or(|kind| kind != "dumb")
}

/// A call is printed as it starts, so that one that crashes or hangs is the last line.
pub(super) fn call(name: &str, arguments: &dyn Display) {
    print(API, name, format_args!("({arguments})"));
}

pub(super) fn outcome(event: &Event, nanoseconds: u64) {
    let categories = Categories::of(event.kind);
    if LOG.read().unwrap().categories.0 & categories.0 != 0 {
        let (facts, time) = (event.to_string(), Duration::from_nanos(nanoseconds));
        let comma = if facts.is_empty() { "" } else { ", " };
        let decimals = usize::from(nanoseconds >= 1000);
        print(categories, event.name, format_args!(": {facts}{comma}took {time:.decimals$?}"));
    }
}

fn print(categories: Categories, name: &str, rest: fmt::Arguments) {
    let Log { me, categories: wanted, coloured, origin } = *LOG.read().unwrap();
    let Some((_, names, colour)) = TABLE.iter().find(|(one, ..)| one.0 & categories.0 & wanted.0 != 0) else { return };
    let (label, seconds) = (names[0], now().saturating_sub(origin) as f64 / 1e9);
    let head = match thread() {
        0 => format!("oxshmem: PE {me}: {seconds:.6}"),
        thread => format!("oxshmem: PE {me}, thread {thread}: {seconds:.6}"),
    };
    let line = match coloured {
        true => format!("\x1b[2m{head}\x1b[0m \x1b[{colour}m{label:<6} \x1b[1m{name}\x1b[0m{rest}\n"),
        false => format!("{head} {label:<6} {name}{rest}\n"),
    };
    // One write, so that lines do not mix; and not through Rust's `stderr`, which panics if nobody reads.
    while nix::unistd::write(io::stderr(), line.as_bytes()) == Err(Errno::EINTR) {}
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn categories_are_read_as_people_write_them() {
        let (all, none) = (API | SYNC | MEM | COPY | SIGNAL, Categories::default());
        for (text, expected) in [
            ("api,sync,mem,copy,signal", all),
            ("API, Memory", API | MEM),
            ("copy signals", COPY | SIGNAL),
            ("sync:mem,", SYNC | MEM),
            ("1", all),
            ("all,-api,-copy", SYNC | MEM | SIGNAL),
            ("^api", SYNC | MEM | COPY | SIGNAL),
            ("off", none),
            ("", none),
        ] {
            assert_eq!(text.parse(), Ok(expected), "{text:?}");
        }
        assert!(["snyc", "api,net", "-", "2"].iter().all(|text| text.parse::<Categories>().is_err()));
    }
}
