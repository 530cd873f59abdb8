//! Locks in a symmetric `long`.

mod queue;

use oxshmem_bootstrap::stuck::{Needs, Wait};
use queue::Words;

use super::Context;
use crate::error::Result;
use crate::mem::{Atomic, AtomicOp};
use crate::segment::Operand;
use crate::trace::{self, Event, Kind};

impl Context {
    /// Takes the lock at the symmetric address `lock`, after the PEs that asked earlier.
    ///
    /// # Safety
    /// `lock` was zero on every PE, and is used only through the lock routines of contexts on one team.
    pub unsafe fn set_lock(&self, lock: *mut i64) -> Result<()> {
        let _span = trace::span(move || Event::new("set_lock", Kind::Lock).at(lock));
        self.acquire(lock, |lock| lock.lock().map(|()| true)).map(drop)
    }

    /// Takes the lock if it is free, and says whether it did.
    ///
    /// # Safety
    /// As for [`set_lock`](Self::set_lock).
    pub unsafe fn test_lock(&self, lock: *mut i64) -> Result<bool> {
        let _span = trace::span(move || Event::new("test_lock", Kind::Lock).at(lock));
        let taken = self.acquire(lock, Lock::try_lock)?;
        if !taken {
            let routine = || crate::routine::name().unwrap_or("a test");
            let place = || self.routes.segments.describe(lock as usize);
            self.routes.after_failed_test(|| format!("polling with {}, for the lock at {}", routine(), place()))?;
        }
        Ok(taken)
    }

    /// Completes this context's operations, and releases the lock.
    ///
    /// # Safety
    /// As for [`set_lock`](Self::set_lock).
    pub unsafe fn clear_lock(&self, lock: *mut i64) -> Result<()> {
        let _span = trace::span(move || Event::new("clear_lock", Kind::Lock).at(lock));
        let lock = Lock::at(self, lock)?;
        // The release of the lock orders this PE's stores, so only a transport has anything to complete.
        self.routes.complete()?;
        if let Some(checker) = &self.routes.checker {
            checker.before_unlock(lock.tail as usize)?;
        }
        lock.unlock()
    }

    #[inline(always)]
    fn acquire<'a>(&'a self, lock: *mut i64, take: impl FnOnce(&Lock<'a>) -> Result<bool>) -> Result<bool> {
        let checker = self.routes.checker.as_ref();
        if let Some(checker) = checker {
            checker.before_lock(lock as usize)?;
        }
        let taken = take(&Lock::at(self, lock)?)?;
        checker.filter(|_| taken).inspect(|checker| checker.locked(lock as usize));
        Ok(taken)
    }
}

/// The two halves of the `long`: the queue's tail, of which only the copy on the home PE is used, and this PE's link.
struct Lock<'a> {
    ctx: &'a Context,
    tail: *mut u32,
    link: *mut u32,
    me: usize,
    home: usize,
}

impl<'a> Lock<'a> {
    #[inline(always)]
    fn at(ctx: &'a Context, lock: *mut i64) -> Result<Self> {
        let operand = Operand::dest(lock.cast(), size_of::<i64>()).named("lock");
        if !ctx.is_own(operand.address, operand.len) {
            ctx.routes.resolve(operand, ctx.routes.me)?;
        }
        operand.check_aligned(align_of::<i64>())?;
        // An array of locks is spread over the PEs. Segments start on pages, so an address's low bits are the same on all.
        // Multiplying by the golden ratio spreads them as evenly as a division would, in less time.
        let fraction = (lock as u32 % 4096 / 8).wrapping_mul(0x9e37_79b9);
        let home = (fraction as usize * ctx.members.size()) >> 32;
        let tail = lock.cast::<u32>();
        Ok(Self { ctx, tail, link: tail.wrapping_add(1), me: ctx.me, home })
    }

    #[inline(always)]
    fn apply(&self, word: *mut u32, atomic: Atomic, pe: usize) -> Result<u32> {
        // SAFETY: the lock routines' callers vouch that nothing else uses the words.
        unsafe { self.ctx.atomic_fetch(word, atomic, pe) }
    }
}

impl Words for Lock<'_> {
    fn me(&self) -> usize {
        self.me
    }

    #[inline(always)]
    fn swap_tail(&self, ticket: u32) -> Result<u32> {
        self.apply(self.tail, Atomic::new(AtomicOp::Swap, ticket), self.home)
    }

    #[inline(always)]
    fn compare_swap_tail(&self, expected: u32, ticket: u32) -> Result<u32> {
        self.apply(self.tail, Atomic::compare_swap(expected, ticket), self.home)
    }

    fn or_link(&self, pe: usize, bits: u32) -> Result<u32> {
        self.apply(self.link, Atomic::new(AtomicOp::Or, bits), pe)
    }

    fn clear_own_link(&self) -> Result<u32> {
        self.apply(self.link, Atomic::new(AtomicOp::Swap, 0u32), self.me)
    }

    #[inline(always)]
    fn own_link(&self) -> Result<u32> {
        match self.ctx.mapped(self.link, size_of::<u32>(), self.me) {
            // SAFETY: mapped and aligned.
            Some(link) => Ok(unsafe { crate::mem::load(link) }),
            None => self.ctx.read_own(self.link),
        }
    }

    fn wait_for_link(&self, bits: u32, setter: Option<usize>) -> Result<()> {
        let describe = || {
            let routine = crate::routine::name().unwrap_or("a wait");
            let lock = format!("{routine}, for the lock at {}", self.ctx.routes.segments.describe(self.tail as usize));
            match setter.and_then(|setter| self.ctx.members.get(setter)) {
                Some(pe) => {
                    Wait { what: format!("{lock}, behind PE {pe}"), needs: Needs::Each(vec![pe]), unfinished: 0 }
                }
                None => Wait { what: lock, needs: Needs::Unknown, unfinished: 0 },
            }
        };
        self.ctx.routes.wait_for(describe, || Ok((self.own_link()? & bits != 0).then_some(())))
    }
}
