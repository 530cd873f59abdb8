//! The board: the shared memory through which a team's members on one node take the steps of a collective.
//!
//! In each step every member posts to a slot of its own, and reads the slots of those whom it depends on. A small
//! payload travels in the same cache line as its flag. Step numbers only grow, so nothing is ever reset; and each member
//! has a ring of slots, so one who depends on nobody, like a broadcast's root, can run ahead.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::sync::{AtomicU32, AtomicU64, UnsafeCell};
use crate::error::{Error, Result};
use crate::mem;
use crate::team::Call;

/// The slots in a member's ring.
pub(crate) const ROUNDS: usize = super::sync::ROUNDS;

/// The most bytes that a post carries. Beyond about this, a second step costs less than the extra copy.
pub(crate) const PAYLOAD: usize = 1120;

/// One member's post in one step. All zeros is a slot that has not been used.
#[repr(C, align(128))]
pub(crate) struct Slot {
    step: AtomicU32,
    /// A digest of the member's calls so far, which exposes a mismatch in a step that nobody had to read.
    history: AtomicU32,
    call: [AtomicU64; 2],
    note: AtomicU64,
    payload: UnsafeCell<[u8; PAYLOAD]>,
}

impl Default for Slot {
    fn default() -> Self {
        let (call, payload) = ([0.into(), 0.into()], UnsafeCell::new([0; PAYLOAD]));
        Self { step: 0.into(), history: 0.into(), call, note: 0.into(), payload }
    }
}

impl Slot {
    /// Makes used memory a fresh slot.
    pub fn clear(&self) {
        self.step.store(0, Relaxed);
    }

    /// The number that its member posted with the payload.
    #[inline]
    pub fn note(&self) -> usize {
        self.note.load(Relaxed) as usize
    }

    /// The payload, aligned to 32 bytes. It stays until the reader's next post.
    #[inline]
    pub fn payload(&self) -> *const u8 {
        self.payload.with(|payload| payload.cast())
    }

    #[inline(always)]
    unsafe fn fill(&self, note: usize, payload: *const u8, len: usize) {
        // SAFETY: the caller's payload, which fits; and the slot has no reader.
        self.payload.with_mut(|into| unsafe { mem::copy(into.cast(), payload, len) });
        self.note.store(note as u64, Relaxed);
    }

    #[inline]
    fn call(&self) -> [u64; 2] {
        [self.call[0].load(Relaxed), self.call[1].load(Relaxed)]
    }

    /// Whether this slot has been posted in `step`, or since.
    #[inline]
    fn reached(&self, step: u32) -> bool {
        // Acquire: pairs with the Release in `Board::post`.
        self.step.load(Acquire).wrapping_sub(step) as i32 >= 0
    }
}

/// How a member blocks.
pub(crate) trait Waiter {
    /// `awaited` gives the call that the member is in, and the world numbers of those whom it cannot do without.
    fn wait_until(&self, awaited: impl Fn() -> ([u64; 2], Vec<usize>), ready: impl FnMut() -> bool) -> Result<()>;
}

/// One member's hold on a board.
pub(crate) struct Board<W> {
    /// `ROUNDS` rows, each with a slot for every member.
    slots: *const Slot,
    /// The members' world numbers, in the team's order.
    pes: Box<[usize]>,
    me: usize,
    /// The last step that this member has posted.
    step: u32,
    /// The last step that every member is known to have posted.
    known: u32,
    /// What this member posted in the last step.
    call: [u64; 2],
    history: u32,
    /// A private copy of its note and payload. Reading them back from the board would cost a trip between cores, since
    /// some processors hand a line over to its reader.
    own: Box<Slot>,
    pub waiter: W,
}

// SAFETY: the slots are shared with other processes anyway, and are accessed as the protocol above allows.
unsafe impl<W: Send> Send for Board<W> {}

impl<W: Waiter> Board<W> {
    /// # Safety
    /// `slots` points to `ROUNDS * pes.len()` fresh slots, which outlive the board and which only its members use.
    pub unsafe fn new(slots: *const Slot, pes: Box<[usize]>, me: usize, waiter: W) -> Self {
        Self { slots, pes, me, step: 0, known: 0, call: [0; 2], history: 0, own: Box::default(), waiter }
    }

    /// The members' world numbers, in the team's order.
    #[inline]
    pub fn pes(&self) -> &[usize] {
        &self.pes
    }

    /// Which member this is.
    #[inline]
    pub fn me(&self) -> usize {
        self.me
    }

