//! OpenSHMEM for CPUs and GPUs.
