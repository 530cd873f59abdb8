//! OpenSHMEM for CPUs and GPUs.

pub mod testing;
