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
    waits_for_a_slice: bool,
}

impl Copies {
    pub fn new(context: Context, heap: usize) -> gpu::Result<Self> {
        let (device, driver) = (context.device(), context.device().driver());
        Ok(Self {
            stream: OwnedStream::urgent(context)?,
            heap,
            can_store: driver.vendor() == Vendor::Nvidia,
            copies_together: driver.copies_together(),
            waits_for_a_slice: !device.overlaps_processes(),
        })
    }

    pub fn are_done(&self) -> gpu::Result<bool> {
        self.stream.is_idle()
    }

    /// About how long [`start`](Self::start) and what it queues take, for short operations.
    pub fn time(&self, ops: &[Op]) -> Duration {
        let time = |run: &[Op]| match run[0].is_atomic() {
            true => 2 * self.time_as_copies(run),
            false => self.time_as_stores(run).unwrap_or_else(|| self.time_as_copies(run)),
        };
        runs(ops).map(time).sum()
    }

    fn time_as_copies(&self, run: &[Op]) -> Duration {
        let waits = self.waits_for_a_slice && run[0].kind == WRITE && !run[0].is_long();
        let each = if self.copies_together { ONE_COPY } else { ONE_CALL };
        ONE_CALL + each * (run.len() as u32 - 1) + if waits { TIME_SLICE } else { Duration::ZERO }
    }

    /// `None` unless they are writes of whole words, and stores are the quicker way.
    fn time_as_stores(&self, run: &[Op]) -> Option<Duration> {
        (self.can_store && run[0].kind == WRITE).then_some(())?;
        let words = run.iter().map(|op| Some(op.len / op.word_width()?)).sum::<Option<u32>>()?;
        Some(ONE_CALL + ONE_STORE * (words - 1)).filter(|&time| time <= self.time_as_copies(run))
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
                words.entry((op.offset, op.len)).or_insert(Op { kind: READ, reply: op.data, ..*op });
            }
            let reads = Vec::from_iter(words.values().copied());
            self.transfer(room, &reads).and_then(|()| self.stream.synchronize())?;
            let before = Vec::from_iter(reads.iter().map(|read| word(room.bytes(read.data()))));
            for (op, atomic) in run.iter().zip(atomics) {
                let old = atomic.apply(room.address(&words[&(op.offset, op.len)].data()) as *mut u8);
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

/// The atomics in a row, or the reads or the writes of one step.
fn runs(ops: &[Op]) -> impl Iterator<Item = &[Op]> {
    ops.chunk_by(|a, b| if a.is_atomic() { b.is_atomic() } else { a.kind == b.kind && b.step == 0 })
}
