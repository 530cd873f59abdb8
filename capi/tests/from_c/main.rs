//! Tests the C library as its users meet it: the programs in `tests/c` are built with `oshcc` and run with `oshrun`.

mod harness;
mod routines;
