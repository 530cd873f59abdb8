//! Streams, each a thread that runs what is queued on it, with copies, memory operations, events and graphs.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, LazyLock, Mutex, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

use crate::{INVALID_VALUE, Object, Status, device, memory, require};

const NOT_READY: i32 = 600;
const CAPTURE_UNSUPPORTED: i32 = 900;
const CAPTURE_INVALIDATED: i32 = 901;

type Work = Arc<dyn Fn() + Send + Sync>;
type Graph = Object<Vec<Work>>;
/// How much of the work before it is unfinished.
type Event = Object<Arc<AtomicUsize>>;

pub struct Queue {
    worker: Option<(Sender<Work>, JoinHandle<()>)>,
    unfinished: Arc<AtomicUsize>,
    captured: Mutex<Option<Vec<Work>>>,
}

/// A handle to a stream; null is the default stream.
pub type Stream<'a> = Option<&'a Object<Queue>>;

/// The count of unfinished work of every stream.
static ALL: Mutex<Vec<Weak<AtomicUsize>>> = Mutex::new(Vec::new());

/// For each stream that is capturing, by its handle, whether the capture is still valid.
static CAPTURES: Mutex<BTreeMap<usize, bool>> = Mutex::new(BTreeMap::new());

fn handle(stream: Stream) -> usize {
    stream.map_or(0, |stream| std::ptr::from_ref(stream) as usize)
}

/// As in the real drivers, waiting for the whole context spoils every capture, whatever its thread and mode.
fn refuse_during_captures() -> Status {
    let mut captures = CAPTURES.lock().unwrap();
    captures.values_mut().for_each(|valid| *valid = false);
    require(captures.is_empty(), CAPTURE_UNSUPPORTED)
}

impl Queue {
    fn new() -> Self {
        let (sender, receiver) = channel::<Work>();
        let unfinished = Arc::new(AtomicUsize::new(0));
        ALL.lock().unwrap().push(Arc::downgrade(&unfinished));
        let count = unfinished.clone();
        let run = move || {
            for work in receiver {
                work();
                count.fetch_sub(1, SeqCst);
            }
        };
        // It and its kernels' lanes stand for the GPU, and must not pass for the program's threads.
        let thread = std::thread::Builder::new().name("cuda0000000000a".into()).spawn(run).unwrap();
        Self { worker: Some((sender, thread)), unfinished, captured: Mutex::new(None) }
    }

    fn of(stream: Stream<'_>) -> Status<&Self> {
        static DEFAULT: LazyLock<Queue> = LazyLock::new(Queue::new);
        device::current()?;
        Ok(stream.map_or_else(|| &*DEFAULT, |stream| &stream.0))
    }

    fn push(&self, work: Work) {
        if let Some(captured) = &mut *self.captured.lock().unwrap() {
            return captured.push(work);
        }
        self.unfinished.fetch_add(1, SeqCst);
        self.worker.as_ref().unwrap().0.send(work).unwrap();
    }

    fn synchronize(&self) -> Status {
        require(self.captured.lock().unwrap().is_none(), CAPTURE_UNSUPPORTED)?;
        wait_until(|| self.unfinished.load(SeqCst) == 0);
        crate::kernel::status()
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        let (sender, thread) = self.worker.take().unwrap();
        drop(sender);
        thread.join().unwrap();
    }
}

pub fn enqueue(stream: Stream, work: impl Fn() + Send + Sync + 'static) -> Status {
    drop(device::lock_context());
    Queue::of(stream).map(|queue| queue.push(Arc::new(work)))
}

pub fn wait_until(ready: impl Fn() -> bool) {
    while !ready() {
        std::thread::sleep(Duration::from_micros(20));
    }
}

pub fn wait_for_all() {
    wait_until(|| ALL.lock().unwrap().iter().filter_map(Weak::upgrade).all(|count| count.load(SeqCst) == 0));
}

fn copy(dest: usize, source: usize, len: usize, stream: Stream) -> Status {
    let [to, from] = [dest, source].map(memory::contents);
    // SAFETY: the driver's caller keeps both ranges valid.
    enqueue(stream, move || unsafe { (to as *mut u8).copy_from(from as _, len) })?;
    // As in the real drivers, a copy of pageable memory blocks the host, and other threads' calls in its context.
    if memory::kind_of(dest).and(memory::kind_of(source)).is_none() {
        let _locked = device::lock_context();
        Queue::of(stream)?.synchronize()?;
    }
    Ok(())
}

/// Operation, address, value and flags.
fn memory_op([operation, address, value, flags, ..]: [u64; 6]) {
    if (operation as u32, flags as u32) == (2, 0) {
        // SAFETY: the address was found to be GPU memory.
        return unsafe { AtomicU32::from_ptr(address as _) }.store(value as u32, SeqCst);
    }
    // SAFETY: as above.
    let word = unsafe { AtomicU64::from_ptr(address as _) };
    match (operation as u32, flags as u32) {
        (5, 0) => word.store(value, SeqCst),
        (4, 0) => wait_until(|| word.load(SeqCst).wrapping_sub(value) as i64 >= 0),
        (4, 1) => wait_until(|| word.load(SeqCst) == value),
        (4, 2) => wait_until(|| word.load(SeqCst) & value != 0),
        unknown => panic!("memory operation {unknown:?}"),
    }
}

