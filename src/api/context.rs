//! Contexts, and their blocking puts and gets.

use std::marker::PhantomData;

use bytemuck::Pod;

use super::array::address;
use super::{OrPanic, Source, Sym, expect_len};
use crate::ctx::{self, SignalOp};
use crate::error::{Error, Result};
use crate::mem::Strides;
use crate::net::Completion::Blocking;

/// Marks a [`Context`] that any thread may use.
///
/// ```
/// let shmem = oxshmem::init().unwrap();
/// let ctx = shmem.world().context();
/// std::thread::scope(|threads| _ = threads.spawn(|| ctx.quiet()));
/// ```
pub struct Shared;

/// Marks a [`Context`] that stays on the thread that made it. It can be neither moved nor lent to another:
///
/// ```compile_fail,E0277
/// let shmem = oxshmem::init().unwrap();
/// let ctx = shmem.world().private_context();
/// std::thread::scope(|threads| _ = threads.spawn(move || ctx.quiet()));
/// ```
///
/// ```compile_fail,E0277
/// let shmem = oxshmem::init().unwrap();
/// let ctx = shmem.world().private_context();
/// std::thread::scope(|threads| _ = threads.spawn(|| ctx.quiet()));
/// ```
pub struct Private(PhantomData<*mut ()>);

/// Issues puts, gets and atomics to the PEs of a team, by their numbers in that team.
///
/// A put returns when its source can be reused. It is ordered with later ones by [`fence`](Self::fence), and is complete
/// after [`quiet`](Self::quiet) or a barrier.
///
/// # Panics
/// Every operation panics, and so ends the job, if a PE number is out of range or the lengths of its slices differ.
///
/// ```
/// # oxshmem::testing::launch(3, || {
/// let shmem = oxshmem::init().unwrap();
/// let (me, n) = (shmem.my_pe(), shmem.n_pes());
/// let inbox = shmem.alloc::<usize>(2).unwrap();
/// shmem.put(&inbox, &[me, me * 10], (me + 1) % n);
/// shmem.barrier_all();
/// assert_eq!(inbox[0].get(), (me + n - 1) % n);
/// assert_eq!(shmem.g(&inbox[1], (me + 1) % n), me * 10);
/// # });
/// ```
pub struct Context<'a, Threads = Shared> {
    pub(super) raw: ctx::Context,
    marker: PhantomData<(&'a (), Threads)>,
}

/// Which elements a strided transfer moves: `count` blocks of `block` elements, which start every `dest` elements in the
/// destination and every `source` elements in the source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stride {
    /// From one block to the next in the destination.
    pub dest: usize,
    /// From one block to the next in the source.
    pub source: usize,
    /// The elements in a block.
    pub block: usize,
    /// The number of blocks.
    pub count: usize,
}

impl Stride {
    /// `count` single elements.
    pub fn new(dest: usize, source: usize, count: usize) -> Self {
        Self { dest, source, block: 1, count }
    }

    /// In bytes, if `repeats` such runs, one after the other, fit slices of these lengths.
    pub(super) fn within<T>(self, repeats: usize, dest_len: usize, source_len: usize) -> Result<Strides> {
        let signed = |stride| isize::try_from(stride).map_err(|_| Error::overflow());
        let strides =
            Strides::of_elements(size_of::<T>(), signed(self.dest)?, signed(self.source)?, self.block, self.count)?;
        let all = Strides { count: self.count.saturating_mul(repeats), ..strides };
        for (name, stride, len) in [("dest", all.dest, dest_len), ("source", all.source, source_len)] {
            let needed = all.span(stride)?.len();
            if needed > len * size_of::<T>() {
                let needed = needed / size_of::<T>();
                return Err(Error::Invalid(format!("{name} has {len} elements, but the stride reaches {needed}")));
            }
        }
        Ok(strides)
    }
}

