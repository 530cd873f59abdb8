//! The lock's algorithm: a queue of PEs (Mellor-Crummey and Scott), in which each waits on its own memory and they are
//! served in order. Both words are zero again whenever nobody holds or wants the lock.

use crate::error::{Error, Result};

/// In a PE's link: its turn has come. The other bits hold the ticket of the PE behind it.
const GRANTED: u32 = 1;

/// The words of one lock: a tail, on one PE, and a link on every PE. Each method is one atomic operation that acquires
/// and releases, and returns the old value.
pub(super) trait Words {
    fn me(&self) -> usize;
    fn swap_tail(&self, ticket: u32) -> Result<u32>;
    fn compare_swap_tail(&self, expected: u32, ticket: u32) -> Result<u32>;
    fn or_link(&self, pe: usize, bits: u32) -> Result<u32>;
    fn clear_own_link(&self) -> Result<u32>;
    fn own_link(&self) -> Result<u32>;
    /// Blocks until this PE's link has any of `bits` set. `setter` is the PE that will set them, if that is known.
    fn wait_for_link(&self, bits: u32, setter: Option<usize>) -> Result<()>;

    #[inline(always)]
    fn lock(&self) -> Result<()> {
        let mine = ticket(self.me());
        match self.swap_tail(mine)? {
            0 => Ok(()),
            ahead if ahead == mine => Err(Error::Invalid("this PE already holds that lock, or waits for it".into())),
            ahead => {
                self.or_link(owner(ahead), mine)?;
                self.wait_for_link(GRANTED, Some(owner(ahead)))
            }
        }
    }

    fn try_lock(&self) -> Result<bool> {
        Ok(self.compare_swap_tail(0, ticket(self.me()))? == 0)
    }

    #[inline(always)]
    fn unlock(&self) -> Result<()> {
        let (mine, link) = (ticket(self.me()), self.own_link()?);
        if link & !GRANTED == 0 {
            match self.compare_swap_tail(mine, 0)? {
                0 => return Err(Error::LockNotHeld),
                tail if tail == mine => return if link == 0 { Ok(()) } else { self.clear_own_link().map(drop) },
                // Somebody has joined the queue, and is about to say so.
                _ => self.wait_for_link(!GRANTED, None)?,
            }
        }
        self.or_link(owner(self.clear_own_link()?), GRANTED).map(drop)
    }
}

fn ticket(pe: usize) -> u32 {
    (pe as u32 + 1) << 1
}

fn owner(ticket: u32) -> usize {
    (ticket >> 1) as usize - 1
}

#[cfg(test)]
mod tests {
    use loom::cell::UnsafeCell;
    use loom::sync::atomic::AtomicU32;
    use std::sync::Arc;

    use super::*;
    use crate::mem::Atomic;

    #[derive(Default)]
    struct Memory {
        tail: AtomicU32,
        links: [AtomicU32; 2],
        guarded: UnsafeCell<u32>,
    }

    struct Pe(usize, Arc<Memory>);

    impl Words for Pe {
        fn me(&self) -> usize {
            self.0
        }
        fn swap_tail(&self, ticket: u32) -> Result<u32> {
            Ok(self.1.tail.swap(ticket, Atomic::UPDATE))
        }
        fn compare_swap_tail(&self, expected: u32, ticket: u32) -> Result<u32> {
            Ok(self.1.tail.compare_exchange(expected, ticket, Atomic::UPDATE, Atomic::FETCH).unwrap_or_else(|old| old))
        }
        fn or_link(&self, pe: usize, bits: u32) -> Result<u32> {
            Ok(self.1.links[pe].fetch_or(bits, Atomic::UPDATE))
        }
        fn clear_own_link(&self) -> Result<u32> {
            Ok(self.1.links[self.0].swap(0, Atomic::UPDATE))
        }
        fn own_link(&self) -> Result<u32> {
            Ok(self.1.links[self.0].load(Atomic::FETCH))
        }
        fn wait_for_link(&self, bits: u32, _: Option<usize>) -> Result<()> {
            while self.own_link()? & bits == 0 {
                loom::thread::yield_now();
            }
            Ok(())
        }
    }

    impl Pe {
        fn increment(&self) {
            // SAFETY: under the lock; loom fails the test if that is not enough.
            self.1.guarded.with_mut(|count| unsafe { *count += 1 });
            self.unlock().unwrap();
        }
    }

    #[test]
    #[allow(clippy::arc_with_non_send_sync, reason = "loom's threads share one thread of the system")]
    fn loom_finds_no_race_and_the_words_return_to_zero() {
        let mut model = loom::model::Builder::new();
        model.preemption_bound = Some(3);
        model.check(|| {
            let memory = Arc::new(Memory::default());
            let [first, second] = [0, 1].map(|pe| Pe(pe, memory.clone()));
            let other = loom::thread::spawn(move || {
                second.lock().unwrap();
                second.increment();
            });
            first.lock().unwrap();
            first.increment();
            if !first.try_lock().unwrap() {
                first.lock().unwrap();
            }
            first.increment();
            other.join().unwrap();
            // SAFETY: the other thread has ended.
            assert_eq!(memory.guarded.with(|count| unsafe { *count }), 3);
            assert!(memory.links.iter().chain([&memory.tail]).all(|word| word.load(Atomic::FETCH) == 0));
        });
    }
}
