//! The generated routines, and the names that the table's bodies may use.

#![allow(non_snake_case, reason = "parameters have the standard's names")]
#![allow(unused_variables, dead_code, unused_unsafe, clippy::unused_unit, reason = "all bodies get the same frame")]
#![allow(clippy::too_many_arguments, reason = "the standard's routines have that many")]
#![allow(clippy::undocumented_unsafe_blocks, reason = "each block passes its caller's arguments on: see the crate")]

use std::ffi::{c_char, c_int, c_long, c_void};

use oxshmem::half::{bf16, f16};
use oxshmem::num_complex::Complex;
use oxshmem::raw::Collective::{Alltoall, Broadcast, Collect, Fcollect};
use oxshmem::raw::Completion::{Blocking, NonBlocking};
use oxshmem::raw::gpu::Direction::{FromGpu, ToGpu};
use oxshmem::raw::{Reducer, Request, Scan, trace};
use oxshmem::{And, Max, Min, Or, Prod, SignalOp, Sum, Xor};

use crate::coll::Active;
use crate::constants::*;
use crate::ctx::CtxHandle;
use crate::long_double::LongDouble;
use crate::rma::Blocks;
use crate::routine::Routine;
use crate::signal::{Payload, Signal};
use crate::team::TeamHandle;
use crate::wait::Ivars;
use crate::wait::Values::{Each, Same};
use crate::{atomic, coll, ctx, gpu, lock, memory, rma, setup, signal, start, stream, team, wait};

include!(concat!(env!("OUT_DIR"), "/routines.rs"));

// An alias must be in the same object file as its target, and so in this module.
std::arch::global_asm!(include_str!(concat!(env!("OUT_DIR"), "/names.s")));
