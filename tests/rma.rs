//! Puts, gets, signals and their ordering.

mod common;

use std::fmt::Debug;
use std::time::Duration;

use common::{on_every_route, pattern, ring};
use oxshmem::{Cmp, Pod, Shmem, SignalOp, Stride};

#[test]
fn puts_and_gets_of_any_length_and_offset_touch_exactly_their_bytes() {
    on_every_route(&[1, 3], |shmem| {
        let (me, next, previous) = ring(shmem);
        for (index, len) in [0, 1, 2, 3, 4, 7, 8, 9, 16, 17, 255, 4097, 70_001, (3 << 20) + 5].into_iter().enumerate() {
            let (array, at) = (shmem.alloc::<u8>(len + 32).unwrap(), index + 1);
            shmem.put(&array[at..at + len], &pattern(me, len), next);
            shmem.barrier_all();
            assert!(array.to_vec() == [vec![0; at], pattern(previous, len), vec![0; 32 - at]].concat(), "{len} bytes");

            let mut back = vec![9; len + 2];
            shmem.get(&mut back[1..=len], &array[at..at + len], next);
            assert!(back == [vec![9], pattern(me, len), vec![9]].concat(), "{len} bytes");
            array.free();
        }
    });
}

#[test]
fn single_values_of_any_shape_arrive() {
    fn check<T: Pod + PartialEq + Debug>(shmem: &Shmem, value: fn(usize) -> T) {
        let ((me, next, previous), array) = (ring(shmem), shmem.alloc(3).unwrap());
        shmem.p(&array[1], value(me), next);
        shmem.barrier_all();
        assert_eq!(array.to_vec(), [T::zeroed(), value(previous), T::zeroed()]);
        assert_eq!(shmem.g(&array[1], next), value(me));
    }
    on_every_route(&[2], |shmem| {
        check(shmem, |pe| -1 - pe as i8);
        check(shmem, |pe| -1 - pe as i16);
        check(shmem, |pe| 0.5 + pe as f32);
        check(shmem, |pe| !pe);
        check(shmem, |pe| !(pe as u128));
        check(shmem, |pe| [7, pe as u8, 9]);
    });
}

#[test]
fn strided_blocks_leave_the_gaps_alone() {
    on_every_route(&[2], |shmem| {
        let (me, next, previous) = ring(shmem);
        for (block, count) in [(1, 0), (1, 1), (1, 1024), (2, 5), (3, 7), (4, 9), (8, 3), (40, 700)] {
            let stride = Stride { dest: block + 3, source: block + 1, block, count };
            let source = |pe: usize| (0..count * stride.source).map(|at| (at * 2 + pe + 1) as u16).collect::<Vec<_>>();
            let spread = |pe, step: usize| {
                let mut spread = vec![0; count * step];
                let source = source(pe);
                let blocks = spread.chunks_mut(step).zip(source.chunks(stride.source));
                blocks.for_each(|(to, from)| to[..block].copy_from_slice(&from[..block]));
                spread
            };
            let array = shmem.alloc::<u16>(count * stride.dest).unwrap();
            shmem.put_strided(&array, &source(me), stride, next);
            shmem.barrier_all();
            assert_eq!(array.to_vec(), spread(previous, stride.dest));

            let mut back = vec![0; count * (block + 2)];
            shmem.get_strided(&mut back, &array, Stride { dest: block + 2, source: stride.dest, ..stride }, next);
            assert_eq!(back, spread(me, block + 2));
        }
    });
}

#[test]
fn a_scope_completes_its_operations() {
    on_every_route(&[3], |shmem| {
        const LEN: usize = 100_000;
        let (me, n) = (shmem.my_pe(), shmem.n_pes());
        let (inbox, copy, mine) = (shmem.alloc(n * LEN).unwrap(), shmem.alloc(LEN).unwrap(), pattern(me, LEN));
        shmem.scope(|scope| (0..n).for_each(|pe| scope.put(&inbox[me * LEN..][..LEN], &mine, pe)));
        shmem.world().sync();
        let mut all = vec![0; n * LEN];
        shmem.scope(|scope| {
            all.chunks_mut(LEN)
                .enumerate()
                .for_each(|(pe, part)| scope.get(part, &inbox[pe * LEN..][..LEN], n - 1 - pe));
            scope.get_symmetric(&copy, &inbox[..LEN], (me + 1) % n);
        });
        assert!(all == (0..n).flat_map(|pe| pattern(pe, LEN)).collect::<Vec<_>>());
        assert!(copy.to_vec() == pattern(0, LEN));
    });
}

