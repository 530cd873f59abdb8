//! The PEs' standard streams under `oshrun`.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::process::{Command, Stdio};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::signal::Signal;

use crate::harness::{OXSHMEM, Run, eventually, oshrun, pe, script};

#[test]
fn lines_stay_whole_however_they_are_written() {
    let text = "printf a$ME; sleep 0.2; head -c 300000 /dev/zero | tr '\\0' $ME; echo; printf b$ME";
    let line = |rank: usize| format!("a{rank}{}", rank.to_string().repeat(300_000));
    let expected = [line(0), line(1), line(2), "b0".into(), "b1".into(), "b2".into()];
    assert!(oshrun("-np 3").args(script(text)).run().lines() == expected);
}

#[test]
fn tags_name_the_pe_on_both_streams() {
    let ended = oshrun("-np 2 --tag-output").args(script("echo a; echo b; [ $ME = 0 ] || echo c >&2")).run();
    assert_eq!(ended.stderr, "[PE 1] c\n");
    assert_eq!(ended.lines(), ["[PE 0] a", "[PE 0] b", "[PE 1] a", "[PE 1] b"]);
}

#[test]
fn the_last_message_starts_a_line_after_the_output() {
    let ended = oshrun("-np 1").args(script("printf unfinished >&2; $PE early-fatal")).run();
    assert_eq!(ended.stderr, "unfinished\na bad setting\n");
}

#[test]
fn only_pe_0_reads_standard_input() {
    let mut job = oshrun("-np 3 -l cat").start();
    job.child.stdin.as_mut().unwrap().write_all(b"one\ntwo\n").unwrap();
    assert_eq!(job.finish().lines(), ["[PE 0] one", "[PE 0] two"]);
}

#[test]
fn pe_0_reads_what_is_typed_at_the_controlling_terminal() {
    let terminal = nix::pty::openpty(None, None).unwrap();
    let device = nix::unistd::ttyname(&terminal.slave).unwrap();
    let text = "exec setsid --ctty --wait \"$0\" run -np 2 -l cat < \"$1\"";
    let job = Command::new("sh").args(["-c", text, OXSHMEM]).arg(device).start();
    let mut keyboard = File::from(terminal.master);
    keyboard.write_all(b"typed\n\x04").unwrap();
    assert_eq!(job.finish().lines(), ["[PE 0] typed"]);
}

#[test]
fn bytes_that_are_not_utf8_pass_unchanged() {
    let [variable, argument] = [&b"V=\xfe ="[..], b"\xff\r\n$x"].map(OsStr::from_bytes);
    let mut command = oshrun("-np 1 -x");
    let mut job =
        command.arg(variable).args(script("printf %s \"$V$1\"")).arg(argument).start_with(Some(Stdio::piped()));
    let mut stdout = job.child.stdout.take().unwrap();
    job.finish().expect(0, "");
    let mut bytes = Vec::new();
    stdout.read_to_end(&mut bytes).unwrap();
    assert_eq!(bytes, b"\xfe =\xff\r\n$x");
}

#[test]
fn a_terminal_gets_c_lines_and_prompts_at_once() {
    for program in [&pe("c-line")[..], &script("printf prompt; sleep 1000")] {
        let terminal = nix::pty::openpty(None, None).unwrap();
        fcntl(&terminal.master, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).unwrap();
        let job = oshrun("-np 2").args(program).start_with(Some(terminal.slave.into()));
        let (mut master, mut text) = (File::from(terminal.master), Vec::new());
        eventually("both PEs are heard", || {
            _ = master.read_to_end(&mut text);
            text.starts_with(b"prompt\r\nprompt")
        });
        job.signal(Signal::SIGTERM);
        job.finish();
    }
}

#[test]
fn a_closed_pipe_ends_the_job_quietly() {
    let mut job = oshrun("-np 2 yes").start_with(Some(Stdio::piped()));
    job.child.stdout.take().unwrap().read_exact(&mut [0; 2]).unwrap();
    assert_eq!(job.finish().expect(141, "").stderr, "");
}

#[test]
fn output_that_cannot_be_written_fails_the_job() {
    let full = File::options().write(true).open("/dev/full").unwrap();
    oshrun("-np 2 echo lost")
        .start_with(Some(full.into()))
        .finish()
        .expect(1, "cannot write the job's output: No space");
}