export! {
    cuStreamCreate | hipStreamCreateWithFlags(stream: *mut *mut Object<Queue>, _flags: u32) {
        *stream = Object::create(Queue::new())?
    }
    cuStreamCreateWithPriority | hipStreamCreateWithPriority(stream: *mut *mut Object<Queue>, _flags: u32, _priority: i32) {
        *stream = Object::create(Queue::new())?
    }
    cuStreamDestroy_v2 | hipStreamDestroy(stream: *mut Object<Queue>) { Object::destroy(stream)? }
    cuStreamQuery | hipStreamQuery(stream: Stream) {
        drop(device::lock_context());
        require(Queue::of(stream)?.unfinished.load(SeqCst) == 0, NOT_READY)?
    }
    cuStreamSynchronize | hipStreamSynchronize(stream: Stream) { Queue::of(stream)?.synchronize()? }
    cuCtxSynchronize | hipDeviceSynchronize() {
        device::current()?;
        refuse_during_captures()?;
        wait_for_all();
        crate::kernel::status()?
    }

    cuMemcpyAsync(dest: usize, source: usize, len: usize, stream: Stream) { copy(dest, source, len, stream)? }
    cuMemcpyBatchAsync_v2(
        dests: *const usize, sources: *const usize, lens: *const usize, count: usize, attributes: &[u32; 6],
        first: &usize, n_attributes: usize, stream: Stream
    ) {
        require(stream.is_some() && (attributes[0], *first, n_attributes) == (1, 0, 1), INVALID_VALUE)?;
        // They may happen in any order.
        (0..count).rev().try_for_each(|k| copy(*dests.add(k), *sources.add(k), *lens.add(k), stream))?
    }
    hipMemcpyAsync(dest: usize, source: usize, len: usize, _kind: i32, stream: Stream) { copy(dest, source, len, stream)? }
    cuMemsetD8Async | hipMemsetD8Async(dest: usize, byte: u8, len: usize, stream: Stream) {
        require(memory::kind_of(dest + len - 1).is_some(), INVALID_VALUE)?;
        enqueue(stream, move || (dest as *mut u8).write_bytes(byte, len))?
    }
    cuStreamBatchMemOp_v2(stream: Stream, count: u32, ops: *const [u64; 6], _flags: u32) {
        let ops = std::slice::from_raw_parts(ops, count as usize).to_vec();
        require(count < 256 && ops.iter().all(|op| op[1] % if op[0] as u32 == 2 { 4 } else { 8 } == 0 && memory::kind_of(op[1] as usize).is_some()), INVALID_VALUE)?;
        enqueue(stream, move || ops.iter().copied().for_each(memory_op))?
    }

    cuEventCreate | hipEventCreateWithFlags(event: *mut *mut Event, _flags: u32) { *event = Object::create(Arc::default())? }
    cuEventDestroy_v2 | hipEventDestroy(event: *mut Event) { Object::destroy(event)? }
    cuEventRecord | hipEventRecord(event: &Event, stream: Stream) {
        let unfinished = event.0.clone();
        unfinished.fetch_add(1, SeqCst);
        enqueue(stream, move || _ = unfinished.fetch_sub(1, SeqCst))?
    }
    cuEventQuery | hipEventQuery(event: &Event) { require(event.0.load(SeqCst) == 0, NOT_READY)? }
    cuEventSynchronize | hipEventSynchronize(event: &Event) { wait_until(|| event.0.load(SeqCst) == 0) }

    cuThreadExchangeStreamCaptureMode | hipThreadExchangeStreamCaptureMode(_mode: usize) {}
    cuStreamIsCapturing | hipStreamIsCapturing(stream: Stream, status: *mut i32) {
        *status = Queue::of(stream)?.captured.lock().unwrap().is_some().into()
    }
    cuStreamBeginCapture_v2 | hipStreamBeginCapture(stream: Stream, _mode: i32) {
        require(Queue::of(stream)?.captured.lock().unwrap().replace(Vec::new()).is_none(), INVALID_VALUE)?;
        CAPTURES.lock().unwrap().insert(handle(stream), true)
    }
    cuStreamEndCapture | hipStreamEndCapture(stream: Stream, graph: *mut *mut Graph) {
        let work = Queue::of(stream)?.captured.lock().unwrap().take().ok_or(INVALID_VALUE)?;
        require(CAPTURES.lock().unwrap().remove(&handle(stream)) == Some(true), CAPTURE_INVALIDATED)?;
        *graph = Object::create(work)?
    }
    cuGraphInstantiateWithFlags | hipGraphInstantiateWithFlags(instance: *mut *mut Graph, graph: &Graph, _flags: u64) {
        *instance = Object::create(graph.0.clone())?
    }
    cuGraphDestroy | hipGraphDestroy(graph: *mut Graph) { Object::destroy(graph)? }
    cuGraphExecDestroy | hipGraphExecDestroy(instance: *mut Graph) { Object::destroy(instance)? }
    cuGraphLaunch | hipGraphLaunch(instance: &Graph, stream: Stream) {
        let queue = Queue::of(stream)?;
        instance.0.iter().for_each(|work| queue.push(work.clone()))
    }
}
