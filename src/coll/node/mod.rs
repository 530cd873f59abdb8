//! Collectives among a team's members on one node.
//!
//! Data that fits in a post takes one step on the board. Anything larger takes two: the members post where their buffers
//! are, work on each other's in place, and post again to say that they have finished.
//!
//! Every unsafe function here requires that its buffers are valid for the lengths that it uses, and that those which do
//! not fit in a post are symmetric host memory.

mod combine;
mod exchange;

pub(super) use combine::ALWAYS_POSTED;

use crate::error::{Error, Result};
use crate::route::Target;
use crate::segment::Operand;
use crate::team::{Call, Node, PAYLOAD, Slot};

/// A member's buffers, in the form that [`Segments::export`](crate::segment::Segments::export) gives. They need not be at
/// the same offsets on all members.
#[derive(Clone, Copy)]
#[repr(C)]
struct Buffers {
    dest: i64,
    source: i64,
}

/// Whether `len` bytes travel in a post.
#[inline]
pub(super) fn is_small(len: usize) -> bool {
    len <= PAYLOAD
}

impl Node {
    /// Posts `len` and this member's source, if that is small; or else where its buffers are.
    #[inline(always)]
    pub(super) unsafe fn offer(&mut self, call: Call, dest: *mut u8, source: *const u8, len: usize) -> Result<()> {
        if is_small(len) {
            // SAFETY: the caller's source.
            return unsafe { self.post(call, len, source, len) };
        }
        self.offer_buffers(call, dest, source, len)
    }

    /// Posts `len` and where this member's buffers are.
    #[inline(never)]
    pub(super) fn offer_buffers(&mut self, call: Call, dest: *mut u8, source: *const u8, len: usize) -> Result<()> {
        let segments = &self.waiter.routes.segments;
        let buffers = Buffers { dest: segments.export(dest as usize), source: segments.export(source as usize) };
        // SAFETY: the bytes of `buffers`.
        unsafe { self.post(call, len, (&raw const buffers).cast(), size_of::<Buffers>()) }
    }

    /// Waits for the source that `member` offers in this step. It has as many bytes as the post's note says.
    #[inline(always)]
    pub(super) fn source_of(&self, member: usize) -> Result<*const u8> {
        let post = self.read(member)?;
        if is_small(post.note()) { Ok(post.payload()) } else { self.buffer_of(member) }
    }

    /// The source of `member`, which has offered its buffers in this step.
    #[inline(never)]
    pub(super) fn buffer_of(&self, member: usize) -> Result<*const u8> {
        let post = self.read(member)?;
        let address = self.waiter.routes.segments.import(buffers(post).source);
        Ok(self.mapped(member, Operand::source(address as *const u8, post.note()))?)
    }

    /// The destination of `member`, which has offered buffers of the same length in this step.
    #[inline]
    pub(super) fn dest_of(&self, member: usize) -> Result<*mut u8> {
        let post = self.read(member)?;
        let address = self.waiter.routes.segments.import(buffers(post).dest);
        self.mapped(member, Operand::dest(address as *mut u8, post.note()))
    }

    /// Whether `member`, which offers a large source in this step, has it for its destination too.
    pub(super) fn is_in_place(&self, member: usize) -> Result<bool> {
        let Buffers { dest, source } = buffers(self.read(member)?);
        Ok(dest == source)
    }

    #[inline]
    pub(super) fn mapped(&self, member: usize, operand: Operand) -> Result<*mut u8> {
        let pe = self.pes()[member];
        match self.waiter.routes.resolve(operand, pe)? {
            Target::Mapped(address) => Ok(address),
            Target::Far(..) => Err(Error::Unreachable { pe }),
        }
    }

    /// Every member, starting with this one, so that they do not all visit the same member at once.
    #[inline]
    pub(super) fn in_turn(&self) -> impl Iterator<Item = usize> + use<> {
        (self.me()..self.pes().len()).chain(0..self.me())
    }
}

#[inline]
fn buffers(post: &Slot) -> Buffers {
    // SAFETY: a payload is aligned and large enough, and any bytes are `Buffers`.
    unsafe { post.payload().cast::<Buffers>().read() }
}
