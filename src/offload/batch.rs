//! A batch: requests for one PE, laid out so that a kernel there can carry them out in parallel.
//!
//! | part | holds | travels |
//! |---|---|---|
//! | head | the [`Op`]s, then inline data and atomics' operands | in a letter |
//! | bulk | data that the origin copies out of its GPU | in the same letter if it fits, or else as a parcel |
//! | reply | what is fetched | back, likewise |
//!
//! The operations form steps. Those of one step happen in any order, and each step after the one before.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::Map;
use super::request::{Access, Action, Local, fits};
use crate::mem::{Atomic, AtomicOp, Width};

/// The longest head.
pub(super) const MAX_HEAD: usize = 16 << 10;
/// The most data in a bulk and a reply together. Longer transfers take several batches, which follow each other closely.
const PIECE: usize = 2 << 20;
/// From this length, the copy engine moves data sooner than a kernel of one block. It is slow at short operations, so
/// a batch has either kind alone.
const LONG: usize = 64 << 10;
/// Data is aligned within this as it is in the heap, so that no element is split.
const ALIGN: usize = 16;
/// No batch is longer.
pub(super) const MAX_LEN: usize = PIECE + 2 * MAX_HEAD;

/// `oxshmem::Op` in serve.cu.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Op {
    /// In the target's GPU heap.
    pub offset: u64,
    pub len: u32,
    /// Where in the batch the data to write is, or an atomic's two operands.
    pub data: u32,
    /// Where in the batch the fetched data goes, or 0.
    pub reply: u32,
    /// For the first operation of a step, how many it has.
    pub step: u16,
    /// [`WRITE`], [`READ`] or an [`AtomicOp`].
    pub kind: u16,
}

pub(crate) const WRITE: u16 = 0x100;
pub(crate) const READ: u16 = 0x101;

/// Where the parts of a batch end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Layout {
    /// The number of operations.
    pub count: u32,
    pub head: u32,
    pub bulk: u32,
    pub reply: u32,
}

impl Layout {
    pub fn bulk(self) -> Range<usize> {
        self.head as usize..self.bulk as usize
    }

    pub fn reply(self) -> Range<usize> {
        self.bulk as usize..self.reply as usize
    }

    /// The operations at the start of `head`.
    pub fn ops(self, head: &[u8]) -> impl Iterator<Item = Op> {
        head.chunks_exact(size_of::<Op>()).take(self.count as usize).map(bytemuck::pod_read_unaligned)
    }

    /// Checks what a peer has sent, which begins with the head, for a heap of `heap` bytes.
    pub fn check(self, sent: &[u8], heap: usize) -> Result<(), &'static str> {
        let [count, head, bulk, reply] = [self.count, self.head, self.bulk, self.reply].map(|end| end as usize);
        let table = count * size_of::<Op>();
        let ordered = [1, table, head, bulk, reply, MAX_LEN].is_sorted() && head <= MAX_HEAD.min(sent.len());
        if !ordered || !head.is_multiple_of(ALIGN) {
            return Err("a batch whose parts are out of order");
        }
        let within = |at: u32, len, part: &Range<usize>| at as usize >= part.start && fits(at as usize, len, part.end);
        for op in self.ops(sent) {
            let len = op.len as usize;
            let valid = match op.kind {
                WRITE => within(op.data, len, &(table..head)) || within(op.data, len, &self.bulk()),
                READ => within(op.reply, len, &self.reply()),
                _ => {
                    op.atomic([0; 2]).is_some()
                        && (op.offset.is_multiple_of(len as u64) && op.reply.is_multiple_of(op.len))
                        && (op.data.is_multiple_of(8) && within(op.data, 16, &(table..head)))
                        && (op.reply == 0 || within(op.reply, len, &self.reply()))
                }
            };
            if !valid || len == 0 {
                return Err("an operation that is empty, or reaches outside its batch");
            } else if !fits(op.offset as usize, len, heap) {
                return Err("an operation past the end of the GPU heap");
            }
        }
        Ok(())
    }
}

