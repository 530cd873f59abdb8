//! Waiting for, and testing, this PE's own symmetric variables.

use std::cell::Cell;
use std::fmt::Debug;
use std::ops::Range;
use std::sync::atomic::{Ordering, fence};

use bytemuck::Pod;
use oxshmem_bootstrap::stuck::{Needs, Wait};

use super::Context;
use crate::error::Result;
use crate::mem;
use crate::net::Completion;
use crate::route::{Routes, Target};
use crate::segment::Operand;
use crate::trace::{self, Event, Kind, Span};

/// How a variable is compared with a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cmp {
    /// `variable == value`
    Eq,
    /// `variable != value`
    Ne,
    /// `variable > value`
    Gt,
    /// `variable >= value`
    Ge,
    /// `variable < value`
    Lt,
    /// `variable <= value`
    Le,
}

impl Cmp {
    fn symbol(self) -> &'static str {
        ["==", "!=", ">", ">=", "<", "<="][self as usize]
    }

    #[inline(always)]
    fn holds<T: PartialOrd>(self, variable: T, value: T) -> bool {
        match self {
            Self::Eq => variable == value,
            Self::Ne => variable != value,
            Self::Gt => variable > value,
            Self::Ge => variable >= value,
            Self::Lt => variable < value,
            Self::Le => variable <= value,
        }
    }
}

/// What the variables of a [`WaitSet`] are compared with.
#[derive(Clone, Copy, Debug)]
pub enum Comparands<'a, T> {
    /// The same value for all.
    One(T),
    /// A value for each.
    Each(&'a [T]),
}

/// Some of this PE's symmetric variables, each with a condition.
pub struct WaitSet<'a, T, Status = i32> {
    routes: &'a Routes,
    address: usize,
    variables: Target<'a>,
    len: usize,
    excluded: &'a [Status],
    cmp: Cmp,
    values: Comparands<'a, T>,
}

impl Context {
    /// The `len` variables at the symmetric address `ivars`, each compared with its value by `cmp`.
    ///
    /// # Panics
    /// If there is a value for each variable, but too few.
    #[inline(always)]
    pub fn wait_set<'a, T: Pod + PartialOrd + Debug>(
        &'a self,
        ivars: *const T,
        len: usize,
        cmp: Cmp,
        values: Comparands<'a, T>,
    ) -> Result<WaitSet<'a, T>> {
        assert!(!matches!(values, Comparands::Each(values) if values.len() < len), "too few values");
        let operand = Operand::source(ivars.cast(), len.saturating_mul(size_of::<T>())).named("ivar");
        let variables = match self.is_own(operand.address, operand.len) && ivars.is_aligned() {
            true => Target::Mapped(ivars.cast_mut().cast()),
            false => self.find_variables(operand, align_of::<T>())?,
        };
        Ok(WaitSet { routes: &self.routes, address: operand.address, variables, len, excluded: &[], cmp, values })
    }

    #[cold]
    fn find_variables(&self, ivars: Operand, align: usize) -> Result<Target<'_>> {
        let Some(target) = self.target(ivars, self.me)? else { return Ok(Target::Mapped(std::ptr::null_mut())) };
        ivars.check_aligned(align).map(|()| target)
    }

    /// Blocks until the symmetric `ivar` compares as wanted with `value`, and returns what it then held.
    #[inline]
    pub fn wait_until<T: Pod + PartialOrd + Debug>(&self, ivar: *const T, cmp: Cmp, value: T) -> Result<T> {
        let _span = trace::span(move || Event::new("wait_until", Kind::Wait).at(ivar));
        let set = self.wait_set(ivar, 1, cmp, Comparands::One(value))?;
        self.routes.wait_for(|| set.describe(Some(0)), || Ok(Some(set.load(0)?).filter(|&now| cmp.holds(now, value))))
    }

    /// Whether the symmetric `ivar` compares as wanted with `value` now.
    #[inline]
    pub fn test<T: Pod + PartialOrd + Debug>(&self, ivar: *const T, cmp: Cmp, value: T) -> Result<bool> {
        let _span = trace::span(move || Event::new("test", Kind::Wait).at(ivar));
        let set = self.wait_set(ivar, 1, cmp, Comparands::One(value))?;
        set.conclude(cmp.holds(set.load(0)?, value), Some(0))
    }

    /// Reads this PE's symmetric `signal`.
    pub fn signal_fetch(&self, signal: *const u64) -> Result<u64> {
        let _span = trace::span(move || Event::new("signal_fetch", Kind::Wait).at(signal));
        self.routes.progress()?;
        self.read_own(signal)
    }

    /// Reads this PE's symmetric `ivar`, as a wait would.
    #[inline]
    pub(super) fn read_own<T: Pod + PartialOrd + Debug>(&self, ivar: *const T) -> Result<T> {
        self.wait_set(ivar, 1, Cmp::Eq, Comparands::One(T::zeroed()))?.load(0)
    }
}

