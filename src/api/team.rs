//! Teams, and their collectives.

use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;

use super::array::address;
use super::{Context, OrPanic, Private, Stride, Sym, expect_len};
use crate::coll::{Reduction, Scan, Sum};
use crate::error::Result;
use crate::segment::{Operand, check_apart};
use crate::team;

/// An ordered group of PEs.
///
/// All members make the same collective calls on it, in the same order; a mismatch panics, and names both sides. One
/// thread at a time may do so. A member's `dest` is not written before that member has made the call.
///
/// Dropping a team does not communicate, so its few KiB stay until finalize; [`destroy`](Self::destroy) frees them.
///
/// ```
/// # use oxshmem::Sum;
/// # oxshmem::testing::launch(4, || {
/// let shmem = oxshmem::init().unwrap();
/// let (row, column) = shmem.world().split_2d(2).unwrap();
/// let me = shmem.my_pe();
/// assert_eq!(row.reduce_value(Sum, me), [1, 1, 5, 5][me]);
/// assert_eq!(column.reduce_value(Sum, me), [2, 4, 2, 4][me]);
/// # });
/// ```
pub struct Team<'a> {
    pub(super) raw: Arc<team::Team>,
    marker: PhantomData<&'a ()>,
}

impl<'a> Team<'a> {
    pub(super) fn new(raw: impl Into<Arc<team::Team>>) -> Self {
        Self { raw: raw.into(), marker: PhantomData }
    }

    /// This PE's number in the team.
    #[inline]
    pub fn my_pe(&self) -> usize {
        self.raw.my_pe()
    }

    /// The number of members.
    #[inline]
    pub fn n_pes(&self) -> usize {
        self.raw.n_pes()
    }

    /// The number in `other` of this team's PE `pe`, if it is in both.
    pub fn translate(&self, pe: usize, other: &Team<'_>) -> Option<usize> {
        self.raw.translate(pe, &other.raw)
    }

