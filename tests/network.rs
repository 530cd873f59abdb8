//! What only the routes between nodes can get wrong.

mod common;

use std::io::Write;
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use common::routes::has_libfabric;
use common::{fails_on_every_route, on_every_route, pattern, ring};
use oxshmem::testing::Job;
use oxshmem::{Cmp, Max, SignalOp, Stride, Sum};

const ESTABLISHED: &str = "01";
const LISTENING: &str = "0A";

fn over_tcp(n_pes: usize) -> Job {
    Job::new(n_pes).nodes(n_pes).env("OXSHMEM_NET", "tcp")
}

/// The local addresses of this process's TCP sockets in a `state`, as /proc spells them.
fn sockets(state: &str) -> Vec<String> {
    let mine = fs::read_dir("/proc/self/fd").unwrap().filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    let mine: Vec<_> = mine.map(|target| target.display().to_string()).collect();
    let table = ["tcp", "tcp6"].map(|name| fs::read_to_string(format!("/proc/self/net/{name}")).unwrap_or_default());
    let rows = table.iter().flat_map(|text| text.lines()).map(|row| row.split_whitespace().collect::<Vec<_>>());
    let rows = rows.filter(|row| row[3] == state && mine.contains(&format!("socket:[{}]", row[9])));
    // The table may change while it is read, and repeat a row.
    let rows: std::collections::BTreeMap<_, _> = rows.map(|row| (row[9], row[1].to_owned())).collect();
    rows.into_values().collect()
}

fn peak_resident_kib() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    status.split("VmHWM:").nth(1).and_then(|rest| rest.split_whitespace().next()?.parse().ok()).unwrap()
}

#[test]
fn one_node_listens_on_nothing_and_simulated_nodes_on_loopback_alone() {
    oxshmem::testing::launch(2, || {
        let _shmem = oxshmem::init().unwrap();
        assert_eq!(sockets(LISTENING), [""; 0]);
    });
    over_tcp(2).run(|| {
        let _shmem = oxshmem::init().unwrap();
        let loopback = format!("{:08X}:", u32::from_ne_bytes([127, 0, 0, 1]));
        assert!(matches!(&sockets(LISTENING)[..], [only] if only.starts_with(&loopback)));
    });
}

#[test]
fn a_pe_is_connected_only_to_those_that_it_has_used() {
    over_tcp(32).run(|| {
        let shmem = oxshmem::init().unwrap();
        let most = shmem.world().reduce_value(Max, sockets(ESTABLISHED).len());
        assert!((1..=16).contains(&most), "{most} connections");
    });
}

#[test]
fn strays_that_send_junk_or_nothing_neither_harm_nor_stall_a_job() {
    over_tcp(4).run(|| {
        let shmem = oxshmem::init().unwrap();
        let port = u16::from_str_radix(sockets(LISTENING)[0].split(':').nth(1).unwrap(), 16).unwrap();
        let stray = |index: usize| {
            let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
            let junk = [vec![], b"oxsh".into(), b"GET / HTTP/1.0\r\n\r\n".repeat(9), pattern(index, 5000)];
            // It may have been hung up on already.
            _ = stream.write_all(&junk[index % junk.len()]);
            stream
        };
        // More than are let in at a time, and they stay to the end.
        let _strays: Vec<_> = (0..200).map(stray).collect();
        let counter = shmem.alloc::<u64>(1).unwrap();
        (0..4).for_each(|pe| shmem.atomic_add(&counter[0], 1, pe));
        shmem.barrier_all();
        assert_eq!(counter[0].get(), 4);
        shmem.finalize();
    });
}

#[test]
fn pes_that_flood_each_other_neither_deadlock_nor_hoard() {
    const LEN: usize = 1 << 20;
    on_every_route(&[2], |shmem| {
        let (me, other, _) = ring(shmem);
        let [inbox, outbox] = [(); 2].map(|()| shmem.alloc::<u8>(LEN).unwrap());
        let (counter, mine) = (shmem.alloc::<u64>(1).unwrap(), pattern(me, LEN));
        shmem.put(&outbox, &mine, me);
        let mut fetched = vec![vec![1u8; LEN]; 4];
        let mut numbers = vec![u64::MAX; 10_000];
        shmem.barrier_all();
        let before = peak_resident_kib();
        shmem.scope(|scope| {
            // Each side asks for replies that it does not read until it has sent all of its own requests.
            for (fetched, step) in fetched.iter_mut().zip([LEN, 8192, 4096, 1000]) {
                fetched.chunks_mut(step).zip(outbox.chunks(step)).for_each(|(to, from)| scope.get(to, from, other));
            }
            numbers.iter_mut().for_each(|number| scope.atomic_fetch_add(number, &counter[0], 1, other));
            for step in [LEN, 4096].repeat(32) {
                inbox.chunks(step).zip(mine.chunks(step)).for_each(|(to, from)| scope.put(to, from, other));
            }
        });
        assert!(peak_resident_kib() - before < 24 << 10, "{} KiB more", peak_resident_kib() - before);
        shmem.barrier_all();
        numbers.sort_unstable();
        assert!(numbers.into_iter().eq(0..10_000));
        assert!(fetched.iter().chain([&inbox.to_vec()]).all(|bytes| *bytes == pattern(other, LEN)));
    });
}

