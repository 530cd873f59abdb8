//! How a thread passes the time until memory changes: it spins, then yields, then sleeps.
//!
//! Inlined puts, stores through `shmem_ptr`, NICs and GPUs wake nobody, so a sleeper wakes by itself and looks again.

use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

/// How many PEs of this machine share a processor. Relaxed throughout: it is a hint.
static CROWD: AtomicU32 = AtomicU32::new(1);

/// A few microseconds: many times a cache line's trip between cores, and about the cost of a switch of threads.
const SPINS: u32 = 256;
/// A sleep overshoots by about 60 us, which is negligible only after a wait this long.
const YIELD_FOR: Duration = Duration::from_millis(5);
const SHORTEST_SLEEP: Duration = Duration::from_micros(10);
const LONGEST_SLEEP: Duration = Duration::from_millis(1);
/// A yield to a thread that computes gives it a whole time slice, while a sleeper gets its processor back at once. So a
/// thread whose yields take this long on average, for each PE of its processor, sleeps in their place. Less is only the
/// others' turns at sending their messages.
const COSTLY_YIELD: Duration = Duration::from_micros(125);

thread_local!(static YIELD_COST: Cell<Duration> = const { Cell::new(Duration::ZERO) });

pub(crate) fn set_crowd(pes_per_processor: usize) {
    CROWD.store(pes_per_processor as u32, Ordering::Relaxed);
}

/// Whether the PE that is being waited for may need this thread's processor.
#[inline]
pub(crate) fn crowded() -> bool {
    CROWD.load(Ordering::Relaxed) > 1
}

/// The state of one wait.
#[derive(Default)]
pub(crate) struct Backoff {
    spins: u32,
    yielding_since: Option<Instant>,
}

impl Backoff {
    /// Spins or yields once; or, when the wait has lasted, says how long the caller should sleep.
    #[inline]
    pub fn snooze(&mut self) -> Option<Duration> {
        if self.spins < SPINS && !crowded() {
            self.spins += 1;
            std::hint::spin_loop();
            None
        } else {
            self.give_way()
        }
    }

    #[cold]
    fn give_way(&mut self) -> Option<Duration> {
        let now = Instant::now();
        let waited = now - *self.yielding_since.get_or_insert(now);
        let (yield_cost, costly) = (YIELD_COST.get(), COSTLY_YIELD * CROWD.load(Ordering::Relaxed).max(2));
        if waited >= YIELD_FOR {
            Some((waited / 256).min(LONGEST_SLEEP))
        } else if yield_cost > costly {
            // Forgetting a little each time makes it try yielding again, some hundreds of sleeps later.
            YIELD_COST.set(yield_cost - yield_cost / 512);
            Some(SHORTEST_SLEEP)
        } else {
            std::thread::yield_now();
            YIELD_COST.set((yield_cost * 7 + now.elapsed().min(4 * costly)) / 8);
            None
        }
    }
}
