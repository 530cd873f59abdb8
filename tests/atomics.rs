//! Atomics, locks, waits and threads.

mod common;

use common::{on_every_route, ring};
use oxshmem::{Cmp, Sum};

#[test]
fn each_atomic_returns_the_old_value_and_spares_its_neighbours() {
    on_every_route(&[2], |shmem| {
        let (_, pe, _) = ring(shmem);
        macro_rules! check {
            ($($type:ty),*) => {$({
                let value = |bits: i64| bits as $type;
                let words = shmem.alloc::<$type>(3).unwrap();
                words.copy_from_slice(&[value(-77), value(-5), value(-88)]);
                shmem.barrier_all();
                let word = &words[1];
                assert_eq!(shmem.atomic_fetch(word, pe), value(-5));
                assert_eq!(shmem.atomic_compare_swap(word, value(5), value(1), pe), value(-5));
                assert_eq!(shmem.atomic_compare_swap(word, value(-5), value(-6), pe), value(-5));
                assert_eq!(shmem.atomic_swap(word, value(-1), pe), value(-6));
                assert_eq!(shmem.atomic_fetch_add(word, value(13), pe), value(-1));
                assert_eq!(shmem.atomic_fetch_and(word, value(6), pe), value(12));
                assert_eq!(shmem.atomic_fetch_or(word, value(-16), pe), value(4));
                assert_eq!(shmem.atomic_fetch_xor(word, value(-1), pe), value(-12));
                assert_eq!(shmem.atomic_fetch(word, pe), value(11));

                let steps: [(&dyn Fn(), i64); 5] = [
                    (&|| shmem.atomic_set(word, value(-2), pe), -2),
                    (&|| shmem.atomic_add(word, value(9), pe), 7),
                    (&|| shmem.atomic_and(word, value(-2), pe), 6),
                    (&|| shmem.atomic_or(word, value(3), pe), 7),
                    (&|| shmem.atomic_xor(word, value(-3), pe), -6),
                ];
                for (step, expected) in steps {
                    step();
                    shmem.quiet();
                    assert_eq!(shmem.atomic_fetch(word, pe), value(expected));
                }

                let mut old = [0; 7];
                let [a, b, c, d, e, f, g] = &mut old;
                shmem.scope(|scope| scope.atomic_swap(a, word, value(-1), pe));
                shmem.scope(|scope| scope.atomic_fetch_add(b, word, value(13), pe));
                shmem.scope(|scope| scope.atomic_fetch_and(c, word, value(6), pe));
                shmem.scope(|scope| scope.atomic_fetch_or(d, word, value(-16), pe));
                shmem.scope(|scope| scope.atomic_fetch_xor(e, word, value(-1), pe));
                shmem.scope(|scope| scope.atomic_compare_swap(f, word, value(11), value(-9), pe));
                shmem.scope(|scope| scope.atomic_fetch(g, word, pe));
                assert_eq!(old, [-6, -1, 12, 4, -12, 11, -9].map(value));
                shmem.barrier_all();
                assert_eq!(words.to_vec(), [-77, -9, -88].map(value));
            })*};
        }
        check!(i32, u32, i64, usize);

        let real = shmem.alloc::<f32>(1).unwrap();
        assert_eq!(shmem.atomic_swap(&real[0], -1.5, pe), 0.0);
        assert_eq!(shmem.atomic_fetch(&real[0], pe), -1.5);
    });
}

#[test]
fn racing_pes_and_threads_each_draw_different_numbers() {
    on_every_route(&[4], |shmem| {
        let counter = shmem.alloc::<u64>(1).unwrap();
        let draw = || {
            let ctx = shmem.world().private_context();
            (0..300).map(|_| ctx.atomic_fetch_add(&counter[0], 1, 0)).sum::<u64>()
        };
        let mine = std::thread::scope(|threads| [(); 2].map(|()| threads.spawn(draw)).map(|it| it.join().unwrap()));
        let total = 4 * 2 * 300;
        assert_eq!(shmem.world().reduce_value(Sum, mine[0] + mine[1]), total * (total - 1) / 2);
    });
}

#[test]
fn a_lock_guards_plain_gets_and_puts_against_pes_and_threads() {
    on_every_route(&[1, 4], |shmem| {
        let (lock, count) = (shmem.new_lock().unwrap(), shmem.alloc::<usize>(1).unwrap());
        let last = shmem.n_pes() - 1;
        let increment = || shmem.p(&count[0], shmem.g(&count[0], last) + 1, last);
        std::thread::scope(|threads| {
            threads.spawn(|| (0..20).for_each(|_| lock.with(increment)));
            (0..20).for_each(|_| lock.try_with(increment).unwrap_or_else(|| lock.with(increment)));
        });
        shmem.barrier_all();
        assert_eq!(shmem.g(&count[0], last), 40 * shmem.n_pes());
        lock.free();
    });
}

#[test]
fn a_held_lock_cannot_be_taken() {
    on_every_route(&[2], |shmem| {
        let lock = shmem.new_lock().unwrap();
        if shmem.my_pe() == 0 {
            lock.with(|| (0..2).for_each(|_| shmem.barrier_all()));
        } else {
            shmem.barrier_all();
            assert_eq!(lock.try_with(|| ()), None);
            shmem.barrier_all();
        }
    });
}

#[test]
fn comparisons_respect_the_sign() {
    let shmem = oxshmem::init().unwrap();
    let (signed, unsigned) = (shmem.alloc::<i32>(1).unwrap(), shmem.alloc::<u32>(1).unwrap());
    signed[0].set(-1);
    unsigned[0].set(u32::MAX);
    let all = [Cmp::Eq, Cmp::Ne, Cmp::Gt, Cmp::Ge, Cmp::Lt, Cmp::Le];
    assert_eq!(all.map(|cmp| shmem.test(&signed[0], cmp, 0)), [false, true, false, false, true, true]);
    assert_eq!(all.map(|cmp| shmem.test(&unsigned[0], cmp, 0)), [false, true, true, true, false, false]);
    assert_eq!(all.map(|cmp| shmem.test(&signed[0], cmp, -1)), [true, false, false, true, false, true]);
}

#[test]
fn an_empty_or_masked_wait_set_answers_at_once() {
    on_every_route(&[1], |shmem| {
        let words = shmem.alloc::<u64>(2).unwrap();
        for set in [shmem.wait_set(&words[..0], Cmp::Eq, 1), shmem.wait_set(&words, Cmp::Eq, 1).excluding(&[true; 2])] {
            set.wait_all();
            assert_eq!((set.wait_any(), set.wait_some()), (None, vec![]));
            assert_eq!((set.test_all(), set.test_any(), set.test_some()), (true, None, vec![]));
        }
    });
}

#[test]
fn any_finds_every_ready_variable_in_the_end() {
    on_every_route(&[2], |shmem| {
        let words = shmem.alloc::<i64>(5).unwrap();
        let (values, excluded) = ([1, 2, 3, 4, 5], [false, false, false, true, false]);
        let set = shmem.wait_set_vector(&words, Cmp::Eq, &values).excluding(&excluded);
        if shmem.my_pe() == 0 {
            [0, 2, 3, 4].into_iter().for_each(|at| shmem.atomic_set(&words[at], values[at], 1));
        } else {
            let mut found = std::collections::BTreeSet::new();
            while found.len() < 3 {
                found.extend(set.wait_any());
            }
            assert_eq!(Vec::from_iter(found), [0, 2, 4]);
            assert_eq!((set.test_all(), set.wait_some()), (false, vec![0, 2, 4]));
        }
    });
}