    /// Starts the next step. This also tells the others that this member has finished reading the previous one, and
    /// publishes all its stores so far.
    ///
    /// # Safety
    /// `payload` is readable for `len` bytes.
    #[inline(always)]
    pub unsafe fn post(&mut self, call: Call, note: usize, payload: *const u8, len: usize) -> Result<()> {
        assert!(len <= PAYLOAD);
        let (step, call) = (self.step.wrapping_add(1), call.to_bits());
        // The slot holds step `step - ROUNDS`, which a member has finished reading once it has posted the next.
        if step.wrapping_sub(self.known) >= ROUNDS as u32 {
            self.catch_up(step.wrapping_sub(ROUNDS as u32 / 2), call)?;
        }
        (self.step, self.call, self.history) = (step, call, Call::chain(self.history.into(), call) as u32);

        let slot = self.slot(step, self.me);
        // The payload is read once, so that all members get the same bytes even of a counter that is being updated.
        // SAFETY: the caller's; `self` is not borrowed by a reader; and the slot is this member's, and has no reader left.
        unsafe {
            self.own.fill(note, payload, len);
            slot.fill(note, self.own.payload(), len);
        }
        slot.history.store(self.history, Relaxed);
        slot.call[0].store(call[0], Relaxed);
        slot.call[1].store(call[1], Relaxed);
        // Release: pairs with the Acquire in `Slot::reached`.
        slot.step.store(step, Release);
        Ok(())
    }

    /// Starts a step that carries nothing.
    #[inline]
    pub fn arrive(&mut self, call: Call) -> Result<()> {
        // SAFETY: no bytes are read.
        unsafe { self.post(call, 0, std::ptr::null(), 0) }
    }

    /// A barrier.
    #[inline]
    pub fn sync(&mut self, call: Call) -> Result<()> {
        self.arrive(call)?;
        self.wait_for_all()
    }

    /// Blocks until `member` has posted in this step, and returns its post.
    #[inline(always)]
    pub fn read(&self, member: usize) -> Result<&Slot> {
        if member == self.me {
            return Ok(&self.own);
        }
        let slot = self.slot(self.step, member);
        if self.known != self.step {
            self.receive(member, slot, false)?;
        }
        Ok(slot)
    }

    /// Blocks until every member has posted in this step.
    #[inline(always)]
    pub fn wait_for_all(&mut self) -> Result<()> {
        // The loop is short enough for the processor to run ahead, so that the slots' cache misses overlap.
        self.others(self.step).try_for_each(|(member, slot)| self.receive(member, slot, true))?;
        self.known = self.step;
        Ok(())
    }

    #[inline(always)]
    fn receive(&self, member: usize, slot: &Slot, then_the_rest: bool) -> Result<()> {
        if !slot.reached(self.step) {
            self.wait_for(member, self.step, &self.call, then_the_rest)?;
        }
        match slot.history.load(Relaxed) == self.history && slot.call() == self.call {
            true => Ok(()),
            false => Err(self.mismatch(member)),
        }
    }

    #[inline(never)]
    fn wait_for(&self, member: usize, step: u32, call: &[u64; 2], then_the_rest: bool) -> Result<()> {
        let awaited = || {
            let needed = member..if then_the_rest { self.pes.len() } else { member + 1 };
            let absent = needed.filter(|&member| !self.slot(step, member).reached(step));
            (*call, absent.map(|member| self.pes[member]).collect())
        };
        let slot = self.slot(step, member);
        self.waiter.wait_until(awaited, || slot.reached(step))
    }

    /// Blocks until every member has posted `step`.
    #[inline(never)]
    fn catch_up(&mut self, step: u32, call: [u64; 2]) -> Result<()> {
        for (member, slot) in self.others(step) {
            if !slot.reached(step) {
                self.wait_for(member, step, &call, true)?;
            }
        }
        self.known = step;
        Ok(())
    }

    /// Finds the earliest step still on the board in which `member` made another call.
    #[cold]
    fn mismatch(&self, member: usize) -> Error {
        let (me, pe) = (self.pes[self.me], self.pes[member]);
        let differing = (0..ROUNDS as u32).rev().map(|age| self.step.wrapping_sub(age)).find_map(|step| {
            let [mine, theirs] = [self.me, member].map(|member| self.slot(step, member));
            let posted = [mine, theirs].iter().all(|slot| slot.step.load(Acquire) == step) && step != 0;
            (posted && mine.call() != theirs.call()).then(|| Call::mismatch(me, mine.call(), pe, theirs.call()))
        });
        differing.unwrap_or_else(|| Call::earlier_mismatch(me, pe))
    }

    #[inline]
    fn row(&self, step: u32) -> &[Slot] {
        let size = self.pes.len();
        // SAFETY: one of the rows that `new` was given.
        unsafe { std::slice::from_raw_parts(self.slots.add(step as usize % ROUNDS * size), size) }
    }

    #[inline]
    fn others(&self, step: u32) -> impl Iterator<Item = (usize, &Slot)> {
        self.row(step).iter().enumerate().filter(|&(member, _)| member != self.me)
    }

    #[inline]
    fn slot(&self, step: u32, member: usize) -> &Slot {
        &self.row(step)[member]
    }
}