impl<Threads> Context<'_, Threads> {
    pub(super) fn new(raw: ctx::Context) -> Self {
        Self { raw, marker: PhantomData }
    }

    /// This PE's number in the context's team.
    #[inline]
    pub fn my_pe(&self) -> usize {
        self.raw.me
    }

    /// The number of PEs in the context's team.
    #[inline]
    pub fn n_pes(&self) -> usize {
        self.raw.members.size()
    }

    /// Stores `value` in `dest` on `pe`.
    #[inline(always)]
    #[track_caller]
    pub fn p<T: Pod>(&self, dest: &Sym<T>, value: T, pe: usize) {
        // SAFETY: while this PE has a `&Sym`, no PE has a plain reference to that allocation; see `Shmem::compute`.
        unsafe { self.raw.p(dest.as_ptr(), value, pe) }.or_panic("p");
    }

    /// The value of `source` on `pe`.
    #[inline(always)]
    #[track_caller]
    pub fn g<T: Pod>(&self, source: &Sym<T>, pe: usize) -> T {
        // SAFETY: a reference is aligned.
        unsafe { self.raw.g(source.as_ptr(), pe) }.or_panic("g")
    }

    /// Copies `source` to `dest` on `pe`.
    #[inline(always)]
    #[track_caller]
    pub fn put<T: Pod>(&self, dest: &[Sym<T>], source: &(impl Source<T> + ?Sized), pe: usize) {
        let source = source_for("put", dest, source);
        // SAFETY: as in `p`, and the lengths are equal.
        unsafe { self.raw.put(address(dest), source, size_of_val(dest), pe, Blocking) }.or_panic("put");
    }

    /// Copies `source` on `pe` to `dest`.
    #[inline(always)]
    #[track_caller]
    pub fn get<T: Pod>(&self, dest: &mut [T], source: &[Sym<T>], pe: usize) {
        expect_len("get", "dest", dest.len(), source.len());
        // SAFETY: the lengths are equal.
        unsafe { self.raw.get(dest.as_mut_ptr().cast(), address(source), size_of_val(source), pe, Blocking) }
            .or_panic("get");
    }

    /// Copies `source` on `pe` to this PE's symmetric `dest`.
    #[inline]
    #[track_caller]
    pub fn get_symmetric<T: Pod>(&self, dest: &[Sym<T>], source: &[Sym<T>], pe: usize) {
        let source = source_for("get_symmetric", dest, source);
        // SAFETY: the lengths are equal, and `dest` is cells.
        unsafe { self.raw.get(address(dest), source, size_of_val(dest), pe, Blocking) }.or_panic("get_symmetric");
    }

    /// Copies evenly spaced elements or blocks of `source` to `dest` on `pe`.
    ///
    /// ```
    /// # use oxshmem::Stride;
    /// let shmem = oxshmem::init().unwrap();
    /// let matrix = shmem.alloc::<i32>(6).unwrap();
    /// shmem.put_strided(&matrix[1..], &[7, 8], Stride::new(3, 1, 2), 0); // the second column
    /// shmem.quiet();
    /// assert_eq!(matrix.to_vec(), [0, 7, 0, 0, 8, 0]);
    /// ```
    #[track_caller]
    pub fn put_strided<T: Pod>(&self, dest: &[Sym<T>], source: &(impl Source<T> + ?Sized), stride: Stride, pe: usize) {
        let source = source.elements();
        let strides = stride.within::<T>(1, dest.len(), source.len()).or_panic("put_strided");
        // SAFETY: as in `p`, and every block is within its slice.
        unsafe { self.raw.put_strided(address(dest), source.cast(), &strides, pe) }.or_panic("put_strided");
    }

    /// Copies evenly spaced elements or blocks of `source` on `pe` to `dest`.
    #[track_caller]
    pub fn get_strided<T: Pod>(&self, dest: &mut [T], source: &[Sym<T>], stride: Stride, pe: usize) {
        let strides = stride.within::<T>(1, dest.len(), source.len()).or_panic("get_strided");
        // SAFETY: every block is within its slice.
        unsafe { self.raw.get_strided(dest.as_mut_ptr().cast(), address(source), &strides, pe) }
            .or_panic("get_strided");
    }

    /// Copies `source` to `dest` on `pe`, then updates `signal` there. Whoever sees the update sees the data.
    ///
    /// ```
    /// # use oxshmem::{Cmp, SignalOp};
    /// # oxshmem::testing::launch(2, || {
    /// let shmem = oxshmem::init().unwrap();
    /// let (data, ready) = (shmem.alloc::<f32>(2).unwrap(), shmem.alloc::<u64>(1).unwrap());
    /// if shmem.my_pe() == 0 {
    ///     shmem.put_signal(&data, &[1.0, 2.0], &ready[0], SignalOp::Set(1), 1);
    /// } else {
    ///     shmem.wait_until(&ready[0], Cmp::Eq, 1);
    ///     assert_eq!(data.to_vec(), [1.0, 2.0]);
    /// }
    /// # });
    /// ```
    #[inline]
    #[track_caller]
    pub fn put_signal<T: Pod>(
        &self,
        dest: &[Sym<T>],
        source: &(impl Source<T> + ?Sized),
        signal: &Sym<u64>,
        update: SignalOp,
        pe: usize,
    ) {
        let (source, signal) = (source_for("put_signal", dest, source), (signal.as_ptr(), update));
        // SAFETY: as in `put`.
        unsafe { self.raw.put_signal(address(dest), source, size_of_val(dest), signal, pe, Blocking) }
            .or_panic("put_signal");
    }

    /// Updates `signal` on `pe`, with no data.
    #[inline]
    #[track_caller]
    pub fn signal(&self, signal: &Sym<u64>, update: SignalOp, pe: usize) {
        // SAFETY: as in `p`.
        unsafe { self.raw.signal(signal.as_ptr(), update, pe) }.or_panic("signal");
    }

    /// `pe`'s own copy of `elements`, if loads and stores reach it. The result is for [`Sym::get`] and [`Sym::set`]; it
    /// does not name symmetric memory.
    pub fn ptr<'e, T: Pod>(&self, elements: &'e [Sym<T>], pe: usize) -> Option<&'e [Sym<T>]> {
        let start = self.raw.ptr(address(elements), size_of_val(elements), pe)?.cast::<Sym<T>>();
        // SAFETY: that PE's copy lives as long as this one, and has no plain reference meanwhile; see `p`.
        start.is_aligned().then(|| unsafe { std::slice::from_raw_parts(start, elements.len()) })
    }

    /// Delivers earlier puts and atomics to each PE before later ones to the same PE.
    #[inline]
    #[track_caller]
    pub fn fence(&self) {
        self.raw.fence().or_panic("fence");
    }

    /// Completes all earlier operations, and makes them visible to every PE.
    #[inline]
    #[track_caller]
    pub fn quiet(&self) {
        self.raw.quiet().or_panic("quiet");
    }

    /// Completes all earlier operations on `pes`.
    #[track_caller]
    pub fn pe_quiet(&self, pes: &[usize]) {
        self.raw.pe_quiet(pes.iter().copied()).or_panic("pe_quiet");
    }
}

/// The address of `source`, which must be as long as `dest`.
#[inline(always)]
#[track_caller]
pub(super) fn source_for<T>(routine: &str, dest: &[Sym<T>], source: &(impl Source<T> + ?Sized)) -> *const u8 {
    let source = source.elements();
    expect_len(routine, "source", source.len(), dest.len());
    source.cast()
}
