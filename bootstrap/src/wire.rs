//! Frames on a non-blocking stream socket: a label, some bytes and some descriptors.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use oxshmem_sys::descriptors;
use socket2::Socket;

/// The label, then the payload's length.
const HEADER: usize = 16;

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
    /// `greeting` goes ahead of the frame, as it is.
    pub fn new(greeting: &[u8], label: u64, payload: &[u8], fds: &'a [BorrowedFd<'a>]) -> Self {
        let length = payload.len() as u64;
        Self { bytes: [greeting, &label.to_le_bytes(), &length.to_le_bytes(), payload].concat(), sent: 0, fds }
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

    /// Adds one frame to `frames`, or fails with `WouldBlock`.
    pub fn read_frame(&mut self) -> io::Result<()> {
        self.fill(HEADER)?;
        let (words, _) = self.bytes.as_chunks();
        let [label, length] = [words[0], words[1]].map(u64::from_le_bytes);
        self.fill(HEADER + length as usize)?;
        let mut bytes = std::mem::take(&mut self.bytes);
        bytes.drain(..HEADER);
        self.filled = 0;
        self.frames.push_back(Frame { label, bytes, fds: std::mem::take(&mut self.fds) });
        Ok(())
    }

    fn fill(&mut self, length: usize) -> io::Result<()> {
        while self.filled < length {
            self.bytes.resize(length, 0);
            match descriptors::receive(self.socket.as_fd(), &mut self.bytes[self.filled..], &mut self.fds)? {
                0 => return Err(io::Error::new(io::ErrorKind::ConnectionAborted, "it closed its connection")),
                count => self.filled += count,
            }
        }
        Ok(())
    }
}
