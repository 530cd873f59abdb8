//! The pinned words through which the host gives orders to the kernel that serves batches (serve.cu).
//!
//! The kernel polls all of an order's words at once. A batch for only a few words of the heap travels in them, which
//! saves a second read across the bus. They may be read in any order, so each has the order's number in its low 16 bits.

use std::sync::atomic::{AtomicU64, Ordering};

use super::batch::{Layout, READ, WRITE, word};
use crate::mem::AtomicOp;

/// How many [`Errand`]s an order holds: enough for a put of 32 bytes and its signal.
const ERRANDS: usize = 5;
/// No order is either of these, since its count is never 0.
const LEAVE: u64 = 0;
const WITHDRAWN: u64 = 1;

/// `oxshmem::Desk` in serve.cu. Each side has cache lines of its own to write.
#[repr(C)]
pub(super) struct Desk {
    /// The latest order, or one of the two values above.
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
    // An errand has 16 bits for its place in the reply.
    if layout.reply > 1 << 16 {
        return None;
    }
    let mut free = errands.iter_mut();
    let word = |at: u32, width: u32| word(&batch[at as usize..][..width as usize]);
    for (index, op) in layout.ops(batch).enumerate() {
        let width = op.word_width()?;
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
        self.order.store(WITHDRAWN, Ordering::SeqCst);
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

#[cfg(test)]
mod tests {
    use super::super::batch::Batch;
    use super::super::request::{Access, Action, Local};
    use super::*;
    use crate::mem::{Atomic, Width};

    /// The errands of a batch of actions, each with its offset and whether it is fenced.
    fn errands(actions: &[(usize, bool, Action)]) -> Option<Vec<[u64; 3]>> {
        let (mut batch, mut errands) = (Batch::default(), Default::default());
        for &(offset, fenced, action) in actions {
            assert_eq!(batch.push(Access { pe: 0, offset, fenced, action }), None);
        }
        let (layout, mut bytes) = (batch.layout(), [0; 1024]);
        batch.write_head(&mut bytes);
        let count = errands_of(layout, &bytes, &mut errands)?;
        Some(errands[..count].iter().map(|errand| errand.0.map(|part| part & ((1 << 48) - 1))).collect())
    }

    #[test]
    fn a_put_becomes_whole_words_and_its_signal_a_step_of_its_own() {
        let data: [u8; 40] = std::array::from_fn(|index| index as u8);
        let put = |offset, len| (offset, false, Action::WriteInline(&data[..len]));
        let signal = (256, true, Action::WriteInline(&[0xff; 8]));
        let expected = [[4, 0x0302_0100, 0x1_0000_0000], [8, 0x0706_0504, 0x1_0000_0000]];
        assert_eq!(errands(&[put(4, 8)]).unwrap(), expected);
        let expected = [[8, 0x0504_0302_0100, 0x101_0000_0706], [256, 0xffff_ffff_ffff, 0x301_0000_ffff]];
        assert_eq!(errands(&[put(8, 8), signal]).unwrap(), expected);
        assert_eq!(errands(&[put(8, 32), signal]).unwrap().len(), ERRANDS);
        for unsuited in [put(8, 40), put(4, 20), put(2, 4), put(8, 7)] {
            assert_eq!(errands(&[unsuited, signal]), None);
        }
    }

    /// A kernel that starts meanwhile, and carries the order out, would take the one before it for a new one.
    #[test]
    fn an_order_that_is_withdrawn_leaves_no_earlier_one_in_its_place() {
        let [order, done, started, left] = [0; 4].map(AtomicU64::new);
        let desk = Desk { order, errands: Default::default(), done, started, left };
        let (layout, head) = (Layout { count: 1, head: 32, bulk: 32, reply: 32 }, [1; 32]);
        let first = desk.give(Order::default(), 0, layout, &head);
        desk.done.store(first.0, Ordering::Relaxed);
        let second = desk.give(first, 0, layout, &head);
        assert!(desk.withdraw(second, 1));
        assert_eq!(desk.order.load(Ordering::Relaxed), WITHDRAWN);

        let third = desk.give(second, 0, layout, &head);
        desk.started.store(1, Ordering::Relaxed);
        assert!(third != second && !desk.withdraw(third, 1));
        assert_eq!(desk.order.load(Ordering::Relaxed), third.0);
    }

    #[test]
    fn fetches_name_their_place_in_the_reply_and_a_comparison_takes_a_second_errand() {
        let read = (16, false, Action::Read { dest: Local::Host(1), len: 16 });
        assert_eq!(errands(&[read]).unwrap(), [[16, 0, 0x100_0020_0000], [24, 0, 0x100_0028_0000]]);
        let atomic = Atomic { op: AtomicOp::CompareSwap, width: Width::W32, operand: 6, compare: 5 };
        let swap = (20, false, Action::Atomic { atomic, old: Some(Local::Host(1)) });
        assert_eq!(errands(&[swap]).unwrap(), [[20, 6, 0x3_0034_0000], [0, 5, 0x3_0000_0000]]);
    }
}
