//! Contexts: one-sided operations on the PEs of a team, and their order and completion.
//!
//! Each operation is an inlined look-up in the route table followed by the access itself, and an out-of-line twin for
//! everything else: errors, constants, and memory behind a transport.

mod atomic;
mod describe;
mod lock;
mod rma;
mod staged;
mod wait;

use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

pub use atomic::SignalOp;
pub use wait::{Cmp, Comparands, WaitSet};

use crate::error::{Error, Result};
use crate::route::{Members, Routes, Target, View};
use crate::segment::Operand;
use crate::trace::{self, Event, Kind};

/// Issues one-sided operations. Its PE numbers are those of its team, and any thread may use it.
///
/// Symmetric addresses and PE numbers are checked. A call that moves no bytes accepts any address.
#[derive(Clone)]
pub struct Context {
    view: View,
    pub(crate) members: Members,
    /// This PE's number in the team.
    pub(crate) me: usize,
    pub(crate) routes: Arc<Routes>,
}

impl Context {
    pub(crate) fn new(routes: Arc<Routes>, members: Members) -> Self {
        let me = members.index_of(routes.me).expect("a PE makes contexts only on its own teams");
        Self { view: routes.view(&members), members, me, routes }
    }

    /// What inlined C code needs to take the fast path. It is valid for as long as this context.
    pub fn view(&self) -> View {
        self.view
    }

    /// Where `len` bytes at the symmetric `address` lie on `pe`, if loads and stores reach them.
    #[inline]
    pub fn ptr(&self, address: *const u8, len: usize, pe: usize) -> Option<*mut u8> {
        self.mapped(address, len, pe).or_else(|| match self.target(Operand::source(address, len.max(1)), pe) {
            Ok(Some(Target::Mapped(mapped))) => Some(mapped),
            _ => None,
        })
    }

    /// Whether `address` is symmetric and can be reached on `pe`.
    #[inline]
    pub fn is_accessible(&self, address: *const u8, pe: usize) -> bool {
        self.mapped(address, 1, pe).is_some() || self.target(Operand::source(address, 1), pe).is_ok()
    }

    /// Delivers earlier puts, atomics and stores to each PE before later ones to the same PE.
    #[inline]
    pub fn fence(&self) -> Result<()> {
        // Release: pairs with the Acquire load of whichever flag is stored next.
        fence(Ordering::Release);
        if self.view.all_mapped != 0 { Ok(()) } else { self.fence_slowly() }
    }

    /// Completes all earlier operations, and makes them visible to every PE.
    #[inline]
    pub fn quiet(&self) -> Result<()> {
        // SeqCst: the stores are visible before any later load is made, as two PEs that each put and then get rely on.
        fence(Ordering::SeqCst);
        if self.view.bare_quiet != 0 { Ok(()) } else { self.quiet_slowly() }
    }

    /// Completes all earlier operations on `pes`.
    pub fn pe_quiet(&self, pes: impl IntoIterator<Item = usize>) -> Result<()> {
        let count = pes.into_iter().try_fold(0, |count, pe| self.world_pe(pe).map(|_| count + 1))?;
        if count == 0 { Ok(()) } else { self.quiet() }
    }

    #[inline(never)]
    fn fence_slowly(&self) -> Result<()> {
        let _span = trace::span(|| Event::new("fence", Kind::Order));
        self.routes.network().map_or(Ok(()), |network| network.fence())
    }

    #[inline(never)]
    fn quiet_slowly(&self) -> Result<()> {
        let _span = trace::span(|| Event::new("quiet", Kind::Order));
        self.routes.complete()
    }

    #[inline(always)]
    fn mapped<T>(&self, address: *const T, len: usize, pe: usize) -> Option<*mut T> {
        // SAFETY: `self.routes` keeps the table alive.
        unsafe { self.view.mapped(address as usize, len, pe) }.map(<*mut u8>::cast)
    }

    /// Whether the fast path finds these bytes in this PE's host memory. If not, they may still be symmetric.
    #[inline(always)]
    pub(crate) fn is_own(&self, address: usize, len: usize) -> bool {
        self.mapped(address as *const u8, len, self.me).is_some()
    }

    #[inline(always)]
    fn mapped_value<T>(&self, address: *const T, pe: usize) -> Option<*mut T> {
        // SAFETY: `self.routes` keeps the table alive.
        unsafe { self.view.mapped_value::<T>(address as usize, pe) }.map(<*mut u8>::cast)
    }

    /// How to reach `operand` on `pe`; `None` if it is empty.
    #[inline(always)]
    fn target(&self, operand: Operand, pe: usize) -> Result<Option<Target<'_>>> {
        let pe = self.world_pe(pe)?;
        (operand.len > 0).then(|| self.routes.resolve(operand, pe)).transpose()
    }

    pub(crate) fn world_pe(&self, pe: usize) -> Result<usize> {
        self.members.get(pe).ok_or_else(|| {
            let size = self.members.size();
            let group = if size == self.routes.n_pes() { "job" } else { "context's team" };
            Error::PeOutOfRange { role: "PE", pe, group, size }
        })
    }
}