#[test]
fn after_a_quiet_a_third_pe_sees_the_data() {
    on_every_route(&[3], |shmem| {
        let (data, flag) = (shmem.alloc::<u64>(20_000).unwrap(), shmem.alloc::<u64>(1).unwrap());
        for (round, len) in (1..=60).zip([1, 100, 20_000].into_iter().cycle()) {
            match shmem.my_pe() {
                0 => {
                    shmem.put(&data[..len], &vec![round; len], 2);
                    shmem.quiet();
                    shmem.atomic_set(&flag[0], round, 1);
                }
                1 => {
                    shmem.wait_until(&flag[0], Cmp::Eq, round);
                    assert_eq!(shmem.g(&data[len - 1], 2), round);
                }
                _ => {}
            }
            shmem.world().sync();
        }
    });
}

#[test]
fn transfers_span_the_steps_in_which_the_heap_grew() {
    on_every_route(&[2], |shmem| {
        let (me, other, _) = ring(shmem);
        let _first = shmem.alloc::<u8>(15 << 20).unwrap();
        let array = shmem.alloc::<u8>(3 << 20).unwrap();
        shmem.put(&array, &pattern(me, array.len()), other);
        shmem.barrier_all();
        assert!(array.to_vec() == pattern(other, array.len()));
        let mut back = vec![0; array.len()];
        shmem.get(&mut back, &array, other);
        assert!(back == pattern(me, array.len()));
    });
}

#[test]
fn a_strided_transfer_may_be_longer_than_a_frame() {
    on_every_route(&[2], |shmem| {
        let ((me, other, _), count) = (ring(shmem), 5000);
        let array = shmem.alloc::<usize>(2 * count).unwrap();
        let values = |pe: usize| (1..=count).map(move |index| index << pe);
        shmem.put_strided(&array, &Vec::from_iter(values(me)), Stride::new(2, 1, count), other);
        shmem.barrier_all();
        assert!(array.to_vec().into_iter().eq(values(other).flat_map(|value| [value, 0])));
        let mut back = vec![0; count];
        shmem.get_strided(&mut back, &array, Stride::new(1, 2, count), other);
        assert!(back.into_iter().eq(values(me)));
    });
}

#[test]
fn a_collective_may_be_longer_than_a_parcel() {
    on_every_route(&[2], |shmem| {
        let ((me, other, _), len) = (ring(shmem), (9 << 20) + 3);
        let (dest, source) = (shmem.alloc::<u8>(2 * len).unwrap(), shmem.alloc::<u8>(len).unwrap());
        shmem.put(&source, &pattern(me, len), me);
        shmem.world().fcollect(&dest, &source);
        let mut theirs = vec![0; len];
        shmem.get(&mut theirs, &dest[other * len..][..len], me);
        assert!(theirs == pattern(other, len));
    });
}

#[test]
fn a_collective_may_end_on_either_side_of_a_letter() {
    on_every_route(&[2], |shmem| {
        let (me, other, _) = ring(shmem);
        let (dest, source) = (shmem.alloc::<u8>(1 << 19).unwrap(), shmem.alloc::<u8>(1 << 18).unwrap());
        // What libfabric takes in one letter and in three, and what TCP copies, buffers and takes in a letter.
        for len in [16_312, 3 * 16_312, 16_896, 32_720, 128 << 10].into_iter().flat_map(|len| [len, len + 1]) {
            shmem.put(&source[..len], &pattern(me + len, len), me);
            shmem.world().fcollect(&dest[..2 * len], &source[..len]);
            assert!(dest.to_vec()[other * len..][..len] == pattern(other + len, len), "{len} bytes");
            shmem.barrier_all();
        }
    });
}

#[test]
fn a_stream_of_flags_keeps_its_order_and_arrives_while_the_sender_is_away() {
    const ROUNDS: usize = 600;
    on_every_route(&[2], |shmem| {
        let (data, flags) = (shmem.alloc::<u64>(3 * ROUNDS).unwrap(), shmem.alloc::<u64>(2).unwrap());
        for (round, slots) in (1..).zip(data.chunks(3)) {
            if shmem.my_pe() == 1 {
                shmem.wait_until(&flags[0], Cmp::Ge, round);
                assert_eq!([0, 1, 2].map(|slot| slots[slot].get()), [round; 3]);
            } else if round <= ROUNDS as u64 / 2 {
                slots.iter().for_each(|slot| shmem.p(slot, round, 1));
                shmem.fence();
                shmem.p(&flags[0], round, 1);
                shmem.fence();
            } else {
                shmem.put_signal(slots, &[round; 3][..], &flags[0], SignalOp::Add(1), 1);
            }
        }
        if shmem.my_pe() == 1 {
            shmem.p(&flags[1], 1, 0);
        }
        while shmem.my_pe() == 0 && flags[1].get() == 0 {
            thread::sleep(Duration::from_millis(1));
        }
    });
}

