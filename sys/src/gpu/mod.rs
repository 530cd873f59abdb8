//! GPUs of either vendor, through libraries that are loaded at run time.
//!
//! [`Driver::get`] finds CUDA or HIP. Everything else hangs off a [`Context`], and frees what it holds when dropped,
//! unless the context or the driver has gone first.

mod cache;
mod compiler;
mod context;
mod direct;
mod driver;
#[cfg(test)]
mod headers;
mod host;
mod hsa;
mod library;
mod memory;
mod module;
mod stream;
mod table;

pub use compiler::{Compiler, Source};
pub use context::Context;
pub use direct::{Direct, Doorbells};
pub use driver::{Device, Driver, Vendor};
pub use host::{MemoryKind, Pinned, Registration};
pub use memory::{Buffer, Chunk, Window};
pub use module::{Function, Module, Shape};
pub use stream::{Event, Graph, MemoryOp, OwnedStream, Stream, Transfer};

/// Why a GPU call failed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Neither vendor's driver offers a GPU.
    #[error("no GPU is usable. NVIDIA: {cuda}. AMD: {hip}. Install the NVIDIA driver or ROCm on a machine with a GPU.")]
    NoDriver {
        /// Why CUDA is not usable.
        cuda: String,
        /// Why HIP is not usable.
        hip: String,
    },
    /// A library or one of its functions is missing.
    #[error("{0}")]
    Load(String),
    /// The run-time compiler is missing.
    #[error("GPU kernels are compiled at run time, but {cause}. {remedy}")]
    NoCompiler {
        /// What the loader said.
        cause: String,
        /// What to install.
        remedy: &'static str,
    },
    /// A device index is out of range.
    #[error("there is no GPU {}: this process sees {count}, numbered from 0. Check the index and {variables}.", *index as isize)]
    NoSuchDevice {
        /// The index asked for.
        index: usize,
        /// How many devices are visible.
        count: usize,
        /// The variables that hide devices.
        variables: &'static str,
    },
    /// A function of a vendor's library failed.
    #[error("{function} failed: {text} (error {code})")]
    Call {
        /// Its name.
        function: &'static str,
        /// What it returned.
        code: i32,
        /// The vendor's description of the code.
        text: String,
    },
    /// Source code was rejected.
    #[error("{name} does not compile for {arch}:\n{log}")]
    Compile {
        /// The name of the source.
        name: String,
        /// The target.
        arch: String,
        /// The compiler's messages.
        log: String,
    },
    /// The GPU cannot work with a NIC.
    #[error("{0}")]
    NotDirect(&'static str),
    /// Host memory could not be mapped or placed.
    #[error("cannot allocate {len} bytes of host memory to pin: {cause}")]
    HostMemory {
        /// The size asked for.
        len: usize,
        /// What the system said.
        cause: String,
    },
}

impl Error {
    /// Whether the GPU's memory is exhausted.
    pub fn is_out_of_memory(&self) -> bool {
        matches!(self, Self::Call { code: table::OUT_OF_MEMORY, .. })
    }
}

/// The result of a GPU call.
pub type Result<T> = std::result::Result<T, Error>;
