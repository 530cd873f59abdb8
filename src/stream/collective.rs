//! Collectives on a stream. No count of calls is kept on the host, so a captured graph replays correctly.

use oxshmem_device::{self as device, MAX_TEAM_PES, WORK_COLLECT_BYTES, WORK_HOST_BYTES, WORK_HOST_OFFSET};
use oxshmem_sys::gpu::{MemoryOp, Stream};

use super::Gpu;
use super::kernels::{ACROSS_NODES, Arguments, Kernel, WORDS, element_type};
use crate::error::{Error, Result};
use crate::team::{Call, Class, Collective, Kind, Operation, ReduceOp, Team};
use crate::trace;

/// Up to this many bytes, one kernel both waits and moves the data. Beyond, the data needs the whole GPU, which waiting
/// blocks must not fill; so that kernel runs between two barriers.
const MEETS_UP_TO: usize = 2 << 20;

const _: () = assert!(MAX_TEAM_PES * size_of::<u64>() <= WORK_HOST_BYTES);

impl Gpu {
    /// Queues a barrier of `team`: every member's earlier work on its stream is complete before any goes on.
    pub fn barrier(&self, stream: Stream, team: &Team) -> Result<()> {
        let _span = team.span("Stream::barrier", trace::Kind::Barrier);
        let team = self.join(stream, team, Call::new(Kind::Sync, 0))?;
        if self.spans_nodes(&team) {
            let arguments = Arguments { team, meet: ACROSS_NODES, ..Default::default() };
            // SAFETY: the work areas last as long as the heap.
            return unsafe { self.launch(stream, Kernel::Barrier, 0, arguments) };
        }
        // A barrier in a kernel has its own quiet.
        if !self.sharing.overlap {
            self.quiet_on(stream)?;
        }
        self.meet(stream, team)
    }

    /// Queues a collective of `team` on buffers that are at the same place in every member's GPU heap.
    ///
    /// # Safety
    /// In a collect, whose total this PE does not know, `dest` has room for it.
    pub unsafe fn collective(
        &self,
        stream: Stream,
        team: &Team,
        collective: Collective,
        dest: *mut u8,
        source: *const u8,
    ) -> Result<()> {
        let _span = trace::is_on().then(|| team.describe(collective, true));
        let (kernel, align, arguments) = plan(collective)?;
        let (dest, source) = collective.operands(team, dest, source)?;
        for operand in [dest, source] {
            self.check(operand, align)?;
            team.routes().check_bounds(operand)?;
        }
        let (team, collects) = (self.join(stream, team, collective.call())?, kernel == Kernel::Collect);
        if dest.len == 0 {
            return Ok(());
        }
        // A collect's total is not known here. Any shape is right, and this one suits all but the smallest.
        let bytes = if collects { MEETS_UP_TO } else { dest.len };
        let meet =
            if self.spans_nodes(&team) { ACROSS_NODES } else { (self.sharing.overlap && bytes <= MEETS_UP_TO).into() };
        let arguments = Arguments { team, dest: dest.address, source: source.address, meet, ..arguments };
        // SAFETY: the buffers are checked, and the work areas last as long as the heap.
        unsafe {
            if meet != 0 {
                return self.launch(stream, kernel, bytes, arguments);
            }
            if collects {
                let share = (team.work as usize + WORK_COLLECT_BYTES, MemoryOp::Write(source.len as u64));
                self.explain(stream.memory_ops([share]))?;
            }
            self.meet(stream, team)?;
            self.launch(stream, kernel, bytes, arguments)?;
        }
        self.meet(stream, team)
    }

    /// The record of a team whose collective `call` is about to be queued on `stream`.
    fn join(&self, stream: Stream, team: &Team, call: Call) -> Result<device::Team> {
        self.device_team(team).inspect(|_| self.journal().note(team, call, stream.is_capturing()))
    }

    /// Holds the stream until every member's has come this far: in a kernel, or else by a handshake.
    fn meet(&self, stream: Stream, team: device::Team) -> Result<()> {
        // SAFETY: the work areas last as long as the heap.
        unsafe {
            if self.sharing.overlap {
                self.launch(stream, Kernel::Barrier, 0, Arguments { team, ..Default::default() })
            } else {
                self.explain(stream.memory_ops(handshake(self, team)))
            }
        }
    }
}

/// The kernel, the alignment that it needs, and the arguments that depend on the collective alone.
fn plan(collective: Collective) -> Result<(Kernel, usize, Arguments)> {
    let counted = |count| Arguments { count, ..Default::default() };
    let typed = |operation: Operation| {
        let Operation { op, class, size } = operation;
        let align = usize::from(if class == Class::Complex { size / 2 } else { size });
        let unknown = || Error::Invalid(format!("GPUs have no {op:?} of {class:?} elements of {size} bytes"));
        element_type(operation).map(|name| (name, align)).ok_or_else(unknown)
    };
    Ok(match collective {
        Collective::Broadcast { len, root } => {
            (Kernel::Broadcast, 1, Arguments { option: root as i32, ..counted(len) })
        }
        Collective::Collect { len } => (Kernel::Collect, 1, counted(len)),
        Collective::Fcollect { len } => (Kernel::Fcollect, 1, counted(len)),
        Collective::Reduce { operation, count } => {
            let (name, align) = typed(operation)?;
            (Kernel::Reduce(operation.op, name), align, counted(count))
        }
        Collective::Scan { operation, inclusive, count } => {
            let (name, align) = typed(operation)?;
            if operation.op != ReduceOp::Sum {
                return Err(Error::Invalid("the only scan on GPUs is a sum".into()));
            }
            (Kernel::Scan(name), align, Arguments { option: inclusive.into(), ..counted(count) })
        }
        Collective::Alltoall { piece } => {
            let size = piece.block as isize;
            if piece.is_empty() || (piece.dest, piece.source) == (size, size) {
                (Kernel::Alltoall, 1, counted(piece.block.saturating_mul(piece.count)))
            } else if WORDS.contains(&piece.block) && (piece.dest | piece.source) % size == 0 {
                let (dest_stride, source_stride) = (piece.dest / size, piece.source / size);
                (
                    Kernel::Alltoalls(piece.block),
                    piece.block,
                    Arguments { dest_stride, source_stride, ..counted(piece.count) },
                )
            } else {
                return Err(Error::Invalid(format!("a strided alltoall on GPUs takes elements of {WORDS:?} bytes")));
            }
        }
    })
}

/// Raises this PE's flag on every other member, once that member has lowered it after the last time; then waits for each
/// of theirs, and lowers it. So the values never change from one call to the next, as a graph needs.
fn handshake(gpu: &Gpu, team: device::Team) -> impl Iterator<Item = (usize, MemoryOp)> {
    let device::Context { my_pe, n_pes, .. } = team.ctx;
    let flag = move |of: i32| team.work as usize + WORK_HOST_OFFSET + of as usize * size_of::<u64>();
    let others = move || (0..n_pes).filter(move |&pe| pe != my_pe);
    let on = move |pe: i32| {
        gpu.segment.translate(flag(my_pe), gpu.world_pe(&team.ctx, pe)).expect("the team is on one node")
    };
    let flip = |word, from| [(word, MemoryOp::WaitEqual(from)), (word, MemoryOp::Write(1 - from))];
    others().flat_map(move |pe| flip(on(pe), 0)).chain(others().flat_map(move |pe| flip(flag(pe), 1)))
}
