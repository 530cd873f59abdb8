//! The element-wise loops of reductions, compiled for each width of vector and chosen at run time.

use bytemuck::Pod;
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use multiversion::multiversion;
use num_complex::Complex;

use crate::team::{Class, Operation, ReduceOp};

/// Sets `dest[i]` to `a[i]` combined with `b[i]`, for each `i` below `count`. `dest` may be the same array as `a` or `b`.
pub type Fold = unsafe extern "C" fn(dest: *mut u8, a: *const u8, b: *const u8, count: usize);

/// An operation on one type of element.
#[derive(Clone, Copy, Debug)]
pub struct Reducer {
    pub(crate) operation: Operation,
    fold: Fold,
}

impl Reducer {
    /// The operation `O` on elements of type `T`.
    #[inline]
    pub fn of<T: Pod, O: Reduction<T>>() -> Self {
        O::reducer()
    }

    /// An operation on a type that Rust does not have. Elements have `size` bytes, a power of two up to 32; zero bytes
    /// must be the identity of a sum.
    ///
    /// # Safety
    /// `fold` does what [`Fold`] says, on elements of that size.
    pub const unsafe fn custom(op: ReduceOp, class: Class, size: usize, fold: Fold) -> Self {
        assert!(size.is_power_of_two() && size <= 32);
        Self { operation: Operation { op, class, size: size as u8 }, fold }
    }

    /// The operation and the type together.
    pub fn operation(&self) -> Operation {
        self.operation
    }

    /// The operation.
    pub fn op(&self) -> ReduceOp {
        self.operation.op
    }

    /// The kind of number.
    pub fn class(&self) -> Class {
        self.operation.class
    }

    /// The bytes in an element.
    #[inline]
    pub fn size(&self) -> usize {
        self.operation.size.into()
    }

    /// Folds `len` bytes of elements.
    ///
    /// # Safety
    /// The three arrays have `len` bytes, and `dest` is either of the others or overlaps neither.
    #[inline]
    pub(crate) unsafe fn fold(&self, dest: *mut u8, a: *const u8, b: *const u8, len: usize) {
        // SAFETY: the caller's.
        unsafe { (self.fold)(dest, a, b, len >> self.operation.size.trailing_zeros()) }
    }
}

/// An operation that can reduce elements of type `T`.
pub trait Reduction<T: Pod> {
    /// The compiled loop.
    fn reducer() -> Reducer;
}

trait Combine<T: Copy> {
    fn combine(a: T, b: T) -> T;

    #[inline(always)]
    fn combine_lines<const N: usize>(mut a: [T; N], b: [T; N]) -> [T; N] {
        for lane in 0..N {
            a[lane] = Self::combine(a[lane], b[lane]);
        }
        a
    }
}

/// `N` elements are one cache line. Loading a whole line of each input before storing lets the compiler use vectors
/// although the arrays may be the same.
#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
unsafe fn fold_lines<T: Pod, O: Combine<T>, const N: usize>(
    dest: *mut [T; N],
    a: *const [T; N],
    b: *const [T; N],
    lines: usize,
) {
    for line in 0..lines {
        // SAFETY: within the caller's arrays.
        unsafe {
            dest.add(line)
                .write_unaligned(O::combine_lines(a.add(line).read_unaligned(), b.add(line).read_unaligned()));
            // No instruction. It keeps the compiler from vectorizing across lines, with gathers, in place of within them.
            std::arch::asm!("", options(nomem, nostack, preserves_flags));
        }
    }
}

