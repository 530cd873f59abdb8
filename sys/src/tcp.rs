//! Socket calls on memory that other PEs may be using, and the kernel's view of a connection's health.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

/// `None` where the call would have blocked.
fn count(result: isize) -> io::Result<Option<usize>> {
    match usize::try_from(result).map_err(|_| io::Error::last_os_error()) {
        Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => Ok(None),
        result => result.map(Some),
    }
}

/// Sends as much of `parts` as the socket takes at once. A broken connection raises no SIGPIPE.
///
/// # Safety
/// Every part is readable.
#[inline]
pub unsafe fn send(socket: BorrowedFd, parts: &[libc::iovec]) -> io::Result<Option<usize>> {
    const FLAGS: i32 = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
    // SAFETY: the caller's; a `msghdr` of zeros names no address and no control data.
    count(unsafe {
        if let [part] = parts {
            libc::send(socket.as_raw_fd(), part.iov_base, part.iov_len, FLAGS)
        } else {
            let mut message: libc::msghdr = std::mem::zeroed();
            (message.msg_iov, message.msg_iovlen) = (parts.as_ptr().cast_mut(), parts.len() as _);
            libc::sendmsg(socket.as_raw_fd(), &message, FLAGS)
        }
    })
}

/// Receives what has arrived, up to `len` bytes, which is not 0. The end of the stream is an error.
///
/// # Safety
/// `dest` is writable for `len` bytes.
#[inline]
pub unsafe fn receive(socket: BorrowedFd, dest: *mut u8, len: usize) -> io::Result<Option<usize>> {
    // SAFETY: the caller's.
    match count(unsafe { libc::recv(socket.as_raw_fd(), dest.cast(), len, libc::MSG_DONTWAIT) })? {
        Some(0) => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it was closed at the other end")),
        received => Ok(received),
    }
}

/// How long the other end's kernel has been silent, if it has left a segment or a probe unanswered.
///
/// A process that is stopped or slow does not count, since its kernel still answers. `TCP_USER_TIMEOUT` would not tell
/// the two apart: it also expires while the other end's buffer stays full.
pub fn silence(socket: BorrowedFd) -> io::Result<Duration> {
    // SAFETY: all of its fields are integers.
    let mut info: libc::tcp_info = unsafe { std::mem::zeroed() };
    let mut len = size_of_val(&info) as libc::socklen_t;
    // SAFETY: the kernel writes at most `len` bytes.
    let result = unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_TCP, libc::TCP_INFO, (&raw mut info).cast(), &mut len)
    };
    nix::errno::Errno::result(result)?;
    let unanswered = info.tcpi_retransmits > 0 || info.tcpi_probes > 1;
    Ok(Duration::from_millis(if unanswered { info.tcpi_last_ack_recv.min(info.tcpi_last_data_recv).into() } else { 0 }))
}
