//! Carries the PEs' output to a sink, whole lines at a time.
//!
//! It runs on a thread of its own, so that a stalled reader holds up the PEs but not their supervision.

use std::fs::File;
use std::io::{self, ErrorKind, PipeReader, Read};
use std::os::fd::{AsFd, OwnedFd};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::pty::{grantpt, posix_openpt, ptsname_r, unlockpt};
use nix::sys::stat::Mode;
use nix::sys::termios::{SetArg, cfmakeraw, tcgetattr, tcsetattr};

/// A line longer than this is passed on in pieces.
const MAX_LINE: usize = 16 << 20;

/// After this many quiet milliseconds, an unfinished line may be a prompt.
const PROMPT_DELAY: u8 = 50;

/// One of a PE's output streams.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stream {
    /// Standard output.
    Out,
    /// Standard error.
    Err,
}

/// Where the PEs' output goes.
pub trait Sink: Clone + Send + 'static {
    /// Takes whole lines, except at a stream's end, for a very long line, or for a prompt.
    /// After an error, the PEs find this stream closed.
    fn write(&mut self, pe: usize, stream: Stream, bytes: &[u8]) -> io::Result<()>;

    /// Takes a message of the launcher's own.
    fn report(&self, _message: &str) {}

    /// Whether an unfinished line should be passed on once its PE pauses.
    fn shows_prompts(&self, _stream: Stream) -> bool {
        false
    }
}

/// The reading end of one stream of one PE.
pub(crate) struct Source {
    pe: usize,
    stream: Stream,
    file: File,
    unfinished: Vec<u8>,
    open: bool,
}

impl Source {
    /// Also returns the end that the PE writes to.
    pub fn new(pe: usize, stream: Stream, terminal: bool) -> io::Result<(Self, OwnedFd)> {
        // A machine has few terminals to give, and containers may have none. A pipe only delays output.
        let (reader, writer) = match terminal.then(pseudo_terminal) {
            Some(Ok(ends)) => ends,
            _ => io::pipe().map(|(reader, writer)| (reader.into(), writer.into()))?,
        };
        fcntl(&reader, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        Ok((Self { pe, stream, file: reader.into(), unfinished: Vec::new(), open: true }, writer))
    }

    /// Reads once, and returns how much came.
    fn forward(&mut self, buffer: &mut [u8], sink: &mut impl Sink) -> io::Result<usize> {
        let count = match self.file.read(buffer) {
            Ok(count) if count > 0 => count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(0),
            // A pipe ends with an empty read, and a terminal with an error.
            _ => {
                self.open = false;
                return self.flush(sink).map(|()| 0);
            }
        };
        let whole = buffer[..count].iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
        self.unfinished.extend_from_slice(&buffer[..whole]);
        if whole > 0 || self.unfinished.len() > MAX_LINE {
            self.flush(sink)?;
        }
        self.unfinished.extend_from_slice(&buffer[whole..count]);
        Ok(count)
    }

    /// Takes what is there now. A process that escaped the job may keep the stream open, or even keep writing.
    fn drain(&mut self, buffer: &mut [u8], sink: &mut impl Sink) -> io::Result<()> {
        let mut total = 0;
        while let count @ 1.. = self.forward(buffer, sink)?
            && total < MAX_LINE
        {
            total += count;
        }
        self.flush(sink)
    }

    fn flush(&mut self, sink: &mut impl Sink) -> io::Result<()> {
        let bytes = std::mem::take(&mut self.unfinished);
        if bytes.is_empty() { Ok(()) } else { sink.write(self.pe, self.stream, &bytes) }
    }

    fn has_prompt(&self, sink: &impl Sink) -> bool {
        !self.unfinished.is_empty() && sink.shows_prompts(self.stream)
    }
}

fn pseudo_terminal() -> nix::Result<(OwnedFd, OwnedFd)> {
    let flags = OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
    let master = posix_openpt(flags)?;
    grantpt(&master)?;
    unlockpt(&master)?;
    let slave = nix::fcntl::open(ptsname_r(&master)?.as_str(), flags, Mode::empty())?;
    let mut modes = tcgetattr(&slave)?;
    cfmakeraw(&mut modes);
    tcsetattr(&slave, SetArg::TCSANOW, &modes)?;
    Ok((master.into(), slave))
}

/// Forwards until the other end of `running` is closed, and then what is left. Returns the sink's first error.
pub(crate) fn pump(mut sources: Vec<Source>, mut sink: impl Sink, running: PipeReader) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    let mut result = Ok(());
    loop {
        let prompts = sources.iter().any(|source| source.has_prompt(&sink));
        let fds = sources.iter().map(|source| source.file.as_fd()).chain([running.as_fd()]);
        let mut fds: Vec<_> = fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        let quiet = match poll(&mut fds, if prompts { PROMPT_DELAY.into() } else { PollTimeout::NONE }) {
            Err(Errno::EINTR) => continue,
            count => count? == 0,
        };
        let ready: Vec<_> = fds.iter().map(|fd| fd.any() != Some(false)).collect();
        let finished = ready[sources.len()];
        for (source, ready) in sources.iter_mut().zip(ready) {
            let written = if finished {
                source.drain(&mut buffer, &mut sink)
            } else if ready {
                source.forward(&mut buffer, &mut sink).map(drop)
            } else if quiet && source.has_prompt(&sink) {
                source.flush(&mut sink)
            } else {
                continue;
            };
            source.open &= written.is_ok();
            result = result.and(written);
        }
        if finished {
            return result;
        }
        sources.retain(|source| source.open);
    }
}
