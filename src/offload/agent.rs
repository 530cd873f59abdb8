//! Carries batches out on this PE's GPU heap, one at a time, beside whatever kernels are running. It is the only agent
//! of atomics on that heap.
//!
//! Short operations go to a kernel of one block (serve.cu), which stays for a moment after each batch so that the next
//! needs no launch. A launch takes longer than the few copies that a short batch comes to. And the kernel cannot start
//! while others fill the GPU or have its time slice, or while the program is blocked in the driver; and all may be
//! waiting for this very batch. So while the kernel is not running, short batches go to the copy engine, and so do the
//! others once it is late.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use oxshmem_sys::gpu::{self, Context, Function, OwnedStream, Pinned, Transfer};

use super::batch::{Layout, MAX_HEAD, Op, READ, WRITE};
use super::desk::{Desk, Order};
use super::launcher::{Launcher, Service};
use super::post::{GRAIN, Room};
use crate::error::Result;

/// The kernel leaves when it has had no batch for this long, since synchronizing the device waits for it.
pub(super) const IDLE: Duration = Duration::from_micros(100);
/// About what a launch takes, with waking the launcher; and after how much, besides the copies' time, it is late.
const LAUNCH: Duration = Duration::from_micros(60);
const PATIENCE: Duration = Duration::from_micros(200);
/// About what the copy engine takes for each call, and for each copy in one that has several.
const ONE_CALL: Duration = Duration::from_micros(7);
const ONE_COPY: Duration = Duration::from_nanos(500);
/// How often the driver is asked whether a kernel that has not finished ever will.
const ASK_EVERY: Duration = Duration::from_millis(5);

pub(super) struct Agent {
    // These two come before the memory that they use.
    /// Without a kernel, copies do all the work.
    launcher: Option<Launcher>,
    for_copies: OwnedStream,
    desk: Pinned,
    _scratch: gpu::Buffer,
    service: Service,
    launched: Instant,
    order: Order,
    /// When that was given, or last asked about.
    given: Instant,
    /// It followed the one before so soon that a kernel would have stayed for it.
    brisk: bool,
    /// The batch has gone to the copy engine.
    copying: bool,
}

impl Agent {
    /// The kernel runs in the program's `context`. `heap` and `arena` are addresses on the device.
    pub fn new(
        (context, copies): (Context, Context),
        node: Option<usize>,
        heap: usize,
        arena: usize,
        kernel: Option<Function>,
    ) -> Result<Self> {
        let (desk, scratch) =
            (Pinned::new(context, size_of::<Desk>(), node)?, gpu::Buffer::new(context, MAX_HEAD + 8)?);
        Ok(Self {
            for_copies: OwnedStream::urgent(copies)?,
            launcher: kernel.map(|kernel| Launcher::start(context, kernel)).transpose()?,
            service: Service { desk: desk.on_device(), heap, arena, scratch: scratch.address(), launch: 0 },
            desk,
            _scratch: scratch,
            launched: Instant::now(),
            order: Order::default(),
            given: Instant::now(),
            brisk: false,
            copying: false,
        })
    }

    /// Starts on a batch that has been checked, and whose bulk has come.
    pub fn start(&mut self, room: &mut Room, layout: Layout) -> gpu::Result<()> {
        if self.launcher.is_none() || ops(room, layout).iter().any(|op| op.is_long()) {
            return self.copy(room, layout);
        }
        let grains = (room.block.start / GRAIN) as u16;
        // SAFETY: the bulk has come, and the GPU does not have the batch yet.
        self.order = self.desk().give(self.order, grains, layout, unsafe { room.bytes(0..layout.bulk().end) });
        let before = std::mem::replace(&mut self.given, Instant::now());
        (self.brisk, self.copying) = (self.given - before < IDLE, false);
        self.is_done(room, layout).map(drop)
    }

