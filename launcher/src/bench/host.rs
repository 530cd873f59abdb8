//! The tests on host memory. They are the twins of those in `benches/host/bench.c`, by name and by method.

use std::cell::Cell;
use std::time::Instant;

use oxshmem::{Array, Cmp, Lock, Shmem, Stride, Sum, Sym};

const KIB4: usize = 512;
const MIB: usize = 131_072;
/// The words that small puts go to in turn.
const RING: usize = 1024;
const BATCHES: usize = 7;
const BATCH_SECONDS: f64 = 0.005;

pub struct Test {
    pub name: &'static str,
    /// Repeats the operation in [`Bench::timed`], and says whether the result is right.
    run: fn(&Bench) -> bool,
    /// The 8-byte elements in one operation, or in each PE's piece of it.
    count: usize,
}

impl Test {
    /// The size of the operation, if it is large enough for a rate to mean something.
    pub fn bytes(&self) -> Option<usize> {
        (self.count == KIB4 || self.count == MIB).then_some(8 * self.count)
    }
}

const fn test(name: &'static str, run: fn(&Bench) -> bool, count: usize) -> Test {
    Test { name, run, count }
}

pub const TESTS: &[Test] = &[
    test("put 8 B + quiet", put_quiet, 1),
    test("get 8 B", get, 1),
    test("fetch-add", fetch_add, 1),
    test("put 8 B, streaming", put_rate, RING),
    test("flag round trip", ping_pong, 1),
    test("strided put 1024 x 8 B", put_strided, 1024),
    test("put 4 KiB + quiet", put, KIB4),
    test("put 1 MiB + quiet", put, MIB),
    test("barrier", barrier, 1),
    test("sum 8 B", reduce, 1),
    test("sum 4 KiB", reduce, KIB4),
    test("sum 1 MiB", reduce, MIB),
    test("broadcast + barrier 8 B", broadcast, 1),
    test("broadcast + barrier 4 KiB", broadcast, KIB4),
    test("broadcast + barrier 1 MiB", broadcast, MIB),
    test("fcollect 8 B", fcollect, 1),
    test("fcollect 4 KiB", fcollect, KIB4),
    test("fcollect 1 MiB", fcollect, MIB),
    test("alltoall 8 B", alltoall, 1),
    test("alltoall 4 KiB", alltoall, KIB4),
    test("alltoall 1 MiB", alltoall, MIB),
    test("malloc + free", heap, 1),
    test("lock + unlock", lock, 1),
];

/// Before each batch, `source[i]` is `value(me, i)` and `dest` is zero.
pub struct Bench<'a> {
    shmem: &'a Shmem,
    source: Array<'a, u64>,
    dest: Array<'a, u64>,
    lock: Lock<'a>,
    count: usize,
    reps: u64,
    seconds: Cell<f64>,
    me: usize,
    last: usize,
}

impl<'a> Bench<'a> {
    pub fn new(shmem: &'a Shmem) -> oxshmem::Result<Self> {
        let (me, n) = (shmem.my_pe(), shmem.n_pes());
        let (source, dest, lock) = (shmem.alloc(n * MIB)?, shmem.alloc(n * MIB)?, shmem.new_lock()?);
        Ok(Self { shmem, source, dest, lock, count: 0, reps: 0, seconds: 0.0.into(), me, last: n - 1 })
    }

    /// The seconds that one operation takesin the fastest batch, since whatever else the machine does can only add time.
    pub fn measure(&mut self, test: &Test) -> Result<f64, String> {
        (self.count, self.reps) = (test.count, 1);
        self.batch(test)?;
        while self.batch(test)? < BATCH_SECONDS / 2.0 {
            self.reps *= 2;
        }
        let best = (0..BATCHES).try_fold(f64::INFINITY, |best, _| self.batch(test).map(|time| best.min(time)))?;
        Ok(best / self.reps as f64)
    }

    /// Returns the time that PE 0 took, on every PE.
    fn batch(&self, test: &Test) -> Result<f64, String> {
        let len = self.count * self.shmem.n_pes();
        self.source[..len].iter().enumerate().for_each(|(index, element)| element.set(value(self.me, index)));
        self.dest[..len].iter().for_each(|element| element.set(0));
        self.shmem.barrier_all();
        if !(test.run)(self) {
            return Err(format!("{}: wrong data on PE {}", test.name, self.me));
        }
        Ok(self.shmem.world().reduce_value(Sum, if self.me == 0 { self.seconds.get() } else { 0.0 }))
    }

    /// If this PE takes part, repeats `operation` and then completes it.
    #[inline(always)]
    fn timed(&self, takes_part: bool, operation: impl FnMut(u64)) {
        let begun = Instant::now();
        if takes_part {
            (0..self.reps).for_each(operation);
            self.shmem.quiet();
        }
        self.seconds.set(begun.elapsed().as_secs_f64());
        self.shmem.barrier_all();
    }

