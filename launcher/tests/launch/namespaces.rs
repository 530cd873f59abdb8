//! Jobs across three hosts, which are network namespaces that each test creates.

use std::process::Command;

use crate::conformance::{OPEN_MPI, open_mpi};
use crate::harness::{Run, greetings, have, pe, script};

const CLUSTER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/namespaces.sh");

fn cluster() -> Option<Command> {
    let works = Command::new(CLUSTER).arg("true").run().status == 0;
    if !works {
        oxshmem::testing::skip("jobs across hosts", "iproute2, and the right to make user namespaces");
    }
    works.then(|| Command::new(CLUSTER))
}

/// Five PEs, dealt round the hosts in turn.
pub fn mpirun() -> Option<Command> {
    let (program, mut command) = (open_mpi()?, cluster()?);
    command.arg(program).args(OPEN_MPI.split(' ')).args(["--mca", "plm_rsh_agent", CLUSTER]);
    command.args("--mca plm_rsh_no_tree_spawn 1 --map-by node -n 5 -H 10.77.0.1:2,10.77.0.2:2,10.77.0.3:2".split(' '));
    Some(command)
}

#[test]
fn open_mpi_starts_a_job_across_hosts() {
    let run = |program| Some(mpirun()?.args(pe(program)).run());
    let Some(ended) = run("nodes") else { return };
    assert_eq!(ended.lines()[5..], ["[0, 1, 2, 0, 1] one host: false"; 5]);
    assert_eq!(run("conformance").unwrap().lines(), greetings(5));
    assert_eq!(run("global-exit-7").unwrap().expect(7, "the end\n").sorted(), greetings(5));
}

#[test]
fn a_wrong_interface_on_one_pe_is_what_is_printed() {
    let Some(mut command) = mpirun() else { return };
    let text = "[ $PMIX_RANK = 2 ] && export OXSHMEM_IFACE=ib7; exec \"$0\" --pe hello";
    let ended = command
        .args(script(text))
        .run()
        .expect(1, "PE 2 cannot listen on the network: OXSHMEM_IFACE=ib7 leaves no interface");
    assert!(ended.stderr.contains("eth0 (10.77.0.3/24)"), "{ended:#?}");
}

#[test]
fn hydra_starts_a_job_across_hosts() {
    let Some(mut command) = cluster().filter(|_| have("mpiexec.hydra", "mpich")) else { return };
    command.args(["mpiexec.hydra", "-launcher", "rsh", "-launcher-exec", CLUSTER, "-iface", "eth0"]);
    command.args(["-hosts", "10.77.0.1,10.77.0.2,10.77.0.3", "-n", "5"]);
    assert_eq!(command.args(pe("conformance")).run().lines(), greetings(5));
}

/// The first host makes the id, and each host then runs `text`, with `$TEST_RANK` set.
fn by_unique_id(text: &str) -> Option<Command> {
    let text = format!(
        "mkfifo /run/id /run/hold; $PE make-id < /run/hold > /run/id & exec 3> /run/hold
         read TEST_ID < /run/id; export TEST_ID TEST_SIZE=3
         for n in 0 1 2; do
             TEST_RANK=$n ip netns exec 10.77.0.$((n + 1)) sh -c '{text}' \"$0\" & pes=\"$pes $!\"
         done
         for pe in $pes; do wait $pe || status=$?; done; exit $status"
    );
    let mut command = cluster()?;
    command.args(script(&text));
    Some(command)
}

#[test]
fn a_unique_id_starts_a_job_across_hosts() {
    let Some(mut command) = by_unique_id("\"$0\" --pe conformance") else { return };
    assert_eq!(command.run().lines(), greetings(3));
}

#[test]
fn an_interface_that_leads_nowhere_is_named() {
    let Some(mut command) = by_unique_id("OXSHMEM_IFACE=lo \"$0\" --pe hello") else { return };
    command.run().expect(1, "only a loopback address");
}
