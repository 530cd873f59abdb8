//! Carries batches out on this PE's GPU heap, one at a time, beside whatever kernels are running. It is the only agent
//! of atomics on that heap.
//!
//! Short operations go to a kernel of one block (serve.cu), which stays for a moment after each batch so that the next
//! needs no launch. But that kernel cannot start while others fill the GPU or have its time slice, or while the
//! program is blocked in the driver; and all may be waiting for this very batch. So the host withdraws a batch from a
//! kernel that is late, and uses the copy engine.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use oxshmem_sys::gpu::{self, Context, Function, OwnedStream, Pinned};

use super::batch::{Layout, MAX_HEAD, Op, READ, WRITE};
use super::launcher::{Launcher, Service};
use super::post::{GRAIN, Room};
use crate::error::Result;

/// How long the kernel has to start: about what it takes, and then what the copies would.
const PATIENCE: Duration = Duration::from_micros(200);
const ONE_COPY: Duration = Duration::from_micros(3);
/// How often the driver is asked whether a kernel that has not finished ever will.
const ASK_EVERY: Duration = Duration::from_millis(5);

/// `oxshmem::Desk` in serve.cu. Each side has a cache line to write.
#[repr(C)]
struct Desk {
    /// The batch to carry out, or [`LEAVE`].
    order: AtomicU64,
    apart: [u64; 15],
    /// The last order that was carried out.
    done: AtomicU64,
    /// The numbers of the last launches that have started, and that will take no more orders.
    started: AtomicU64,
    left: AtomicU64,
}

const LEAVE: u64 = 0;