    /// Whether piece `pe` of `dest` holds that PE's values from `first` on, for every PE.
    fn holds_pieces(&self, first: usize) -> bool {
        self.dest.chunks(self.count).zip(0..=self.last).all(|(piece, pe)| holds(piece.iter(), pe, first))
    }
}

fn value(pe: usize, index: usize) -> u64 {
    (pe * 1_000_003 + index + 1) as u64
}

fn holds<'a>(elements: impl Iterator<Item = &'a Sym<u64>>, pe: usize, first: usize) -> bool {
    elements.zip(first..).all(|(element, index)| element.get() == value(pe, index))
}

fn put_quiet(b @ &Bench { shmem, me, last, reps, .. }: &Bench) -> bool {
    let word = &b.dest[0];
    b.timed(me == 0, |rep| {
        shmem.p(word, rep + 1, last);
        shmem.quiet();
    });
    me != last || word.get() == reps
}

fn get(b @ &Bench { shmem, me, last, reps, .. }: &Bench) -> bool {
    let (word, mut total) = (&b.source[0], 0);
    b.timed(me == 0, |_| total += shmem.g(word, last));
    me != 0 || total == reps * value(last, 0)
}

fn fetch_add(b @ &Bench { shmem, me, last, reps, .. }: &Bench) -> bool {
    let (word, mut total) = (&b.dest[0], 0);
    b.timed(me == 0, |_| total += shmem.atomic_fetch_add(word, 1, last));
    me != 0 || total == reps * (reps - 1) / 2
}

fn put_rate(b @ &Bench { shmem, me, last, reps, .. }: &Bench) -> bool {
    let ring = &b.dest[..RING];
    b.timed(me == 0, |rep| shmem.p(&ring[rep as usize % RING], rep, last));
    me != last || (reps.saturating_sub(RING as u64)..reps).all(|rep| ring[rep as usize % RING].get() == rep)
}

fn ping_pong(b @ &Bench { shmem, me, last, reps, .. }: &Bench) -> bool {
    let (flag, takes_part) = (&b.dest[0], me == 0 || me == last);
    b.timed(takes_part, |rep| {
        if me == 0 {
            shmem.p(flag, rep + 1, last);
        }
        shmem.wait_until(flag, Cmp::Eq, rep + 1);
        if me == last {
            shmem.p(flag, rep + 1, 0);
        }
    });
    !takes_part || flag.get() == reps
}

fn put_strided(b @ &Bench { shmem, me, last, count, .. }: &Bench) -> bool {
    b.timed(me == 0, |_| {
        shmem.put_strided(&b.dest, &b.source, Stride::new(2, 1, count), last);
        shmem.quiet();
    });
    me != last || (holds(b.dest.iter().step_by(2).take(count), 0, 0) && b.dest[1].get() == 0)
}

fn put(b @ &Bench { shmem, me, last, count, .. }: &Bench) -> bool {
    b.timed(me == 0, |_| {
        shmem.put(&b.dest[..count], &b.source[..count], last);
        shmem.quiet();
    });
    me != last || holds(b.dest[..count].iter(), 0, 0)
}

fn barrier(b: &Bench) -> bool {
    b.timed(true, |_| b.shmem.barrier_all());
    true
}

fn reduce(b @ &Bench { shmem, last, count, .. }: &Bench) -> bool {
    b.timed(true, |_| shmem.world().reduce(Sum, &b.dest[..count], &b.source[..count]));
    (0..count).all(|index| b.dest[index].get() == (0..=last).map(|pe| value(pe, index)).sum::<u64>())
}

/// Without the barrier, the root would run ahead and only the rate would be measured.
fn broadcast(b @ &Bench { shmem, count, .. }: &Bench) -> bool {
    let data = &b.source[..count];
    b.timed(true, |_| {
        shmem.world().broadcast(data, data, 0);
        shmem.barrier_all();
    });
    holds(data.iter(), 0, 0)
}

fn fcollect(b @ &Bench { shmem, count, .. }: &Bench) -> bool {
    b.timed(true, |_| shmem.world().fcollect(&b.dest[..count * shmem.n_pes()], &b.source[..count]));
    b.holds_pieces(0)
}

fn alltoall(b @ &Bench { shmem, me, count, .. }: &Bench) -> bool {
    let all = count * shmem.n_pes();
    b.timed(true, |_| shmem.world().alltoall(&b.dest[..all], &b.source[..all]));
    b.holds_pieces(me * count)
}

fn heap(b: &Bench) -> bool {
    let mut all = true;
    b.timed(true, |_| all &= b.shmem.alloc::<u8>(64).map(Array::free).is_ok());
    all
}

fn lock(b @ &Bench { me, last, .. }: &Bench) -> bool {
    b.timed(me == 0, |_| b.lock.with(|| ()));
    me != last || b.lock.try_with(|| ()).is_some()
}
