//! Rust's half of `long double`, which it can store but neither compute with nor pass by value. `beyond_rust.c` is the
//! other half.

use std::ffi::c_int;

use bytemuck::{Pod, Zeroable};
use oxshmem::raw::{Class, ReduceOp, Reducer, trace};
use oxshmem::{Max, Min, Prod, Reduction, Sum};

use crate::ctx::CtxHandle;
use crate::rma;
use crate::routine::Routine;

#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub struct LongDouble([u8; 16]);

// SAFETY: it is 16 bytes with no padding, whatever they hold.
unsafe impl Zeroable for LongDouble {}
// SAFETY: the same.
unsafe impl Pod for LongDouble {}

macro_rules! reductions {
    ($($op:ident = $fold:ident),*) => {$(
        impl Reduction<LongDouble> for $op {
            fn reducer() -> Reducer {
                unsafe extern "C" {
                    fn $fold(dest: *mut u8, a: *const u8, b: *const u8, count: usize);
                }
                // SAFETY: the C function is that loop.
                unsafe { Reducer::custom(ReduceOp::$op, Class::Float, size_of::<LongDouble>(), $fold) }
            }
        }
    )*};
}

reductions!(Max = oxshmem_fold_max, Min = oxshmem_fold_min, Sum = oxshmem_fold_sum, Prod = oxshmem_fold_prod);

#[unsafe(no_mangle)]
unsafe extern "C" fn oxshmem_p_from(at: Routine, ctx: CtxHandle, dest: *mut LongDouble, value: &LongDouble, pe: c_int) {
    let _call = trace::is_on().then(|| at.trace(ctx.unless_default(), format_args!("dest={dest:?}, pe={pe}")));
    // SAFETY: the standard's.
    unsafe { rma::p(at, ctx, dest, *value, pe) };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn oxshmem_g_into(
    at: Routine,
    ctx: CtxHandle,
    value: *mut LongDouble,
    source: *const LongDouble,
    pe: c_int,
) {
    let _call = trace::is_on().then(|| at.trace(ctx.unless_default(), format_args!("source={source:?}, pe={pe}")));
    // SAFETY: the standard's.
    unsafe { value.write(rma::g(at, ctx, source, pe)) };
}
