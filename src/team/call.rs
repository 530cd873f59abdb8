//! Which collective a PE is in. The PEs of a team compare this, so that a mismatch is reported and does not hang.

use std::fmt;

use bytemuck::{CheckedBitPattern, NoUninit};

use crate::error::Error;
use crate::mem::Strides;

/// A collective routine. Those that the standard lets match each other are one kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, NoUninit, CheckedBitPattern)]
#[repr(u8)]
pub(crate) enum Kind {
    Sync,
    Broadcast,
    Reduce,
    InclusiveScan,
    ExclusiveScan,
    Collect,
    Fcollect,
    Alltoall,
    Split,
    Destroy,
    Allocate,
    Reallocate,
    Free,
    ComputeStart,
    ComputeEnd,
    StartGpu,
    Finalize,
}

/// The operation of a reduction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, NoUninit, CheckedBitPattern)]
#[repr(u8)]
#[allow(missing_docs, reason = "the standard's names")]
pub enum ReduceOp {
    And,
    Or,
    Xor,
    Max,
    Min,
    Sum,
    Prod,
}

/// What kind of number a reduction combines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, NoUninit, CheckedBitPattern)]
#[repr(u8)]
pub enum Class {
    /// A signed integer.
    Signed,
    /// An unsigned integer.
    Unsigned,
    /// A floating-point number.
    Float,
    /// A `bfloat16`.
    BFloat,
    /// A pair of floating-point numbers.
    Complex,
}

/// A reduction's operation and type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, NoUninit, CheckedBitPattern)]
#[repr(C)]
pub struct Operation {
    /// The operation.
    pub op: ReduceOp,
    /// The kind of number.
    pub class: Class,
    /// The bytes in an element.
    pub size: u8,
}

/// A collective call, with those arguments that must be equal on all PEs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, NoUninit, CheckedBitPattern)]
#[repr(C)]
pub(crate) struct Call {
    pub kind: Kind,
    pub operation: Operation,
    pub root: u32,
    /// Bytes of data; or for a call that has none, what identifies its other arguments.
    pub count: u64,
}

impl Call {
    /// Set in `root` when the buffers are in the GPU heap. A member whose own are not must not take the call for its own.
    pub const ON_GPU: u32 = 1 << 31;

    #[inline]
    pub fn new(kind: Kind, count: usize) -> Self {
        let operation = Operation { op: ReduceOp::And, class: Class::Signed, size: 0 };
        Self { kind, operation, root: 0, count: count as u64 }
    }

    /// An alltoall of pieces of this shape. The source's shape takes the place of a root: members that disagreed on it
    /// would misread each other.
    #[inline]
    pub fn alltoall(piece: &Strides) -> Self {
        let is_dense = piece.is_empty() || piece.source == piece.block as isize;
        let shape = if is_dense { 0 } else { super::digest((piece.source, piece.block)) as u32 & !Self::ON_GPU };
        Self { root: shape, ..Self::new(Kind::Alltoall, piece.count.wrapping_mul(piece.block)) }
    }

    #[inline]
    pub fn to_bits(self) -> [u64; 2] {
        bytemuck::cast(self)
    }

    /// Extends a digest of the calls so far with one more. Its low half is the better mixed.
    #[inline(always)]
    pub fn chain(history: u64, call: [u64; 2]) -> u64 {
        (call[0] ^ call[1].rotate_left(21) ^ history).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(32)
    }

    /// The error for when `pe` made the call `theirs` where `me` made `mine`.
    #[cold]
    pub fn mismatch(me: usize, mine: [u64; 2], pe: usize, theirs: [u64; 2]) -> Error {
        let [mine, theirs] = [mine, theirs].map(|bits| {
            bytemuck::checked::try_cast::<_, Self>(bits).map_or("an unknown collective".into(), |call| call.to_string())
        });
        let theirs = if mine == theirs { "the same with other arguments" } else { &theirs };
        Error::Mismatch(format!(
            "PE {me} called {mine}, but at that point PE {pe} called {theirs}. \
             The PEs of a team must make the same collective calls, in the same order."
        ))
    }

    /// The same for calls that are no longer known.
    #[cold]
    pub fn earlier_mismatch(me: usize, pe: usize) -> Error {
        Error::Mismatch(format!(
            "PE {me} and PE {pe} disagreed about the root or size of an earlier broadcast or scan."
        ))
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, operation: Operation { op, class, size }, root, count } = *self;
        // In an alltoall on the host the bit may be a stride's, but only one of 2 GiB or more.
        if root & Self::ON_GPU != 0 {
            return write!(f, "{} in the GPU heap", Self { root: root & !Self::ON_GPU, ..*self });
        }
        let mut combining = |name: &str| {
            let (op, class) = (format!("{op:?}").to_lowercase(), format!("{class:?}").to_lowercase());
            write!(f, "a {op} {name} of {} {class} elements of {size} bytes", count / u64::from(size.max(1)))
        };
        match kind {
            Kind::Reduce => combining("reduction"),
            Kind::InclusiveScan => combining("inclusive scan"),
            Kind::ExclusiveScan => combining("exclusive scan"),
            Kind::Sync => f.write_str("a barrier or sync (such as shmem_barrier_all)"),
            Kind::Broadcast => write!(f, "a broadcast of {count} bytes from root {root}"),
            Kind::Collect => f.write_str("a collect"),
            Kind::Fcollect => write!(f, "an fcollect of {count} bytes"),
            Kind::Alltoall => write!(f, "an alltoall of {count} bytes to each PE"),
            Kind::Split => f.write_str("a team split"),
            Kind::Destroy => f.write_str("shmem_team_destroy"),
            Kind::Allocate if count != 0 => f.write_str("a GPU allocation (such as shmemx_gpu_malloc)"),
            Kind::Allocate => f.write_str("an allocation (such as shmem_malloc)"),
            Kind::Reallocate => write!(f, "shmem_realloc of the block at heap offset {count}"),
            Kind::Free => write!(f, "shmem_free of the block at heap offset {count}"),
            Kind::ComputeStart => f.write_str("Shmem::compute"),
            Kind::ComputeEnd => f.write_str("the end of Shmem::compute"),
            Kind::StartGpu if count == 0 => f.write_str("its first GPU routine (such as shmemx_gpu_malloc)"),
            Kind::StartGpu => f.write_str("the team's first GPU routine"),
            Kind::Finalize => f.write_str("shmem_finalize (or returned from main)"),
        }
    }
}