#[test]
fn a_fence_delivers_data_before_its_flag() {
    on_every_route(&[2], |shmem| {
        let (me, other, _) = ring(shmem);
        let (data, flag) = (shmem.alloc::<u32>(600).unwrap(), shmem.alloc::<u32>(1).unwrap());
        for round in 1..=200 {
            if round as usize % 2 == me {
                shmem.put(&data, &[round; 600], other);
                shmem.fence();
                shmem.atomic_set(&flag[0], round, other);
            } else {
                shmem.wait_until(&flag[0], Cmp::Eq, round);
                assert_eq!(data.to_vec(), [round; 600]);
            }
        }
    });
}

#[test]
fn many_pes_add_to_one_signal_and_every_payload_is_visible() {
    on_every_route(&[5], |shmem| {
        const LEN: usize = 30_000;
        let (me, n) = (shmem.my_pe(), shmem.n_pes());
        let (inbox, signal) = (shmem.alloc(n * LEN).unwrap(), shmem.alloc(1).unwrap());
        let (slot, mine, update) = (&inbox[me * LEN..][..LEN], pattern(me, LEN), SignalOp::Add(1 << me));
        match me % 2 {
            0 => shmem.put_signal(slot, &mine, &signal[0], update, 0),
            _ => shmem.scope(|scope| scope.put_signal(slot, &mine, &signal[0], update, 0)),
        }
        if me == 0 {
            assert_eq!(shmem.wait_until(&signal[0], Cmp::Ge, (1 << n) - 1), (1 << n) - 1);
            assert!(inbox.to_vec() == (0..n).flat_map(|pe| pattern(pe, LEN)).collect::<Vec<_>>());
        }
    });
}

#[test]
fn a_pe_that_never_calls_the_library_is_served() {
    on_every_route(&[2], |shmem| {
        let words = shmem.alloc::<u64>(2).unwrap();
        words[0].set(40);
        shmem.barrier_all();
        if shmem.my_pe() == 0 {
            assert_eq!(shmem.g(&words[0], 1), 40);
            assert_eq!(shmem.atomic_fetch_add(&words[0], 2, 1), 40);
            shmem.p(&words[1], 1, 1);
        }
        // Neither side calls quiet, or anything else, until its put has been answered.
        while words[1].get() == 0 {
            std::thread::sleep(Duration::from_micros(100));
        }
        if shmem.my_pe() == 1 {
            shmem.p(&words[1], words[0].get(), 0);
        } else {
            assert_eq!(words[1].get(), 42);
        }
    });
}

#[test]
fn offsets_past_4_gib_are_not_truncated() {
    on_every_route(&[2], |shmem| {
        let (me, other, _) = ring(shmem);
        let Ok(array) = shmem.alloc::<u8>((4 << 30) + 64) else {
            return oxshmem::testing::skip("offsets past 4 GiB", "9 GiB of free memory");
        };
        let stride = Stride::new((2 << 30) + 1, 1, 3);
        shmem.put_strided(&array, &[1, 2, 3 + me as u8], stride, other);
        shmem.put(&array[(4 << 30) + 8..], &[7; 56], other);
        shmem.barrier_all();
        let at = [0, 2, 8, (2 << 30) + 1, (4 << 30) + 2, (4 << 30) + 63];
        assert_eq!(at.map(|at| array[at].get()), [1, 0, 0, 2, 3 + other as u8, 7]);
        assert_eq!(shmem.g(&array[(4 << 30) + 2], other), 3 + me as u8);
    });
}

#[test]
fn pointers_reach_exactly_the_shared_team() {
    on_every_route(&[4], |shmem| {
        let array = shmem.alloc::<usize>(2).unwrap();
        array[1].set(shmem.my_pe());
        shmem.barrier_all();
        for pe in 0..shmem.n_pes() {
            let shared = shmem.world().translate(pe, shmem.shared());
            assert_eq!(shmem.ptr(&array, pe).map(|theirs| theirs[1].get()), shared.map(|_| pe));
        }
        assert!(shmem.ptr(&array, shmem.n_pes()).is_none());
    });
}
