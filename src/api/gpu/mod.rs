//! Symmetric memory on GPUs, with transfers and collectives on streams.
//!
//! ```no_run
//! # fn main() -> oxshmem::Result<()> {
//! let shmem = oxshmem::init()?;
//! let gpu = shmem.gpu()?;
//! let stream = gpu.stream()?;
//!
//! let gradient = gpu.alloc::<f32>(1 << 20)?;
//! gradient.copy_from_slice(&vec![1.0; 1 << 20]);
//! stream.reduce(shmem.world(), oxshmem::Sum, &gradient, &gradient);
//! stream.synchronize()?;
//! assert_eq!(gradient.to_vec()[0], shmem.n_pes() as f32);
//! # Ok(())
//! # }
//! ```
//!
//! The methods of [`Gpu`] and [`Slice`] block until they are complete, and are not ordered with any stream. Those of
//! [`Stream`] only queue work. PE numbers are the world team's.

mod kernel;
mod memory;
mod stream;

use bytemuck::Pod;
pub use kernel::{Argument, Kernel, Module};
pub use memory::{Array, Slice};
pub use oxshmem_device::{Context as DeviceContext, Team as DeviceTeam};
pub use oxshmem_sys::gpu::{Device, Shape, Vendor};
pub use stream::{Graph, Stream};

use super::{Integer, OrPanic, Shmem, Team, Word, expect_len};
use crate::ctx::{self, Cmp, SignalOp};
use crate::error::Result;
use crate::mem::{Atomic, AtomicOp};
use crate::net::Completion::Blocking;
use crate::runtime::{HeapUsage, Runtime};

/// This PE's GPU.
///
/// # Panics
/// A transfer panics, and so ends the job, if a PE is out of range or out of reach, or the lengths of its slices differ.
#[derive(Clone, Copy)]
pub struct Gpu<'a> {
    runtime: &'a Runtime,
    raw: &'a crate::stream::Gpu,
}

impl Shmem {
    /// This PE's GPU: that of the driver context which is current on this thread, or else one picked by the PE's place
    /// on its node. Every PE makes the first call at the same point.
    ///
    /// # Errors
    /// On every PE, if any has no usable GPU. The job can go on without.
    pub fn gpu(&self) -> Result<Gpu<'_>> {
        Ok(Gpu { runtime: &self.runtime, raw: self.runtime.start_gpu(None)? })
    }

    /// The same, but the GPU with this index among those that the process sees.
    pub fn gpu_numbered(&self, index: usize) -> Result<Gpu<'_>> {
        Ok(Gpu { runtime: &self.runtime, raw: self.runtime.start_gpu(Some(index))? })
    }
}

macro_rules! fetching {
    ($($(#[$doc:meta])* $name:ident: $bound:ident = $op:ident;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name<T: $bound>(self, word: &Slice<T>, value: T, pe: usize) -> T {
            self.atomic(stringify!($name), word, Atomic::new(AtomicOp::$op, value), pe)
        }
    )*};
}

impl<'a> Gpu<'a> {
    /// Which GPU it is.
    pub fn device(self) -> Device {
        self.raw.context().device()
    }

    /// Whether all PEs' kernels run at the same time. If not, a kernel that waits for another PE's pays a time slice of
    /// milliseconds for each wait; the methods of [`Stream`] do not.
    pub fn kernels_overlap(self) -> bool {
        self.raw.sharing().overlap
    }

    /// How full the GPU heap is.
    pub fn heap_usage(self) -> HeapUsage {
        self.runtime.gpu_heap_usage().expect("the GPU has been started")
    }

    /// The `shmemx_device_ctx_t` with which a kernel reaches the PEs of `team`.
    pub fn device_context(self, team: &Team) -> Result<DeviceContext> {
        self.raw.device_context(team.raw.members())
    }

    /// The `shmemx_device_team_t` with which a kernel takes part in the collectives of `team`. Unless that is the world
    /// team, the first call for it (or its first collective on a stream) waits for the other members to make it too.
    pub fn device_team(self, team: &Team) -> Result<DeviceTeam> {
        self.raw.device_team(&team.raw)
    }

    /// Copies host memory to `dest` on `pe`.
    #[track_caller]
    pub fn put<T: Pod>(self, dest: &Slice<T>, source: &[T], pe: usize) {
        expect_len("put", "source", source.len(), dest.len());
        // SAFETY: `source` has that many bytes, and Rust has no references into GPU memory.
        unsafe { self.world().put(dest.address(), source.as_ptr().cast(), dest.bytes(), pe, Blocking) }.or_panic("put");
    }

    /// Copies `source` on `pe` to host memory.
    #[track_caller]
    pub fn get<T: Pod>(self, dest: &mut [T], source: &Slice<T>, pe: usize) {
        expect_len("get", "source", source.len(), dest.len());
        // SAFETY: `dest` has that many bytes, and any bytes are a valid `Pod`.
        unsafe { self.world().get(dest.as_mut_ptr().cast(), source.address(), source.bytes(), pe, Blocking) }
            .or_panic("get");
    }

    /// Updates `signal`, a slice of one element, on `pe`. Whoever sees that sees this thread's earlier puts.
    #[track_caller]
    pub fn signal(self, signal: &Slice<u64>, update: SignalOp, pe: usize) {
        // SAFETY: Rust has no references into GPU memory.
        unsafe { self.world().signal(signal.only("signal"), update, pe) }.or_panic("signal");
    }

    /// Blocks until this PE's `word`, a slice of one element, compares as wanted with `value`. Returns what it held.
    #[track_caller]
    pub fn wait_until<T: Integer>(self, word: &Slice<T>, cmp: Cmp, value: T) -> T {
        self.world().wait_until(word.only("wait_until"), cmp, value).or_panic("wait_until")
    }

    /// Reads `word`, a slice of one element, on `pe`. This and the other atomics are atomic with those of kernels.
    #[track_caller]
    pub fn atomic_fetch<T: Word>(self, word: &Slice<T>, pe: usize) -> T {
        self.atomic("atomic_fetch", word, Atomic::fetch::<T>(), pe)
    }

    /// Stores `value` in `word` on `pe` if it holds `expected`, and returns the old value.
    #[track_caller]
    pub fn atomic_compare_swap<T: Integer>(self, word: &Slice<T>, expected: T, value: T, pe: usize) -> T {
        self.atomic("atomic_compare_swap", word, Atomic::compare_swap(expected, value), pe)
    }

    fetching! {
        /// Stores `value` in `word` on `pe`, and returns the old value.
        atomic_swap: Word = Swap;
        /// Adds `value` to `word` on `pe`, and returns the old value.
        atomic_fetch_add: Integer = Add;
        /// Ands `value` into `word` on `pe`, and returns the old value.
        atomic_fetch_and: Integer = And;
        /// Ors `value` into `word` on `pe`, and returns the old value.
        atomic_fetch_or: Integer = Or;
        /// Xors `value` into `word` on `pe`, and returns the old value.
        atomic_fetch_xor: Integer = Xor;
    }

    #[track_caller]
    fn atomic<T: Pod>(self, routine: &str, word: &Slice<T>, atomic: Atomic, pe: usize) -> T {
        // SAFETY: Rust has no references into GPU memory.
        unsafe { self.world().atomic_fetch(word.only(routine), atomic, pe) }.or_panic(routine)
    }

    fn world(self) -> &'a ctx::Context {
        self.runtime.context()
    }
}
