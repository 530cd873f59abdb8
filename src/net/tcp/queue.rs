//! The bytes that wait to go out on one connection: short pieces copied, long ones borrowed where they lie.

use std::collections::VecDeque;
use std::io;
use std::os::fd::BorrowedFd;

use crate::net::courier::Token;
use crate::net::frame::{self, Blocks, Frame};
use crate::net::target::Answer;

/// A payload up to this long is copied, even if it could be borrowed.
pub(super) const MAX_COPIED: usize = 8 << 10;
/// How many pieces one system call takes.
const PIECES: usize = 64;

#[derive(Default)]
pub(super) struct Queue {
    bytes: Vec<u8>,
    /// How many of `bytes` have been sent.
    sent: usize,
    loans: VecDeque<Loan>,
    /// How many bytes the loans have.
    borrowed: usize,
}

/// Memory to send just before `bytes[at]`.
struct Loan {
    at: usize,
    source: usize,
    len: usize,
    done: Option<Token>,
}

impl Queue {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.copied() == 0 && self.loans.is_empty()
    }

    /// How many bytes it holds, not counting loans.
    #[inline]
    pub fn copied(&self) -> usize {
        self.bytes.len() - self.sent
    }

    #[inline]
    pub fn borrowed(&self) -> usize {
        self.borrowed
    }

    #[inline(always)]
    pub fn push(&mut self, frame: Frame) {
        frame.encode(&mut self.bytes);
    }

    pub fn push_bytes(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    /// # Safety
    /// `source` is readable for `len` bytes.
    #[inline(always)]
    pub unsafe fn copy(&mut self, source: *const u8, len: usize) {
        // SAFETY: the caller's.
        unsafe { frame::append(&mut self.bytes, source, len) }
    }

    /// # Safety
    /// Every block of `source` is readable.
    pub unsafe fn pack(&mut self, source: *const u8, blocks: Blocks) {
        // SAFETY: the caller's.
        unsafe { blocks.pack(&mut self.bytes, source) }
    }

    #[inline]
    pub fn reply(&mut self, answer: Answer) {
        self.push(Frame::Reply { len: answer.len() });
        match answer {
            // SAFETY: an answer's memory stays.
            Answer::Bytes(source, len) if len > MAX_COPIED => unsafe { self.lend(source, len, None) },
            _ => answer.append_to(&mut self.bytes),
        }
    }

    /// # Safety
    /// `source` is readable for `len` bytes, which is not 0, until `done` is finished or, without one, until they are sent.
    pub unsafe fn lend(&mut self, source: *const u8, len: usize, done: Option<Token>) {
        self.borrowed += len;
        self.loans.push_back(Loan { at: self.bytes.len(), source: source as usize, len, done });
    }

    /// Sends until it is empty or the socket is full.
    pub fn send(&mut self, socket: BorrowedFd) -> io::Result<()> {
        while !self.is_empty() {
            let piece = |address: usize, iov_len| libc::iovec { iov_base: address as *mut _, iov_len };
            let own = |from: usize, to: usize| piece(self.bytes.as_ptr() as usize + from, to - from);
            let (only, mut several);
            let pieces = if self.loans.is_empty() {
                only = [own(self.sent, self.bytes.len())];
                &only[..]
            } else {
                several = [piece(0, 0); PIECES + 1];
                let (mut count, mut from) = (0, self.sent);
                for loan in self.loans.iter().take(PIECES / 2) {
                    several[count..count + 2].copy_from_slice(&[own(from, loan.at), piece(loan.source, loan.len)]);
                    (count, from) = (count + 2, loan.at);
                }
                several[count] = own(from, self.loans.get(PIECES / 2).map_or(self.bytes.len(), |loan| loan.at));
                &several[..=count]
            };
            // SAFETY: the pieces are this queue's own bytes, and loans that are still good.
            let sent = unsafe { oxshmem_sys::tcp::send(socket, pieces) }?.unwrap_or(0);
            self.advance(sent);
            if sent < pieces.iter().map(|piece| piece.iov_len).sum() {
                break;
            }
        }
        // Moving the rest to the front only once half has gone keeps the cost per byte constant.
        if self.sent >= self.copied() {
            self.bytes.drain(..self.sent);
            self.loans.iter_mut().for_each(|loan| loan.at -= self.sent);
            self.sent = 0;
        }
        Ok(())
    }

    fn advance(&mut self, mut sent: usize) {
        while let Some(loan) = self.loans.front_mut().filter(|loan| self.sent + sent > loan.at) {
            sent -= loan.at - self.sent;
            self.sent = loan.at;
            self.borrowed -= sent.min(loan.len);
            if sent < loan.len {
                (loan.source, loan.len) = (loan.source + sent, loan.len - sent);
                return;
            }
            sent -= loan.len;
            if let Some(done) = self.loans.pop_front().and_then(|loan| loan.done) {
                done.finish();
            }
        }
        self.sent += sent;
    }
}
