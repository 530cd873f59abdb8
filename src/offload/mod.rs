//! Reverse offload: a host thread consumes the kernels' send rings, and carries their requests over the network.
//!
//! `ring` and `request` read what kernels ask for. `origin` gathers that into a `batch` for each PE, which travels by
//! `post` to that PE's `target`, whose `agent` carries it out. One thread turns all of them, and waits in none.
//!
//! A program may be blocked in the driver until its kernel ends, while that kernel waits for this thread. So the thread
//! copies in a driver context of its own, and leaves calls in the program's to its `launcher`.

mod agent;
mod batch;
mod copies;
mod desk;
mod dialogue;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod launcher;
mod origin;
mod post;
mod request;
mod ring;
mod target;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use agent::Agent;
use origin::Origin;
use oxshmem_device::{Chunk, Network, Queue};
use oxshmem_sys::gpu::{self, Context, Function};
use post::{Arena, Message, Post, Subject};
use request::{Request, key};
use ring::{Reader, Ring};
use target::Target;

use crate::error::{Error, Result};
use crate::net::Courier;
use crate::wait::Backoff;

/// There is a look-up or two for each request, so the hash must be quick.
type Map<K, V> = std::collections::HashMap<K, V, foldhash::fast::FixedState>;

/// The most slots that are read before the other rings, and the network, have their turn.
const SLOTS_A_TURN: u64 = 1024;
/// Up to this many bytes, writing a put's data into the ring is quicker than having the driver copy it.
const INLINE_BYTES: u32 = 2048;

/// The source of the kernel `serve(Service)`, which follows that of the library's other kernels.
pub(crate) fn kernel_source() -> String {
    let constants = [
        ("OP_WRITE", batch::WRITE.into()),
        ("OP_READ", batch::READ.into()),
        ("SERVE_MAX_HEAD", batch::MAX_HEAD),
        ("SERVE_GRAIN", post::GRAIN),
        ("SERVE_IDLE", agent::IDLE.as_nanos() as usize),
    ];
    constants.map(|(name, value)| format!("#define {name} {value}\n")).concat() + include_str!("serve.cu")
}

