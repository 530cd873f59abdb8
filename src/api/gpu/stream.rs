//! Streams: transfers and collectives that are queued, and graphs that replay them.

use std::ffi::c_void;
use std::marker::PhantomData;

use bytemuck::Pod;
use oxshmem_sys::gpu::{self as driver, OwnedStream};

use super::{Gpu, Slice};
use crate::api::{OrPanic, Stride, Team, expect_len};
use crate::coll::{Reduction, Sum};
use crate::ctx::{Cmp, SignalOp};
use crate::error::Result;
use crate::mem::Strides;
use crate::stream::Direction;
use crate::team::Collective;

/// A queue of GPU work. Each piece is complete, on its target PE too, before the next starts. Threads may share it.
///
/// The members of a team queue its collectives in the same order and on the same slices, and let only one run at a
/// time. A mismatch is not detected: the streams hang.
pub struct Stream<'a> {
    pub(super) gpu: Gpu<'a>,
    pub(super) raw: driver::Stream,
    _owned: Option<OwnedStream>,
}

/// Work that was captured from a stream.
pub struct Graph<'a>(driver::Graph, PhantomData<Gpu<'a>>);

impl<'a> Gpu<'a> {
    /// A new stream, which does not wait for the default one.
    pub fn stream(self) -> Result<Stream<'a>> {
        let owned = OwnedStream::new(self.raw.context())?;
        Ok(Stream { gpu: self, raw: *owned, _owned: Some(owned) })
    }

    /// The application's own `cudaStream_t` or `hipStream_t`; null is the default stream.
    ///
    /// # Safety
    /// It must belong to this GPU's context, and outlive the result.
    pub unsafe fn stream_from_raw(self, stream: *mut c_void) -> Stream<'a> {
        // SAFETY: the caller's.
        Stream { gpu: self, raw: unsafe { driver::Stream::from_raw(self.raw.context(), stream) }, _owned: None }
    }
}

// Every `unsafe` below holds because slices stay mapped until finalize, which waits for all GPU work.
impl<'a> Stream<'a> {
    /// The driver's handle, for other libraries.
    pub fn as_raw(&self) -> *mut c_void {
        self.raw.as_raw()
    }

    /// Blocks until all that was queued is complete.
    pub fn synchronize(&self) -> Result<()> {
        self.gpu.raw.synchronize(self.raw)
    }

    /// Whether all that was queued is complete.
    pub fn is_idle(&self) -> Result<bool> {
        Ok(self.raw.is_idle()?)
    }