pub(super) struct Agent {
    // These two come before the memory that they use.
    /// A program without a run-time compiler makes do with copies.
    launcher: Option<Launcher>,
    for_copies: OwnedStream,
    desk: Pinned,
    _scratch: gpu::Buffer,
    service: Service,
    /// The last launch was late, and will leave as soon as it starts.
    withdrawn: bool,
    /// The kernel's order, and when it was given or last asked about; or `None` while a batch is being copied.
    order: Option<(u64, Instant)>,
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
            withdrawn: false,
            order: None,
        })
    }

    /// Starts on a batch that has been checked, and whose bulk has come.
    pub fn start(&mut self, room: &mut Room, layout: Layout) -> gpu::Result<()> {
        self.withdrawn &= !self.has_left();
        if self.launcher.is_none() || self.withdrawn || ops(room, layout).iter().any(|op| op.is_long()) {
            return self.copy(room, layout);
        }
        // The number tells it from the last order, which may have had the same room. Relaxed: that one has been seen.
        let number = (self.desk().done.load(Ordering::Relaxed) as u16).wrapping_add(1);
        let fields = [number, (room.block.start / GRAIN) as u16, layout.count as u16, layout.head as u16];
        let order = fields.iter().rfold(0, |order, &field| order << 16 | u64::from(field));
        // Release: pairs with the kernel's acquire, and publishes the batch.
        self.desk().order.store(order, Ordering::Release);
        self.order = Some((order, Instant::now()));
        self.is_done(room, layout).map(drop)
    }

    /// Whether the batch that was started is complete. If not, it sees that the batch will be.
    pub fn is_done(&mut self, room: &mut Room, layout: Layout) -> gpu::Result<bool> {
        let (Some((order, since)), Some(launcher)) = (self.order, &self.launcher) else {
            return self.for_copies.is_idle();
        };
        let has_left = self.has_left();
        // Acquire: pairs with the kernel's release, and covers the reply.
        if self.desk().done.load(Ordering::Acquire) == order {
            return Ok(true);
        }
        if has_left {
            self.service.launch += 1;
            // SAFETY: the launcher is dropped before the desk and the scratch, and the agent before the arena and the heap.
            unsafe { launcher.launch(self.service) };
            self.order = Some((order, Instant::now()));
        } else if self.has_started() {
            if since.elapsed() > ASK_EVERY {
                launcher.check()?;
                self.order = Some((order, Instant::now()));
            }
        } else if since.elapsed() > PATIENCE + ONE_COPY * layout.count {
            // SeqCst, as is the kernel's fence between `started` and `order`: it sees this, or is seen to have started.
            self.desk().order.store(LEAVE, Ordering::SeqCst);
            self.withdrawn = !self.has_started();
            match self.withdrawn {
                true => self.copy(room, layout)?,
                false => self.desk().order.store(order, Ordering::SeqCst),
            }
        }
        Ok(false)
    }

    /// Queues copies that have the batch's effect. An atomic is a read and a write, which no other can come between.
    fn copy(&mut self, room: &mut Room, layout: Layout) -> gpu::Result<()> {
        self.order = None;
        let (stream, ops) = (*self.for_copies, ops(room, layout).to_vec());
        let at = |start: u32, len: usize| room.address(&(start as usize..start as usize + len));
        let end = |op: &Op| (op.offset + u64::from(op.len), if op.kind == WRITE { op.data } else { op.reply } + op.len);
        let continues = |a: &Op, b: &Op| {
            let start = (b.offset, if b.kind == WRITE { b.data } else { b.reply });
            a.kind == b.kind && a.kind >= WRITE && b.step == 0 && end(a) == start
        };
        // The words that this batch has read, with their lengths and values. Each read is a wait, and words repeat.
        let mut known = BTreeMap::<u64, (usize, u64)>::new();
        for run in ops.chunk_by(continues) {
            let (op, len) = (run[0], run.iter().map(|op| op.len as usize).sum());
            let heap = self.service.heap + op.offset as usize;
            let value = known.get(&op.offset).filter(|&&(width, _)| width == len).map(|&(_, value)| value);
            if op.kind != READ {
                while let Some((&stale, _)) = known.range(op.offset & !7..op.offset + len as u64).next() {
                    known.remove(&stale);
                }
            }
            // SAFETY: the batch has been checked, and its room stays until the stream is idle.
            unsafe {
                match op.kind {
                    WRITE => stream.copy(heap, at(op.data, len), len)?,
                    READ => stream.copy(at(op.reply, len), heap, len)?,
                    _ => {
                        // The operands' place then serves as the host's copy of the word.
                        let word = at(op.data, 16) as *mut u64;
                        let atomic = op.atomic(word.cast::<[u64; 2]>().read()).expect("a checked operation");
                        match value {
                            Some(value) => word.write(value),
                            None => stream.copy(word as usize, heap, len).and_then(|()| stream.synchronize())?,
                        }
                        let (before, old) = (word.read(), atomic.apply(word.cast()));
                        if op.reply != 0 {
                            atomic.width.write(at(op.reply, len) as *mut u8, old);
                        }
                        known.insert(op.offset, (len, word.read()));
                        // Writing back what a fetch has read could undo a put.
                        if word.read() != before {
                            stream.copy(heap, word as usize, len)?;
                        }
                    }
                }
            }
        }
        Ok(())
    }

    fn has_started(&self) -> bool {
        self.desk().started.load(Ordering::SeqCst) == self.service.launch
    }

    fn has_left(&self) -> bool {
        // Acquire: pairs with the kernel's release, so that its last `done` is seen.
        self.desk().left.load(Ordering::Acquire) == self.service.launch
    }

    fn desk(&self) -> &Desk {
        // SAFETY: it starts on a page, is large enough, and was zeroed, which is a valid `Desk`.
        unsafe { &*self.desk.as_ptr().cast() }
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        // Relaxed: it publishes nothing.
        self.desk().order.store(LEAVE, Ordering::Relaxed);
    }
}

fn ops(room: &mut Room, layout: Layout) -> &[Op] {
    // SAFETY: nothing writes the operations once they are in their room.
    bytemuck::cast_slice(unsafe { room.bytes(0..layout.count as usize * size_of::<Op>()) })
}
