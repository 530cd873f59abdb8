//! The library across three hosts under `mpirun`, on a network that works and on one that stops working.

use std::process::Command;
use std::thread;
use std::time::Duration;

use oxshmem::{Cmp, Sum};

use crate::harness::{Ended, Run, greetings, have, pe};
use crate::namespaces::mpirun;

const TCP: &str = "OXSHMEM_NET=tcp";
const OFI: &str = "OXSHMEM_NET=ofi";
const IMPATIENT: &str = "OXSHMEM_NET_TIMEOUT=3";

/// PEs 0 and 3 are on the first host, 1 and 4 on the second, and 2 on the third.
fn job(program: &str, variables: &[&str]) -> Option<Ended> {
    if variables.contains(&OFI) && oxshmem_sys::fabric::offers().is_err() {
        oxshmem::testing::skip("libfabric across hosts", "libfabric1");
        return None;
    }
    let mut command = mpirun().filter(|_| have("/usr/sbin/nft", "nftables"))?;
    command.args(["-x", "FI_PROVIDER=tcp;ofi_rxm"]);
    Some(command.args(variables.iter().flat_map(|variable| ["-x", variable])).args(pe(program)).run())
}

fn shell(text: &str) {
    assert!(Command::new("sh").args(["-ec", text]).status().unwrap().success(), "{text}");
}

/// Makes the second host treat whatever comes from the third as `verdict` says. The launcher's own links stay whole.
fn cut(verdict: &str) {
    let chain = format!("type filter hook input priority 0; ip saddr 10.77.0.3 {verdict};");
    shell(&format!("echo 'table ip cut {{\n chain cut {{\n {chain}\n }}\n }}' | nft -f -"));
}

/// The programs that these tests launch.
pub fn run(name: &str) {
    if name == "decoy" {
        // The same address on every host, as container engines leave. The host's other PE may have made it already.
        shell("ip link add name decoy type veth peer name end || exit 0; ip address add 172.17.0.1/16 dev decoy");
        shell("ip link set decoy up; ip link set end up");
    }
    let shmem = oxshmem::init().unwrap();
    let (me, n) = (shmem.my_pe(), shmem.n_pes());
    let words = shmem.alloc::<usize>(2).unwrap();
    let pair = shmem.world().split_strided(1, 1, 2).unwrap();
    if name != "before-first-use" {
        (0..n).for_each(|pe| shmem.atomic_add(&words[0], 1, pe));
        shmem.barrier_all();
    }
    match (name, me) {
        ("work" | "decoy", _) => {
            assert_eq!((words[0].get(), shmem.shared().n_pes()), (n, if me == 2 { 1 } else { 2 }));
            assert!((0..n).all(|pe| shmem.ptr(&words, pe).is_some() == (pe % 3 == me % 3)));
            for len in [1, 20_000] {
                let [source, dest] = [(); 2].map(|()| shmem.alloc::<usize>(n * len).unwrap());
                source.iter().enumerate().for_each(|(index, word)| word.set(me * n + index / len));
                shmem.world().alltoall(&dest, &source);
                assert!(dest.to_vec().into_iter().eq((0..n * len).map(|index| index / len * n + me)));
                shmem.world().fcollect(&dest, &source[..len]);
                assert!(dest.to_vec().into_iter().eq((0..n * len).map(|index| index / len * n)));
                shmem.world().inclusive_scan(&dest[..len], &source[..len]);
                assert_eq!(dest[len - 1].get(), n * me * (me + 1) / 2);
                shmem.world().reduce(Sum, &dest[..len], &source[..len]);
                assert_eq!(dest[len - 1].get(), n * n * (n - 1) / 2);
            }
            println!("PE {me} of {n}");
            return;
        }
        ("in-use" | "reset" | "before-first-use", 4) => {
            cut(match name {
                "reset" => "meta l4proto tcp reject with tcp reset",
                "before-first-use" => "tcp flags & syn == syn drop",
                _ => "drop",
            });
            shmem.g(&words[0], 2);
        }
        ("in-a-barrier" | "idle", 1) => cut("drop"),
        _ => {}
    }
    match name {
        "in-a-barrier" => pair.iter().for_each(|pair| (0..2).for_each(|_| pair.sync())),
        // If all of them waited, that would be a deadlock of its own.
        "idle" if me == 2 => _ = shmem.wait_until(&words[1], Cmp::Ne, 0),
        _ => {}
    }
    thread::sleep(Duration::MAX);
}

#[test]
fn a_job_works_across_hosts_with_interleaved_ranks() {
    for (program, variables) in
        [("shmem-work", &[TCP][..]), ("shmem-work", &[OFI]), ("shmem-decoy", &[TCP, "OXSHMEM_IFACE=decoy,eth0"])]
    {
        let Some(ended) = job(program, variables) else { return };
        assert_eq!(ended.lines(), greetings(5));
    }
}

/// The job ended with `cause`, and with the words of a PE on one side of the cut about a PE on the other.
#[track_caller]
fn assert_cut(ended: Option<Ended>, cause: &str) {
    let Some(ended) = ended.map(|ended| ended.expect(1, cause)) else { return };
    let names = |(me, other): (usize, usize)| {
        let rest = |line: &str| Some(line.split_once(&format!("oxshmem: PE {me}: network: "))?.1.to_owned());
        ended.stderr.lines().filter_map(rest).any(|rest| rest.contains(&format!("PE {other} ")))
    };
    assert!([(1, 2), (4, 2), (2, 1), (2, 4)].into_iter().any(names), "{ended:#?}");
}

#[test]
fn a_cut_link_ends_a_job_over_tcp_whether_or_not_it_is_in_use() {
    thread::scope(|scope| {
        for program in ["shmem-in-use", "shmem-idle"] {
            scope.spawn(|| {
                assert_cut(
                    job(program, &[TCP, IMPATIENT]),
                    "has not answered for 3 s: it is down, or the link to it is cut",
                )
            });
        }
    });
}

#[test]
fn a_cut_link_ends_a_job_over_libfabric() {
    thread::scope(|scope| {
        for program in ["shmem-in-use", "shmem-in-a-barrier"] {
            scope.spawn(|| assert_cut(job(program, &[OFI, IMPATIENT]), "has not answered over libfabric for 3 s"));
        }
    });
}

#[test]
fn a_connection_that_is_reset_names_the_lost_pe() {
    assert_cut(job("shmem-reset", &[TCP]), "lost the connection to PE");
}

#[test]
fn a_pe_that_cannot_be_reached_is_named_with_its_address() {
    // The links that exist are left alone, so only the new one can fail.
    assert_cut(job("shmem-before-first-use", &[TCP, IMPATIENT]), "cannot connect to PE 2 at 10.77.0.3:");
}
