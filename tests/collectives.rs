//! Teams and collectives: the cases that a random test would seldom hit.

mod common;

use common::on_every_route;
use oxshmem::half::{bf16, f16};
use oxshmem::num_complex::Complex;
use oxshmem::{And, Error, Max, Min, Or, Prod, Sum, Xor};

#[test]
fn every_operation_reduces_every_type() {
    on_every_route(&[3], |shmem| {
        macro_rules! check {
            ($type:ty, $from:expr; $($op:ident $fold:expr),*) => {$(
                for len in [3, 1001] {
                    let values = |pe: usize| (0..len).map(move |at: usize| $from(((at * 5 + pe * 3) % 7) as i8 - 3));
                    let array = shmem.alloc::<$type>(len).unwrap();
                    array.copy_from_slice(&values(shmem.my_pe()).collect::<Vec<_>>());
                    shmem.world().reduce($op, &array, &array);
                    let expected = values(0).zip(values(1)).zip(values(2)).map(|((a, b), c)| $fold($fold(a, b), c));
                    assert_eq!(array.to_vec(), expected.collect::<Vec<_>>(), "{} {:?}", stringify!($type), $op);
                }
            )*};
        }
        use std::ops::{Add, BitAnd, BitOr, BitXor, Mul};
        macro_rules! integers {
            ($($type:ty),*) => {$(
                check!($type, |small| small as $type; And BitAnd::bitand, Or BitOr::bitor, Xor BitXor::bitxor,
                    Max Ord::max, Min Ord::min, Sum <$type>::wrapping_add, Prod <$type>::wrapping_mul);
            )*};
        }
        macro_rules! reals {
            ($($type:ty),*) => {$(
                check!($type, <$type>::from; Max <$type>::max, Min <$type>::min, Sum Add::add, Prod Mul::mul);
            )*};
        }
        integers!(i8, u8, i16, u16, i32, u32, i64, u64);
        reals!(f16, bf16, f32, f64);
        check!(Complex<f32>, |small| Complex::new(f32::from(small), 2.0); Sum Add::add, Prod Mul::mul);
        check!(Complex<f64>, |small| Complex::new(1.0, f64::from(small)); Sum Add::add, Prod Mul::mul);
    });
}

#[test]
fn a_float_sum_has_the_same_bits_everywhere_in_place_or_not() {
    on_every_route(&[5], |shmem| {
        for len in [1, 44, 45, 140, 141, 1000, 300_001] {
            // Of such different sizes that another order would round differently.
            let value = |pe: usize, at: usize| [1e16, 3.3, -1e16, 1.7, 0.1][(pe + at) % 5];
            let (source, dest) = (shmem.alloc::<f64>(len).unwrap(), shmem.alloc::<f64>(len).unwrap());
            source.copy_from_slice(&(0..len).map(|at| value(shmem.my_pe(), at)).collect::<Vec<_>>());
            shmem.world().reduce(Sum, &dest, &source);
            shmem.world().reduce(Sum, &source, &source);
            shmem.barrier_all();
            let mut first = vec![0.0; len];
            shmem.get(&mut first, &dest, 0);
            assert!(dest.to_vec() == first && source.to_vec() == first, "{len} elements");
            assert!(first.iter().all(|sum| (sum - 5.1).abs() < 5.2), "{len} elements");
        }
    });
}

#[test]
fn a_long_broadcast_arrives_whole_whether_or_not_the_root_has_a_copy_to_make() {
    on_every_route(&[2, 4], |shmem| {
        let (len, root) = (300_007, shmem.n_pes() - 1);
        let bytes = |pe: usize| Vec::from_iter((0..=len).map(|at| ((at + pe) % 251) as u8));
        let [source, dest] = [len + 1; 2].map(|len| shmem.alloc::<u8>(len).unwrap());
        for dest in [&dest, &source] {
            dest.copy_from_slice(&bytes(9));
            source.copy_from_slice(&bytes(shmem.my_pe()));
            let beyond = dest[len].get();
            shmem.world().broadcast(&dest[..len], &source[..len], root);
            assert!(dest.to_vec() == [&bytes(root)[..len], &[beyond]].concat());
        }
    });
}