impl<'a, T: Pod + PartialOrd + Debug, Status: Default + PartialEq> WaitSet<'a, T, Status> {
    /// Leaves out each variable whose entry in `status` is not zero or false.
    #[inline]
    pub fn excluding<S>(self, status: &'a [S]) -> WaitSet<'a, T, S> {
        let Self { routes, address, variables, len, cmp, values, .. } = self;
        WaitSet { routes, address, variables, len, excluded: status, cmp, values }
    }

    /// Whether all conditions hold; true if there are none.
    #[inline]
    pub fn test_all(&self) -> Result<bool> {
        let _span = span("test_all");
        let failing = self.find(0..self.len, false)?;
        self.conclude(failing.is_none(), failing)
    }

    /// The index of a variable whose condition holds. Repeated calls find every such variable in the end.
    pub fn test_any(&self) -> Result<Option<usize>> {
        let _span = span("test_any");
        let found = self.any()?;
        self.conclude(found.is_some(), None).map(|_| found)
    }

    /// Passes each index whose condition holds to `found`, and returns their number.
    pub fn test_some(&self, mut found: impl FnMut(usize)) -> Result<usize> {
        let _span = span("test_some");
        let count = self.some(&mut found)?;
        self.conclude(count > 0, None).map(|_| count)
    }

    /// Blocks until each condition has held.
    pub fn wait_all(&self) -> Result<()> {
        let _span = span("wait_all");
        let mut next = 0;
        while let Some(index) = self.find(next..self.len, false)? {
            self.routes.wait_for(|| self.describe(Some(index)), || self.find(index..index + 1, true))?;
            next = index + 1;
        }
        Ok(())
    }

    /// Blocks until a condition holds, and returns its index; `None`, at once, if there are no conditions.
    pub fn wait_any(&self) -> Result<Option<usize>> {
        let _span = span("wait_any");
        if self.is_empty() { Ok(None) } else { self.routes.wait_for(|| self.describe(None), || self.any()).map(Some) }
    }

    /// Blocks until a condition holds, then does as [`test_some`](Self::test_some); 0, at once, if there are none.
    pub fn wait_some(&self, mut found: impl FnMut(usize)) -> Result<usize> {
        let _span = span("wait_some");
        if self.is_empty() {
            return Ok(0);
        }
        self.routes.wait_for(|| self.describe(None), || Ok(Some(self.some(&mut found)?).filter(|&count| count > 0)))
    }

    /// The wait for the variable at `index`, or for any.
    #[cold]
    fn describe(&self, index: Option<usize>) -> Wait {
        let what = format!("{}, until {}", crate::routine::name().unwrap_or("a wait"), self.condition(index));
        Wait { what, needs: Needs::Store, unfinished: 0 }
    }

    #[cold]
    fn describe_poll(&self, index: Option<usize>) -> String {
        format!("polling with {}, until {}", crate::routine::name().unwrap_or("a test"), self.condition(index))
    }

    fn condition(&self, index: Option<usize>) -> String {
        let (cmp, place) =
            (self.cmp.symbol(), |index| self.routes.segments.describe(self.address + index * size_of::<T>()));
        match (index, self.values) {
            (Some(index), _) => {
                let now = self.load(index).map(|now| format!(" (it is {now:?})")).unwrap_or_default();
                format!("the variable at {} {cmp} {:?}{now}", place(index), self.value(index))
            }
            (None, Comparands::One(value)) => format!("any of {} variables at {} {cmp} {value:?}", self.len, place(0)),
            (None, Comparands::Each(_)) => format!("any of {} variables at {} {cmp} its value", self.len, place(0)),
        }
    }

    /// Ends a test. One that has failed did so for the variable at `index`, or for all.
    #[inline(always)]
    fn conclude(&self, passed: bool, index: Option<usize>) -> Result<bool> {
        if !passed {
            self.routes.after_failed_test(|| self.describe_poll(index))?;
        }
        Ok(passed)
    }

    #[inline]
    fn any(&self) -> Result<Option<usize>> {
        let first = pseudo_random_below(self.len);
        match self.find(first..self.len, true)? {
            None => self.find(0..first, true),
            found => Ok(found),
        }
    }

    fn some(&self, found: &mut impl FnMut(usize)) -> Result<usize> {
        let (mut next, mut count) = (0, 0);
        while let Some(index) = self.find(next..self.len, true)? {
            found(index);
            (next, count) = (index + 1, count + 1);
        }
        Ok(count)
    }

    /// The first variable among `indices` that is included, and whose condition holds, or else fails.
    #[inline(always)]
    fn find(&self, mut indices: Range<usize>, holds: bool) -> Result<Option<usize>> {
        let cmp = self.cmp;
        if let (Target::Mapped(variables), Comparands::One(value), []) = (self.variables, self.values, self.excluded) {
            // SAFETY: as in `load`.
            let load = |index| unsafe { mem::load(variables.cast::<T>().add(index)) };
            return Ok(indices.find(|&index| cmp.holds(load(index), value) == holds));
        }
        self.find_slowly(indices, holds)
    }

    #[inline(never)]
    fn find_slowly(&self, indices: Range<usize>, holds: bool) -> Result<Option<usize>> {
        for index in indices {
            if self.includes(index) && self.cmp.holds(self.load(index)?, self.value(index)) == holds {
                return Ok(Some(index));
            }
        }
        Ok(None)
    }

    #[inline]
    fn is_empty(&self) -> bool {
        !(0..self.len).any(|index| self.includes(index))
    }

    #[inline]
    fn includes(&self, index: usize) -> bool {
        self.excluded.get(index).is_none_or(|status| *status == Status::default())
    }

    #[inline]
    fn value(&self, index: usize) -> T {
        match self.values {
            Comparands::One(value) => value,
            Comparands::Each(values) => values[index],
        }
    }

    #[inline]
    fn load(&self, index: usize) -> Result<T> {
        // SAFETY: `wait_set` has checked the range and the alignment of all the variables; `value` is ours.
        unsafe {
            match self.variables.offset((index * size_of::<T>()) as isize) {
                Target::Mapped(variable) => Ok(mem::load(variable.cast())),
                Target::Far(transport, variable) => {
                    let mut value = T::zeroed();
                    transport.get((&raw mut value).cast(), variable, size_of::<T>(), Completion::Blocking)?;
                    // Acquire: as in `mem::load`.
                    fence(Ordering::Acquire);
                    Ok(value)
                }
            }
        }
    }
}

#[inline(always)]
fn span(name: &'static str) -> Span {
    trace::span(move || Event::new(name, Kind::Wait))
}

/// Where a search for any variable starts. A counter would fall into step with a caller that alternates between sets.
fn pseudo_random_below(limit: usize) -> usize {
    thread_local!(static STATE: Cell<u64> = const { Cell::new(0) });
    let state = STATE.get();
    STATE.set(state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(0x1405_7b7e_f767_814f));
    ((u128::from(state) * limit as u128) >> 64) as usize
}