    /// Whether the batch that was started is complete. If not, it sees that the batch will be.
    pub fn is_done(&mut self, room: &mut Room, layout: Layout) -> gpu::Result<bool> {
        if self.copying {
            return self.for_copies.is_idle();
        }
        let (desk, launch) = (self.desk(), self.service.launch);
        let has_left = desk.has_left(launch);
        if desk.has_done(self.order) {
            return Ok(true);
        }
        if desk.has_started(launch) && !has_left {
            if self.given.elapsed() > ASK_EVERY {
                self.launcher().check()?;
                self.given = Instant::now();
            }
            return Ok(false);
        }
        let (awaited, copies) = (launch + u64::from(has_left), self.time_of_copies(ops(room, layout)));
        let is_late = !has_left && self.launched.elapsed() > PATIENCE + copies;
        if (copies < LAUNCH || is_late) && desk.withdraw(self.order, awaited) {
            self.copy(room, layout)?;
        }
        if has_left && (self.brisk || !self.copying) {
            (self.service.launch, self.launched) = (awaited, Instant::now());
            // SAFETY: the launcher is dropped before the desk and the scratch, and the agent before the arena and the heap.
            unsafe { self.launcher().launch(self.service) };
        }
        Ok(false)
    }

    /// Queues copies that have the batch's effect. An atomic is a read and a write, which no other can come between.
    fn copy(&mut self, room: &mut Room, layout: Layout) -> gpu::Result<()> {
        self.copying = true;
        let (stream, ops) = (*self.for_copies, ops(room, layout).to_vec());
        let at = |start: u32, len: usize| room.address(&(start as usize..start as usize + len));
        let heap = |op: &Op| self.service.heap + op.offset as usize;
        let transfer = |op: &Op| match op.len as usize {
            len if op.kind == WRITE => Transfer { dest: heap(op), source: at(op.data, len), len },
            len => Transfer { dest: at(op.reply, len), source: heap(op), len },
        };
        // The words that this batch has read, with their lengths and values. Each read is a wait, and words repeat.
        let mut known = BTreeMap::<u64, (usize, u64)>::new();
        for run in runs(&ops) {
            let (op, len) = (run[0], run[0].len as usize);
            let value = known.get(&op.offset).filter(|&&(width, _)| width == len).map(|&(_, value)| value);
            for op in run.iter().filter(|op| op.kind != READ) {
                while let Some((&stale, _)) = known.range(op.offset & !7..op.offset + u64::from(op.len)).next() {
                    known.remove(&stale);
                }
            }
            // SAFETY: the batch has been checked, and its room stays until the stream is idle.
            unsafe {
                if op.kind >= WRITE {
                    stream.copy_all(run.iter().map(transfer))?;
                    continue;
                }
                // The operands' place then serves as the host's copy of the word.
                let word = at(op.data, 16) as *mut u64;
                let atomic = op.atomic(word.cast::<[u64; 2]>().read()).expect("a checked operation");
                match value {
                    Some(value) => word.write(value),
                    None => stream.copy(word as usize, heap(&op), len).and_then(|()| stream.synchronize())?,
                }
                let (before, old) = (word.read(), atomic.apply(word.cast()));
                if op.reply != 0 {
                    atomic.width.write(at(op.reply, len) as *mut u8, old);
                }
                known.insert(op.offset, (len, word.read()));
                // Writing back what a fetch has read could undo a put.
                if word.read() != before {
                    stream.copy(heap(&op), word as usize, len)?;
                }
            }
        }
        Ok(())
    }

    fn time_of_copies(&self, ops: &[Op]) -> Duration {
        let together = self.for_copies.context().device().driver().copies_together();
        let time = |run: &[Op]| match run.len() as u32 {
            _ if run[0].kind < WRITE => 2 * ONE_CALL,
            count if together => ONE_CALL + count * ONE_COPY,
            count => count * ONE_CALL,
        };
        runs(ops).map(time).sum()
    }

    fn launcher(&self) -> &Launcher {
        self.launcher.as_ref().expect("without one, every batch is copied")
    }

    fn desk(&self) -> &Desk {
        // SAFETY: it starts on a page, is large enough, and was zeroed, which is a valid `Desk`.
        unsafe { &*self.desk.as_ptr().cast() }
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.desk().close();
    }
}

fn ops(room: &mut Room, layout: Layout) -> &[Op] {
    // SAFETY: nothing writes the operations once they are in their room.
    bytemuck::cast_slice(unsafe { room.bytes(0..layout.count as usize * size_of::<Op>()) })
}

/// Each atomic by itself, and the transfers that one call can copy.
fn runs(ops: &[Op]) -> impl Iterator<Item = &[Op]> {
    ops.chunk_by(|a, b| a.kind >= WRITE && b.kind >= WRITE && b.step == 0)
}
