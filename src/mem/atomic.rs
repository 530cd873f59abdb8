//! Atomic operations as values, so that one description serves the processor, the network and the GPU.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use bytemuck::Pod;

/// What to do to a word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum AtomicOp {
    /// Leave it as it is.
    Fetch,
    /// Replace it; the old value is not wanted.
    Set,
    /// Replace it.
    Swap,
    /// Replace it if it equals [`Atomic::compare`].
    CompareSwap,
    /// Add, wrapping around.
    Add,
    /// Bitwise and.
    And,
    /// Bitwise or.
    Or,
    /// Bitwise exclusive or.
    Xor,
}

/// The size of a word, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Width {
    /// 32 bits.
    W32 = 4,
    /// 64 bits.
    W64 = 8,
}

/// An operation on a word, with its operands as bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Atomic {
    /// The operation.
    pub op: AtomicOp,
    /// The size of the word. A 32-bit value is the low half of each operand.
    pub width: Width,
    /// The value to store or to combine.
    pub operand: u64,
    /// The value that [`AtomicOp::CompareSwap`] expects.
    pub compare: u64,
}

impl Atomic {
    /// Each update both releases and acquires, so that locks and signals made of atomics carry the data that they guard.
    pub(crate) const UPDATE: Ordering = Ordering::AcqRel;
    /// Pairs with an update or a set.
    pub(crate) const FETCH: Ordering = Ordering::Acquire;

    /// `op` on a word of type `T`, which has 4 or 8 bytes.
    #[inline(always)]
    pub fn new<T: Pod>(op: AtomicOp, operand: T) -> Self {
        const { assert!(size_of::<T>() == 4 || size_of::<T>() == 8) };
        let width = if size_of::<T>() == 4 { Width::W32 } else { Width::W64 };
        Self { op, width, operand: to_bits(operand), compare: 0 }
    }

    /// Reads a word of type `T`.
    #[inline(always)]
    pub fn fetch<T: Pod>() -> Self {
        Self::new(AtomicOp::Fetch, T::zeroed())
    }

    /// Stores `value` in a word that holds `expected`.
    #[inline(always)]
    pub fn compare_swap<T: Pod>(expected: T, value: T) -> Self {
        Self { compare: to_bits(expected), ..Self::new(AtomicOp::CompareSwap, value) }
    }

    /// Applies the operation with the processor's own instructions, and returns the word's old value (0 for a set).
    ///
    /// # Safety
    /// `word` is aligned to the width, readable, and writable unless the operation is a fetch.
    #[inline(always)]
    pub(crate) unsafe fn apply(self, word: *mut u8) -> u64 {
        macro_rules! apply {
            ($atomic:ty) => {{
                // SAFETY: the caller's.
                let word = unsafe { <$atomic>::from_ptr(word.cast()) };
                let operand = self.operand as _;
                match self.op {
                    AtomicOp::Fetch => word.load(Self::FETCH),
                    AtomicOp::Set => {
                        // Release: pairs with a fetch or a wait, and publishes a signal's payload.
                        word.store(operand, Ordering::Release);
                        0
                    }
                    AtomicOp::Swap => word.swap(operand, Self::UPDATE),
                    AtomicOp::CompareSwap => word
                        .compare_exchange(self.compare as _, operand, Self::UPDATE, Self::FETCH)
                        .unwrap_or_else(|old| old),
                    AtomicOp::Add => word.fetch_add(operand, Self::UPDATE),
                    AtomicOp::And => word.fetch_and(operand, Self::UPDATE),
                    AtomicOp::Or => word.fetch_or(operand, Self::UPDATE),
                    AtomicOp::Xor => word.fetch_xor(operand, Self::UPDATE),
                }
            }};
        }
        match self.width {
            Width::W32 => apply!(AtomicU32).into(),
            Width::W64 => apply!(AtomicU64),
        }
    }
}

impl Width {
    /// Stores the word that `bits` holds.
    ///
    /// # Safety
    /// `dest` is writable for this width.
    #[inline(always)]
    pub(crate) unsafe fn write(self, dest: *mut u8, bits: u64) {
        // SAFETY: the caller's.
        unsafe {
            match self {
                Self::W32 => dest.cast::<u32>().write_unaligned(bits as u32),
                Self::W64 => dest.cast::<u64>().write_unaligned(bits),
            }
        }
    }
}

#[inline(always)]
fn to_bits<T: Pod>(value: T) -> u64 {
    if size_of::<T>() == 4 { bytemuck::cast::<T, u32>(value).into() } else { bytemuck::cast(value) }
}