    /// A context that numbers PEs as this team does.
    pub fn context(&self) -> Context<'_> {
        Context::new(self.raw.context().clone())
    }

    /// The same, for the calling thread alone.
    pub fn private_context(&self) -> Context<'_, Private> {
        Context::new(self.raw.context().clone())
    }

    /// Makes a team of `size` members: `start`, `start + stride`, and so on. All call it; the others get `None`.
    ///
    /// # Errors
    /// On every member, if those PEs are not all in this team.
    pub fn split_strided(&self, start: usize, stride: isize, size: usize) -> Result<Option<Team<'a>>> {
        Ok(self.raw.split_strided(start, stride, size)?.map(Self::new))
    }

    /// Lays the members out in rows of `xrange`, and returns this PE's row and column. All call it.
    pub fn split_2d(&self, xrange: usize) -> Result<(Team<'a>, Team<'a>)> {
        self.raw.split_2d(xrange).map(|(row, column)| (Self::new(row), Self::new(column)))
    }

    /// Frees the team. All members call it.
    #[track_caller]
    pub fn destroy(self) {
        Arc::into_inner(self.raw).expect("only a split gives a team by value").destroy().or_panic("destroy");
    }

    /// Blocks until every member has called it. It does not complete puts; [`barrier`](Self::barrier) does.
    #[inline]
    #[track_caller]
    pub fn sync(&self) {
        self.raw.sync().or_panic("sync");
    }

    /// Completes this PE's operations, and blocks until every member has called it.
    #[inline]
    #[track_caller]
    pub fn barrier(&self) {
        self.raw.barrier().or_panic("barrier");
    }

    /// Copies `source` on the member `root` to `dest` on all members. They may be the same slice.
    ///
    /// ```
    /// # oxshmem::testing::launch(3, || {
    /// let shmem = oxshmem::init().unwrap();
    /// let seed = shmem.alloc::<usize>(1).unwrap();
    /// seed[0].set(100 + shmem.my_pe());
    /// shmem.world().broadcast(&seed, &seed, 2);
    /// assert_eq!(seed[0].get(), 102);
    /// # });
    /// ```
    #[track_caller]
    pub fn broadcast<T: Pod>(&self, dest: &[Sym<T>], source: &[Sym<T>], root: usize) {
        expect_len("broadcast", "source", source.len(), dest.len());
        // SAFETY: `dest` is cells.
        unsafe { self.raw.broadcast(address(dest), address(source), size_of_val(dest), root, true) }
            .or_panic("broadcast");
    }

    /// Combines the members' `source`, element by element, into every `dest`. They may be the same slice. A
    /// floating-point result has the same bits on every member and in every run.
    ///
    /// ```
    /// # use oxshmem::{Max, half::bf16};
    /// # oxshmem::testing::launch(3, || {
    /// let shmem = oxshmem::init().unwrap();
    /// let peak = shmem.alloc::<bf16>(1).unwrap();
    /// peak[0].set(bf16::from_f32(shmem.my_pe() as f32));
    /// shmem.world().reduce(Max, &peak, &peak);
    /// assert_eq!(peak[0].get().to_f32(), 2.0);
    /// # });
    /// ```
    #[inline]
    #[track_caller]
    pub fn reduce<T: Pod, O: Reduction<T>>(&self, _operation: O, dest: &[Sym<T>], source: &[Sym<T>]) {
        expect_len("reduce", "source", source.len(), dest.len());
        // SAFETY: `dest` is cells.
        unsafe { self.raw.reduce(&O::reducer(), address(dest), address(source), dest.len()) }.or_panic("reduce");
    }

    /// Combines one `value` from each member.
    #[inline]
    #[track_caller]
    pub fn reduce_value<T: Pod, O: Reduction<T>>(&self, _operation: O, mut value: T) -> T {
        self.raw.reduce_values::<T, O>(std::slice::from_mut(&mut value)).or_panic("reduce_value");
        value
    }

    /// Sets `dest` to the sum of `source` on this member and those before it. They may be the same slice.
    #[track_caller]
    pub fn inclusive_scan<T: Pod>(&self, dest: &[Sym<T>], source: &[Sym<T>])
    where
        Sum: Reduction<T>,
    {
        self.scan("inclusive_scan", Scan::Inclusive, dest, source);
    }

    /// Sets `dest` to the sum of `source` on the members before this one. They may be the same slice.
    ///
    /// ```
    /// # oxshmem::testing::launch(3, || {
    /// let shmem = oxshmem::init().unwrap();
    /// let offset = shmem.alloc::<u64>(1).unwrap();
    /// offset[0].set([5, 7, 9][shmem.my_pe()]);
    /// shmem.world().exclusive_scan(&offset, &offset);
    /// assert_eq!(offset[0].get(), [0, 5, 12][shmem.my_pe()]);
    /// # });
    /// ```
    #[track_caller]
    pub fn exclusive_scan<T: Pod>(&self, dest: &[Sym<T>], source: &[Sym<T>])
    where
        Sum: Reduction<T>,
    {
        self.scan("exclusive_scan", Scan::Exclusive, dest, source);
    }

    /// Concatenates the members' sources, which may differ in length, in every `dest`. Returns the part that was filled.
    ///
    /// ```
    /// # oxshmem::testing::launch(3, || {
    /// let shmem = oxshmem::init().unwrap();
    /// let (mine, all) = (shmem.alloc::<usize>(2).unwrap(), shmem.alloc::<usize>(6).unwrap());
    /// mine.copy_from_slice(&[shmem.my_pe(); 2]);
    /// let filled = shmem.world().collect(&all, &mine[..shmem.my_pe()]);
    /// assert_eq!(all.to_vec()[..filled.len()], [1, 2, 2]);
    /// # });
    /// ```
    #[track_caller]
    pub fn collect<'d, T: Pod>(&self, dest: &'d [Sym<T>], source: &[Sym<T>]) -> &'d [Sym<T>] {
        // SAFETY: `dest` is cells, and no more than its length is written.
        let filled =
            unsafe { self.raw.collect(address(dest), size_of_val(dest), address(source), size_of_val(source)) };
        &dest[..filled.or_panic("collect") / size_of::<T>().max(1)]
    }

    /// Concatenates the members' sources, which have the same length, in every `dest`.
    #[track_caller]
    pub fn fcollect<T: Pod>(&self, dest: &[Sym<T>], source: &[Sym<T>]) {
        expect_len("fcollect", "dest", dest.len(), source.len() * self.n_pes());
        // SAFETY: `dest` is cells, and has room.
        unsafe { self.raw.fcollect(address(dest), address(source), size_of_val(source)) }.or_panic("fcollect");
    }

    /// Cuts both slices into a piece for each member, and sends piece `j` of member `i` to piece `i` of member `j`.
    ///
    /// ```
    /// # oxshmem::testing::launch(2, || {
    /// let shmem = oxshmem::init().unwrap();
    /// let (row, column) = (shmem.alloc::<i32>(2).unwrap(), shmem.alloc::<i32>(2).unwrap());
    /// row.copy_from_slice(&[[1, 2], [3, 4]][shmem.my_pe()]);
    /// shmem.world().alltoall(&column, &row);
    /// assert_eq!(column.to_vec(), [[1, 3], [2, 4]][shmem.my_pe()]);
    /// # });
    /// ```
    #[track_caller]
    pub fn alltoall<T: Pod>(&self, dest: &[Sym<T>], source: &[Sym<T>]) {
        expect_len("alltoall", "source", source.len(), source.len().next_multiple_of(self.n_pes()));
        expect_len("alltoall", "dest", dest.len(), source.len());
        let len = size_of_val(dest);
        check_apart([Operand::dest(address(dest), len), Operand::source(address(source), len)]).or_panic("alltoall");
        // SAFETY: `dest` is cells, and has a piece for each member.
        unsafe { self.raw.alltoall(address(dest), address(source), size_of_val(source) / self.n_pes()) }
            .or_panic("alltoall");
    }

    /// The same for pieces of the shape `piece`, which follow each other at its strides.
    #[track_caller]
    pub fn alltoall_strided<T: Pod>(&self, dest: &[Sym<T>], source: &[Sym<T>], piece: Stride) {
        let piece = piece.within::<T>(self.n_pes(), dest.len(), source.len()).or_panic("alltoall_strided");
        // SAFETY: `dest` is cells, and every block is within its slice.
        unsafe { self.raw.alltoalls(address(dest), address(source), &piece) }.or_panic("alltoall_strided");
    }

    #[track_caller]
    fn scan<T: Pod>(&self, routine: &str, scan: Scan, dest: &[Sym<T>], source: &[Sym<T>])
    where
        Sum: Reduction<T>,
    {
        expect_len(routine, "source", source.len(), dest.len());
        // SAFETY: `dest` is cells.
        unsafe { self.raw.scan(&Sum::reducer(), scan, address(dest), address(source), dest.len()) }.or_panic(routine);
    }
}
