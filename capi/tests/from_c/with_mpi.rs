//! MPI and OpenSHMEM in one program, under each MPI's own launcher.

use std::process::Command;

use crate::harness::{Built, STRICT, ending, installed, succeed, tool};

/// Both orders of init and of finalize; an implicit finalize; a second init; communicators; unique ids.
const ORDERS: [&str; 10] = ["MSsm", "MSms", "SMsm", "SMms", "MSm", "S", "SsMmSs", "MCsm", "MUms", "MSsCsUsm"];

fn build(mpicc: &str, package: &str) -> Option<Built> {
    let mpicc = installed(&[mpicc], "programs that also use MPI", package)?;
    Some(Built::by(tool("oshcc").env("SHMEM_CC", mpicc).args(STRICT).arg("with_mpi.c")))
}

fn works_in_every_order(program: &Built, mpirun: &[&str]) {
    let job = |steps| {
        let mut command = Command::new("timeout");
        command.args(["-k", "5", "60"]).args(mpirun).args(["-n", "4", program.as_str(), steps]);
        command.env_remove("LD_LIBRARY_PATH").env("OXSHMEM_IFACE", "lo").env("OMPI_MCA_oob_tcp_if_include", "lo");
        command
    };
    ORDERS.into_iter().chain(["MS0"]).for_each(|steps| _ = succeed(&mut job(steps)));
    let ended = ending(&mut job("MS7"));
    assert_eq!(ended.status, Some(7), "{ended:?}");
}

#[test]
fn open_mpi_works_beside_the_library() {
    // Another release can be tested by naming its mpirun.
    let mpirun = std::env::var("OXSHMEM_TEST_MPIRUN").unwrap_or("mpirun.openmpi".into());
    let Some(program) = build(&mpirun.replace("mpirun", "mpicc"), "libopenmpi-dev") else { return };
    let options = "--allow-run-as-root --oversubscribe --mca pml ob1 --mca btl self,vader \
                   --mca odls_base_sigkill_timeout 0";
    works_in_every_order(&program, &Vec::from_iter([&*mpirun].into_iter().chain(options.split(' '))));

    let alone = ending(program.job(4, &["-x", "OMPI_MCA_ess_singleton_isolated=1"]).arg("SQms"));
    assert_eq!(alone.stderr.matches("each PE is an MPI job of its own").count(), 1, "{alone:?}");
}

#[test]
fn mpich_works_beside_the_library() {
    let Some(program) = build("mpicc.mpich", "libmpich-dev") else { return };
    works_in_every_order(&program, &["mpiexec.hydra", "-genv", "UCX_TLS", "self,sm"]);
}
