//! Random teams, sizes, offsets, strides and operations, against a sequential model of all PEs' memory.
//!
//! Every PE draws the same program from a fixed seed, applies each step to the model, and compares its own memory.

mod common;

use oxshmem::{Array, Max, Stride, Sum, Team};
use proptest::prelude::RngExt as _;
use proptest::test_runner::{RngAlgorithm, TestRng};

/// Elements in each of the two arrays: enough for several tiles of a large reduction on each PE.
const LEN: usize = 20_000;

struct Run<'a> {
    random: TestRng,
    me: usize,
    source: Array<'a, u32>,
    dest: Array<'a, u32>,
    /// Each PE's `source`, which never changes, and its `dest`.
    sources: Vec<Vec<u32>>,
    dests: Vec<Vec<u32>>,
}

#[test]
fn random_programs_agree_with_a_sequential_model() {
    common::on_every_route(&[2, 3, 6], |shmem| {
        let (me, n) = (shmem.my_pe(), shmem.n_pes());
        let words = |bytes: Vec<u8>| Vec::from_iter(bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes));
        let sources = Vec::from_iter((0..n).map(|pe| words(common::pattern(pe, 4 * LEN))));
        let random = TestRng::from_seed(RngAlgorithm::XorShift, &[n as u8; 16]);
        let (source, dest) = (shmem.alloc(LEN).unwrap(), shmem.alloc(LEN).unwrap());
        source.copy_from_slice(&sources[me]);
        let mut run = Run { random, me, source, dest, sources, dests: vec![vec![0; LEN]; n] };
        shmem.barrier_all();
        for _ in 0..8 {
            run.on_random_teams(Some(shmem.world()), &Vec::from_iter(0..n), 2);
        }
    });
}

impl Run<'_> {
    /// `team` is `None` on PEs that are not among `members`; they only keep the model.
    fn on_random_teams(&mut self, team: Option<&Team>, members: &[usize], depth: usize) {
        for _ in 0..8 {
            let step = self.step(team, members);
            assert!(self.dest.to_vec() == self.dests[self.me], "PE {}, team {members:?}: {step}", self.me);
        }
        if depth == 0 {
            return;
        }
        let (start, stride) = (self.below(members.len()), [1, 1, 2, 3, -1, -2][self.below(6)]);
        let reach = (0..).map_while(|index| members.get(start.checked_add_signed(index * stride)?).copied());
        let mut chosen: Vec<_> = reach.collect();
        chosen.truncate(chosen.len() - self.below(chosen.len()) / 2);
        let child = team.and_then(|team| team.split_strided(start, stride, chosen.len()).unwrap());
        assert_eq!(child.as_ref().map(Team::my_pe), chosen.iter().position(|&pe| pe == self.me));
        self.on_random_teams(child.as_ref(), &chosen, depth - 1);
        child.into_iter().for_each(Team::destroy);
    }

    /// Runs and models one operation, and describes it.
    fn step(&mut self, team: Option<&Team>, members: &[usize]) -> String {
        let (n, operation, other) = (members.len(), self.below(10), self.below(members.len()));
        let piece = Stride::new(1 + self.below(3), 1 + self.below(3), self.len(LEN / 4 / n));
        let len = if operation < 5 { self.len(LEN - 100) } else { piece.count };
        // Each member has buffers at offsets of its own.
        let [to, from] = [(); 2].map(|()| Vec::from_iter((0..n).map(|_| self.below(50))));
        let counts = Vec::from_iter((0..n).map(|_| if operation == 6 { self.len(len) } else { len }));
        let in_place = (1..5).contains(&operation) && self.below(2) == 0;

        if let Some(team) = team {
            let rank = team.my_pe();
            let dest = &self.dest[to[rank]..];
            let source = if in_place { dest } else { &self.source[from[rank]..] };
            match operation {
                0 => team.broadcast(&dest[..len], &source[..len], other),
                1 => team.reduce(Sum, &dest[..len], &source[..len]),
                2 => team.reduce(Max, &dest[..len], &source[..len]),
                3 => team.inclusive_scan(&dest[..len], &source[..len]),
                4 => team.exclusive_scan(&dest[..len], &source[..len]),
                5 => team.fcollect(&dest[..n * len], &source[..len]),
                6 => assert_eq!(team.collect(dest, &source[..counts[rank]]).len(), counts.iter().sum()),
                7 => team.alltoall(&dest[..n * len], &source[..n * len]),
                8 => team.alltoall_strided(dest, source, piece),
                _ => {
                    let target = (rank + other) % n;
                    team.sync();
                    team.context().put_strided(&self.dest[to[target]..], source, piece, target);
                    team.barrier();
                }
            }
        }

        let input = |rank: usize| match in_place {
            true => self.dests[members[rank]][to[rank]..].to_vec(),
            false => self.sources[members[rank]][from[rank]..].to_vec(),
        };
        let inputs = Vec::from_iter((0..n).map(input));
        let fold = |count: usize, op: fn(u32, u32) -> u32| {
            Vec::from_iter((0..len).map(|at| inputs[..count].iter().map(|input| input[at]).fold(0, op)))
        };
        for (rank, &pe) in members.iter().enumerate() {
            let pieces = |step: usize| {
                inputs.iter().flat_map(move |input| input.iter().step_by(step).skip(rank * len).take(len))
            };
            let (values, step): (Vec<u32>, usize) = match operation {
                0 => (inputs[other][..len].to_vec(), 1),
                1 => (fold(n, u32::wrapping_add), 1),
                2 => (fold(n, u32::max), 1),
                3 => (fold(rank + 1, u32::wrapping_add), 1),
                4 => (fold(rank, u32::wrapping_add), 1),
                5 | 6 => (inputs.iter().zip(&counts).flat_map(|(input, &count)| &input[..count]).copied().collect(), 1),
                7 => (pieces(1).copied().collect(), 1),
                8 => (pieces(piece.source).copied().collect(), piece.dest),
                _ => (
                    inputs[(rank + n - other) % n].iter().step_by(piece.source).take(len).copied().collect(),
                    piece.dest,
                ),
            };
            self.dests[pe][to[rank]..].iter_mut().step_by(step).zip(values).for_each(|(slot, value)| *slot = value);
        }
        format!("operation {operation}, {counts:?} elements, other {other}, {piece:?}, in place: {in_place}")
    }

    fn below(&mut self, limit: usize) -> usize {
        self.random.random_range(0..limit)
    }

    /// A length up to `most`, with every order of magnitude about as likely.
    fn len(&mut self, most: usize) -> usize {
        let shift = self.below(most.max(1).ilog2() as usize + 1);
        self.below((most >> shift) + 1)
    }
}
