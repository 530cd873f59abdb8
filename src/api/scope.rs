//! Non-blocking operations, which borrow their buffers for a scope.

use std::marker::PhantomData;

use bytemuck::Pod;

use super::array::address;
use super::context::source_for;
use super::{Context, Integer, OrPanic, Source, Sym, Word, expect_len};
use crate::ctx::{self, SignalOp};
use crate::error::fatal;
use crate::mem::{Atomic, AtomicOp};
use crate::net::Completion::NonBlocking;

/// Starts operations that are complete when the scope ends. They borrow their buffers for `'buffers`, which outlasts it.
///
/// So a buffer cannot be reused, read or freed while an operation on it is in flight:
///
/// ```compile_fail,E0506
/// # let shmem = oxshmem::init().unwrap();
/// # let dest = shmem.alloc::<u8>(4).unwrap();
/// let mut source = [1; 4];
/// shmem.scope(|scope| {
///     scope.put(&dest, &source, 0);
///     source[0] = 2;
/// });
/// ```
///
/// ```compile_fail,E0503
/// # let shmem = oxshmem::init().unwrap();
/// # let source = shmem.alloc::<u8>(4).unwrap();
/// let mut dest = [0; 4];
/// shmem.scope(|scope| {
///     scope.get(&mut dest, &source, 0);
///     dest[0]
/// });
/// ```
///
/// ```compile_fail,E0597
/// # let shmem = oxshmem::init().unwrap();
/// # let dest = shmem.alloc::<u8>(4).unwrap();
/// shmem.scope(|scope| {
///     let source = vec![1; 4];
///     scope.put(&dest, &source, 0);
/// });
/// ```
///
/// ```compile_fail,E0597
/// # let shmem = oxshmem::init().unwrap();
/// let dest = shmem.alloc::<u8>(4).unwrap();
/// shmem.scope(|scope| {
///     scope.put(&dest, &[1; 4], 0);
///     dest.free();
/// });
/// ```
pub struct Scope<'buffers> {
    raw: &'buffers ctx::Context,
    /// Invariant, so that the lifetime cannot be shortened to fit a buffer; and bound to its thread.
    marker: PhantomData<*mut &'buffers ()>,
}

impl<Threads> Context<'_, Threads> {
    /// Runs `start`, which starts non-blocking operations, and then completes them with a quiet.
    ///
    /// ```
    /// # oxshmem::testing::launch(3, || {
    /// let shmem = oxshmem::init().unwrap();
    /// let row = shmem.alloc::<usize>(2).unwrap();
    /// row.copy_from_slice(&[shmem.my_pe(); 2]);
    /// shmem.barrier_all();
    ///
    /// let mut all = vec![0; 6];
    /// shmem.scope(|scope| all.chunks_mut(2).enumerate().for_each(|(pe, part)| scope.get(part, &row, pe)));
    /// assert_eq!(all, [0, 0, 1, 1, 2, 2]);
    /// # });
    /// ```
    #[inline]
    pub fn scope<'buffers, R>(&'buffers self, start: impl FnOnce(&Scope<'buffers>) -> R) -> R {
        /// Completes the operations even if `start` unwinds. If that fails, the buffers can never be given back.
        struct Quiet<'a>(&'a ctx::Context);

        impl Drop for Quiet<'_> {
            #[inline]
            fn drop(&mut self) {
                self.0.quiet().unwrap_or_else(|error| fatal("scope", &error));
            }
        }

        let _quiet = Quiet(&self.raw);
        start(&Scope { raw: &self.raw, marker: PhantomData })
    }
}

macro_rules! fetches {
    ($($name:ident<$bound:ident>: $op:ident;)*) => {$(
        #[doc = concat!("Starts [`Context::", stringify!($name), "`]; the old value goes to `old`.")]
        #[inline]
        #[track_caller]
        pub fn $name<T: $bound>(&self, old: &'buffers mut T, dest: &'buffers Sym<T>, value: T, pe: usize) {
            self.fetching(stringify!($name), old, dest, Atomic::new(AtomicOp::$op, value), pe);
        }
    )*};
}

