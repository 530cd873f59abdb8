//! Decodes what kernels write into a send ring: mlx5's work requests, which are big-endian and in segments of 16 bytes.
//!
//! A kernel with a stray pointer can write anything there, so nothing is believed before it is checked.

use std::ops::Range;

use oxshmem_device::{SLOT_BYTES, opcode};

use crate::mem::{Atomic, AtomicOp, Width};

/// No request takes more than two slots.
pub(super) const LONGEST: usize = 2 * SLOT_BYTES;
/// What the host leaves in each word of a slot that it has read. A request that has such a word waits for its doorbell.
pub(super) const BLANK: u64 = 0xd1ce_0b1a_4c5e_97a3;
const SEGMENT: usize = 16;
const MAX_TRANSFER: usize = 1 << 30;
const INLINE: u32 = 1 << 31;
/// The bits of the control segment's byte 11 that ask for a fence.
const FENCES: u8 = 0xe0;
/// The bit of it that asks for a completion.
const SIGNALLED: u8 = 0x08;

/// What a request's local key says of its local address. The remote key is the target's number.
pub(super) mod key {
    /// It is an offset in the GPU heap.
    pub const HEAP: u32 = 1;
    /// It is in host memory. Only the library's own kernels have this key.
    pub const HOST: u32 = 2;
    /// It is among the ring's landing cells.
    pub const LANDING: u32 = 3;
}

/// What the requests of one ring may name.
#[derive(Clone, Debug)]
pub(super) struct Bounds {
    pub n_pes: usize,
    /// This PE's GPU heap. Every PE's is as long.
    pub heap: Range<usize>,
    /// The landing cells, at their addresses on the device, without the last.
    pub landing: Range<usize>,
    /// Where they start on the host.
    pub landing_on_host: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Request<'a> {
    /// Everything before it takes effect before anything after it.
    Fence,
    Access(Access<'a>),
}

/// Something to do at `offset` in the GPU heap of `pe`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Access<'a> {
    pub pe: usize,
    pub offset: usize,
    /// It takes effect after everything before it.
    pub fenced: bool,
    pub action: Action<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action<'a> {
    WriteInline(&'a [u8]),
    Write { source: Local, len: usize },
    Read { dest: Local, len: usize },
    Atomic { atomic: Atomic, old: Option<Local> },
}

/// An address in this PE's own memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Local {
    /// In host memory.
    Host(usize),
    /// In the GPU heap.
    Device(usize),
}

impl Local {
    pub fn offset(self, bytes: usize) -> Self {
        match self {
            Self::Host(address) => Self::Host(address + bytes),
            Self::Device(address) => Self::Device(address + bytes),
        }
    }
}

impl Action<'_> {
    /// How many bytes of the target's heap it touches.
    pub fn len(self) -> usize {
        match self {
            Self::WriteInline(data) => data.len(),
            Self::Write { len, .. } | Self::Read { len, .. } => len,
            Self::Atomic { atomic, .. } => atomic.width as usize,
        }
    }
}

/// How many bytes the request that starts with `slot` claims to have.
fn len(slot: &[u8]) -> usize {
    usize::from(slot[7]) * SEGMENT
}

/// How many slots that is.
pub(super) fn slots(slot: &[u8]) -> usize {
    if len(slot) > SLOT_BYTES { 2 } else { 1 }
}

/// Whether it is the last of those that a warp has posted together.
pub(super) fn is_signalled(request: &[u8]) -> bool {
    request[11] & SIGNALLED != 0
}

/// Whether all of it has come, and it names none of the program's memory on this PE: it carries its data, or fetches
/// into a landing cell.
pub(super) fn needs_no_doorbell(slots: &[u8]) -> bool {
    let request = slots.get(..len(slots)).unwrap_or_default();
    match request.as_chunks::<SEGMENT>().0 {
        _ if request.as_chunks().0.contains(&BLANK.to_ne_bytes()) => false,
        [control, _, data, ..] if control[3] == opcode::RDMA_WRITE => data[0] & INLINE.to_be_bytes()[0] != 0,
        [_, _, .., memory] => memory[4..8] == key::LANDING.to_be_bytes(),
        _ => false,
    }
}

