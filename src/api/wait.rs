//! Waits and tests on this PE's own symmetric variables.

use super::array::address;
use super::{Context, Integer, OrPanic, Sym, expect_len};
use crate::ctx::{self, Cmp, Comparands};

/// Conditions on several of this PE's variables, from [`Context::wait_set`] or [`Context::wait_set_vector`].
///
/// ```
/// # use oxshmem::Cmp;
/// # oxshmem::testing::launch(3, || {
/// let shmem = oxshmem::init().unwrap();
/// let arrived = shmem.alloc::<u32>(3).unwrap();
/// (0..3).for_each(|pe| shmem.atomic_set(&arrived[shmem.my_pe()], 1, pe));
///
/// // Handle the PEs in the order in which they arrive.
/// let mut handled = [false; 3];
/// while let Some(pe) = shmem.wait_set(&arrived, Cmp::Eq, 1).excluding(&handled).wait_any() {
///     handled[pe] = true;
/// }
/// assert_eq!(handled, [true; 3]);
/// # });
/// ```
pub struct WaitSet<'a, T> {
    raw: ctx::WaitSet<'a, T, bool>,
    len: usize,
}

impl<Threads> Context<'_, Threads> {
    /// Blocks until this PE's `ivar` compares as wanted with `value`, and returns what it then held. Whatever its writer
    /// ordered before the update is visible afterwards.
    #[inline]
    #[track_caller]
    pub fn wait_until<T: Integer>(&self, ivar: &Sym<T>, cmp: Cmp, value: T) -> T {
        self.raw.wait_until(ivar.as_ptr(), cmp, value).or_panic("wait_until")
    }

    /// Whether this PE's `ivar` compares as wanted with `value` now.
    #[inline]
    #[track_caller]
    pub fn test<T: Integer>(&self, ivar: &Sym<T>, cmp: Cmp, value: T) -> bool {
        self.raw.test(ivar.as_ptr(), cmp, value).or_panic("test")
    }

    /// The conditions that each of `ivars` compares as wanted with `value`.
    #[track_caller]
    pub fn wait_set<'a, T: Integer>(&'a self, ivars: &'a [Sym<T>], cmp: Cmp, value: T) -> WaitSet<'a, T> {
        self.conditions(ivars, cmp, Comparands::One(value))
    }

    /// The conditions that each of `ivars` compares as wanted with its own entry of `values`.
    #[track_caller]
    pub fn wait_set_vector<'a, T: Integer>(&'a self, ivars: &'a [Sym<T>], cmp: Cmp, values: &'a [T]) -> WaitSet<'a, T> {
        expect_len("wait_set_vector", "values", values.len(), ivars.len());
        self.conditions(ivars, cmp, Comparands::Each(values))
    }

    #[track_caller]
    fn conditions<'a, T: Integer>(&'a self, ivars: &[Sym<T>], cmp: Cmp, values: Comparands<'a, T>) -> WaitSet<'a, T> {
        let raw = self.raw.wait_set(address(ivars).cast(), ivars.len(), cmp, values).or_panic("wait_set");
        WaitSet { raw: raw.excluding(&[]), len: ivars.len() }
    }
}

impl<'a, T: Integer> WaitSet<'a, T> {
    /// Leaves out each variable whose entry in `excluded` is true.
    #[track_caller]
    pub fn excluding(self, excluded: &'a [bool]) -> Self {
        expect_len("excluding", "excluded", excluded.len(), self.len);
        Self { raw: self.raw.excluding(excluded), ..self }
    }

    /// Blocks until each condition has held.
    #[track_caller]
    pub fn wait_all(&self) {
        self.raw.wait_all().or_panic("wait_all");
    }

    /// Blocks until a condition holds, and returns its index; `None`, at once, if there are no conditions.
    #[track_caller]
    pub fn wait_any(&self) -> Option<usize> {
        self.raw.wait_any().or_panic("wait_any")
    }

    /// Blocks until a condition holds, and returns the indices of all that do; none, at once, if there are no conditions.
    #[track_caller]
    pub fn wait_some(&self) -> Vec<usize> {
        let mut indices = Vec::new();
        self.raw.wait_some(|index| indices.push(index)).or_panic("wait_some");
        indices
    }

    /// Whether all conditions hold; true if there are none.
    #[track_caller]
    pub fn test_all(&self) -> bool {
        self.raw.test_all().or_panic("test_all")
    }

    /// The index of a condition that holds. Repeated calls find every such condition in the end.
    #[track_caller]
    pub fn test_any(&self) -> Option<usize> {
        self.raw.test_any().or_panic("test_any")
    }

    /// The indices of the conditions that hold.
    #[track_caller]
    pub fn test_some(&self) -> Vec<usize> {
        let mut indices = Vec::new();
        self.raw.test_some(|index| indices.push(index)).or_panic("test_some");
        indices
    }
}