#[test]
fn a_root_that_runs_far_ahead_loses_nothing() {
    on_every_route(&[3], |shmem| {
        let word = shmem.alloc::<usize>(1).unwrap();
        for round in 0..300 {
            let root = round / 50 % 3;
            word[0].set(if shmem.my_pe() == root { round } else { 0 });
            shmem.world().broadcast(&word, &word, root);
            assert_eq!(word[0].get(), round);
        }
    });
}

#[test]
fn a_2d_split_has_ragged_rows_and_contexts_that_number_pes_as_it_does() {
    on_every_route(&[7], |shmem| {
        let (me, ids) = (shmem.my_pe(), shmem.alloc::<usize>(1).unwrap());
        ids[0].set(me);
        shmem.barrier_all();
        let members =
            |team: &oxshmem::Team| (0..team.n_pes()).map(|pe| team.context().g(&ids[0], pe)).collect::<Vec<_>>();
        for xrange in [1, 3, 7, 100] {
            let (row, column) = shmem.world().split_2d(xrange).unwrap();
            assert_eq!(members(&row), (0..7).filter(|pe| pe / xrange == me / xrange).collect::<Vec<_>>());
            assert_eq!(members(&column), (0..7).filter(|pe| pe % xrange == me % xrange).collect::<Vec<_>>());
            assert_eq!(row.translate(row.my_pe(), &column), Some(column.my_pe()));
            let reversed = column.split_strided(column.n_pes() - 1, -1, column.n_pes()).unwrap().unwrap();
            assert_eq!(members(&reversed), members(&column).into_iter().rev().collect::<Vec<_>>());
            [row, column, reversed].into_iter().for_each(oxshmem::Team::destroy);
        }
    });
}

#[test]
fn a_split_that_does_not_fit_fails_everywhere_and_the_job_goes_on() {
    on_every_route(&[3], |shmem| {
        for (start, stride, size) in [(0, 1, 4), (3, 1, 1), (1, -1, 3), (0, 0, 2), (0, 1, 0), (0, isize::MAX, 3)] {
            assert!(matches!(shmem.world().split_strided(start, stride, size), Err(Error::NoSuchTeam(_))));
        }
        assert!(matches!(shmem.world().split_2d(0), Err(Error::NoSuchTeam(_))));
        assert_eq!(shmem.world().split_strided(2, 0, 1).unwrap().is_some(), shmem.my_pe() == 2);
    });
}

#[test]
fn a_thousand_teams_live_at_once_and_their_memory_is_reused() {
    on_every_route(&[2], |shmem| {
        for round in 0..2 {
            let teams: Vec<_> = (0..1000).map(|_| shmem.world().split_strided(0, 1, 2).unwrap().unwrap()).collect();
            for (index, team) in teams.into_iter().enumerate() {
                assert_eq!(team.reduce_value(Sum, index + round), 2 * (index + round));
                team.destroy();
            }
        }
    });
}

#[test]
fn threads_run_collectives_on_their_own_teams() {
    on_every_route(&[2], |shmem| {
        let teams = [(); 3].map(|()| shmem.world().split_strided(0, 1, 2).unwrap().unwrap());
        std::thread::scope(|threads| {
            for (index, team) in teams.iter().enumerate() {
                threads.spawn(move || {
                    for round in 0..20 {
                        let child = team.split_strided(1, -1, 2).unwrap().unwrap();
                        assert_eq!(child.reduce_value(Sum, 100 * index + round), 2 * (100 * index + round));
                        child.destroy();
                    }
                });
            }
        });
    });
}

#[test]
fn sixty_four_pes_run_on_any_machine() {
    oxshmem::testing::launch(64, || {
        let shmem = oxshmem::init().unwrap();
        let (mine, all) = (shmem.alloc::<usize>(1).unwrap(), shmem.alloc::<usize>(64).unwrap());
        mine[0].set(shmem.my_pe());
        shmem.world().fcollect(&all, &mine);
        assert_eq!(all.to_vec(), Vec::from_iter(0..64));
    });
}
