//! `OXSHMEM_TRACE` from Rust.

#![cfg(feature = "trace")]

#[path = "common/routes.rs"]
mod routes;

use oxshmem::testing::{Job, Output};
use oxshmem::{Cmp, SignalOp, Sum};

/// PE 0 does one of each kind of operation, on the last PE.
fn program() {
    let shmem = oxshmem::init().unwrap();
    let (data, last) = (shmem.alloc::<u64>(4).unwrap(), shmem.n_pes() - 1);
    if shmem.my_pe() == 0 {
        shmem.p(&data[0], 1, last);
        shmem.get(&mut [0; 2], &data[..2], last);
        shmem.atomic_fetch_add(&data[1], 1, last);
        shmem.put_signal(&data[..3], &[1, 2, 3], &data[3], SignalOp::Set(1), last);
        shmem.signal(&data[3], SignalOp::Add(1), last);
        shmem.quiet();
        shmem.wait_until(&data[0], Cmp::Eq, 0);
    }
    shmem.barrier_all();
    shmem.world().reduce(Sum, &data, &data);
    data.free();
    shmem.finalize();
}

/// PE 0's lines without their prefix, addresses and times.
fn lines(output: &Output) -> Vec<String> {
    assert_eq!(output.status, 0, "{output:#?}");
    let plain = |line: &str| {
        let words = line.split(", took").next().unwrap().split(": took").next().unwrap().split_whitespace().skip(1);
        let words = words.map(|word| word.find("0x").map_or(word, |at| &word[..at + 2]));
        Vec::from_iter(words).join(" ")
    };
    output.stderr.lines().filter_map(|line| line.strip_prefix("oxshmem: PE 0: ")).map(plain).collect()
}

#[test]
fn each_call_is_one_line_on_every_route_and_the_librarys_own_are_none() {
    for route in routes::routes(2) {
        let job = route.env.iter().fold(Job::new(2).nodes(route.nodes), |job, (name, value)| job.env(name, value));
        let output = job.env("OXSHMEM_TRACE", "sync,mem,copy,signal").output(program);
        let by = if route.name == "ipc" { "mapped" } else { "network" };
        let expected = [
            "sync shmem_init: in a team of 2",
            "mem alloc: 32 bytes at 0x",
            &format!("copy p: 8 bytes at 0x on PE 1 ({by})"),
            &format!("copy get: 16 bytes at 0x on PE 1 ({by})"),
            &format!("copy atomic_fetch_add: 8 bytes at 0x on PE 1 ({by})"),
            &format!("signal put_signal: 24 bytes at 0x on PE 1 ({by})"),
            &format!("signal signal: 8 bytes at 0x on PE 1 ({by})"),
            "sync quiet",
            "signal wait_until: at 0x",
            "sync barrier: in a team of 2",
            "sync reduce: 32 bytes in a team of 2",
            "mem free: at 0x",
            "sync shmem_finalize",
        ];
        assert_eq!(lines(&output), expected, "{}", route.name);
    }
}

#[test]
fn a_category_prints_its_own_calls_and_no_others() {
    for (category, names) in [
        ("", ""),
        ("mem", "alloc free"),
        ("copy", "p get atomic_fetch_add put_signal reduce"),
        ("signal", "put_signal signal wait_until"),
        ("sync", "shmem_init quiet wait_until barrier reduce shmem_finalize"),
        (
            "api",
            "shmem_init alloc p get atomic_fetch_add put_signal signal quiet wait_until barrier reduce free shmem_finalize",
        ),
    ] {
        let lines = lines(&Job::new(2).env("OXSHMEM_TRACE", category).output(program));
        let printed = lines.iter().map(|line| line.strip_prefix(category).unwrap().split([':', '(']).next().unwrap());
        assert_eq!(printed.collect::<String>().trim(), names);
    }
}

#[test]
fn a_call_that_fails_is_printed_before_its_error() {
    let output = Job::new(2).env("OXSHMEM_TRACE", "api").output(|| {
        let shmem = oxshmem::init().unwrap();
        let data = shmem.alloc::<u64>(1).unwrap();
        if shmem.my_pe() == 0 {
            shmem.p(&data[0], 1, 2);
        }
    });
    let [call, error] = ["(refused))", "PE 2 is out of range"].map(|text| output.stderr.find(text));
    assert!(call.is_some() && call < error, "{output:#?}");
}
