//! Frames on a non-blocking stream socket: a label, some bytes and some descriptors.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use oxshmem_sys::descriptors;
use socket2::Socket;

/// The label, then the payload's length.
const HEADER: usize = 16;
/// The longest payload: a KiB from each of a million PEs.
pub(crate) const MAX_FRAME: usize = 1 << 30;
/// A frame's buffer is at most this much longer than twice what has come of it.
const READ_AHEAD: usize = 64 << 10;

/// Polls. It may return early, when the application handles a signal.
pub(crate) fn wait(fds: &mut [PollFd], limit: Option<Duration>) -> io::Result<()> {
    match poll(fds, limit.map_or(PollTimeout::NONE, |limit| limit.try_into().unwrap_or(PollTimeout::MAX))) {
        Ok(_) | Err(Errno::EINTR) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

pub(crate) struct Frame {
    /// Names the exchange that the sender is in.
    pub label: u64,
    pub bytes: Vec<u8>,
    pub fds: Vec<OwnedFd>,
}

/// A frame on its way out.
pub(crate) struct Outgoing<'a> {
    bytes: Vec<u8>,
    sent: usize,
    fds: &'a [BorrowedFd<'a>],
}

impl<'a> Outgoing<'a> {
    pub fn new(label: u64, payload: &[u8], fds: &'a [BorrowedFd<'a>]) -> Self {
        let length = payload.len() as u64;
        Self { bytes: [&label.to_le_bytes(), &length.to_le_bytes(), payload].concat(), sent: 0, fds }
    }

    /// Bytes with no frame around them.
    pub fn bare(bytes: Vec<u8>) -> Self {
        Self { bytes, sent: 0, fds: &[] }
    }

    /// The whole frame.
    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }

    pub fn write_all(&mut self, socket: &Socket) -> io::Result<()> {
        loop {
            match self.write(socket) {
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                result => return result,
            }
            wait(&mut [PollFd::new(socket.as_fd(), PollFlags::POLLOUT)], None)?;
        }
    }

    /// Sends what the socket takes. `WouldBlock` means that some is left.
    pub fn write(&mut self, socket: &Socket) -> io::Result<()> {
        while self.sent < self.bytes.len() {
            self.sent += descriptors::send(socket.as_fd(), &self.bytes[self.sent..], self.fds)?;
            self.fds = &[];
        }
        Ok(())
    }
}

/// The receiving end of a connection. It never reads past a frame, so descriptors stay with their own.
pub(crate) struct Incoming {
    pub socket: Socket,
    /// Those that have been read ahead of their turn.
    pub frames: VecDeque<Frame>,
    bytes: Vec<u8>,
    filled: usize,
    fds: Vec<OwnedFd>,
}

impl Incoming {
    pub fn new(socket: Socket) -> Self {
        Self { socket, frames: VecDeque::new(), bytes: Vec::new(), filled: 0, fds: Vec::new() }
    }

    /// Reads the `N` bytes that open the connection, or fails with `WouldBlock`.
    pub fn read_greeting<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        self.fill(N)?;
        self.filled = 0;
        Ok(*self.bytes.first_chunk().expect("it was just filled"))
    }

    /// Reads one frame, or fails with `WouldBlock`.
    pub fn read_frame(&mut self) -> io::Result<Frame> {
        self.fill(HEADER)?;
        let (words, _) = self.bytes.as_chunks();
        let [label, length] = [words[0], words[1]].map(u64::from_le_bytes);
        if length > MAX_FRAME as u64 {
            let cause = format!("it announced a message of {length} bytes, and the limit is {MAX_FRAME}");
            return Err(io::Error::new(ErrorKind::InvalidData, cause));
        }
        self.fill(HEADER + length as usize)?;
        let mut bytes = std::mem::take(&mut self.bytes);
        bytes.drain(..HEADER);
        self.filled = 0;
        Ok(Frame { label, bytes, fds: std::mem::take(&mut self.fds) })
    }

    /// Waits until `read` is done.
    pub fn patiently<T>(&mut self, read: impl Fn(&mut Self) -> io::Result<T>) -> io::Result<T> {
        loop {
            match read(self) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                result => return result,
            }
            wait(&mut [PollFd::new(self.socket.as_fd(), PollFlags::POLLIN)], None)?;
        }
    }

    fn fill(&mut self, length: usize) -> io::Result<()> {
        while self.filled < length {
            self.bytes.resize(length.min(2 * self.filled + READ_AHEAD), 0);
            match descriptors::receive(self.socket.as_fd(), &mut self.bytes[self.filled..], &mut self.fds)? {
                0 => return Err(io::Error::new(ErrorKind::ConnectionAborted, "it closed its connection")),
                count => self.filled += count,
            }
        }
        Ok(())
    }
}