    /// Records what `work` queues on this stream, without running it.
    pub fn capture(&self, work: impl FnOnce()) -> Result<Graph<'a>> {
        self.raw.begin_capture()?;
        work();
        Ok(Graph(self.raw.end_capture()?, PhantomData))
    }

    /// Queues what `graph` recorded.
    #[track_caller]
    pub fn replay(&self, graph: &Graph<'a>) {
        // SAFETY: see above; and whoever captured a kernel of their own has vouched for its replays.
        unsafe { self.raw.replay(&graph.0) }.map_err(Into::into).or_panic("replay");
    }

    /// Completes what kernels have asked of PEs that are not mapped. If all PEs are mapped, it queues nothing.
    #[track_caller]
    pub fn quiet(&self) {
        self.gpu.raw.quiet_on(self.raw).or_panic("quiet");
    }

    /// Copies this PE's `source` to `dest` on `pe`.
    #[track_caller]
    pub fn put<T: Pod>(&self, dest: &Slice<T>, source: &Slice<T>, pe: usize) {
        expect_len("put", "source", source.len(), dest.len());
        // SAFETY: see above.
        unsafe { self.gpu.raw.put(self.raw, self.gpu.world(), dest.address(), source.address(), dest.bytes(), pe) }
            .or_panic("put");
    }

    /// Copies `source` on `pe` to this PE's `dest`.
    #[track_caller]
    pub fn get<T: Pod>(&self, dest: &Slice<T>, source: &Slice<T>, pe: usize) {
        expect_len("get", "source", source.len(), dest.len());
        // SAFETY: see above.
        unsafe { self.gpu.raw.get(self.raw, self.gpu.world(), dest.address(), source.address(), dest.bytes(), pe) }
            .or_panic("get");
    }

    /// Copies blocks of this PE's `source` to `dest` on `pe`.
    #[track_caller]
    pub fn put_strided<T: Pod>(&self, dest: &Slice<T>, source: &Slice<T>, stride: Stride, pe: usize) {
        self.strided(Direction::ToGpu, dest, source, stride, pe).or_panic("put_strided");
    }

    /// Copies blocks of `source` on `pe` to this PE's `dest`.
    #[track_caller]
    pub fn get_strided<T: Pod>(&self, dest: &Slice<T>, source: &Slice<T>, stride: Stride, pe: usize) {
        self.strided(Direction::FromGpu, dest, source, stride, pe).or_panic("get_strided");
    }

    /// A put, and then an update of `signal`, a slice of one element, on the same PE.
    #[track_caller]
    pub fn put_signal<T: Pod>(
        &self,
        dest: &Slice<T>,
        source: &Slice<T>,
        signal: &Slice<u64>,
        update: SignalOp,
        pe: usize,
    ) {
        expect_len("put_signal", "source", source.len(), dest.len());
        let (data, signal) = ((dest.address(), source.address().cast_const(), dest.bytes()), signal.only("put_signal"));
        // SAFETY: see above.
        unsafe { self.gpu.raw.put_signal(self.raw, self.gpu.world(), data, (signal, update), pe) }
            .or_panic("put_signal");
    }

    /// Updates `signal`, a slice of one element, on `pe`.
    #[track_caller]
    pub fn signal(&self, signal: &Slice<u64>, update: SignalOp, pe: usize) {
        self.gpu.raw.signal(self.raw, self.gpu.world(), signal.only("signal"), update, pe).or_panic("signal");
    }

    /// Holds later work until this PE's `signal`, a slice of one element, compares as wanted with `value`.
    #[track_caller]
    pub fn wait_until(&self, signal: &Slice<u64>, cmp: Cmp, value: u64) {
        self.gpu
            .raw
            .wait_until(self.raw, self.gpu.world(), signal.only("wait_until"), cmp, value)
            .or_panic("wait_until");
    }

    /// Holds later work until every member's stream has come to this point.
    #[track_caller]
    pub fn barrier(&self, team: &Team) {
        self.gpu.raw.barrier(self.raw, &team.raw).or_panic("barrier");
    }

    /// As [`Team::broadcast`].
    #[track_caller]
    pub fn broadcast<T: Pod>(&self, team: &Team, dest: &Slice<T>, source: &Slice<T>, root: usize) {
        self.collective(
            "broadcast",
            team,
            Collective::Broadcast { len: source.bytes(), root },
            dest,
            source,
            source.len(),
        );
    }

    /// As [`Team::reduce`].
    #[track_caller]
    pub fn reduce<T: Pod, O: Reduction<T>>(&self, team: &Team, _operation: O, dest: &Slice<T>, source: &Slice<T>) {
        let (operation, count) = (O::reducer().operation, source.len());
        self.collective("reduce", team, Collective::Reduce { operation, count }, dest, source, count);
    }

    /// As [`Team::inclusive_scan`].
    #[track_caller]
    pub fn inclusive_scan<T: Pod>(&self, team: &Team, dest: &Slice<T>, source: &Slice<T>)
    where
        Sum: Reduction<T>,
    {
        let (operation, count) = (Sum::reducer().operation, source.len());
        self.collective(
            "inclusive_scan",
            team,
            Collective::Scan { operation, inclusive: true, count },
            dest,
            source,
            count,
        );
    }

    /// As [`Team::exclusive_scan`].
    #[track_caller]
    pub fn exclusive_scan<T: Pod>(&self, team: &Team, dest: &Slice<T>, source: &Slice<T>)
    where
        Sum: Reduction<T>,
    {
        let (operation, count) = (Sum::reducer().operation, source.len());
        self.collective(
            "exclusive_scan",
            team,
            Collective::Scan { operation, inclusive: false, count },
            dest,
            source,
            count,
        );
    }

    /// Concatenates the members' sources, which start at the same place but may differ in length, in every `dest`.
    ///
    /// # Safety
    /// `dest` has room for all of them. The host cannot check that without waiting for the other members.
    #[track_caller]
    pub unsafe fn collect<T: Pod>(&self, team: &Team, dest: &Slice<T>, source: &Slice<T>) {
        self.collective("collect", team, Collective::Collect { len: source.bytes() }, dest, source, dest.len());
    }

    /// As [`Team::fcollect`].
    #[track_caller]
    pub fn fcollect<T: Pod>(&self, team: &Team, dest: &Slice<T>, source: &Slice<T>) {
        let total = source.len() * team.n_pes();
        self.collective("fcollect", team, Collective::Fcollect { len: source.bytes() }, dest, source, total);
    }

    /// As [`Team::alltoall`].
    #[track_caller]
    pub fn alltoall<T: Pod>(&self, team: &Team, dest: &Slice<T>, source: &Slice<T>) {
        expect_len("alltoall", "source", source.len(), source.len().next_multiple_of(team.n_pes()));
        let piece = Strides { dest: 1, source: 1, block: 1, count: source.bytes() / team.n_pes() };
        self.collective("alltoall", team, Collective::Alltoall { piece }, dest, source, source.len());
    }

    /// As [`Team::alltoall_strided`], for blocks of 1, 2, 4, 8 or 16 bytes.
    #[track_caller]
    pub fn alltoall_strided<T: Pod>(&self, team: &Team, dest: &Slice<T>, source: &Slice<T>, piece: Stride) {
        let piece = piece.within::<T>(team.n_pes(), dest.len(), source.len()).or_panic("alltoall_strided");
        self.collective("alltoall_strided", team, Collective::Alltoall { piece }, dest, source, dest.len());
    }

    fn strided<T: Pod>(
        &self,
        way: Direction,
        dest: &Slice<T>,
        source: &Slice<T>,
        stride: Stride,
        pe: usize,
    ) -> Result<()> {
        let strides = stride.within::<T>(1, dest.len(), source.len())?;
        let sides = (dest.address(), source.address().cast_const());
        // SAFETY: see above; every block is within its slice.
        unsafe { self.gpu.raw.strided(self.raw, self.gpu.world(), way, sides, &strides, pe) }
    }

    #[track_caller]
    fn collective<T: Pod>(
        &self,
        routine: &str,
        team: &Team,
        collective: Collective,
        dest: &Slice<T>,
        source: &Slice<T>,
        dest_len: usize,
    ) {
        expect_len(routine, "dest", dest.len(), dest_len);
        // SAFETY: only a collect needs more, and its caller vouches for that.
        unsafe { self.gpu.raw.collective(self.raw, &team.raw, collective, dest.address(), source.address()) }
            .or_panic(routine);
    }
}
