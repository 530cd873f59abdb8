//! `oshrun --profile`: has a job recorded, and turns the record into a timeline and a page.

mod page;
mod timeline;

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};
use oxshmem::raw::trace::profile::{Record, Recording};
use oxshmem::raw::trace::{Kind, now};
use oxshmem_job::{Job, Outcome};

/// The files' name, unless another is asked for.
pub const DEFAULT_NAME: &str = "oxshmem-profile";

/// A job that is being recorded.
pub struct Profile {
    recording: Recording,
    /// For each PE, its program and arguments.
    commands: Vec<Vec<String>>,
    nodes: usize,
    page: PathBuf,
    timeline: PathBuf,
}

/// A job that has ended.
struct Run<'a> {
    profile: &'a Profile,
    outcome: &'a Outcome,
    records: Vec<Record>,
    /// When the first PE started the library, and when the last PE stopped it or the job ended.
    start: u64,
    end: u64,
}

impl Profile {
    /// Makes `job` record itself. A `name` that cannot be written is refused now, and not after the job.
    pub fn attach(job: &mut Job, name: &Path) -> Result<Self, String> {
        let [page, timeline] = ["html", "json"].map(|extension| file_name(name, extension));
        for path in [&page, &timeline] {
            check_writable(path).map_err(|cause| format!("--profile cannot write {}: {cause}", path.display()))?;
        }
        let recording = Recording::new(job.commands.len());
        let recording = recording.map_err(|cause| format!("--profile cannot make room for its record: {cause}"))?;
        let commands = job.commands.iter_mut().map(|command| {
            command.env(Recording::VARIABLE, recording.address());
            [command.get_program()].into_iter().chain(command.get_args()).map(text).collect()
        });
        Ok(Self { commands: commands.collect(), recording, nodes: job.nodes, page, timeline })
    }

    /// Writes both files, and returns what to tell the user.
    pub fn write(&self, outcome: &Outcome) -> Result<String, String> {
        let ended = now();
        let records = (0..self.commands.len()).map(|pe| self.recording.read(pe)).collect::<io::Result<Vec<_>>>();
        let records = records.map_err(|cause| format!("cannot read the profile: {cause}"))?;
        let summaries = || records.iter().map(|record| &record.summary).filter(|summary| summary.started != 0);
        let Some(start) = summaries().map(|summary| summary.started).min() else {
            return Ok("no profile was written, since no PE started an oxshmem library that can record one".into());
        };
        let end = summaries().map(|summary| if summary.finished == 0 { ended } else { summary.finished }).max();
        let run = Run { profile: self, outcome, start, end: end.unwrap_or(ended), records };
        create(&self.page, |file| page::write(&run, file))?;
        create(&self.timeline, |file| timeline::write(&run, file))?;
        let (page, timeline) = (self.page.display(), self.timeline.display());
        Ok(format!("wrote the profile {page}, and the timeline {timeline} for ui.perfetto.dev"))
    }
}

/// `name` may be a directory, and may have either file's extension already.
fn file_name(name: &Path, extension: &str) -> PathBuf {
    let is_directory = name.is_dir() || name.as_os_str().is_empty() || name.as_os_str().as_bytes().ends_with(b"/");
    let mut stem = OsString::from(match name.extension() {
        _ if is_directory => name.join(DEFAULT_NAME),
        Some(given) if given == "html" || given == "json" => name.with_extension(""),
        _ => name.into(),
    });
    stem.extend([".", extension].map(OsStr::new));
    stem.into()
}

fn check_writable(path: &Path) -> io::Result<()> {
    match File::options().write(true).open(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
            Ok(access(&Path::new(".").join(path).with_file_name("."), AccessFlags::W_OK)?)
        }
        opened => opened.map(drop),
    }
}

fn create(path: &Path, fill: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>) -> Result<(), String> {
    let written = File::create(path).map(BufWriter::new).and_then(|mut file| fill(&mut file).and(file.flush()));
    written.map_err(|cause| format!("cannot write {}: {cause}", path.display()))
}

/// A word of a command line, with `\xff` for each byte that is not UTF-8.
fn text(word: &OsStr) -> String {
    word.as_bytes().utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
}

/// The share of a PE's time to which a routine counts, as `page.js` names them.
fn activity(kind: Kind) -> &'static str {
    match kind {
        Kind::Put | Kind::Get | Kind::Atomic | Kind::PutSignal | Kind::Signal => "transfer",
        Kind::Wait | Kind::Lock => "wait",
        Kind::Order => "quiet",
        Kind::Barrier => "barrier",
        Kind::Collective => "collective",
        Kind::Memory | Kind::Setup => "setup",
        Kind::Init => "init",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_may_be_a_stem_a_file_or_a_directory() {
        for (name, page) in [
            ("run", "run.html"),
            ("run.json", "run.html"),
            ("out/run.v2", "out/run.v2.html"),
            ("out/", "out/oxshmem-profile.html"),
            ("..", "../oxshmem-profile.html"),
            ("", "oxshmem-profile.html"),
        ] {
            assert_eq!(file_name(name.as_ref(), "html"), Path::new(page));
        }
    }
}
