//! Blocking copies between GPU memory and any other, and the pool of streams, buffers and events that they use.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use oxshmem_sys::gpu::{Context, Event, MemoryKind, OwnedStream, Pinned, Registration, Result, Stream};

use super::{on_threads, processors};

/// The size of each half of a lane's staging buffer. The processor fills or empties one while the GPU has the other.
pub(super) const PIECE: usize = 512 << 10;

// `oxshmem bench copy` shows what these three are based on.

/// One processor stages far less than the bus carries. So each further share of this size gets a thread of its own.
const SHARE: usize = 4 << 20;
const MOST_THREADS: usize = 6;

/// With only one processor, pageable memory of this size or more is copied sooner by pinning it in place.
const PIN_FROM: usize = 8 << 20;

/// Which way a copy goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the caller's buffer to the GPU's memory.
    ToGpu,
    /// From the GPU's memory to the caller's buffer.
    FromGpu,
}

impl Direction {
    /// The destination and the source, given what stands for each side.
    pub(super) fn order<T>(self, gpu: T, buffer: T) -> (T, T) {
        if self == Self::ToGpu { (gpu, buffer) } else { (buffer, gpu) }
    }
}

/// How a copy gets at the caller's buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// The GPU reads or writes it, since it is pinned or on a GPU.
    Direct,
    /// The processor copies it through pinned buffers.
    Staged,
    /// It is pinned for the length of the copy; or staged, if the driver will not pin it. Unpinning it waits for all the
    /// kernels that are running.
    PinnedInPlace,
}

/// What one thread needs for one blocking call.
pub(super) struct Lane {
    pub stream: OwnedStream,
    /// Two pieces.
    pub staging: Pinned,
    /// For each piece, when the GPU is done with it.
    done: [Event; 2],
}

/// Copies to and from one GPU, for any number of threads at once.
pub struct Copier {
    context: Context,
    node: Option<usize>,
    idle: Mutex<Vec<Lane>>,
    /// Relaxed: a kernel that waits is launched after this is cleared, and a copy that overlaps that may go either way.
    may_pin: AtomicBool,
}

impl Copier {
    /// A copier whose staging buffers are on the NUMA node `node`.
    pub fn new(context: Context, node: Option<usize>) -> Result<Self> {
        let copier = Self { context, node, idle: Mutex::default(), may_pin: true.into() };
        // The first lane is made now, since that takes milliseconds.
        copier.with_lane(|_| Result::Ok(())).map(|()| copier)
    }

    /// From now on, work on this GPU may be waiting for the thread that copies, which therefore must not wait for it.
    pub fn expect_waits(&self) {
        self.may_pin.store(false, Ordering::Relaxed);
    }

    /// The fastest way to copy `len` bytes at `buffer`.
    pub fn method(&self, buffer: usize, len: usize) -> Result<Method> {
        Ok(self.method_for(self.context.memory_kind(buffer)?, len))
    }

    pub(super) fn method_for(&self, kind: MemoryKind, len: usize) -> Method {
        match kind {
            MemoryKind::Pageable if len >= PIN_FROM && self.may_pin.load(Ordering::Relaxed) && processors() == 1 => {
                Method::PinnedInPlace
            }
            MemoryKind::Pageable => Method::Staged,
            MemoryKind::Pinned | MemoryKind::Device => Method::Direct,
        }
    }

    /// Copies `len` bytes between the GPU address `gpu` and `buffer`, and waits.
    ///
    /// # Safety
    /// Both ranges are valid, and unless the method is direct `buffer` is host memory.
    pub unsafe fn copy(
        &self,
        method: Method,
        direction: Direction,
        gpu: usize,
        buffer: usize,
        len: usize,
    ) -> Result<()> {
        // SAFETY: the caller's; the copy is complete before the pin is dropped and before this returns.
        unsafe {
            // Read-only memory cannot be pinned, nor can pages that are already.
            let pin =
                (method == Method::PinnedInPlace).then(|| Registration::new(self.context, buffer, len).ok()).flatten();
            if method == Method::Direct || pin.is_some() {
                let (dest, source) = direction.order(gpu, buffer);
                return self
                    .with_lane(|lane| lane.stream.copy(dest, source, len).and_then(|()| lane.stream.synchronize()));
            }
            let stage = |share: usize, shares: usize| {
                let [start, end] =
                    [share, share + 1].map(|at| (at * len.div_ceil(shares).next_multiple_of(PIECE)).min(len));
                self.with_lane(|lane| match direction {
                    Direction::ToGpu => lane.stage_to_gpu(gpu + start, buffer + start, end - start),
                    Direction::FromGpu => lane.stage_from_gpu(buffer + start, gpu + start, end - start),
                })
            };
            match len / SHARE {
                0 | 1 => stage(0, 1),
                shares => on_threads(shares.min(MOST_THREADS), stage).into_iter().collect(),
            }
        }
    }

    /// Lends a lane that no other thread has. `work` leaves its stream idle, unless it fails.
    pub(super) fn with_lane<T, E: From<oxshmem_sys::gpu::Error>>(
        &self,
        work: impl FnOnce(&Lane) -> std::result::Result<T, E>,
    ) -> std::result::Result<T, E> {
        let idle = self.idle.lock().unwrap().pop();
        let lane = idle.map_or_else(|| Lane::new(self.context, self.node), Ok)?;
        let result = work(&lane).inspect_err(|_| _ = lane.stream.synchronize());
        self.idle.lock().unwrap().push(lane);
        result
    }
}

impl Lane {
    fn new(context: Context, node: Option<usize>) -> Result<Self> {
        Ok(Self {
            stream: OwnedStream::new(context)?,
            staging: Pinned::new(context, 2 * PIECE, node)?,
            done: [Event::new(context)?, Event::new(context)?],
        })
    }

    /// Each piece of `len` bytes: its offset, its length, its staging buffer and that buffer's event.
    fn pieces(&self, len: usize) -> impl Iterator<Item = (usize, usize, *mut u8, &Event)> {
        (0..len).step_by(PIECE).zip([0, 1].into_iter().cycle()).map(move |(at, half)| {
            (at, PIECE.min(len - at), self.staging.as_ptr().wrapping_add(half * PIECE), &self.done[half])
        })
    }

    unsafe fn stage_to_gpu(&self, dest: usize, source: usize, len: usize) -> Result<()> {
        let stream: Stream = *self.stream;
        for (at, piece, staged, done) in self.pieces(len) {
            if at >= 2 * PIECE {
                done.synchronize()?;
            }
            // SAFETY: the caller's ranges, and a half that the GPU has finished reading.
            unsafe {
                crate::mem::copy(staged, (source + at) as *const u8, piece);
                stream.copy(dest + at, staged as usize, piece)?;
            }
            if at + 2 * PIECE < len {
                stream.record(done)?;
            }
        }
        stream.synchronize()
    }

    unsafe fn stage_from_gpu(&self, dest: usize, source: usize, len: usize) -> Result<()> {
        let mut ahead = self.pieces(len);
        let mut fetch_next = || {
            let Some((at, piece, staged, done)) = ahead.next() else { return Ok(()) };
            // SAFETY: the caller's range, and a half that has been emptied.
            unsafe { self.stream.copy(staged as usize, source + at, piece) }?;
            self.stream.record(done)
        };
        fetch_next()?;
        for (at, piece, staged, done) in self.pieces(len) {
            fetch_next()?;
            done.synchronize()?;
            // SAFETY: the caller's range, and a half that the GPU has finished writing.
            unsafe { crate::mem::copy((dest + at) as *mut u8, staged, piece) };
        }
        Ok(())
    }
}
