//! Starts a job from inside an application, among processes that are already running.

use std::fmt::Display;

use oxshmem_bootstrap::Bootstrap;
pub use oxshmem_bootstrap::UniqueId;

use super::Shmem;
use crate::error::Result;
use crate::runtime::Runtime;

/// Like [`init`](crate::init), for the `n_pes` processes that are all given `id`. Each names a different `my_pe`.
///
/// One process makes the id with [`UniqueId::new`], and the application passes it to the others.
pub fn init_with_id(id: &UniqueId, my_pe: usize, n_pes: usize) -> Result<Shmem> {
    Runtime::init_with(|| Bootstrap::from_unique_id(id, my_pe, n_pes)).map(Shmem::new)
}

/// Like [`init`](crate::init), for `n_pes` processes that can already communicate.
///
/// `allgather(mine, all)` must fill `all` with every process's `mine`, all equally long, in order of `my_pe`.
pub fn init_with_allgather<E: Display>(
    my_pe: usize,
    n_pes: usize,
    allgather: impl FnMut(&[u8], &mut [u8]) -> std::result::Result<(), E>,
) -> Result<Shmem> {
    Runtime::init_with(|| Bootstrap::from_allgather(my_pe, n_pes, allgather)).map(Shmem::new)
}

/// Like [`init`](crate::init), for the processes of an MPI communicator, whose ranks become their PE numbers.
///
/// The communicator is used only during this call.
#[cfg(feature = "mpi")]
pub fn init_with_mpi(communicator: &impl mpi::traits::Communicator) -> Result<Shmem> {
    use mpi::traits::CommunicatorCollectives;

    init_with_allgather(communicator.rank() as usize, communicator.size() as usize, |mine, all| {
        communicator.all_gather_into(mine, all);
        Ok::<_, std::convert::Infallible>(())
    })
}