impl<'buffers> Scope<'buffers> {
    /// Starts [`Context::put`].
    #[inline]
    #[track_caller]
    pub fn put<T: Pod>(&self, dest: &'buffers [Sym<T>], source: &'buffers (impl Source<T> + ?Sized), pe: usize) {
        let source = source_for("put", dest, source);
        // SAFETY: as in `Context::put`, and the buffers outlive the scope's quiet.
        unsafe { self.raw.put(address(dest), source, size_of_val(dest), pe, NonBlocking) }.or_panic("put");
    }

    /// Starts [`Context::get`].
    #[inline]
    #[track_caller]
    pub fn get<T: Pod>(&self, dest: &'buffers mut [T], source: &'buffers [Sym<T>], pe: usize) {
        expect_len("get", "dest", dest.len(), source.len());
        // SAFETY: as in `Context::get`, and the buffers outlive the scope's quiet.
        unsafe { self.raw.get(dest.as_mut_ptr().cast(), address(source), size_of_val(source), pe, NonBlocking) }
            .or_panic("get");
    }

    /// Starts [`Context::get_symmetric`].
    #[inline]
    #[track_caller]
    pub fn get_symmetric<T: Pod>(&self, dest: &'buffers [Sym<T>], source: &'buffers [Sym<T>], pe: usize) {
        let source = source_for("get_symmetric", dest, source);
        // SAFETY: as in `Context::get_symmetric`, and the buffers outlive the scope's quiet.
        unsafe { self.raw.get(address(dest), source, size_of_val(dest), pe, NonBlocking) }.or_panic("get_symmetric");
    }

    /// Starts [`Context::put_signal`].
    #[inline]
    #[track_caller]
    pub fn put_signal<T: Pod>(
        &self,
        dest: &'buffers [Sym<T>],
        source: &'buffers (impl Source<T> + ?Sized),
        signal: &'buffers Sym<u64>,
        update: SignalOp,
        pe: usize,
    ) {
        let (source, signal) = (source_for("put_signal", dest, source), (signal.as_ptr(), update));
        // SAFETY: as in `put`.
        unsafe { self.raw.put_signal(address(dest), source, size_of_val(dest), signal, pe, NonBlocking) }
            .or_panic("put_signal");
    }

    fetches! {
        atomic_swap<Word>: Swap;
        atomic_fetch_add<Integer>: Add;
        atomic_fetch_and<Integer>: And;
        atomic_fetch_or<Integer>: Or;
        atomic_fetch_xor<Integer>: Xor;
    }

    /// Starts [`Context::atomic_fetch`]; the value goes to `value`.
    #[inline]
    #[track_caller]
    pub fn atomic_fetch<T: Word>(&self, value: &'buffers mut T, source: &'buffers Sym<T>, pe: usize) {
        self.fetching("atomic_fetch", value, source, Atomic::fetch::<T>(), pe);
    }

    /// Starts [`Context::atomic_compare_swap`]; the old value goes to `old`.
    #[inline]
    #[track_caller]
    pub fn atomic_compare_swap<T: Integer>(
        &self,
        old: &'buffers mut T,
        dest: &'buffers Sym<T>,
        expected: T,
        value: T,
        pe: usize,
    ) {
        self.fetching("atomic_compare_swap", old, dest, Atomic::compare_swap(expected, value), pe);
    }

    #[inline(always)]
    #[track_caller]
    fn fetching<T: Word>(&self, routine: &str, old: *mut T, word: &Sym<T>, atomic: Atomic, pe: usize) {
        // SAFETY: `old` and `word` outlive the scope's quiet.
        unsafe { self.raw.atomic_fetch_nbi(old.cast(), word.as_ptr().cast(), atomic, pe) }.or_panic(routine);
    }
}
