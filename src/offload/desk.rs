//! The pinned words through which the host gives orders to the kernel that serves batches (serve.cu).
//!
//! The kernel polls all of an order's words at once. A batch for only a few words of the heap travels in them, which
//! saves a second read across the bus. They may be read in any order, so each has the order's number in its low 16 bits.

use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::pod_read_unaligned;

use super::batch::{Layout, READ, WRITE};
use crate::mem::AtomicOp;

/// How many [`Errand`]s an order holds: enough for a put of 32 bytes and its signal.
const ERRANDS: usize = 5;
const LEAVE: u64 = 0;

/// `oxshmem::Desk` in serve.cu. Each side has cache lines of its own to write.
#[repr(C)]
pub(super) struct Desk {
    /// A new value is an order, or [`LEAVE`].
    order: AtomicU64,
    errands: [[AtomicU64; 3]; ERRANDS],
    /// The last order that was carried out.
    done: AtomicU64,
    /// The numbers of the last launches that have started, and that will take no more orders.
    started: AtomicU64,
    left: AtomicU64,
}

/// Its fields of 16 bits are a number, the batch's place in the arena, a count, and the head's length. It counts
/// operations; or errands, if that length is 0.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Order(u64);

/// An operation on one word, as `Clerk::run_errands` in serve.cu reads it: three parts of 48 bits.
#[derive(Clone, Copy, Default)]
struct Errand([u64; 3]);

impl Errand {
    fn new(op: AtomicOp, offset: u64, width: u32, value: u64, reply: u32, starts_step: bool) -> Self {
        let flags = u64::from(width == 8) | u64::from(starts_step) << 1;
        Self([offset, value, value >> 48 | u64::from(reply) << 16 | (op as u64) << 32 | flags << 40])
    }
}

/// Fills `errands` with all that a checked batch does, and returns their count; or `None` if it does not suit them.
fn errands_of(layout: Layout, batch: &[u8], errands: &mut [Errand; ERRANDS]) -> Option<usize> {
    let mut free = errands.iter_mut();
    let word = |at: u32, width: u32| match &batch[at as usize..][..width as usize] {
        bytes if width == 8 => pod_read_unaligned(bytes),
        bytes => pod_read_unaligned::<u32>(bytes).into(),
    };
    for (index, op) in layout.ops(batch).enumerate() {
        let ends = op.offset | u64::from(op.len | op.reply);
        let width = [8, 4].into_iter().find(|&width| ends.is_multiple_of(width.into()) && layout.reply <= 1 << 16)?;
        for at in (0..op.len).step_by(width as usize) {
            let (kind, value, reply) = match op.kind {
                WRITE => (AtomicOp::Set, word(op.data + at, width), 0),
                READ => (AtomicOp::Fetch, 0, op.reply + at),
                _ => (op.atomic([0; 2])?.op, word(op.data, 8), op.reply),
            };
            let starts_step = index != 0 && at == 0 && op.step != 0;
            *free.next()? = Errand::new(kind, op.offset + u64::from(at), width, value, reply, starts_step);
            if kind == AtomicOp::CompareSwap {
                *free.next()? = Errand::new(kind, 0, width, word(op.data + 8, 8), 0, false);
            }
        }
    }
    Some(ERRANDS - free.len())
}

impl Desk {
    /// Gives the order that follows `previous`, for a `batch` that is `grains` into the arena.
    pub fn give(&self, previous: Order, grains: u16, layout: Layout, batch: &[u8]) -> Order {
        // Orders that were withdrawn have used up numbers too. Relaxed: the last that was carried out has been seen.
        let (done, next) = (self.done.load(Ordering::Relaxed) as u16, (previous.0 as u16).wrapping_add(1));
        let number = next.wrapping_add((next == done).into());
        let mut errands = [Errand::default(); ERRANDS];
        let (count, head) = match errands_of(layout, batch, &mut errands) {
            Some(count) => (count as u16, 0),
            None => (layout.count as u16, layout.head as u16),
        };
        // Every order writes every word, or one could keep a number until that came round again.
        for (word, part) in self.errands.as_flattened().iter().zip(errands.iter().flat_map(|errand| errand.0)) {
            // Relaxed: its number says whether it has come.
            word.store(part << 16 | u64::from(number), Ordering::Relaxed);
        }
        let order = [number, grains, count, head].iter().rfold(0, |order, &field| order << 16 | u64::from(field));
        // Release: pairs with the kernel's acquire, and publishes the batch.
        self.order.store(order, Ordering::Release);
        Order(order)
    }

    /// Takes `order` back, unless that launch has started and may have seen it. Says whether it did.
    pub fn withdraw(&self, order: Order, launch: u64) -> bool {
        // SeqCst, as is the kernel's fence between `started` and `order`: it sees this, or is seen to have started.
        self.order.store(self.done.load(Ordering::Relaxed), Ordering::SeqCst);
        let started = self.has_started(launch);
        if started {
            self.order.store(order.0, Ordering::Release);
        }
        !started
    }

    /// Sends the kernel away.
    pub fn close(&self) {
        // Relaxed: it publishes nothing.
        self.order.store(LEAVE, Ordering::Relaxed);
    }

    pub fn has_done(&self, order: Order) -> bool {
        // Acquire: pairs with the kernel's release, and covers the reply.
        self.done.load(Ordering::Acquire) == order.0
    }

    pub fn has_started(&self, launch: u64) -> bool {
        self.started.load(Ordering::SeqCst) == launch
    }

    pub fn has_left(&self, launch: u64) -> bool {
        // Acquire: pairs with the kernel's release, so that its last `done` is seen.
        self.left.load(Ordering::Acquire) == launch
    }
}
