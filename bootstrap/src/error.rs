//! What can go wrong while PEs find each other.

use std::io;

use oxshmem_sys::capacity::remedy;

/// The result of a bootstrap call.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a PE could not join its job, or an exchange failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message says what it means")]
pub enum Error {
    #[error("cannot join the job through {launcher}: {cause}")]
    Join { launcher: &'static str, cause: String },
    #[error("lost PE {pe}: {cause}")]
    Lost { pe: usize, cause: io::Error },
    #[error("PE {pe} is in a different exchange. All PEs must make the same collective calls in the same order.")]
    Mismatch { pe: usize },
    #[error("PE {pe} cannot listen on the network: {cause}")]
    Listen { pe: usize, cause: io::Error },
    #[error("{0}")]
    Argument(String),
    #[error("a forked child of a PE is not a PE, and cannot communicate")]
    Forked,
    #[error("cannot encode or decode a message ({0}). All PEs must use the same version of oxshmem.")]
    Encoding(#[from] postcard::Error),
    #[error("cannot {action}: {cause}{}.", remedy(cause))]
    System { action: &'static str, cause: io::Error },
}

/// For `map_err`: names the action that a system call was part of.
pub(crate) fn cannot<E: Into<io::Error>>(action: &'static str) -> impl Fn(E) -> Error {
    move |cause| Error::System { action, cause: cause.into() }
}