unsafe extern "C" fn fold<T: Pod, O: Combine<T>, const N: usize>(
    dest: *mut u8,
    a: *const u8,
    b: *const u8,
    count: usize,
) {
    let (dest, a, b) = (dest.cast::<T>(), a.cast::<T>(), b.cast::<T>());
    // SAFETY: the caller's arrays have `count` elements. Another PE may race with these accesses only in an erroneous
    // program; the values then mix, and no address or branch that matters depends on them.
    unsafe {
        if count >= N {
            fold_lines::<T, O, N>(dest.cast(), a.cast(), b.cast(), count / N);
        }
        for index in count / N * N..count {
            dest.add(index).write_unaligned(O::combine(a.add(index).read_unaligned(), b.add(index).read_unaligned()));
        }
    }
}

macro_rules! operations {
    ($($(#[$doc:meta])* $name:ident),*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub struct $name;
    )*};
}

operations! {
    /// Bitwise and, of integers.
    And,
    /// Bitwise or, of integers.
    Or,
    /// Bitwise exclusive or, of integers.
    Xor,
    /// The maximum, of integers and real numbers.
    Max,
    /// The minimum, of integers and real numbers.
    Min,
    /// The sum. Integers wrap around.
    Sum,
    /// The product. Integers wrap around.
    Prod
}

macro_rules! reduction {
    ($class:ident $type:ty, $op:ident) => {
        impl Reduction<$type> for $op {
            #[inline]
            fn reducer() -> Reducer {
                const SIZE: usize = size_of::<$type>();
                let fold = fold::<$type, $op, { crate::mem::CACHE_LINE / SIZE }>;
                // SAFETY: `fold` is that loop.
                unsafe { Reducer::custom(ReduceOp::$op, Class::$class, SIZE, fold) }
            }
        }
    };
}

macro_rules! reductions {
    ($class:ident: $($type:ty),* => $operations:tt) => {
        $(reductions!(@one $class $type => $operations);)*
    };
    (@one $class:ident $type:ty => { $($op:ident($a:ident, $b:ident) = $value:expr,)* }) => {$(
        impl Combine<$type> for $op {
            #[inline(always)]
            fn combine($a: $type, $b: $type) -> $type {
                $value
            }
        }

        reduction!($class $type, $op);
    )*};
}

/// Processors have no arithmetic on 16-bit floats, but convert whole vectors of them to `f32` and back.
macro_rules! halves {
    ($class:ident $type:ty: $($op:ident),*) => {$(
        impl Combine<$type> for $op {
            #[inline(always)]
            fn combine(a: $type, b: $type) -> $type {
                <$type>::from_f32(Self::combine(a.to_f32(), b.to_f32()))
            }

            #[inline(always)]
            fn combine_lines<const N: usize>(mut a: [$type; N], b: [$type; N]) -> [$type; N] {
                let (mut wide_a, mut wide_b) = ([0.0; N], [0.0; N]);
                a.convert_to_f32_slice(&mut wide_a);
                b.convert_to_f32_slice(&mut wide_b);
                a.convert_from_f32_slice(&Self::combine_lines(wide_a, wide_b));
                a
            }
        }

        reduction!($class $type, $op);
    )*};
}

macro_rules! integers {
    ($class:ident: $($type:ty),*) => {
        reductions!($class: $($type),* => {
            And(a, b) = a & b,
            Or(a, b) = a | b,
            Xor(a, b) = a ^ b,
            Max(a, b) = a.max(b),
            Min(a, b) = a.min(b),
            Sum(a, b) = a.wrapping_add(b),
            Prod(a, b) = a.wrapping_mul(b),
        });
    };
}

integers!(Signed: i8, i16, i32, i64, isize);
integers!(Unsigned: u8, u16, u32, u64, usize);
reductions!(Float: f32, f64 => {
    Max(a, b) = if b > a { b } else { a },
    Min(a, b) = if b < a { b } else { a },
    Sum(a, b) = a + b,
    Prod(a, b) = a * b,
});
halves!(Float f16: Max, Min, Sum, Prod);
halves!(BFloat bf16: Max, Min, Sum, Prod);
reductions!(Complex: Complex<f32>, Complex<f64> => { Sum(a, b) = a + b, Prod(a, b) = a * b, });
