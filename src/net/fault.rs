//! The ways in which the network fails. Each ends the job, since operations under way still hold their callers' memory.

use std::io;
use std::net::SocketAddr;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error(
        "cannot connect to PE {pe} at {address}: {cause}. If that address is on the wrong network, set OXSHMEM_IFACE \
         to an interface that joins all nodes; otherwise look for a firewall."
    )]
    Connect { pe: usize, address: SocketAddr, cause: io::Error },

    #[error("lost the connection to PE {pe} at {address}: {cause}. That PE has probably died.")]
    Lost { pe: usize, address: SocketAddr, cause: io::Error },

    #[error(
        "the node of PE {pe} at {address} has not answered for {seconds} s: it is down, or the link to it is cut. \
         OXSHMEM_NET_TIMEOUT sets how long to wait."
    )]
    Silent { pe: usize, address: SocketAddr, seconds: u64 },

    #[error("an operation with PE {pe} failed in libfabric ({cause}). That PE has died, or the link to it has failed.")]
    Fabric { pe: usize, cause: io::Error },

    #[error(
        "PE {pe} has not answered over libfabric for {seconds} s: it is stopped, the link to it is cut, or \
         OXSHMEM_IFACE should name another interface. OXSHMEM_NET_TIMEOUT sets how long to wait."
    )]
    Stalled { pe: usize, seconds: u64 },

    #[error("PE {pe} sent {what}.")]
    Refused { pe: usize, what: String },

    #[error("cannot {action}: {cause}{}.", oxshmem_sys::capacity::remedy(cause))]
    System { action: &'static str, cause: io::Error },
}

/// Reports a fault. It does not return.
pub(crate) type OnFault = Box<dyn Fn(Fault) -> std::convert::Infallible + Send + Sync>;

pub(crate) fn end_the_job() -> OnFault {
    Box::new(|fault| {
        if matches!(fault, Fault::Connect { .. } | Fault::Lost { .. } | Fault::Fabric { .. }) {
            // If the peer died or called `shmem_global_exit`, the launcher knows the cause and the status.
            oxshmem_bootstrap::await_launcher_verdict();
        }
        crate::error::fatal("network", &fault)
    })
}
