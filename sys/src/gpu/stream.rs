//! Streams, and what is queued on them besides kernels: copies, memory operations, events and graphs.

use std::ffi::{c_uint, c_void};
use std::ops::Deref;

use super::driver::Native;
use super::library::output;
use super::table::{self, CopyAttributes, Handle, MemoryOpParams};
use super::{Context, Error, Result};

/// A stream that somebody else owns.
#[derive(Clone, Copy)]
pub struct Stream {
    pub(super) context: Context,
    pub(super) raw: usize,
}

/// One of the copies of [`Stream::copy_all`].
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "as for `Stream::copy`")]
pub struct Transfer {
    pub dest: usize,
    pub source: usize,
    pub len: usize,
}

/// A write or a wait on a word of 64 bits, unless it says otherwise, which a CUDA stream carries out with no kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryOp {
    /// Stores the value, after everything that the stream has written before.
    Write(u64),
    /// The same for a word of 32 bits.
    Write32(u32),
    /// Waits until the word has this value.
    WaitEqual(u64),
    /// Waits until the word minus this value, taken as signed, is not negative.
    WaitAtLeast(u64),
    /// Waits until the word has one of these bits set.
    WaitAnyBit(u64),
}

impl Stream {
    /// Wraps a `cudaStream_t` or `hipStream_t`. Null is the default stream.
    ///
    /// # Safety
    /// It must be a stream of `context` for as long as the result is used.
    pub unsafe fn from_raw(context: Context, raw: *mut c_void) -> Self {
        Self { context, raw: raw as usize }
    }

    /// The context that it belongs to.
    pub fn context(self) -> Context {
        self.context
    }

    /// The driver's handle.
    pub fn as_raw(self) -> *mut c_void {
        self.raw as Handle
    }

    /// Waits for all that is queued.
    pub fn synchronize(self) -> Result<()> {
        // SAFETY: the stream is valid.
        self.context.with(|api| unsafe { api.stream_synchronize(self.as_raw()) })
    }

    /// Whether all that was queued is complete.
    pub fn is_idle(self) -> Result<bool> {
        // SAFETY: the stream is valid.
        is_ready(self.context.with(|api| unsafe { api.stream_query(self.as_raw()) }))
    }

    /// Queues a copy between any two kinds of memory.
    ///
    /// # Safety
    /// Both ranges must stay valid until it is complete.
    pub unsafe fn copy(self, dest: usize, source: usize, len: usize) -> Result<()> {
        let (dest, source) = (dest as Handle, source as Handle);
        // SAFETY: the caller vouches for the ranges.
        self.context.with(|_| unsafe {
            match &self.context.device().driver.native {
                Native::Cuda(cuda) => cuda.copy(dest, source, len, self.as_raw()),
                Native::Hip(hip) => hip.copy(dest, source, len, table::HIP_COPY_INFERRED, self.as_raw()),
            }
        })
    }

    /// Queues copies between GPU memory and pinned memory, which happen in any order. Where the driver takes them in one
    /// call, each costs a small part of a [`copy`](Self::copy).
    ///
    /// # Safety
    /// As for `copy`, and the stream is not the default one.
    pub unsafe fn copy_all(self, transfers: impl IntoIterator<Item = Transfer>) -> Result<()> {
        let (mut dests, mut sources, mut lens) = (Vec::new(), Vec::new(), Vec::new());
        for Transfer { dest, source, len } in transfers {
            match (dests.last(), sources.last(), lens.last_mut()) {
                (Some(&to), Some(&from), Some(last)) if (to + *last, from + *last) == (dest, source) => *last += len,
                _ => _ = (dests.push(dest), sources.push(source), lens.push(len)),
            }
        }
        let Some(cuda) = self.context.device().driver.recent.as_ref().filter(|_| lens.len() > 1) else {
            // SAFETY: the caller's.
            return (0..lens.len()).try_for_each(|k| unsafe { self.copy(dests[k], sources[k], lens[k]) });
        };
        let (order, flags) = (table::CUDA_COPY_IN_STREAM_ORDER, table::CUDA_COPY_BESIDE_KERNELS);
        let (mut attributes, count) = (CopyAttributes { order, hints: [0; 4], flags }, lens.len());
        let [dests, sources, lens] = [&mut dests, &mut sources, &mut lens].map(|list| list.as_mut_ptr());
        // SAFETY: the caller vouches for the ranges, and the one set of attributes starts at the first copy.
        self.context
            .with(|_| unsafe { cuda.copy_all(dests, sources, lens, count, &mut attributes, &mut 0, 1, self.as_raw()) })
    }

    /// Queues zeroing GPU memory.
    ///
    /// # Safety
    /// The range must stay valid until that is complete.
    pub unsafe fn zero(self, dest: usize, len: usize) -> Result<()> {
        // SAFETY: the caller vouches for the range.
        self.context.with(|api| unsafe { api.fill(dest as Handle, 0, len, self.as_raw()) })
    }

