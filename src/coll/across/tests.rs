//! Every collective in the simulator, against a plain loop.

use std::cell::{Cell, RefCell};

use super::buf::{Buf, Elements};
use super::combine::Operation;
use super::group::Tuning;
use super::simulator::{Pe, Traffic, simulate};

/// Small enough for short arrays to take every algorithm.
const TUNING: Tuning = Tuning { message: 64, segment: 1000, crowded: false };
/// Element counts on both sides of each threshold.
const COUNTS: [usize; 5] = [0, 1, 7, 37, 300];
/// The bit of a seed that makes its team a crowded one.
const CROWDED: u64 = 4;
const UNTOUCHED: u64 = 0xdead;

/// Each PE's node: one PE per node, even and uneven blocks, ranks dealt in turn, and no pattern.
fn layouts(size: usize) -> [Vec<usize>; 5] {
    let by = |node: &dyn Fn(usize) -> usize| (0..size).map(node).collect();
    [by(&|pe| pe), by(&|pe| pe / 2), by(&|pe| (2 * pe).isqrt()), by(&|pe| pe % 3), by(&|pe| (pe * pe + pe / 3) % 29)]
}

/// Runs `check` on every layout of many small teams, with every count, and of two large ones, with `large_counts`.
fn everywhere(large_counts: &[usize], check: impl Fn(&[usize], usize, u64)) {
    let small = (2..=9).chain([12, 17]).map(|size| (size, &COUNTS[..]));
    let mut seeds = 0..;
    for (size, counts) in small.chain([(101, &COUNTS[1..3]), (1024, large_counts)]) {
        for nodes in layouts(size) {
            counts.iter().zip(&mut seeds).for_each(|(&count, seed)| check(&nodes, count, seed));
        }
    }
}

