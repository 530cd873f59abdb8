//! Carries batches out on this PE's GPU heap, one at a time, beside whatever kernels are running. It is the only agent
//! of atomics on that heap.
//!
//! Short operations go to a kernel of one block (serve.cu), which stays for a moment after each batch so that the next
//! needs no launch. A launch takes longer than the few `copies` that a short batch comes to. And the kernel cannot start
//! while others fill the GPU, or while the program is blocked in the driver; and all may be waiting for this very batch.
//! So while the kernel is not running, the driver gets the batches that it is quick at, and the others once that is late.

use std::time::{Duration, Instant};

use oxshmem_sys::gpu::{self, Context, Function, Pinned};

use super::batch::{Layout, MAX_HEAD, Op};
use super::copies::Copies;
use super::desk::{Desk, Order};
use super::launcher::{Launcher, Service};
use super::post::{GRAIN, Room};
use crate::error::Result;

/// The kernel leaves when it has had no batch for this long, since synchronizing the device waits for it.
pub(super) const IDLE: Duration = Duration::from_micros(100);
/// About what a launch takes, with waking the launcher; and after how much, besides the copies' time, it is late.
const LAUNCH: Duration = Duration::from_micros(60);
const PATIENCE: Duration = Duration::from_micros(200);
/// How often the driver is asked whether a kernel that has not finished ever will.
const ASK_EVERY: Duration = Duration::from_millis(5);

pub(super) struct Agent {
    // These two come before the memory that they use.
    /// Without a kernel, copies do all the work.
    launcher: Option<Launcher>,
    copies: Copies,
    desk: Pinned,
    _scratch: gpu::Buffer,
    service: Service,
    launched: Instant,
    order: Order,
    /// When that was given, or last asked about.
    given: Instant,
    /// It followed the one before so soon that a kernel would have stayed for it.
    brisk: bool,
    /// The batch has gone to the driver.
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
            copies: Copies::new(copies, heap)?,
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
            return self.copies.are_done();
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
        let (awaited, copies) = (launch + u64::from(has_left), self.copies.time(ops(room, layout)));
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

    fn copy(&mut self, room: &mut Room, layout: Layout) -> gpu::Result<()> {
        self.copying = true;
        let ops = ops(room, layout).to_vec();
        // SAFETY: the batch has been checked, and its room stays until it is done.
        unsafe { self.copies.start(room, &ops) }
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
