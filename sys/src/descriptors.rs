//! Passes open files between processes over a Unix socket (`SCM_RIGHTS`), and keeps them off the standard streams.

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};

/// The most descriptors that Linux carries in one message (`SCM_MAX_FD`).
pub const MAX_PER_MESSAGE: usize = 253;

/// Sends a prefix of `bytes`, and `fds` with its first byte. A closed peer is an error, never a `SIGPIPE`.
pub fn send(socket: BorrowedFd, bytes: &[u8], fds: &[BorrowedFd]) -> io::Result<usize> {
    let raw: Vec<RawFd> = fds.iter().map(AsRawFd::as_raw_fd).collect();
    let rights = [ControlMessage::ScmRights(&raw)];
    let control = if raw.is_empty() { &[][..] } else { &rights };
    Ok(sendmsg::<()>(socket.as_raw_fd(), &[IoSlice::new(bytes)], control, MsgFlags::MSG_NOSIGNAL, None)?)
}

/// Receives into `bytes`, and appends the descriptors that came with them to `fds`, marked close-on-exec.
pub fn receive(socket: BorrowedFd, bytes: &mut [u8], fds: &mut Vec<OwnedFd>) -> io::Result<usize> {
    let mut control = nix::cmsg_space!([RawFd; MAX_PER_MESSAGE]);
    let mut parts = [IoSliceMut::new(bytes)];
    let message = recvmsg::<()>(socket.as_raw_fd(), &mut parts, Some(&mut control), MsgFlags::MSG_CMSG_CLOEXEC)?;
    // The buffer holds the most that can be sent, so truncation means that this process's table is full.
    for control in message.cmsgs().map_err(|_| Errno::EMFILE)? {
        if let ControlMessageOwned::ScmRights(raw) = control {
            // SAFETY: the kernel has just opened these descriptors, and nothing else knows them.
            fds.extend(raw.into_iter().map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }));
        }
    }
    Ok(message.bytes)
}

/// A close-on-exec copy of a descriptor that this process was given by number. The original stays open.
pub fn copy_inherited(number: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: the call accepts any number, and what it returns is new, so nothing else owns it.
    unsafe { Ok(OwnedFd::from_raw_fd(Errno::result(libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 3))?)) }
}

/// Takes the number of each standard stream that is closed. Shared memory or a socket would otherwise get it, and with
/// it whatever the program prints. Reads and writes still fail as on a closed stream.
pub fn hold_closed_streams() {
    // SAFETY: the path is a C string, and only the descriptor that has just been opened is closed.
    unsafe {
        loop {
            match libc::open(c"/".as_ptr(), libc::O_PATH | libc::O_CLOEXEC) {
                ..0 => return,
                0..=2 => {}
                spare => return drop(OwnedFd::from_raw_fd(spare)),
            }
        }
    }
}
