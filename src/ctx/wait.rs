//! Waiting for, and testing, this PE's own symmetric variables.

use std::cell::Cell;
use std::fmt::Debug;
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
    #[inline]
    pub fn wait_set<'a, T: Pod + PartialOrd + Debug>(
        &'a self,
        ivars: *const T,
        len: usize,
        cmp: Cmp,
        values: Comparands<'a, T>,
    ) -> Result<WaitSet<'a, T>> {
        assert!(!matches!(values, Comparands::Each(values) if values.len() < len), "too few values");
        let routes = &*self.routes;
        let ivars = Operand::source(ivars.cast(), len.saturating_mul(size_of::<T>())).named("ivar");
        let variables = match len {
            0 => Target::Mapped(std::ptr::null_mut()),
            _ => routes
                .resolve(ivars, routes.me)
                .and_then(|target| ivars.check_aligned(align_of::<T>()).map(|()| target))?,
        };
        Ok(WaitSet { routes, address: ivars.address, variables, len, excluded: &[], cmp, values })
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
        self.wait_set(ivar, 1, cmp, Comparands::One(value))?.test_all()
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
        for index in self.indices() {
            if !self.holds(index)? {
                return self.routes.after_failed_test(|| self.describe_poll(Some(index))).map(|()| false);
            }
        }
        Ok(true)
    }

    /// The index of a variable whose condition holds. Repeated calls find every such variable in the end.
    pub fn test_any(&self) -> Result<Option<usize>> {
        let _span = span("test_any");
        self.test(self.any()?)
    }

    /// Passes each index whose condition holds to `found`, and returns their number.
    pub fn test_some(&self, mut found: impl FnMut(usize)) -> Result<usize> {
        let _span = span("test_some");
        Ok(self.test(self.some(&mut found)?)?.unwrap_or(0))
    }

    /// Blocks until each condition has held.
    pub fn wait_all(&self) -> Result<()> {
        let _span = span("wait_all");
        self.indices().try_for_each(|index| {
            self.routes.wait_for(|| self.describe(Some(index)), || Ok(self.holds(index)?.then_some(())))
        })
    }

    /// Blocks until a condition holds, and returns its index; `None`, at once, if there are no conditions.
    pub fn wait_any(&self) -> Result<Option<usize>> {
        let _span = span("wait_any");
        if self.is_empty() { Ok(None) } else { self.routes.wait_for(|| self.describe(None), || self.any()).map(Some) }
    }

    /// Blocks until a condition holds, then does as [`test_some`](Self::test_some); 0, at once, if there are none.
    pub fn wait_some(&self, mut found: impl FnMut(usize)) -> Result<usize> {
        let _span = span("wait_some");
        if self.is_empty() { Ok(0) } else { self.routes.wait_for(|| self.describe(None), || self.some(&mut found)) }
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

    fn test(&self, outcome: Option<usize>) -> Result<Option<usize>> {
        if outcome.is_none() {
            self.routes.after_failed_test(|| self.describe_poll(None))?;
        }
        Ok(outcome)
    }

    fn any(&self) -> Result<Option<usize>> {
        let first = pseudo_random_below(self.len);
        for index in (first..self.len).chain(0..first) {
            if self.includes(index) && self.holds(index)? {
                return Ok(Some(index));
            }
        }
        Ok(None)
    }

    fn some(&self, found: &mut impl FnMut(usize)) -> Result<Option<usize>> {
        let mut count = 0;
        for index in self.indices() {
            if self.holds(index)? {
                found(index);
                count += 1;
            }
        }
        Ok((count > 0).then_some(count))
    }

    fn is_empty(&self) -> bool {
        self.indices().next().is_none()
    }

    #[inline]
    fn indices(&self) -> impl Iterator<Item = usize> {
        (0..self.len).filter(|&index| self.includes(index))
    }

    #[inline]
    fn includes(&self, index: usize) -> bool {
        self.excluded.get(index).is_none_or(|status| *status == Status::default())
    }

    #[inline]
    fn holds(&self, index: usize) -> Result<bool> {
        Ok(self.cmp.holds(self.load(index)?, self.value(index)))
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