/// The request in `bytes`, which were found at slot number `index`. An error says what they are instead.
#[inline(always)]
pub(super) fn decode<'a>(bytes: &'a [u8; LONGEST], index: u16, bounds: &Bounds) -> Result<Request<'a>, String> {
    // No field crosses the end of a word.
    let number =
        |at: usize, len: usize| u64::from_be_bytes(bytes.as_chunks().0[at / 8]) << (at % 8 * 8) >> (64 - 8 * len);
    let (modifier, opcode, len) = (bytes[0], bytes[3], len(bytes));
    if number(1, 2) != u64::from(index) {
        return Err(format!("request number {} in the place of number {index}", number(1, 2)));
    }
    let sized = |expected: usize| match len == expected && len <= LONGEST {
        true => Ok(()),
        false => Err(format!("a request with opcode {opcode:#04x} and {len} bytes, where {expected} are needed")),
    };
    // The segment that names local memory is the last.
    let memory = |at: usize| sized(at + SEGMENT).map(|()| (number(at, 4), number(at + 4, 4), number(at + 8, 8)));

    let action = match (opcode, modifier) {
        (0, 0) => return sized(SEGMENT).map(|()| Request::Fence),
        (opcode::RDMA_WRITE, 0) if number(32, 4) as u32 & INLINE != 0 => {
            let end = 36 + (number(32, 4) as u32 & !INLINE) as usize;
            sized(end.next_multiple_of(SEGMENT))?;
            Action::WriteInline(&bytes[36..end])
        }
        (opcode::RDMA_WRITE, 0) => match bounds.find(memory(32)?)? {
            (Some(source), len) => Action::Write { source, len },
            (None, _) => return Err("a write from the cell for unwanted values".into()),
        },
        (opcode::RDMA_READ, 0) => match bounds.find(memory(32)?)? {
            (Some(dest), len) => Action::Read { dest, len },
            (None, _) => return Err("a read into the cell for unwanted values".into()),
        },
        (opcode::ATOMIC_CS | opcode::ATOMIC_FA, 0) | (opcode::ATOMIC_MASKED_CS | opcode::ATOMIC_MASKED_FA, 8 | 9) => {
            let width = if modifier == 8 { Width::W32 } else { Width::W64 };
            let size = width as usize;
            let atomic = atomic(opcode, width, |nth| number(32 + nth * size, size))?;
            let (old, len) =
                bounds.find(memory(if (opcode, size) == (opcode::ATOMIC_MASKED_CS, 8) { 64 } else { 48 })?)?;
            if len != size || !number(16, 8).is_multiple_of(size as u64) {
                return Err("an atomic operation on something that is not an aligned word".into());
            }
            Action::Atomic { atomic, old }
        }
        _ => return Err(format!("a request with the unknown opcode {opcode:#04x} and modifier {modifier:#04x}")),
    };
    let (offset, pe) = (number(16, 8) as usize, number(24, 4) as usize);
    if pe >= bounds.n_pes {
        return Err(format!("a request for PE {}, in a job of {} PEs", pe as i32, bounds.n_pes));
    }
    if action.len() == 0 {
        return Err("a request for no bytes".into());
    }
    if !fits(offset, action.len(), bounds.heap.len()) {
        return Err(format!("{} of PE {pe}", past_the_heap(offset, action.len(), bounds.heap.len())));
    }
    Ok(Request::Access(Access { pe, offset, fenced: bytes[11] & FENCES != 0, action }))
}

/// The operation that the operands describe. Kernels use masks only to build the standard's operations.
fn atomic(opcode: u8, width: Width, operand: impl Fn(usize) -> u64) -> Result<Atomic, &'static str> {
    let (all, value) = (u64::MAX >> (64 - 8 * width as u32), operand(0));
    let simple = |op, operand| Ok(Atomic { op, width, operand, compare: 0 });
    let masks = if opcode == opcode::ATOMIC_MASKED_CS { (operand(2), operand(3)) } else { (all, all) };
    match (opcode, operand(1), masks) {
        (opcode::ATOMIC_FA, ..) | (opcode::ATOMIC_MASKED_FA, 0, _) => simple(AtomicOp::Add, value),
        (opcode::ATOMIC_MASKED_FA, boundaries, _) if boundaries == all => simple(AtomicOp::Xor, value),
        (opcode::ATOMIC_MASKED_FA, ..) => Err("an addition in several fields"),
        (_, compare, masks) if masks == (all, all) => {
            Ok(Atomic { op: AtomicOp::CompareSwap, width, operand: value, compare })
        }
        (.., (swapped, 0)) if swapped == all => simple(AtomicOp::Swap, value),
        (.., (swapped, 0)) if value == 0 => simple(AtomicOp::And, !swapped & all),
        (.., (swapped, 0)) if value == swapped => simple(AtomicOp::Or, value),
        _ => Err("a swap of some bits of a word"),
    }
}

impl Bounds {
    /// The memory that a data segment names, and its length. `None` is the cell for values that nobody wants.
    fn find(&self, (len, key, address): (u64, u64, u64)) -> Result<(Option<Local>, usize), String> {
        let (len, address) = (len as usize, address as usize);
        let cell = address.wrapping_sub(self.landing.start);
        let local = match key as u32 {
            _ if len > MAX_TRANSFER => return Err(format!("a request for {len} bytes at once")),
            key::HEAP if fits(address, len, self.heap.len()) => Some(Local::Device(self.heap.start + address)),
            key::HEAP => return Err(format!("{} of this PE", past_the_heap(address, len, self.heap.len()))),
            key::HOST if address != 0 && fits(address, len, usize::MAX) => Some(Local::Host(address)),
            key::LANDING if address == self.landing.end => None,
            key::LANDING if fits(cell, len, self.landing.len()) => Some(Local::Host(self.landing_on_host + cell)),
            _ => return Err(format!("a request for {len} bytes at {address:#x}, which key {key} does not cover")),
        };
        Ok((local, len))
    }
}

/// Whether `len` bytes at `offset` lie within `size`.
#[inline]
pub(super) fn fits(offset: usize, len: usize, size: usize) -> bool {
    offset <= size && len <= size - offset
}

#[cold]
fn past_the_heap(offset: usize, len: usize, size: usize) -> String {
    format!("a request for {len} bytes at offset {offset}, past the end of the {size} bytes in the GPU heap")
}
