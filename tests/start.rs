//! Jobs that an application starts among processes that are already running.

use oxshmem::testing::Job;
use oxshmem::{Shmem, Sum, UniqueId};
use oxshmem_bootstrap::Bootstrap;

/// Checks that `shmem` joins the two processes of this parity, in reverse order.
fn check_half(shmem: Shmem, rank: usize) {
    assert_eq!((shmem.my_pe(), shmem.n_pes()), (1 - rank / 2, 2));
    assert_eq!(shmem.world().reduce_value(Sum, rank), 2 + 2 * (rank % 2));
    shmem.finalize();
}

#[test]
fn halves_of_a_job_start_jobs_of_their_own_one_after_another() {
    Job::new(4).env("OXSHMEM_IFACE", "lo").run(|| {
        let mut application = Bootstrap::from_env().unwrap();
        let rank = application.rank();
        let half = [rank % 2 + 2, rank % 2];

        let id = (rank < 2).then(|| UniqueId::new().unwrap().to_string());
        let id = application.group_allgather(&half, &id).unwrap().remove(1).unwrap().parse().unwrap();
        let shmem = oxshmem::init_with_id(&id, 1 - rank / 2, 2).unwrap();
        let again = oxshmem::init_with_id(&id, 0, 2).err().unwrap();
        assert!(again.to_string().contains("already initialized"), "{again}");
        check_half(shmem, rank);

        let allgather = |mine: &[u8], all: &mut [u8]| {
            application.group_allgather(&half, &mine.to_vec()).map(|parts| all.copy_from_slice(&parts.concat()))
        };
        check_half(oxshmem::init_with_allgather(1 - rank / 2, 2, allgather).unwrap(), rank);
        check_half(oxshmem::init().unwrap(), rank);
    });
}

#[test]
#[cfg(feature = "mpi")]
fn halves_of_an_mpi_communicator_start_jobs() {
    use std::{env, process::Command, thread};

    use mpi::topology::Color;
    use mpi::traits::Communicator;

    if env::var_os("PMIX_RANK").or(env::var_os("PMI_RANK")).is_none() {
        let mut mpirun = Command::new("timeout");
        mpirun.args(["60", "mpirun", "-n", "4"]).arg(env::current_exe().unwrap());
        mpirun.args(["--exact", thread::current().name().unwrap()]);
        let permissions =
            ["OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "OMPI_MCA_rmaps_base_oversubscribe"];
        mpirun.envs(permissions.map(|name| (name, "1"))).env("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe");
        let output =
            mpirun.env("OMPI_MCA_oob_tcp_if_include", "lo").env("OMPI_MCA_btl", "self,vader").output().unwrap();
        return assert_eq!(String::from_utf8_lossy(&output.stdout).matches("1 passed").count(), 4, "{output:?}");
    }
    let universe = mpi::initialize().unwrap();
    let rank = universe.world().rank();
    let half = universe.world().split_by_color_with_key(Color::with_value(rank % 2), -rank).unwrap();
    check_half(oxshmem::init_with_mpi(&half).unwrap(), rank as usize);
}