fn value(pe: usize, index: usize) -> u64 {
    (pe as u64 * 1_000_003 + index as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

fn values(pe: usize, count: usize) -> Vec<u64> {
    (0..count).map(|index| value(pe, index)).collect()
}

/// An array on each PE. They outlive the simulation, so an access that comes too late shows as a wrong value.
struct Arrays(Vec<Box<[Cell<u64>]>>);

impl Arrays {
    fn new(size: usize, contents: impl Fn(usize) -> Vec<u64>) -> Self {
        Self((0..size).map(|pe| contents(pe).into_iter().map(Cell::new).collect()).collect())
    }

    fn buf(&self, pe: &Pe) -> Buf<'_> {
        let array = &*self.0[pe.rank];
        // SAFETY: cells may be written through a shared reference.
        unsafe { Buf::new(array.as_ptr().cast(), size_of_val(array)) }
    }

    fn get(&self, pe: usize) -> Vec<u64> {
        self.0[pe].iter().map(Cell::get).collect()
    }
}

/// Runs one collective, and returns what each PE's destination held when it returned. It then spoils its buffers.
fn run(
    (nodes, seed): (&[usize], u64),
    source: impl Fn(usize) -> Vec<u64>,
    dest_len: Option<usize>,
    collective: impl AsyncFn(&Pe, Buf, Buf),
) -> (Vec<Vec<u64>>, Vec<Traffic>) {
    let sources = Arrays::new(nodes.len(), source);
    let dests = dest_len.map(|len| Arrays::new(nodes.len(), |_| vec![UNTOUCHED; len]));
    let dests = dests.as_ref().unwrap_or(&sources);
    let results = RefCell::new(vec![Vec::new(); nodes.len()]);
    let traffic = simulate(nodes, Tuning { crowded: seed & CROWDED != 0, ..TUNING }, seed, async |pe| {
        collective(pe, dests.buf(pe), sources.buf(pe)).await;
        results.borrow_mut()[pe.rank] = dests.get(pe.rank);
        sources.buf(pe).zero();
        dests.buf(pe).zero();
    });
    (results.take(), traffic)
}

fn elementwise(combine: fn(u64, u64) -> u64) -> impl Fn(Buf, Buf) {
    move |into, other| {
        assert_eq!(into.len(), other.len());
        for index in 0..into.len() / 8 {
            let [into, other] = [into, other].map(|buf| buf.ptr().cast::<u64>().wrapping_add(index));
            // SAFETY: elements of both arrays.
            unsafe { *into = combine(*into, *other) };
        }
    }
}

async fn reduce(pe: &Pe<'_>, dest: Buf<'_>, source: Buf<'_>, combine: fn(u64, u64) -> u64) {
    pe.call().reduce(dest, source, Operation { element: 8, apply: &elementwise(combine) }).await.unwrap();
}

async fn alltoall(
    pe: &Pe<'_>,
    (dest, dest_stride): (Buf<'_>, usize),
    (source, stride): (Buf<'_>, usize),
    count: usize,
) {
    let dest = Elements { buf: dest, size: 8, step: 8 * dest_stride };
    pe.call().alltoall(dest, Elements { buf: source, size: 8, step: 8 * stride }, count).await.unwrap();
}

#[test]
fn no_pe_leaves_a_barrier_before_all_have_entered() {
    everywhere(&[0, 1], |nodes, count, seed| {
        let entered = [const { Cell::new(0) }; 2];
        simulate(nodes, Tuning { crowded: count % 2 == 1, ..TUNING }, seed, async |pe| {
            for entered in &entered {
                entered.set(entered.get() + 1);
                pe.call().barrier().await.unwrap();
                assert_eq!(entered.get(), nodes.len(), "{nodes:?}");
            }
        });
    });
}

#[test]
fn a_broadcast_reaches_everyone_but_the_root() {
    everywhere(&[1, 37], |nodes, count, seed| {
        let root = seed as usize * 5 % nodes.len();
        let broadcast = async |pe: &Pe, dest: Buf, source: Buf| pe.call().broadcast(dest, source, root).await.unwrap();
        let (results, _) = run((nodes, seed), |pe| values(pe, count), Some(count), broadcast);
        for (pe, result) in results.iter().enumerate() {
            assert_eq!(*result, if pe == root { vec![UNTOUCHED; count] } else { values(root, count) }, "{nodes:?}");
        }
    });
}

#[test]
fn a_reduction_counts_every_pe_once_in_place_or_not() {
    everywhere(&[1, 37], |nodes, count, seed| {
        let sum = |index| (0..nodes.len()).fold(0, |sum: u64, pe| sum.wrapping_add(value(pe, index)));
        let expected: Vec<_> = (0..count).map(sum).collect();
        for dest_len in [Some(count), None] {
            let add = async |pe: &Pe, dest: Buf, source: Buf| reduce(pe, dest, source, u64::wrapping_add).await;
            let (results, _) = run((nodes, seed), |pe| values(pe, count), dest_len, add);
            assert!(results.iter().all(|result| *result == expected), "{count} elements on {nodes:?}");
        }
    });
}

#[test]
fn a_reduction_gives_the_same_bits_on_every_pe_and_every_run() {
    everywhere(&[1], |nodes, count, seed| {
        // Any change in order or grouping changes this one's result, as it may with floating-point numbers.
        let mix = |a: u64, b: u64| a.rotate_left(7).wrapping_mul(3) ^ b;
        let mixed = async |pe: &Pe, dest: Buf, source: Buf| reduce(pe, dest, source, mix).await;
        let runs = [seed, seed ^ !CROWDED].map(|seed| run((nodes, seed), |pe| values(pe, count), Some(count), mixed).0);
        assert!(runs.iter().flatten().all(|result| *result == runs[0][0]), "{count} elements on {nodes:?}");
    });
}

#[test]
fn a_scan_sums_the_earlier_ranks_wherever_they_are() {
    everywhere(&[1], |nodes, count, seed| {
        for (inclusive, dest_len) in [(true, Some(count)), (false, Some(count)), (true, None), (false, None)] {
            let scan = async |pe: &Pe, dest: Buf, source: Buf| {
                let op = Operation { element: 8, apply: &elementwise(u64::wrapping_add) };
                pe.call().scan(dest, source, op, inclusive).await.unwrap();
            };
            let mut sums = vec![0u64; count];
            for (pe, result) in run((nodes, seed), |pe| values(pe, count), dest_len, scan).0.iter().enumerate() {
                let before = sums.clone();
                (0..count).for_each(|index| sums[index] = sums[index].wrapping_add(value(pe, index)));
                assert_eq!(*result, if inclusive { sums.clone() } else { before }, "PE {pe} of {nodes:?}");
            }
        }
    });
}

#[test]
fn collect_and_fcollect_put_the_blocks_in_team_order() {
    everywhere(&[1], |nodes, count, seed| {
        let all = |source: &dyn Fn(usize) -> Vec<u64>| (0..nodes.len()).flat_map(source).collect::<Vec<_>>();
        let uneven = |pe| values(pe, (pe * 7 + seed as usize) % (count + 1));
        let expected = all(&uneven);
        let (results, _) = run((nodes, seed), uneven, Some(expected.len()), async |pe, dest, source| {
            assert_eq!(pe.call().collect(|len| Ok(dest.slice(0..len)), source).await.unwrap(), dest.len());
        });
        assert!(results.iter().all(|result| *result == expected), "collect on {nodes:?}");

        let expected = all(&|pe| values(pe, count));
        let fcollect = async |pe: &Pe, dest: Buf, source: Buf| pe.call().fcollect(dest, source).await.unwrap();
        let (results, _) = run((nodes, seed), |pe| values(pe, count), Some(expected.len()), fcollect);
        assert!(results.iter().all(|result| *result == expected), "fcollect on {nodes:?}");
    });
}

#[test]
fn a_short_collect_takes_fewer_messages_than_one_in_which_any_block_is_long() {
    for nodes in layouts(12) {
        let [short, long] = [2, 3].map(|longest| {
            let block = |pe| values(pe, if pe == 7 { longest } else { pe % 3 });
            let (sources, expected) = (Arrays::new(12, block), (0..12).flat_map(block).collect::<Vec<_>>());
            let dests = Arrays::new(12, |_| vec![UNTOUCHED; expected.len()]);
            // A card has room for two words.
            let traffic = simulate(&nodes, Tuning { message: 512, ..TUNING }, 1, async |pe| {
                pe.call().collect(|len| Ok(dests.buf(pe).slice(0..len)), sources.buf(pe)).await.unwrap();
                assert_eq!(dests.get(pe.rank), expected);
            });
            traffic.iter().map(|pe| pe.messages).sum::<usize>()
        });
        assert!(short < long, "{nodes:?}");
    }
}

fn check_alltoall(nodes: &[usize], count: usize, seed: u64, (dest_stride, stride): (usize, usize)) {
    let len = count * nodes.len();
    let exchange =
        async |pe: &Pe, dest: Buf, source: Buf| alltoall(pe, (dest, dest_stride), (source, stride), count).await;
    let (results, _) = run((nodes, seed), |pe| values(pe, len * stride), Some(len * dest_stride), exchange);
    for (pe, result) in results.iter().enumerate() {
        let expected = |at: usize| match (at / dest_stride, at % dest_stride) {
            (index, 0) => value(index / count, (pe * count + index % count) * stride),
            _ => UNTOUCHED,
        };
        assert!((0..).zip(result).all(|(at, &got)| got == expected(at)), "PE {pe}, {count} elements on {nodes:?}");
    }
}

#[test]
fn an_alltoall_transposes_and_leaves_the_gaps_alone() {
    everywhere(&[], |nodes, count, seed| {
        check_alltoall(nodes, count.min(37), seed, [(1, 1), (2, 3), (1, 2), (3, 1)][seed as usize % 4]);
    });
    let [_, _, uneven, _, scattered] = layouts(1024);
    check_alltoall(&uneven, 1, 1, (1, 1));
    check_alltoall(&scattered, 1, 2, (1, 1));
}

/// The most messages and the most bytes that any of `size` PEs, each on its own node, sends.
fn busiest(size: usize, lens: (usize, usize), collective: impl AsyncFn(&Pe, Buf, Buf)) -> (usize, usize) {
    let (_, traffic) = run((&layouts(size)[0], 0), |pe| values(pe, lens.1), Some(lens.0), collective);
    traffic.iter().fold((0, 0), |(messages, bytes), pe| (messages.max(pe.messages), bytes.max(pe.bytes)))
}

#[test]
fn small_data_takes_a_logarithmic_number_of_messages() {
    let op = Operation { element: 8, apply: &elementwise(u64::wrapping_add) };
    let (size, log) = (200, 8);
    assert_eq!(busiest(size, (0, 0), async |pe, _, _| pe.call().barrier().await.unwrap()).0, log);
    assert_eq!(busiest(size, (1, 1), async |pe, to, from| pe.call().broadcast(to, from, 3).await.unwrap()).0, log);
    assert_eq!(busiest(size, (1, 1), async |pe, to, from| reduce(pe, to, from, u64::wrapping_add).await).0, log);
    assert_eq!(busiest(size, (1, 1), async |pe, to, from| pe.call().scan(to, from, op, true).await.unwrap()).0, log);
    assert_eq!(busiest(size, (size, size), async |pe, to, from| alltoall(pe, (to, 1), (from, 1), 1).await).0, log);
    assert!(busiest(size, (size, 1), async |pe, to, from| pe.call().fcollect(to, from).await.unwrap()).0 <= 2 * log);
}

#[test]
fn large_data_is_sent_no_more_often_than_it_must_be() {
    let op = Operation { element: 8, apply: &elementwise(u64::wrapping_add) };
    let (size, block) = (23, 50);
    let whole = (size * block, size * block);
    let all_but_one = 8 * block * (size - 1);
    assert_eq!(
        busiest(size, whole, async |pe, to, from| pe.call().broadcast(to, from, 3).await.unwrap()).1,
        2 * all_but_one
    );
    assert_eq!(
        busiest(size, whole, async |pe, to, from| reduce(pe, to, from, u64::wrapping_add).await).1,
        2 * all_but_one
    );
    assert_eq!(
        busiest(size, whole, async |pe, to, from| pe.call().scan(to, from, op, true).await.unwrap()).1,
        8 * whole.0
    );
    assert_eq!(busiest(size, whole, async |pe, to, from| alltoall(pe, (to, 1), (from, 1), block).await).1, all_but_one);
    let fcollect = async |pe: &Pe, to: Buf, from: Buf| pe.call().fcollect(to, from).await.unwrap();
    assert_eq!(busiest(size, (whole.0, block), fcollect).1, all_but_one);
}
