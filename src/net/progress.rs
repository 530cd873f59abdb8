//! Who serves the network: a thread that waits in the library if there is one, and otherwise the progress thread.
//!
//! Waking a thread costs as much as a message, so the progress thread keeps away from the network while others poll it.
//! They only leave a mark, which it looks at on a timer: handing over costs the waiting thread no system call.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use nix::sys::eventfd::{EfdFlags, EventFd};
use oxshmem_sys::service;

use super::courier::lock;
use crate::wait::Backoff;

/// The progress thread's timer while others poll. It grows from the first to the second as long as they keep at it.
const STAND_BACK: [Duration; 2] = [Duration::from_micros(100), Duration::from_millis(1)];
/// The same when PEs share processors. A thread that waits then polls only when its turn comes, and one that took over
/// meanwhile would be woken by every message.
const STAND_BACK_IN_A_CROWD: [Duration; 2] = [Duration::from_millis(1), Duration::from_millis(2)];
/// How long a batch waits for company once no thread is polling.
const BATCH_DELAY: Duration = Duration::from_micros(200);
/// How many quiet `BATCH_DELAY`s pass before the timer stops, and the next batch must wake the thread.
const LINGER: u32 = 8;
/// After a request had to wait for the timer, how many marks the thread ignores before it stands back again.
const VIGILANCE: u32 = 16;
pub(super) const WATCH_EVERY: Duration = Duration::from_millis(500);

/// The part of a transport that needs turning.
pub(super) trait Engine: Send + Sync + 'static {
    fn pacer(&self) -> &Pacer;

    /// Handles what has arrived, and says whether anything had. Unless `thorough`, it may look only where that is
    /// likeliest, and gives up if another thread is at it. The progress thread must not give up: it may have taken that
    /// thread's processor, and would then spin until the end of its time slice.
    fn poll(&self, thorough: bool) -> bool;

    /// Sends the batches.
    fn flush(&self);

    /// Blocks until `poll` may have work or `waker` is readable, for at most `longest`.
    fn block(&self, longest: Duration, waker: Option<BorrowedFd>);

    /// Looks for peers that have gone silent.
    fn watch(&self);

    /// One round of a thread that waits in the library.
    #[inline]
    fn drive(&self) -> bool {
        self.pacer().mark();
        self.flush();
        self.poll(false)
    }

    /// Serves the network until `done`.
    #[inline]
    fn drive_until(&self, mut done: impl FnMut() -> bool) {
        let mut backoff = Backoff::default();
        while !done() {
            if self.drive() {
                backoff = Backoff::default();
            } else if let Some(nap) = backoff.snooze() {
                self.block(nap, None);
            }
        }
    }
}

/// What the progress thread and the other threads know of each other.
pub(super) struct Pacer {
    /// Another thread has polled since the progress thread last looked. Relaxed throughout: it is a hint.
    polled: AtomicBool,
    /// Some batch is waiting to be sent. It and `parked` are SeqCst where one is stored and then the other loaded, so
    /// that the progress thread sees the batch or the batch's writer sees it parked.
    batched: AtomicBool,
    /// The progress thread is blocked with no short timer.
    parked: AtomicBool,
    stopping: AtomicBool,
    waker: EventFd,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Pacer {
    pub fn new() -> io::Result<Self> {
        let waker = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        let [polled, batched, parked, stopping] = Default::default();
        Ok(Self { polled, batched, parked, stopping, waker, thread: Mutex::new(None) })
    }

    #[inline]
    fn mark(&self) {
        if !self.polled.load(Ordering::Relaxed) {
            self.polled.store(true, Ordering::Relaxed);
            // Left parked, it would be woken in vain by every message that this thread then takes.
            self.unpark();
        }
    }

    /// Starts the timer of a batch.
    pub fn batch_started(&self) {
        self.batched.store(true, Ordering::SeqCst);
        self.unpark();
    }

    #[inline]
    pub fn has_batches(&self) -> bool {
        self.batched.load(Ordering::Relaxed)
    }

    /// Whether a batch has started since this was last asked.
    #[inline]
    pub fn take_batched(&self) -> bool {
        self.has_batches() && self.batched.swap(false, Ordering::SeqCst)
    }

    /// Makes the progress thread look again at what it blocks on.
    pub fn unpark(&self) {
        if self.parked.load(Ordering::SeqCst) && self.parked.swap(false, Ordering::SeqCst) {
            // It fails only if the counter is full, and then the thread is awake anyway.
            _ = self.waker.write(1);
        }
    }

    pub fn stop(&self) {
        // Relaxed: the write that follows wakes the thread, and the join orders the rest.
        self.stopping.store(true, Ordering::Relaxed);
        _ = self.waker.write(1);
        if let Some(thread) = lock(&self.thread).take() {
            _ = thread.join();
        }
    }
}

pub(super) fn start(engine: &Arc<impl Engine>) -> io::Result<()> {
    let served = engine.clone();
    let thread = service::spawn("net", move || serve(&*served))?;
    *lock(&engine.pacer().thread) = Some(thread);
    Ok(())
}

fn serve(engine: &impl Engine) {
    let pacer = engine.pacer();
    let [shortest, longest] = if crate::wait::crowded() { STAND_BACK_IN_A_CROWD } else { STAND_BACK };
    let mut stand_back = shortest;
    let (mut stood_back, mut vigilance, mut linger) = (false, 0u32, 0u32);
    let mut watched = Instant::now();
    while !pacer.stopping.load(Ordering::Relaxed) {
        if watched.elapsed() >= WATCH_EVERY {
            engine.watch();
            watched = Instant::now();
        }
        if pacer.has_batches() {
            linger = LINGER;
            engine.flush();
        }
        if pacer.polled.swap(false, Ordering::Relaxed) {
            if vigilance == 0 {
                std::thread::sleep(stand_back);
                stand_back = (stand_back * 5 / 4).min(longest);
                stood_back = true;
                continue;
            }
            vigilance -= 1;
            linger = LINGER;
        }
        let served = engine.poll(true);
        if std::mem::take(&mut stood_back) && served {
            // The program calls the library now and then, but waits outside it.
            (stand_back, vigilance) = (shortest, VIGILANCE);
        }
        if served {
            continue;
        }
        if linger > 0 {
            linger -= 1;
            engine.block(BATCH_DELAY, None);
            continue;
        }
        pacer.parked.store(true, Ordering::SeqCst);
        if !pacer.batched.load(Ordering::SeqCst) && !pacer.polled.load(Ordering::Relaxed) {
            engine.block(WATCH_EVERY, Some(pacer.waker.as_fd()));
        }
        if !pacer.parked.swap(false, Ordering::SeqCst) {
            linger = LINGER;
        }
        _ = pacer.waker.read();
    }
}