impl Op {
    /// The atomic operation, if it is one.
    pub fn atomic(self, [operand, compare]: [u64; 2]) -> Option<Atomic> {
        use AtomicOp::*;
        let op = [Swap, CompareSwap, Add, And, Or, Xor].into_iter().find(|&op| op as u16 == self.kind)?;
        let width = [Width::W32, Width::W64].into_iter().find(|&width| width as u32 == self.len)?;
        Some(Atomic { op, width, operand, compare })
    }

    /// Its data's part of the batch, or as much of an atomic's operands.
    pub fn data(self) -> Range<usize> {
        span(self.data, self.len)
    }

    pub fn reply(self) -> Range<usize> {
        span(self.reply, self.len)
    }

    /// 8 or 4, if it touches only whole words of that many bytes.
    pub fn word_width(self) -> Option<u32> {
        [8, 4].into_iter().find(|&width| (self.offset | u64::from(self.len | self.reply)).is_multiple_of(width.into()))
    }

    pub fn is_atomic(self) -> bool {
        self.kind != WRITE && self.kind != READ
    }

    pub fn is_long(self) -> bool {
        self.len as usize >= LONG
    }
}

/// A batch at its origin.
#[derive(Default)]
pub(super) struct Batch {
    /// Until it is written, their `data` and `reply` count from the start of what they lie in.
    ops: Vec<Op>,
    inline: Vec<u8>,
    /// The operations whose data has yet to be copied, and from where.
    sources: Vec<(usize, Local)>,
    /// The operations that fetch, and where to.
    fetches: Vec<(usize, Local)>,
    bulk: usize,
    reply: usize,
    step: Step,
}

/// The last step of a batch.
#[derive(Default)]
struct Step {
    first: usize,
    /// The kind of operation that starts at each offset.
    kinds: Map<usize, u16>,
    has_writes: bool,
    /// Nothing may join it.
    closed: bool,
}

impl Batch {
    /// Puts everything so far before anything that follows.
    pub fn fence(&mut self) {
        self.step.closed = true;
    }

