//! Collectives on GPU memory: on streams, in graphs, and from the host.

use std::fmt::Debug;

use oxshmem::gpu::Slice;
use oxshmem::half::{bf16, f16};
use oxshmem::num_complex::Complex;
use oxshmem::raw::{Reducer, Scan, Strides};
use oxshmem::{And, Cmp, Max, Min, Or, Pod, Prod, Reduction, SignalOp, Stride, Sum, Team, Xor};

use crate::machine::{Pe, assert_same, is_real, pattern};

/// Runs a collective on the GPU, apart and in place, and compares both with the host's result.
fn compare<T: Pod + Debug>(
    pe: &Pe,
    values: &[T],
    what: &str,
    on_gpu: impl Fn(&Slice<T>, &Slice<T>),
    on_host: impl Fn(&[oxshmem::Sym<T>]),
) {
    let expected = pe.shmem.alloc(values.len()).unwrap();
    expected.copy_from_slice(values);
    on_host(&expected);
    // One element in, so that the arrays are aligned only as their type is.
    let array = pe.zeros(2 * values.len() + 1);
    let (source, dest) = (array.slice(1..=values.len()), array.slice(values.len() + 1..));
    source.copy_from_slice(values);
    on_gpu(&dest, &source);
    on_gpu(&source, &source);
    pe.stream.synchronize().unwrap();
    let what = format!("{what} of {}", std::any::type_name::<T>());
    assert_same(&array.to_vec(), &[vec![T::zeroed()], expected.to_vec(), expected.to_vec()].concat(), &what);
    array.free();
    expected.free();
}

fn reduce<T: Pod + Debug, O: Reduction<T> + Copy + Debug>(pe: &Pe, operation: O, values: &[T]) {
    let world = pe.shmem.world();
    let on_gpu = |dest: &Slice<T>, source: &Slice<T>| pe.stream.reduce(world, operation, dest, source);
    compare(pe, values, &format!("{operation:?}"), on_gpu, |array| world.reduce(operation, array, array));
}

fn scan<T: Pod + Debug>(pe: &Pe, values: &[T])
where
    Sum: Reduction<T>,
{
    let (world, stream) = (pe.shmem.world(), &pe.stream);
    compare(pe, values, "a scan", |d, s| stream.inclusive_scan(world, d, s), |a| world.inclusive_scan(a, a));
    compare(pe, values, "an exscan", |d, s| stream.exclusive_scan(world, d, s), |a| world.exclusive_scan(a, a));
}

pub fn reductions_and_scans_give_what_the_host_gives(pe: &Pe) {
    // Sums and products of these are exact in every type, so the order of combining does not show.
    let numbers = |len: usize| (0..len).map(|index| [1i8, -1, 2, -2, 1][(index * (pe.me + 1) + pe.me) % 5]);
    macro_rules! each {
        (@one [$($operation:ident)*] $convert:expr) => {{
            let values: Vec<_> = numbers(67).map($convert).collect();
            $(reduce(pe, $operation, &values);)*
            scan(pe, &values);
        }};
        ($operations:tt $($convert:expr),*) => { $(each!(@one $operations $convert);)* };
    }
    each!([And Or Xor Max Min Sum Prod] |v| v, i16::from, i32::from, i64::from);
    each!([Max Min] |v| v as u8, |v| v as u16, |v| v as u32, |v| v as u64);
    each!([Max Min Sum Prod] f16::from, bf16::from, f32::from, f64::from);
    each!([Sum Prod] |v| Complex::new(f32::from(v), 0.5), |v| Complex::new(f64::from(v), 0.5));
    for len in [0, 1, 1024, 70_001, if is_real() { 3_000_003 } else { 530_001 }] {
        reduce(pe, Sum, &numbers(len).map(f32::from).collect::<Vec<_>>());
    }
}

/// The world, and the odd PEs backwards; each with the world numbers of its members.
fn for_teams(pe: &Pe, check: impl Fn(Option<&Team>, &[usize])) {
    check(Some(pe.shmem.world()), &Vec::from_iter(0..pe.n));
    let members = Vec::from_iter((0..pe.n).rev().step_by(2));
    let team = pe.shmem.world().split_strided(pe.n - 1, -2, members.len()).unwrap();
    check(team.as_ref(), &members);
    team.into_iter().for_each(Team::destroy);
}

pub fn gathers_put_blocks_in_team_order(pe: &Pe) {
    for_teams(pe, |team, members| {
        for len in [1, 1003, if is_real() { 2_100_003 } else { 50_003 }] {
            let (n, theirs) = (members.len(), |member: usize| pattern(members[member], members.len() * len));
            let source = pe.array(&pattern(pe.me, n * len));
            let arrays = [len, n * len, n * len, n * len].map(|len| pe.zeros::<u8>(len));
            let (Some(team), [broadcast, fcollect, alltoall, collect]) = (team, &arrays) else { continue };
            let (me, share) = (team.my_pe(), |member: usize| len * (member % 3) / 2);
            pe.stream.broadcast(team, broadcast, &source.slice(..len), n - 1);
            pe.stream.fcollect(team, fcollect, &source.slice(..len));
            pe.stream.alltoall(team, alltoall, &source);
            // SAFETY: no share is more than `len`.
            unsafe { pe.stream.collect(team, collect, &source.slice(..share(me))) };
            pe.stream.synchronize().unwrap();

            let gathered = |part: &dyn Fn(usize) -> std::ops::Range<usize>| {
                let mut all = (0..n).map(|member| theirs(member)[part(member)].to_vec()).collect::<Vec<_>>().concat();
                all.resize(n * len, 0);
                all
            };
            assert_same(&broadcast.to_vec(), &theirs(n - 1)[..len], "broadcast");
            assert_same(&fcollect.to_vec(), &gathered(&|_| 0..len), "fcollect");
            assert_same(&alltoall.to_vec(), &gathered(&|_| me * len..(me + 1) * len), "alltoall");
            assert_same(&collect.to_vec(), &gathered(&|member| 0..share(member)), "collect");
        }

        let n = members.len();
        let (source, dest) = (pe.array(&Vec::from_iter((0..6 * n).map(|index| 100 * pe.me + index))), pe.zeros(4 * n));
        let Some(team) = team else { return };
        pe.stream.alltoall_strided(team, &dest, &source, Stride::new(2, 3, 2));
        pe.stream.synchronize().unwrap();
        let from = |member: &usize| [100 * member + 6 * team.my_pe(), 0, 100 * member + 6 * team.my_pe() + 3, 0];
        assert_eq!(dest.to_vec(), Vec::from_iter(members.iter().flat_map(from)));
    });
}

