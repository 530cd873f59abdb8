//! Connects a job to `oshrun`'s own standard streams.

use std::io::{self, ErrorKind, IsTerminal, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::stat::fstat;
use oxshmem_job::{Sink, Stream};
use oxshmem_sys::process::spawn_helper;

/// A stream of a PE, or of the launcher itself.
type Writer = (Option<usize>, Stream);

/// Prints the PEs' output so that no line holds text from two of them.
#[derive(Clone)]
pub struct Console {
    tag: bool,
    prompts: [bool; 2],
    /// Both streams lead to one file, as at a terminal.
    merged: bool,
    /// For each file, who has left a line unfinished there.
    unfinished: Arc<Mutex<[Option<Writer>; 2]>>,
}

impl Console {
    pub fn new(n_pes: usize, tag: bool) -> Self {
        let file = |fd: BorrowedFd| fstat(fd).ok().map(|stat| (stat.st_dev, stat.st_ino));
        let merged = file(io::stdout().as_fd()) == file(io::stderr().as_fd());
        let terminals = [io::stdout().is_terminal(), io::stderr().is_terminal()];
        let prompts = terminals.map(|terminal| terminal || (n_pes == 1 && !merged));
        Self { tag, prompts, merged, unfinished: Arc::default() }
    }

    fn print(&self, pe: Option<usize>, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        let file = if self.merged { 0 } else { stream as usize };
        let now = (!bytes.ends_with(b"\n")).then_some((pe, stream));
        let before = std::mem::replace(&mut self.unfinished.lock().expect("nothing here panics")[file], now);
        let continues = before == Some((pe, stream));
        let mut text = if before.is_some() && !continues { vec![b'\n'] } else { Vec::new() };
        let tag = pe.filter(|_| self.tag).map(|pe| format!("[PE {pe}] ")).unwrap_or_default();
        for (index, line) in bytes.split_inclusive(|&byte| byte == b'\n').enumerate() {
            if index > 0 || !continues {
                text.extend_from_slice(tag.as_bytes());
            }
            text.extend_from_slice(line);
        }
        match stream {
            Stream::Out => write_all(io::stdout().as_fd(), &text),
            Stream::Err => write_all(io::stderr().as_fd(), &text),
        }
    }
}

impl Sink for Console {
    fn write(&mut self, pe: usize, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        self.print(Some(pe), stream, bytes)
    }

    fn report(&self, message: &str) {
        _ = self.print(None, Stream::Err, format!("{}\n", message.trim_end_matches('\n')).as_bytes());
    }

    fn shows_prompts(&self, stream: Stream) -> bool {
        self.prompts[stream as usize]
    }
}

/// Unbuffered, and patient with a stream that whoever shares it has made non-blocking.
fn write_all(fd: BorrowedFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match nix::unistd::write(fd, bytes) {
            Err(Errno::EAGAIN) => _ = poll(&mut [PollFd::new(fd, PollFlags::POLLOUT)], PollTimeout::NONE),
            written => bytes = &bytes[written?..],
        }
    }
    Ok(())
}

/// PE 0's standard input. The PEs have a process group of their own, which may not read the terminal, so that is copied.
pub fn input() -> io::Result<Stdio> {
    if !io::stdin().is_terminal() {
        return Ok(Stdio::inherit());
    }
    let (reader, mut writer) = io::pipe()?;
    spawn_helper("input", move || {
        let mut buffer = [0; 4096];
        loop {
            match nix::unistd::read(io::stdin(), &mut buffer) {
                // In the background, with SIGTTIN blocked on this thread: wait to be brought to the foreground.
                Err(Errno::EIO | Errno::EAGAIN) => thread::sleep(Duration::from_millis(100)),
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                count => writer.write_all(&buffer[..count?])?,
            }
        }
    })
    .map(|_: thread::JoinHandle<io::Result<()>>| reader.into())
}