    /// Adds as much of `access` as there is room for, which in an empty batch is some. Returns the rest.
    #[inline(always)]
    pub fn push<'a>(&mut self, access: Access<'a>) -> Option<Access<'a>> {
        let Access { offset, fenced, action, .. } = access;
        let (kind, inline) = match action {
            Action::WriteInline(data) => (WRITE, data.len()),
            Action::Write { .. } => (WRITE, 0),
            Action::Read { .. } => (READ, 0),
            Action::Atomic { atomic, .. } => (atomic.op as u16, 16),
        };
        // A cut falls between elements, since these are aligned.
        let len = if action.len() > PIECE { PIECE - offset % ALIGN } else { action.len() };
        let mixes = self.ops.first().is_some_and(|first| first.is_long() != (len >= LONG));
        let head = (self.ops.len() + 1) * size_of::<Op>() + self.inline.len() + inline + 2 * ALIGN;
        if head > MAX_HEAD || self.bulk + self.reply + len > PIECE || mixes {
            return Some(access);
        }
        self.enter_step(offset, kind, fenced);

        let (index, mut op) = (self.ops.len(), Op { offset: offset as u64, len: len as u32, kind, ..Op::default() });
        let rest = match action {
            Action::WriteInline(data) if self.extends_last(offset, data) => return None,
            Action::WriteInline(data) => {
                op.data = self.append(offset % 8, data);
                None
            }
            Action::Write { source, len: all } => {
                op.data = reserve(&mut self.bulk, offset, len);
                self.sources.push((index, source));
                (len < all).then(|| Action::Write { source: source.offset(len), len: all - len })
            }
            Action::Read { dest, len: all } => {
                op.reply = reserve(&mut self.reply, offset, len);
                self.fetches.push((index, dest));
                (len < all).then(|| Action::Read { dest: dest.offset(len), len: all - len })
            }
            Action::Atomic { atomic, old } => {
                op.data = self.append(0, bytemuck::bytes_of(&[atomic.operand, atomic.compare]));
                if let Some(old) = old {
                    op.reply = reserve(&mut self.reply, offset, len);
                    self.fetches.push((index, old));
                }
                None
            }
        };
        self.ops.push(op);
        self.ops[self.step.first].step += 1;
        rest.map(|action| Access { offset: offset + len, action, ..access })
    }

    /// Begins a new step if the next operation must follow any in this one.
    #[inline(always)]
    fn enter_step(&mut self, offset: usize, kind: u16, fenced: bool) {
        const ORDER_MATTERS: [u16; 3] = [WRITE, AtomicOp::Swap as u16, AtomicOp::CompareSwap as u16];
        let step = &mut self.step;
        let clashes = step.kinds.insert(offset, kind).is_some_and(|was| was != kind || ORDER_MATTERS.contains(&kind));
        if clashes || fenced || step.closed || kind != WRITE && step.has_writes {
            step.kinds.clear();
            step.kinds.insert(offset, kind);
            (step.first, step.has_writes, step.closed) = (self.ops.len(), false, false);
        }
        step.has_writes |= kind == WRITE;
    }

    /// Joins whole words to an inline write of whole words that ends where they begin.
    #[inline(always)]
    fn extends_last(&mut self, offset: usize, data: &[u8]) -> bool {
        let in_bulk = self.sources.last().is_some_and(|&(index, _)| index + 1 == self.ops.len());
        let Some(last) = self.ops[self.step.first..].last_mut().filter(|op| op.kind == WRITE && !in_bulk) else {
            return false;
        };
        let (len, words) = (last.len as usize, (offset | data.len() | last.len as usize).is_multiple_of(8));
        let joins = words && last.offset as usize + len == offset && len < 1024;
        if joins {
            last.len += data.len() as u32;
            self.inline.extend_from_slice(data);
        }
        joins
    }

    #[inline(always)]
    fn append(&mut self, shift: usize, data: &[u8]) -> u32 {
        let start = self.inline.len().next_multiple_of(8) + shift;
        self.inline.resize(start, 0);
        self.inline.extend_from_slice(data);
        start as u32
    }

    pub fn layout(&self) -> Layout {
        let head = (size_of_val(&self.ops[..]) + self.inline.len()).next_multiple_of(ALIGN);
        let bulk = head + self.bulk.next_multiple_of(ALIGN);
        Layout { count: self.ops.len() as u32, head: head as u32, bulk: bulk as u32, reply: (bulk + self.reply) as u32 }
    }

    /// Writes the head. The batch takes nothing more after this.
    pub fn write_head(&mut self, head: &mut [u8]) {
        let (layout, table) = (self.layout(), size_of_val(&self.ops[..]));
        self.ops.iter_mut().for_each(|op| op.data += table as u32);
        self.sources.iter().for_each(|&(index, _)| self.ops[index].data += layout.head - table as u32);
        self.fetches.iter().for_each(|&(index, _)| self.ops[index].reply += layout.bulk);
        head[..table].copy_from_slice(bytemuck::cast_slice(&self.ops));
        head[table..][..self.inline.len()].copy_from_slice(&self.inline);
    }

    /// Once the head is written: each part of the bulk, and where to fill it from.
    pub fn sources(&self) -> impl Iterator<Item = (Range<usize>, Local)> {
        self.sources.iter().map(|&(index, source)| (self.ops[index].data(), source))
    }

    /// Once the head is written: each part of the reply, and where it goes.
    pub fn fetches(&self) -> impl Iterator<Item = (Range<usize>, Local)> {
        self.fetches.iter().map(|&(index, dest)| (self.ops[index].reply(), dest))
    }

    /// Empties it, and keeps its allocations.
    pub fn clear(&mut self) {
        self.ops.clear();
        self.inline.clear();
        self.sources.clear();
        self.fetches.clear();
        (self.bulk, self.reply, self.step.closed) = (0, 0, true);
    }
}

/// The value of 4 or 8 bytes.
pub(super) fn word(bytes: &[u8]) -> u64 {
    if bytes.len() == 8 {
        bytemuck::pod_read_unaligned(bytes)
    } else {
        bytemuck::pod_read_unaligned::<u32>(bytes).into()
    }
}

/// Takes `len` more bytes of a part, aligned as `offset` is.
fn reserve(used: &mut usize, offset: usize, len: usize) -> u32 {
    let start = *used + offset.wrapping_sub(*used) % ALIGN;
    *used = start + len;
    start as u32
}

fn span(start: u32, len: u32) -> Range<usize> {
    start as usize..(start + len) as usize
}
