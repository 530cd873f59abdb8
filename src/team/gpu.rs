//! A collective as a value, so that one on GPU memory can be handed to the layer that runs kernels.

use super::{Call, Kind, Operation, Team};
use crate::error::{Error, Result};
use crate::mem::Strides;
use crate::segment::{Operand, check_apart};

/// A collective that moves data, without its buffers. Lengths are bytes, and counts are elements.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the fields are the arguments of `Team`'s methods of the same names")]
pub enum Collective {
    Broadcast { len: usize, root: usize },
    Reduce { operation: Operation, count: usize },
    Scan { operation: Operation, inclusive: bool, count: usize },
    Collect { len: usize },
    Fcollect { len: usize },
    Alltoall { piece: Strides },
}

/// What a team asks of the GPU, once there is one.
pub(crate) trait GpuCollectives: Send + Sync {
    /// Runs a collective, and waits for it.
    ///
    /// # Safety
    /// In a collect, `dest` has room for the total.
    unsafe fn run(&self, team: &Team, collective: Collective, dest: *mut u8, source: *const u8) -> Result<()>;

    /// Frees what the GPU holds for a team that every member is destroying.
    fn release(&self, team: &Team) -> Result<()>;
}

impl Collective {
    /// Checks the arguments against each other, and returns the memory that this PE's call is known to touch.
    pub(crate) fn operands(self, team: &Team, dest: *mut u8, source: *const u8) -> Result<(Operand, Operand)> {
        let times = |a: usize, b: usize| a.checked_mul(b).ok_or_else(Error::overflow);
        let in_place = dest.cast_const() == source;
        let (dest_len, source_len, apart) = match self {
            Self::Broadcast { len, root } => team.check_root(root).map(|()| (len, len, !in_place))?,
            Self::Reduce { operation, count } | Self::Scan { operation, count, .. } => {
                times(count, operation.size.into()).map(|len| (len, len, !in_place))?
            }
            // Even a member that sends nothing receives.
            Self::Collect { len } => (len.max(1), len, false),
            Self::Fcollect { len } => (times(len, team.n_pes())?, len, false),
            Self::Alltoall { piece } => team.alltoall_extents(&piece)?,
        };
        let (dest, source) = (Operand::dest(dest, dest_len), Operand::source(source, source_len));
        if apart { check_apart([dest, source]).map(|()| (dest, source)) } else { Ok((dest, source)) }
    }

    /// What the members compare, where they meet on the host.
    pub(crate) fn call(self) -> Call {
        let combining = |kind, operation: Operation, count: usize| Call {
            operation,
            ..Call::new(kind, count.wrapping_mul(operation.size.into()))
        };
        let call = match self {
            Self::Broadcast { len, root } => Call { root: root as u32, ..Call::new(Kind::Broadcast, len) },
            Self::Reduce { operation, count } => combining(Kind::Reduce, operation, count),
            Self::Scan { operation, inclusive: true, count } => combining(Kind::InclusiveScan, operation, count),
            Self::Scan { operation, inclusive: false, count } => combining(Kind::ExclusiveScan, operation, count),
            Self::Collect { .. } => Call::new(Kind::Collect, 0),
            Self::Fcollect { len } => Call::new(Kind::Fcollect, len),
            Self::Alltoall { piece } => Call::alltoall(&piece),
        };
        Call { root: call.root | Call::ON_GPU, ..call }
    }
}

impl Team {
    pub(crate) fn check_root(&self, root: usize) -> Result<()> {
        let size = self.n_pes();
        if root < size { Ok(()) } else { Err(Error::PeOutOfRange { role: "root PE", pe: root, group: "team", size }) }
    }

    /// The lengths of an alltoall's `dest` and `source`, and whether they cannot interleave, and so must be apart.
    #[inline(always)]
    pub(crate) fn alltoall_extents(&self, piece: &Strides) -> Result<(usize, usize, bool)> {
        if !piece.is_empty() && piece.dest.min(piece.source) < piece.block as isize {
            return Err(Error::Invalid("both strides must be at least 1".into()));
        }
        let whole = Strides { count: piece.count.checked_mul(self.n_pes()).ok_or_else(Error::overflow)?, ..*piece };
        let dense = piece.block as isize == piece.dest.min(piece.source);
        Ok((whole.span(whole.dest)?.len(), whole.span(whole.source)?.len(), dense))
    }
}
