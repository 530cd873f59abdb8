//! Carries a batch out with the driver's copies and stores, which need no kernel; and estimates how long that takes.
//!
//! Without MPS, CUDA runs a short copy to the GPU in a time slice of the copying context, which comes about 2 ms later if
//! a kernel is spinning. Its stores of single words, its long copies and its copies from the GPU do not wait.

use std::collections::BTreeMap;
use std::time::Duration;

use oxshmem_sys::gpu::{self, Context, MemoryOp, OwnedStream, Transfer, Vendor};

use super::batch::{Op, READ, WRITE, word};
use super::post::Room;

/// About what the driver takes for a call, for each copy in one that has several, and for each store.
const ONE_CALL: Duration = Duration::from_micros(7);
const ONE_COPY: Duration = Duration::from_nanos(500);
const ONE_STORE: Duration = Duration::from_nanos(750);
const TIME_SLICE: Duration = Duration::from_millis(2);

pub(super) struct Copies {
    stream: OwnedStream,
    /// The address of the GPU heap.
    heap: usize,
    can_store: bool,
    copies_together: bool,
    takes_turns: bool,
}

impl Copies {
    pub fn new(context: Context, heap: usize) -> gpu::Result<Self> {
        let (device, driver) = (context.device(), context.device().driver());
        Ok(Self {
            stream: OwnedStream::urgent(context)?,
            heap,
            can_store: driver.vendor() == Vendor::Nvidia,
            copies_together: driver.copies_together(),
            takes_turns: !device.overlaps_processes(),
        })
    }

    pub fn are_done(&self) -> gpu::Result<bool> {
        self.stream.is_idle()
    }

    /// About how long [`start`](Self::start) and what it queues take, for short operations.
    pub fn time(&self, ops: &[Op]) -> Duration {
        let (mut total, mut waits) = (Duration::ZERO, false);
        for run in runs(ops) {
            total += match self.time_as_stores(run) {
                Some(time) => time,
                None if run[0].is_atomic() => {
                    2 * self.time_of_copies(run.chunk_by(|a, b| a.offset == b.offset).count())
                }
                None => {
                    waits |= self.would_wait(run);
                    self.time_of_copies(run.len())
                }
            };
        }
        total + TIME_SLICE * waits.into()
    }

    fn time_of_copies(&self, count: usize) -> Duration {
        ONE_CALL + if self.copies_together { ONE_COPY } else { ONE_CALL } * (count as u32 - 1)
    }

    /// Whether copying them would wait for a time slice.
    fn would_wait(&self, run: &[Op]) -> bool {
        self.takes_turns && run[0].kind == WRITE && !run[0].is_long()
    }

    /// `None` unless they are writes of whole words, and stores are the quicker way.
    fn time_as_stores(&self, run: &[Op]) -> Option<Duration> {
        (self.can_store && run[0].kind == WRITE).then_some(())?;
        let words = run.iter().map(|op| Some(op.len / op.word_width()?)).sum::<Option<u32>>()?;
        let as_copies = self.time_of_copies(run.len()) + TIME_SLICE * self.would_wait(run).into();
        Some(ONE_CALL + ONE_STORE * (words - 1)).filter(|&time| time <= as_copies)
    }

    /// Queues what has the effect of `ops`.
    ///
    /// # Safety
    /// They are those of a checked batch in `room`, which stays until they [are done](Self::are_done).
    pub unsafe fn start(&self, room: &mut Room, ops: &[Op]) -> gpu::Result<()> {
        // SAFETY: the caller's.
        runs(ops).try_for_each(|run| unsafe {
            if run[0].is_atomic() { self.update(room, run) } else { self.transfer(room, run) }
        })
    }

    /// # Safety
    /// As for `start`.
    unsafe fn transfer(&self, room: &mut Room, run: &[Op]) -> gpu::Result<()> {
        let heap = |op: &Op| self.heap + op.offset as usize;
        if self.time_as_stores(run).is_none() {
            let transfer = |op: &Op| match op.len as usize {
                len if op.kind == WRITE => Transfer { dest: heap(op), source: room.address(&op.data()), len },
                len => Transfer { dest: room.address(&op.reply()), source: heap(op), len },
            };
            // SAFETY: the caller's.
            return unsafe { self.stream.copy_all(run.iter().map(transfer)) };
        }
        let mut stores = Vec::new();
        for op in run {
            let width = op.word_width().expect("they are whole words") as usize;
            let store =
                |bytes| if width == 8 { MemoryOp::Write(word(bytes)) } else { MemoryOp::Write32(word(bytes) as u32) };
            // SAFETY: only the host writes this part, and any read into it is complete.
            stores.extend((heap(op)..).step_by(width).zip(unsafe { room.bytes(op.data()) }.chunks(width).map(store)));
        }
        // SAFETY: they are aligned words of the heap.
        unsafe { self.stream.memory_ops(stores) }
    }

    /// Reads the words of a run of atomics, applies those on the host, and writes back. No other atomic can come between.
    /// Their steps need no order here, since a kernel's fence waits for its atomics.
    ///
    /// # Safety
    /// As for `start`.
    unsafe fn update(&self, room: &mut Room, run: &[Op]) -> gpu::Result<()> {
        // SAFETY: the caller's. The check has found two aligned operands at each atomic's `data`.
        unsafe {
            let operands = |op: &Op| (room.address(&op.data()) as *const [u64; 2]).read();
            let atomics = Vec::from_iter(run.iter().map(|op| op.atomic(operands(op)).expect("a checked operation")));
            // The place of a word's first operands then serves as the host's copy of it.
            let mut words = BTreeMap::new();
            for op in run {
                words.entry(op.offset).or_insert(Op { kind: READ, reply: op.data, ..*op });
            }
            let reads = Vec::from_iter(words.values().copied());
            self.transfer(room, &reads).and_then(|()| self.stream.synchronize())?;
            let before = Vec::from_iter(reads.iter().map(|read| word(room.bytes(read.data()))));
            for (op, atomic) in run.iter().zip(atomics) {
                let old = atomic.apply(room.address(&words[&op.offset].data()) as *mut u8);
                if op.reply != 0 {
                    atomic.width.write(room.address(&op.reply()) as *mut u8, old);
                }
            }
            // Writing back what a fetch has read could undo a put.
            let changed = reads.iter().zip(before).filter(|(read, before)| word(room.bytes(read.data())) != *before);
            let writes = Vec::from_iter(changed.map(|(read, _)| Op { kind: WRITE, ..*read }));
            if writes.is_empty() { Ok(()) } else { self.transfer(room, &writes) }
        }
    }
}

/// The atomics of one width in a row, whose words cannot overlap; or the reads or the writes of one step.
fn runs(ops: &[Op]) -> impl Iterator<Item = &[Op]> {
    ops.chunk_by(|a, b| if a.is_atomic() { b.is_atomic() && a.len == b.len } else { a.kind == b.kind && b.step == 0 })
}