/// Over `ofi_rxm`, which every other test uses, atomics travel in bundles.
#[test]
fn a_provider_that_does_atomics_itself_gets_those_of_neighbours_too() {
    if !has_libfabric() {
        return;
    }
    Job::new(3).nodes(2).env("OXSHMEM_NET", "ofi").env("FI_PROVIDER", "sockets").run(|| {
        let shmem = oxshmem::init().unwrap();
        let (counter, words) = (shmem.alloc::<u64>(1).unwrap(), shmem.alloc::<i32>(3).unwrap());
        let (word, next) = (&words[1], ring(&shmem).1);
        (0..20).for_each(|_| shmem.atomic_add(&counter[0], 1, 0));
        shmem.atomic_set(word, -8, next);
        shmem.quiet();
        let old = [
            shmem.atomic_fetch_add(word, 2, next),
            shmem.atomic_compare_swap(word, -6, 12, next),
            shmem.atomic_fetch_and(word, 6, next),
            shmem.atomic_fetch_or(word, 5, next),
            shmem.atomic_fetch_xor(word, 3, next),
            shmem.atomic_swap(word, -1, next),
            shmem.atomic_fetch(word, next),
        ];
        assert_eq!(old, [-8, -6, 12, 4, 5, 6, -1]);
        shmem.barrier_all();
        assert_eq!((shmem.atomic_fetch(&counter[0], 0), words.to_vec()), (60, vec![0, -1, 0]));
    });
}

#[test]
fn a_mismatch_is_found_when_neither_pe_sends_or_neither_waits() {
    for flip in [0, 1] {
        fails_on_every_route(2, &["from root 0", "from root 1"], |shmem| {
            let word = shmem.alloc::<u64>(1).unwrap();
            shmem.world().broadcast(&word, &word, shmem.my_pe() ^ flip);
            shmem.barrier_all();
        });
    }
}

#[test]
fn a_stopped_pe_is_not_taken_for_a_lost_one() {
    over_tcp(2).env("OXSHMEM_NET_TIMEOUT", "1").run(|| {
        let shmem = oxshmem::init().unwrap();
        let array = shmem.alloc::<u8>(64 << 20).unwrap();
        let pid = shmem.world().reduce_value(Sum, std::process::id() * shmem.my_pe() as u32);
        if shmem.my_pe() == 0 {
            let signal = |name| {
                assert!(Command::new("sh").arg("-c").arg(format!("kill -{name} {pid}")).status().unwrap().success())
            };
            signal("STOP");
            thread::scope(|scope| {
                scope.spawn(|| (thread::sleep(Duration::from_secs(3)), signal("CONT")));
                // More than the sockets hold, so the stopped PE's window closes.
                shmem.put(&array, &vec![1; array.len()], 1);
            });
        }
        shmem.barrier_all();
        assert_eq!(array[array.len() - 1].get(), shmem.my_pe() as u8);
    });
}

#[test]
fn libfabric_leaves_the_programs_signals_alone_and_its_absence_is_explained() {
    if !has_libfabric() {
        return;
    }
    let over_ofi = |provider| Job::new(2).nodes(2).env("OXSHMEM_NET", "ofi").env("FI_PROVIDER", provider);
    over_ofi("tcp;ofi_rxm").run(|| {
        let caught = || {
            let status = fs::read_to_string("/proc/self/status").unwrap();
            let mask = status.split("SigCgt:").nth(1).and_then(|rest| rest.split_whitespace().next());
            // glibc keeps the signals from 32 on for its threads.
            u64::from_str_radix(mask.unwrap(), 16).unwrap() & 0x7fff_ffff
        };
        let before = caught();
        let _shmem = oxshmem::init().unwrap();
        assert_eq!(caught(), before);
    });
    let output = over_ofi("none").output(|| _ = oxshmem::init().unwrap_or_else(|error| panic!("{error}")));
    assert!(output.status != 0 && output.stderr.contains("within what FI_PROVIDER"), "{output:?}");
}

#[test]
fn the_default_network_is_rdma_where_there_is_any() {
    let output = Job::new(2).nodes(2).env("SHMEM_DEBUG", "1").output(|| oxshmem::init().unwrap().finalize());
    let verbs = std::env::var("OXSHMEM_TEST_ROUTES").is_ok_and(|routes| routes.contains("verbs"));
    let expected = match (verbs, oxshmem_sys::fabric::has_rdma_device()) {
        (true, _) => "the network is libfabric's verbs;ofi_rxm",
        (false, false) => "the network is TCP on 127.0.0.1",
        (false, true) => "the network is",
    };
    assert!(output.status == 0 && output.stderr.contains(expected), "{output:?}");
}
