//! This PE's symmetric memory: its segments, and which of them an address is in.

mod gpu;
mod growing;
mod statics;

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

pub(crate) use gpu::GpuSegment;
pub(crate) use growing::{GrowingFile, Reservation};
use oxshmem_sys::mapping::name_of_mapping;
use oxshmem_sys::program::Program;
use oxshmem_sys::statics::SharedStatics;
pub use statics::share_statics;

use crate::error::{Error, Result};

/// A kind of symmetric memory. Each PE has one segment of each kind, at an address of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum SegmentId {
    /// The symmetric heap in host memory.
    Heap,
    /// The executable's static variables.
    Statics,
    /// The symmetric heap in GPU memory.
    Gpu,
}

impl SegmentId {
    pub(crate) const ALL: [Self; 3] = [Self::Heap, Self::Statics, Self::Gpu];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Heap => "the symmetric heap",
            Self::Statics => "the static variables",
            Self::Gpu => "the GPU heap",
        }
    }
}

/// A symmetric address in the form that means the same on every PE.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    /// The segment.
    pub segment: SegmentId,
    /// Bytes from its start.
    pub offset: usize,
}

/// Whether an operation changes the memory that it names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// It only reads.
    Read,
    /// It may write.
    Write,
}

/// A symmetric argument of a call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Operand {
    /// The standard's name for the argument, for messages.
    pub name: &'static str,
    pub access: Access,
    pub address: usize,
    pub len: usize,
}

impl Operand {
    #[inline(always)]
    pub fn dest(address: *mut u8, len: usize) -> Self {
        Self { name: "dest", access: Access::Write, address: address as usize, len }
    }

    #[inline(always)]
    pub fn source(address: *const u8, len: usize) -> Self {
        Self { name: "source", access: Access::Read, address: address as usize, len }
    }

    #[inline(always)]
    pub fn named(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    #[inline(always)]
    pub fn check_aligned(self, align: usize) -> Result<()> {
        match self.address.is_multiple_of(align) {
            true => Ok(()),
            false => Err(Error::Misaligned { argument: self.name, address: self.address, align }),
        }
    }

    /// The operand for `span`, which is relative to this one's address.
    #[inline(always)]
    pub fn spanning(self, span: &Range<isize>) -> Self {
        Self { address: self.address.wrapping_add_signed(span.start), len: span.len(), ..self }
    }
}

/// Checks that a destination and a source do not overlap.
#[inline]
pub(crate) fn check_apart([dest, source]: [Operand; 2]) -> Result<()> {
    match dest.address < source.address.wrapping_add(source.len) && source.address < dest.address.wrapping_add(dest.len)
    {
        true => Err(Error::Invalid(format!("dest {:#x} overlaps source {:#x}", dest.address, source.address))),
        false => Ok(()),
    }
}

/// Where a segment is, and how much of it can be addressed. The base is set once, and the length only grows.
#[derive(Default)]
pub(crate) struct Extent {
    base: AtomicUsize,
    len: AtomicUsize,
}

impl Extent {
    pub fn set(&self, base: usize, len: usize) {
        self.base.store(base, Ordering::Relaxed);
        // Release: pairs with the Acquire in `range`, and publishes the base and the memory behind the new length.
        self.len.store(len, Ordering::Release);
    }

    #[inline]
    pub fn range(&self) -> Range<usize> {
        let len = self.len.load(Ordering::Acquire);
        let base = self.base.load(Ordering::Relaxed);
        base..base + len
    }
}

/// This PE's segments.
pub(crate) struct Segments {
    pub heap: GrowingFile,
    /// Holds the boards of the teams that this PE leads on its node. It is shared, but not symmetric.
    pub boards: GrowingFile,
    pub statics: Option<&'static SharedStatics>,
    extents: [Extent; 3],
    program: Program,
}

impl Segments {
    pub fn new(reservation: Reservation) -> Result<Self> {
        let statics = statics::shared()?;
        let segments = Self {
            heap: GrowingFile::new(c"oxshmem-heap", reservation.heap, reservation.heap_align())?,
            boards: GrowingFile::new(c"oxshmem-boards", reservation.boards, 1)?,
            statics,
            extents: Default::default(),
            program: Program::this(),
        };
        segments.extent(SegmentId::Heap).set(segments.heap.base() as usize, 0);
        if let Some(span) = segments.statics.map(SharedStatics::span) {
            segments.extent(SegmentId::Statics).set(span.start, span.len());
        }
        Ok(segments)
    }

    #[inline]
    pub fn extent(&self, segment: SegmentId) -> &Extent {
        &self.extents[segment as usize]
    }

    /// Names an address in the host heap or the executable in a way that another PE can [`import`](Self::import).
    #[inline]
    pub fn export(&self, address: usize) -> i64 {
        let segment =
            if self.extent(SegmentId::Heap).range().contains(&address) { SegmentId::Heap } else { SegmentId::Statics };
        (address.wrapping_sub(self.extent(segment).range().start) as i64) << 1 | segment as i64
    }

    /// This PE's address for what another has exported.
    #[inline]
    pub fn import(&self, exported: i64) -> usize {
        self.extents[(exported & 1) as usize].range().start.wrapping_add_signed((exported >> 1) as isize)
    }

    /// Names a symmetric address for people, in words that are the same on every PE.
    pub fn describe(&self, address: usize) -> String {
        let offset = |segment| {
            Some(self.extent(segment).range()).filter(|it| it.contains(&address)).map(|it| address - it.start)
        };
        match (offset(SegmentId::Heap), offset(SegmentId::Gpu)) {
            (Some(offset), _) => format!("heap offset {offset}"),
            (_, Some(offset)) => format!("GPU heap offset {offset}"),
            _ => format!("static {:#x}", self.program.link_address(address)),
        }
    }

    /// The place of an operand that is not empty. `None` means one of the executable's constants, which have the same
    /// value wherever it runs, and so are read here.
    pub fn find(&self, operand: Operand) -> Result<Option<Place>> {
        let Operand { name: argument, access, address, len } = operand;
        for segment in SegmentId::ALL {
            let range = self.extent(segment).range();
            if range.contains(&address) {
                if len > range.end - address {
                    return Err(Error::PastTheEnd { argument, address, len, segment: segment.name() });
                }
                return Ok(Some(Place { segment, offset: address - range.start }));
            }
        }
        match (self.statics.is_some() && self.program.contains(address, len), access) {
            (true, Access::Read) => Ok(None),
            (true, Access::Write) => Err(Error::Constant { argument, address }),
            (false, _) => Err(Error::NotSymmetric { argument, address, whereabouts: Whereabouts(address) }),
        }
    }
}

/// Describes an address that is not symmetric. Looking is slow, so it is put off until the words are wanted.
#[derive(Debug)]
pub struct Whereabouts(usize);

impl std::fmt::Display for Whereabouts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let name = name_of_mapping(self.0).unwrap_or(Some(String::new()));
        f.write_str(&match name.as_deref() {
            _ if self.0 == 0 => "a null pointer".into(),
            _ if Program::this().contains(self.0, 0) && SharedStatics::get().is_none() => statics::why_private(),
            None => "in unmapped memory".into(),
            Some("[stack]") => "on the stack".into(),
            Some("[heap]") => "in memory from malloc".into(),
            Some(name) if name.contains("memfd:oxshmem") => {
                "a pointer from shmem_ptr, or beyond all allocations".into()
            }
            Some(name) if name.starts_with('/') => format!("in {name}"),
            Some(_) => "in private memory".into(),
        })
    }
}
