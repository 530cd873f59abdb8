//! Socket calls on memory that other PEs may be using, and the kernel's view of a connection's health.

use std::ffi::c_long;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

use nix::errno::Errno;

const FLAGS: c_long = (libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL) as c_long;

/// Makes a call that cannot block, and returns `None` where it would have. The C library's own wrappers would make it a
/// point of cancellation, which adds 3% to a round trip.
#[inline]
unsafe fn call(number: c_long, socket: BorrowedFd, arguments: [c_long; 3]) -> io::Result<Option<usize>> {
    let ([first, second, third], none) = (arguments, 0 as c_long);
    // SAFETY: the caller's.
    let result = unsafe { libc::syscall(number, c_long::from(socket.as_raw_fd()), first, second, third, none, none) };
    match Errno::result(result) {
        Ok(count) => Ok(Some(count as usize)),
        Err(Errno::EAGAIN | Errno::EINTR) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// Sends as much of `parts` as the socket takes at once. A broken connection raises no SIGPIPE.
///
/// # Safety
/// Every part is readable.
#[inline]
pub unsafe fn send(socket: BorrowedFd, parts: &[libc::iovec]) -> io::Result<Option<usize>> {
    // SAFETY: the caller's; a `msghdr` of zeros names no address and no control data.
    unsafe {
        if let [part] = parts {
            return call(libc::SYS_sendto, socket, [part.iov_base as c_long, part.iov_len as c_long, FLAGS]);
        }
        let mut message: libc::msghdr = std::mem::zeroed();
        (message.msg_iov, message.msg_iovlen) = (parts.as_ptr().cast_mut(), parts.len() as _);
        call(libc::SYS_sendmsg, socket, [&raw const message as c_long, FLAGS, 0])
    }
}

/// Receives what has arrived, up to `len` bytes, which is not 0. The end of the stream is an error.
///
/// # Safety
/// `dest` is writable for `len` bytes.
#[inline]
pub unsafe fn receive(socket: BorrowedFd, dest: *mut u8, len: usize) -> io::Result<Option<usize>> {
    // SAFETY: the caller's.
    match unsafe { call(libc::SYS_recvfrom, socket, [dest as c_long, len as c_long, FLAGS]) }? {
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
    Errno::result(result)?;
    let unanswered = info.tcpi_retransmits > 0 || info.tcpi_probes > 1;
    Ok(Duration::from_millis(if unanswered { info.tcpi_last_ack_recv.min(info.tcpi_last_data_recv).into() } else { 0 }))
}
