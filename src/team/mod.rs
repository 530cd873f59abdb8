//! Teams: who is in one, and the state that its collectives share.

mod board;
#[cfg(test)]
mod board_model;
mod boards;
mod call;
mod gpu;
mod seat;
mod sync;
mod tally;

use std::any::Any;
use std::cell::UnsafeCell;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Once};

pub(crate) use board::{PAYLOAD, Slot};
pub(crate) use boards::{Boards, Node};
pub(crate) use call::{Call, Kind};
pub use call::{Class, Operation, ReduceOp};
pub use gpu::Collective;
pub(crate) use gpu::GpuCollectives;
pub(crate) use seat::Seat;
pub(crate) use tally::Account;
use tally::{Tallies, Tally};

use crate::ctx::Context;
use crate::error::{Error, Result, message};
use crate::route::{Members, Routes};

/// This PE's hold on a team. Dropping it does not communicate; [`destroy`](Self::destroy) does.
pub struct Team {
    /// The same on all members, and different for each team of the job.
    pub(crate) id: u64,
    context: Context,
    pub(crate) boards: Arc<Boards>,
    /// Whether a thread has the state. Not a mutex: nobody may wait for it, and giving it up is a plain store.
    busy: AtomicBool,
    state: UnsafeCell<State>,
    tally: Arc<Tally>,
}

/// What a collective changes.
pub(crate) struct State {
    pub node: Node,
    /// What the collectives keep for a team that spans nodes.
    pub across: Option<Box<dyn Any + Send>>,
    /// Where the board is in its leader's file.
    pub board_offset: usize,
    /// How often the team has been split.
    pub splits: u64,
}

// SAFETY: `state` is reached only through `Entered`, of which there is one at a time.
unsafe impl Sync for Team {}

impl Team {
    /// The name of the team of all PEs.
    pub(crate) const WORLD: &str = "world";

    /// # Safety
    /// As for [`Boards::join`].
    pub(crate) unsafe fn new(
        seat: Seat,
        boards: &Arc<Boards>,
        local: Box<[usize]>,
        board_offset: usize,
        across: Option<Box<dyn Any + Send>>,
    ) -> Self {
        let (id, context) = (seat.team, Context::new(seat.routes.clone(), seat.members.clone()));
        let tally = boards.tallies.open(&seat);
        // SAFETY: the caller's.
        let node = unsafe { boards.join(seat, local, board_offset) };
        Self {
            id,
            context,
            boards: boards.clone(),
            busy: AtomicBool::new(false),
            state: UnsafeCell::new(State { node, across, board_offset, splits: 0 }),
            tally,
        }
    }

    /// This PE's number in the team.
    #[inline]
    pub fn my_pe(&self) -> usize {
        self.context.me
    }

    /// The number of members.
    #[inline]
    pub fn n_pes(&self) -> usize {
        self.members().size()
    }

    /// The members, by their world numbers.
    #[inline]
    pub fn members(&self) -> &Members {
        &self.context.members
    }

    /// The number in `other` of this team's PE `pe`, if it is in both.
    pub fn translate(&self, pe: usize, other: &Self) -> Option<usize> {
        other.members().index_of(self.members().get(pe)?)
    }

    /// A context that numbers PEs as this team does. Clone it for another.
    #[inline]
    pub fn context(&self) -> &Context {
        &self.context
    }

    #[inline]
    pub(crate) fn routes(&self) -> &Arc<Routes> {
        &self.context.routes
    }

    /// A mistake that other libraries let pass, and so that working programs make. It is an error in check mode; otherwise
    /// the first member warns, `once`, and says what happens `instead`.
    #[cold]
    pub(crate) fn tolerate(&self, mistake: Error, once: &Once, routine: &str, instead: &str) -> Result<()> {
        if self.routes().checker.is_some() {
            return Err(mistake);
        }
        if self.my_pe() == 0 {
            once.call_once(|| eprintln!("{}", message(routine, &format_args!("warning: {mistake} {instead}"))));
        }
        Ok(())
    }

    /// Starts a collective.
    #[inline]
    pub(crate) fn enter(&self) -> Result<Entered<'_>> {
        // Acquire: pairs with the Release in `Entered::drop`.
        if self.busy.swap(true, Ordering::Acquire) { Err(Error::TeamBusy) } else { Ok(Entered(self)) }
    }

    /// Starts a collective that some members may leave without having heard from any other.
    #[inline]
    pub(crate) fn enter_unanswered(&self, call: Call) -> Result<Entered<'_>> {
        self.enter().inspect(|_| self.tally.note(call))
    }
}

/// One thread's sole use of a team.
pub(crate) struct Entered<'a>(&'a Team);

impl Deref for Entered<'_> {
    type Target = State;

    #[inline]
    fn deref(&self) -> &State {
        // SAFETY: this is the team's only `Entered`.
        unsafe { &*self.0.state.get() }
    }
}

impl DerefMut for Entered<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut State {
        // SAFETY: this is the team's only `Entered`.
        unsafe { &mut *self.0.state.get() }
    }
}

impl Drop for Entered<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.busy.store(false, Ordering::Release);
    }
}

/// A number that stands for `value`, and is the same on every PE.
pub(crate) fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