/// Why the thread cannot go on. Kernels are waiting for it, so each ends the job.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error("a kernel made {0}. Compile it with -DOXSHMEM_DEVICE_CHECK to find the call.")]
    Request(String),

    #[error("PE {pe} sent {what}.")]
    Peer { pe: usize, what: &'static str },

    #[error("cannot carry out a request on GPU memory: {0}. A kernel on this PE has probably faulted.")]
    Driver(#[from] gpu::Error),

    #[error(transparent)]
    Network(#[from] Error),
}

/// What the thread needs to know of its PE.
pub(crate) struct Setup {
    pub context: Context,
    /// The NUMA node for pinned memory.
    pub node: Option<usize>,
    pub courier: Arc<dyn Courier>,
    pub me: usize,
    pub n_pes: usize,
    /// The part of this PE's GPU heap that exists now.
    pub heap: Box<dyn Fn() -> Range<usize> + Send>,
    /// `serve`, which stays loaded until the thread has stopped.
    pub kernel: Option<Function>,
    /// Reports a fault. It does not return.
    pub on_fault: Box<dyn Fn(Fault) -> std::convert::Infallible + Send>,
}

/// The rings, and the thread that consumes them.
pub(crate) struct Offload {
    shared: Arc<Shared>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

struct Shared {
    rings: Box<[Ring]>,
    /// How many of them kernels have been given. Relaxed throughout: whoever must complete a kernel's requests has
    /// synchronized with its launch, and the thread looks again.
    in_use: AtomicUsize,
    /// Relaxed throughout: the join orders the rest.
    stopping: AtomicBool,
}

impl Shared {
    fn rings_in_use(&self) -> &[Ring] {
        &self.rings[..self.in_use.load(Ordering::Relaxed)]
    }
}

impl Offload {
    /// The heap's only chunk: a PE's key is its number, and the bounds are checked here.
    pub const CHUNK: Chunk = Chunk { end: u64::MAX, rkeys: 0, lkey: key::HEAP, unused: 0 };

    /// Starts to consume rings of these `depths`, of which only the first is in use so far.
    pub fn start(setup: Setup, depths: &[usize]) -> Result<Self> {
        let Setup { context, node, kernel, .. } = setup;
        let rings = Ring::of_depths(context, node, depths)?;
        let shared = Arc::new(Shared { rings, in_use: 1.into(), stopping: false.into() });
        let (copies, heap) = (context.for_copies()?, (setup.heap)().start);
        let arena = Arena::new(copies, node, target::ARENA)?;
        let agent = Agent::new((context, copies), node, heap, arena.on_device(), kernel)?;
        let roles = (Origin::new(copies, node, setup.me, heap, depths.len())?, Target::new(agent, arena));
        let served = shared.clone();
        let thread = oxshmem_sys::service::spawn("gpu", move || {
            let mut roles = roles;
            let entered = copies.serve_from_this_thread().map_err(Fault::from);
            if let Err(fault) = entered.and_then(|()| serve(&setup, &served, &mut roles)) {
                match (setup.on_fault)(fault) {}
            }
        });
        Ok(Self { shared, thread: Some(thread.map_err(Error::system("start the offload thread"))?).into() })
    }

    /// The kernels' record of ring number `index`. `marks` is zeroed GPU memory, of a `Mark` for each slot.
    pub fn queue(&self, index: usize, marks: usize) -> Queue {
        self.shared.rings[index].queue(marks)
    }

    /// Says that kernels are about to be given ring number `index`.
    pub fn open(&self, index: usize) {
        self.shared.in_use.fetch_max(index + 1, Ordering::Relaxed);
    }

    /// Adds what depends on the consumer to the record of a context with one ring. With `for_host`, all global
    /// memory that its kernels name outside the heap must be the host's, and their puts never read it themselves.
    ///
    /// Other GPU memory has no key, and so travels in the ring: copying it would take the lock of the program's context.
    pub fn describe(network: Network, for_host: bool) -> Network {
        let (global_key, inline_bytes) = if for_host { (key::HOST, 0) } else { (0, INLINE_BYTES) };
        Network { n_queues: 1, global_key, inline_bytes, ..network }
    }

    /// Waits for all the requests that kernels have made so far.
    pub fn quiet(&self) {
        for caught_up in self.shared.rings_in_use().iter().map(Ring::caught_up) {
            let mut backoff = Backoff::default();
            while !caught_up() {
                if let Some(nap) = backoff.snooze() {
                    std::thread::sleep(nap);
                }
            }
        }
    }

    /// Ends the thread. No PE has any requests left.
    pub fn stop(&self) {
        self.shared.stopping.store(true, Ordering::Relaxed);
        if let Some(thread) = self.thread.lock().unwrap().take() {
            thread.thread().unpark();
            _ = thread.join();
        }
    }
}

impl Drop for Offload {
    fn drop(&mut self) {
        self.stop();
    }
}

fn serve(setup: &Setup, shared: &Shared, (origin, target): &mut (Origin, Target)) -> std::result::Result<(), Fault> {
    let (courier, post) = (&*setup.courier, Post::new(&*setup.courier, setup.me));
    let mut readers: Vec<_> = shared.rings.iter().map(Reader::new).collect();
    let (mut seen, mut letters, mut backoff) = (0, Vec::new(), Backoff::default());
    loop {
        let (readers, mut moved) = (&mut readers[..shared.rings_in_use().len()], false);
        for (ring, reader) in readers.iter_mut().enumerate() {
            if origin.has_room(ring) {
                let (limits, take) = (|| (setup.n_pes, (setup.heap)()), |request: Request| origin.take(ring, request));
                moved |= reader.read(SLOTS_A_TURN, limits, take).map_err(Fault::Request)?;
            }
        }
        post.take_letters(&mut seen, &mut letters);
        for letter in letters.drain(..) {
            let garbled = Fault::Peer { pe: letter.from, what: "a letter with no heading" };
            match Message::open(letter).ok_or(garbled)? {
                batch @ Message { subject: Subject::Batch, .. } => target.hear(batch, (setup.heap)().len())?,
                answer => origin.hear(&answer)?,
            }
            moved = true;
        }
        moved |= target.advance(&post, origin)? | origin.advance(&post)?;
        readers.iter_mut().enumerate().for_each(|(ring, reader)| reader.complete(origin.complete(ring)));

        let idle = origin.is_idle() && target.is_idle();
        match if moved { None } else { backoff.snooze() } {
            _ if idle && shared.stopping.load(Ordering::Relaxed) => return Ok(()),
            // A kernel cannot wake a thread. The network's own thread fills the mailbox meanwhile.
            Some(nap) if idle => std::thread::park_timeout(nap),
            nap => {
                nap.inspect(|&nap| courier.nap(nap));
                // Other threads' traffic is no reason to stay awake.
                if courier.progress()? && !idle || moved {
                    backoff = Backoff::default();
                }
            }
        }
    }
}
