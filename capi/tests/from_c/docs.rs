//! The code in the README and the manual compiles, its C programs run, and its links lead somewhere.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::harness::{Built, installed, repository, scratch, tree};

fn pages() -> impl Iterator<Item = (PathBuf, String)> {
    let manual = fs::read_dir(repository().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let paths = manual.chain([repository().join("README.md")]).filter(|path| path.extension() == Some("md".as_ref()));
    paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
}

/// Calls `check` with each block in `language` and a file that holds it, named after its page, on the same lines.
fn for_each_block(language: &str, complete: impl Fn(&str) -> String, check: impl Fn(&str, &str)) {
    let (directory, opening, mut count) = (scratch(), format!("\n```{language}\n"), 0);
    for (page, text) in pages() {
        for (at, _) in text.match_indices(&opening) {
            let (before, rest) = text.split_at(at + opening.len());
            let code = rest.split("```").next().unwrap();
            let file = directory.path().join(page.file_name().unwrap());
            fs::write(&file, "\n".repeat(before.lines().count()) + &complete(code)).unwrap();
            check(code, file.to_str().unwrap());
            count += 1;
        }
    }
    assert!(count > 0, "no block is in {language}");
}

#[test]
fn the_rust_compiles() {
    let output = tree().parent().unwrap();
    let in_function = |code: &str| match code.contains("fn ") {
        true => code.to_owned(),
        false => format!("fn main() -> oxshmem::Result<()> {{ {code} Ok(()) }}"),
    };
    for_each_block("rust", in_function, |_, file| {
        let mut rustc = Command::new("rustc");
        rustc.args([file, "--edition=2024", "--crate-name=page", "--test", "--emit=metadata", "-Dwarnings"]);
        rustc.arg(format!("--extern=oxshmem={}/liboxshmem.rlib", output.display()));
        Built::by(rustc.arg("-L").arg(output.join("deps")));
    });
}

#[test]
fn the_c_compiles_and_its_programs_run() {
    for_each_block("c", str::to_owned, |code, file| match code.contains("int main(") {
        true => Built::c(&["-xc", file]).passes_on_quick_routes(3, &[]),
        false => drop(Built::c(&["-xc", "-c", file])),
    });
}

#[test]
fn the_cuda_compiles() {
    let nvcc = std::env::var("NVCC").unwrap_or("nvcc".into());
    let Some(nvcc) = installed(&[&nvcc], "the manual's kernels", "nvcc, in PATH or NVCC") else { return };
    for_each_block("cuda", str::to_owned, |_, file| {
        let flags = ["-x", "cu", "-std=c++17", "-arch=compute_90", "-Werror=all-warnings", "-c", file, "-I"];
        Built::by(Command::new(nvcc).args(flags).arg(tree().join("include")));
    });
}

#[test]
fn links_lead_to_files_and_headings() {
    let anchor = |line: &str| {
        let heading = line.strip_prefix('#')?.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        Some(heading.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), ""))
    };
    for (page, text) in pages() {
        for link in text.split("](").skip(1).filter_map(|rest| rest.split(')').next()).filter(|it| !it.contains("://"))
        {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading =
                || fs::read_to_string(&target).unwrap().lines().filter_map(anchor).any(|it| it == heading);
            assert!(target.exists() && (heading.is_empty() || has_heading()), "{}: {link}", page.display());
        }
    }
}