pub fn host_collectives_accept_gpu_memory(pe: &Pe) {
    let (me, n, world, sum) = (pe.me, pe.n, pe.raw.world(), Reducer::of::<usize, Sum>());
    let (source, dest) = (pe.array(&Vec::from_iter((0..n).map(|index| 100 * me + index))), pe.zeros::<usize>(2 * n));
    let (to, from) = (dest.as_ptr().cast::<u8>(), source.as_ptr().cast::<u8>());
    let take = |expected: Vec<usize>| {
        assert_eq!(dest.to_vec(), [&expected[..], &vec![0; 2 * n - expected.len()]].concat());
        dest.copy_from_slice(&vec![0; 2 * n]);
    };
    // SAFETY: Rust has no references into GPU memory.
    unsafe {
        world.broadcast(to, from, 8, n - 1, false).unwrap();
        take(if me == n - 1 { vec![] } else { vec![100 * (n - 1)] });
        world.reduce(&sum, to, from, n).unwrap();
        take((0..n).map(|index| 50 * n * (n - 1) + n * index).collect());
        world.scan(&sum, Scan::Inclusive, to, from, 1).unwrap();
        take(vec![50 * me * (me + 1)]);
        world.fcollect(to, from, 8).unwrap();
        take((0..n).map(|of| 100 * of).collect());
        assert_eq!(world.collect(to, 8 * n, from, me % 2 * 8).unwrap(), n / 2 * 8);
        take((1..n).step_by(2).map(|of| 100 * of).collect());
        world.alltoalls(to, from, &Strides::of_elements(8, 2, 1, 1, 1).unwrap()).unwrap();
        take((0..n).flat_map(|of| [100 * of + me, 0]).collect());
    }
}

pub fn a_graph_is_right_on_every_replay(pe: &Pe) {
    let (world, stream, me, n) = (pe.shmem.world(), &pe.stream, pe.me, pe.n);
    // Its first use is inside the capture.
    let fresh = world.split_strided(0, 1, n).unwrap().unwrap();
    for len in [1, 20_000] {
        let (input, signal) = (pe.zeros::<usize>(n * len), pe.zeros::<u64>(1));
        let outputs = [len, len, len, len, n * len, n * len, n * len].map(|len| pe.zeros::<usize>(len));
        let ([inbox, sum, scan, broadcast, fcollect, collect, alltoall], first) = (&outputs, &input.slice(..len));
        let graph = stream.capture(|| {
            stream.put_signal(inbox, first, &signal, SignalOp::Set(1), pe.next);
            stream.wait_until(&signal, Cmp::Eq, 1);
            stream.signal(&signal, SignalOp::Set(0), me);
            stream.reduce(&fresh, Sum, sum, inbox);
            stream.inclusive_scan(world, scan, first);
            stream.broadcast(world, broadcast, first, n - 1);
            stream.barrier(world);
            stream.fcollect(world, fcollect, first);
            // SAFETY: every member sends `len` elements.
            unsafe { stream.collect(world, collect, first) };
            stream.alltoall(world, alltoall, &input);
        });
        let graph = graph.unwrap();
        for round in 1..=if is_real() { 20 } else { 3 } {
            input.copy_from_slice(&vec![round * (me + 1); n * len]);
            // Replays follow each other directly, and alternate with calls that are not in the graph.
            (0..2).for_each(|_| stream.replay(&graph));
            stream.barrier(world);
            stream.synchronize().unwrap();
            let all = Vec::from_iter((0..n * len).map(|index| round * (index / len + 1)));
            let each = [pe.previous + 1, n * (n + 1) / 2, (me + 1) * (me + 2) / 2, n].map(|v| vec![round * v; len]);
            for (index, (output, expected)) in outputs.iter().zip(each.iter().chain([&all; 3])).enumerate() {
                assert_same(&output.to_vec(), expected, &format!("output {index} of round {round}"));
            }
            pe.shmem.barrier_all();
        }
    }
    fresh.destroy();
}

pub fn work_areas_are_reused_after_teams_are_destroyed(pe: &Pe) {
    let (one, total) = (pe.array(&[1]), pe.zeros::<usize>(1));
    // More teams than there are areas. The members change, so an area's last users are not its next.
    for round in 0..70 {
        let size = 1 + round % pe.n;
        if let Some(team) = pe.shmem.world().split_strided(pe.n - size, 1, size).unwrap() {
            pe.stream.reduce(&team, Sum, &total, &one);
            team.destroy();
            assert_eq!(total.to_vec(), [size]);
        }
    }
}