    /// Queues `ops` in order, each on the word at its address.
    ///
    /// # Safety
    /// The words must be aligned GPU memory that stays valid until they are complete.
    ///
    /// # Panics
    /// On HIP, whose waits need a special kind of memory, and whose kernels can wait for each other anyway.
    pub unsafe fn memory_ops(self, ops: impl IntoIterator<Item = (usize, MemoryOp)>) -> Result<()> {
        const MOST_PER_CALL: usize = 255;
        let Native::Cuda(cuda) = &self.context.device().driver.native else { panic!("memory operations are CUDA's") };
        let encode = |(address, op)| {
            let (operation, value, flags) = match op {
                MemoryOp::Write(value) => (table::CUDA_OP_WRITE, value, 0),
                // Both widths start at the same place, and hosts of GPUs are little-endian.
                MemoryOp::Write32(value) => (table::CUDA_OP_WRITE_32, value.into(), 0),
                MemoryOp::WaitEqual(value) => (table::CUDA_OP_WAIT, value, table::CUDA_WAIT_EQUAL),
                MemoryOp::WaitAtLeast(value) => (table::CUDA_OP_WAIT, value, table::CUDA_WAIT_AT_LEAST),
                MemoryOp::WaitAnyBit(value) => (table::CUDA_OP_WAIT, value, table::CUDA_WAIT_ANY_BIT),
            };
            MemoryOpParams { operation, address, value, flags, reserved: [0; 2] }
        };
        let mut ops: Vec<_> = ops.into_iter().map(encode).collect();
        self.context.with(|_| {
            ops.chunks_mut(MOST_PER_CALL).try_for_each(|ops| {
                // SAFETY: the caller vouches for the words, and the count is the array's.
                unsafe { cuda.memory_ops(self.as_raw(), ops.len() as c_uint, ops.as_mut_ptr(), 0) }
            })
        })
    }

    /// Queues `event`, to complete when all that was queued before it has.
    pub fn record(self, event: &Event) -> Result<()> {
        // SAFETY: both handles are valid.
        self.context.with(|api| unsafe { api.event_record(event.raw as Handle, self.as_raw()) })
    }

    /// From now on, records what is queued instead of running it.
    pub fn begin_capture(self) -> Result<()> {
        // SAFETY: the stream is valid.
        self.context.with(|api| unsafe { api.capture_begin(self.as_raw(), table::CAPTURE_RELAXED) })
    }

    /// Whether what is queued now is recorded, or may be. Asking spoils no capture.
    pub fn is_capturing(self) -> bool {
        // SAFETY: the stream and the out-parameter are valid.
        let status = self.context.with(|api| output(|status| unsafe { api.capture_status(self.as_raw(), status) }));
        !status.is_ok_and(|status| status == table::NOT_CAPTURING)
    }

    /// Ends a capture, and returns what it recorded.
    pub fn end_capture(self) -> Result<Graph> {
        // SAFETY: valid handles and out-parameters. An instance does not need the graph that it was made from.
        self.context.with(|api| unsafe {
            let graph = output(|graph| api.capture_end(self.as_raw(), graph))?;
            let instance = output(|instance| api.graph_instantiate(instance, graph, 0));
            api.graph_destroy(graph)?;
            Ok(Graph { context: self.context, raw: instance? as usize })
        })
    }

    /// Queues a captured graph.
    ///
    /// # Safety
    /// All the memory that it touches must stay valid until it is complete.
    pub unsafe fn replay(self, graph: &Graph) -> Result<()> {
        // SAFETY: the handles are valid, and the caller vouches for the memory.
        self.context.with(|api| unsafe { api.instance_launch(graph.raw as Handle, self.as_raw()) })
    }
}

fn is_ready(answer: Result<()>) -> Result<bool> {
    match answer {
        Err(Error::Call { code: table::NOT_READY, .. }) => Ok(false),
        answer => answer.map(|()| true),
    }
}

/// A stream of our own. It does not wait for the default stream, on which a kernel may be waiting for it.
pub struct OwnedStream(Stream);

impl OwnedStream {
    /// Creates one.
    pub fn new(context: Context) -> Result<Self> {
        // SAFETY: a valid out-parameter.
        let raw = context.with(|api| output(|raw| unsafe { api.stream_create(raw, table::STREAM_NON_BLOCKING) }))?;
        Ok(Self(Stream { context, raw: raw as usize }))
    }

    /// Creates one whose work goes before that of ordinary streams.
    pub fn urgent(context: Context) -> Result<Self> {
        // Lower numbers go first, and both drivers clamp them to the device's range.
        let create = |api: &table::Shared| {
            // SAFETY: a valid out-parameter.
            output(|raw| unsafe { api.stream_create_urgent(raw, table::STREAM_NON_BLOCKING, -99) })
        };
        Ok(Self(Stream { context, raw: context.with(create)? as usize }))
    }
}

impl Deref for OwnedStream {
    type Target = Stream;

    fn deref(&self) -> &Stream {
        &self.0
    }
}

impl Drop for OwnedStream {
    fn drop(&mut self) {
        // SAFETY: the stream is ours; the driver lets queued work finish.
        self.0.context.release(|api| unsafe { api.stream_destroy(self.0.as_raw()) });
    }
}

/// Marks a point in a stream.
pub struct Event {
    context: Context,
    raw: usize,
}

impl Event {
    /// Creates one, which counts as complete until it is recorded.
    pub fn new(context: Context) -> Result<Self> {
        // SAFETY: a valid out-parameter.
        let raw = context.with(|api| output(|raw| unsafe { api.event_create(raw, table::EVENT_UNTIMED) }))?;
        Ok(Self { context, raw: raw as usize })
    }

    /// Whether its stream has passed it.
    pub fn is_complete(&self) -> Result<bool> {
        // SAFETY: the event is valid.
        is_ready(self.context.with(|api| unsafe { api.event_query(self.raw as Handle) }))
    }

    /// Waits until its stream has passed it.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the event is valid.
        self.context.with(|api| unsafe { api.event_synchronize(self.raw as Handle) })
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is ours, and is not used again.
        self.context.release(|api| unsafe { api.event_destroy(self.raw as Handle) });
    }
}

/// Captured work, ready to be replayed.
pub struct Graph {
    context: Context,
    raw: usize,
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: the instance is ours; the driver lets queued replays finish.
        self.context.release(|api| unsafe { api.instance_destroy(self.raw as Handle) });
    }
}
