//! `oshrun --profile`, and the colours of a trace.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use nix::sys::signal::{Signal, raise};
use serde_json::{Value, json};

use crate::harness::{Ended, Run, oshrun, pe, script};

/// The slices that each of 8 PEs may have.
const SHARE: u64 = 25_000;
/// A round is two calls, which cannot share a slice.
const ROUNDS: u64 = 15_000;

/// The PEs' side. Each puts 100 bytes to the next, and gets 8 from PE 0.
pub fn run(name: &str) {
    let shmem = oxshmem::init().unwrap();
    let (me, data) = (shmem.my_pe(), shmem.alloc::<u8>(108).unwrap());
    for _ in 0..if name == "many" && me == 0 { ROUNDS } else { 1 } {
        shmem.put(&data[..100], &[1; 100], (me + 1) % shmem.n_pes());
        shmem.get(&mut [0; 8], &data[100..], 0);
    }
    shmem.world().broadcast(&data[..64], &data[..64], 1);
    shmem.barrier_all();
    if name == "crash" && me == 1 {
        // Long enough for the others to be in the barrier.
        std::thread::sleep(std::time::Duration::from_millis(500));
        raise(Signal::SIGKILL).unwrap();
    }
    shmem.barrier_all();
}

struct Profile {
    ended: Ended,
    page: String,
    /// Those in the page.
    figures: Value,
    events: Vec<Value>,
}

/// Runs a job in an empty directory, which must then hold the two files and no other.
fn profile(command: &mut Command) -> Profile {
    let directory = tempfile::tempdir().unwrap();
    let ended = command.current_dir(&directory).env("TMPDIR", directory.path()).run();
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 2, "{ended:#?}");
    let read = |extension| fs::read_to_string(directory.path().join("oxshmem-profile").with_extension(extension));
    let page = read("html").unwrap();
    let figures = page.split_once("id=\"figures\">").unwrap().1.split_once("</script>").unwrap().0;
    let timeline: Value = serde_json::from_str(&read("json").unwrap()).unwrap();
    let events = timeline["traceEvents"].as_array().unwrap().clone();
    Profile { ended, figures: serde_json::from_str(figures).unwrap(), page, events }
}

#[test]
fn traffic_and_sizes_are_exact_on_one_node_and_on_two() {
    for nodes in [1, 2] {
        let Profile { ended, figures, events, .. } =
            profile(oshrun(&format!("-np 3 --nodes {nodes} --profile")).args(pe("profile-few")));
        ended.expect(0, "wrote the profile oxshmem-profile.html");
        let layers = &figures["layers"];
        assert_eq!(layers[0]["matrix"]["bytes"], json!([0, 100, 0, 0, 0, 100, 100, 0, 0]));
        assert_eq!(layers[1]["matrix"]["calls"], json!([1, 0, 0, 1, 0, 0, 1, 0, 0]));
        assert_eq!(layers[3]["matrix"]["bytes"], json!([0, 0, 0, 64, 0, 64, 0, 0, 0]));
        assert_eq!([&layers[0]["sizes"]["bytes"][7], &layers[1]["sizes"]["calls"][3]], [300, 3]);
        let puts =
            events.iter().filter(|event| event["name"] == "put").map(|put| json!([put["pid"], put["args"]["pe"]]));
        assert_eq!(Value::from_iter(puts), json!([[1, 1], [2, 2], [3, 0]]));
    }
}

#[test]
fn counts_stay_exact_when_the_timeline_is_full() {
    let Profile { figures, events, .. } = profile(oshrun("-np 8 --profile").args(pe("profile-many")));
    assert_eq!(figures["layers"][0]["matrix"]["calls"][1], ROUNDS);
    assert_eq!(figures["routines"]["get"]["calls"], ROUNDS + 7);
    let slices = events.iter().filter(|event| event["ph"] == "X");
    let shown: u64 = slices.map(|slice| slice["args"]["calls"].as_u64().unwrap_or(1)).sum();
    assert!(events.len() < SHARE as usize && figures["timeline"]["shortest"] != 0 && shown < 2 * ROUNDS);
    assert_eq!(figures["timeline"]["calls"], shown);
}

#[test]
fn a_job_whose_pe_is_killed_still_has_its_profile_and_its_status() {
    let Profile { ended, figures, events, .. } = profile(oshrun("-np 2 --profile").args(pe("profile-crash")));
    ended.expect(137, "SIGKILL");
    assert_eq!(figures["layers"][0]["matrix"]["bytes"], json!([0, 100, 100, 0]));
    assert_eq!([&figures["pes"][0]["stuck"], &figures["pes"][1]["stuck"]], [&json!(["barrier"]), &json!([])]);
    assert!(figures["pes"][0]["spent"]["barrier"].as_u64() > Some(100_000_000), "{}", figures["pes"]);
    assert_eq!(events.iter().filter(|event| event["args"]["returned"] == false).count(), 1);
}

#[test]
fn programs_that_a_wrapper_runs_in_turn_add_up() {
    let Profile { figures, .. } = profile(oshrun("-np 2 --profile").args(script("$PE profile-few; $PE profile-few")));
    assert_eq!(figures["layers"][0]["matrix"]["bytes"], json!([0, 200, 200, 0]));
    assert_eq!(figures["routines"]["put"]["calls"], 4);
}

#[test]
fn arguments_stay_text_in_both_files() {
    let words = ["\"'\\\n", "</script><!--<script>", "{figures}"];
    let mut command = oshrun("-np 2 --profile");
    command.args(script("$PE profile-few")).args(words).arg(OsStr::from_bytes(b"caf\xe9"));
    let Profile { page, figures, events, .. } = profile(&mut command);
    let words = [&words[..], &["caf\\xe9"]].concat();
    assert_eq!(figures["programs"][0]["command"].as_array().unwrap()[4..], words);
    assert_eq!([page.matches("</script").count(), page.matches("<!--").count()], [2, 0]);
    assert!(events[0]["args"]["name"].as_str().unwrap().ends_with(&words.join(" ")));
}

#[test]
fn a_profile_that_cannot_be_made_is_explained_and_leaves_no_file() {
    let directory = tempfile::tempdir().unwrap();
    let run = |words| oshrun(words).current_dir(&directory).run();
    let refused = run("-np 1 --profile=absent/x echo ran").expect(2, "--profile cannot write absent/x.html");
    assert_eq!(refused.stdout, "");
    run("-np 1 --profile --host localhost true").expect(2, "cannot go with --host");
    run("-np 1 --profile true").expect(0, "no profile was written");
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
}

#[test]
fn a_trace_is_coloured_on_a_terminal_unless_no_color_is_set() {
    let traced = || {
        let mut command = oshrun("-np 2 --timeout 30");
        command.args(pe("profile-few")).env("OXSHMEM_TRACE", "mem").env("TERM", "xterm").env_remove("NO_COLOR");
        command
    };
    for (no_color, coloured) in [("", true), ("1", false)] {
        let terminal = nix::pty::openpty(None, None).unwrap();
        assert!(traced().env("NO_COLOR", no_color).stderr(terminal.slave).status().unwrap().success());
        let (mut master, mut bytes) = (File::from(terminal.master), [0; 4096]);
        let count = master.read(&mut bytes).unwrap();
        let text = String::from_utf8_lossy(&bytes[..count]);
        assert!(text.contains("108 bytes") && text.contains('\x1b') == coloured, "{text:?}");
    }
    assert!(!traced().run().expect(0, "mem    alloc: 108 bytes").stderr.contains('\x1b'));
}
