//! Jobs under `oshrun` and under other launchers. This executable is also their PE: see `pe`.

mod command_line;
mod conformance;
mod doctor;
mod endings;
mod harness;
mod namespaces;
mod network;
mod output;
mod pe;
mod profile;
