//! Heat flow in a square plate, by Jacobi iteration with a halo exchange.
//!
//! Each PE owns a band of rows, and sends its edge rows to its neighbours with a signal, so that a PE waits only for the
//! two that it depends on. At the end, PE 0 solves the problem alone and checks that the answers are identical.
//!
//! Usage: `oshrun -np 4 jacobi [SIDE [STEPS]]`

use std::error::Error;
use std::ops::Range;
use std::time::Instant;

use oxshmem::{Cmp, Max, Shmem, SignalOp};

fn main() -> Result<(), Box<dyn Error>> {
    let argument = |index, default| match std::env::args().nth(index) {
        Some(text) => text.parse().map_err(|_| format!("{text:?} is not a number; usage: jacobi [SIDE [STEPS]]")),
        None => Ok(default),
    };
    let (side, steps): (usize, usize) = (argument(1, 256)?, argument(2, 1000)?);
    let shmem = oxshmem::init()?;
    let (me, n) = (shmem.my_pe(), shmem.n_pes());
    if side < n.max(3) {
        return Err(format!("the side must be at least 3, and at least the number of PEs, {n}").into());
    }

    let start = Instant::now();
    let band = solve(&shmem, side, me * side / n..(me + 1) * side / n, steps)?;
    let seconds = shmem.world().reduce_value(Max, start.elapsed().as_secs_f64());

    let (mine, plate) = (shmem.alloc::<f64>(side.div_ceil(n) * side)?, shmem.alloc::<f64>(side * side)?);
    shmem.put(&mine[..band.len()], &band, me);
    shmem.quiet();
    shmem.world().collect(&plate, &mine[..band.len()]);
    if me == 0 {
        let (plate, mut alone) = (plate.to_vec(), Band::new(side, 0..side));
        (0..steps).for_each(|_| alone.relax());
        if plate != alone.rows() {
            return Err("the answer differs from that of one PE".into());
        }
        let mean = plate.iter().sum::<f64>() / plate.len() as f64;
        println!("jacobi: {side} x {side} points, {steps} steps on {n} PEs in {seconds:.3} s");
        println!("jacobi: mean temperature {mean:.9}, identical to the answer of one PE");
    }
    shmem.finalize();
    Ok(())
}

/// Takes `steps` steps on this PE's `rows`, and returns them.
fn solve(shmem: &Shmem, side: usize, rows: Range<usize>, steps: usize) -> oxshmem::Result<Vec<f64>> {
    const ABOVE: usize = 0;
    const BELOW: usize = 1;
    let me = shmem.my_pe();
    let neighbours = [(ABOVE, me.checked_sub(1)), (BELOW, Some(me + 1).filter(|&pe| pe < shmem.n_pes()))];
    // A neighbour can be one step ahead, so even and odd steps have their own halos.
    let (halos, arrived) = (shmem.alloc::<f64>(4 * side)?, shmem.alloc::<u64>(2)?);
    let halo = |step: usize, from: usize| &halos[(step % 2 * 2 + from) * side..][..side];

    let mut band = Band::new(side, rows.clone());
    for step in 1..=steps {
        for (towards, pe) in neighbours {
            let Some(pe) = pe else { continue };
            let (edge, from) = if towards == ABOVE { (1, BELOW) } else { (rows.len(), ABOVE) };
            shmem.put_signal(halo(step, from), band.row(edge), &arrived[from], SignalOp::Set(step as u64), pe);
        }
        for (from, _) in neighbours.into_iter().filter(|(_, pe)| pe.is_some()) {
            shmem.wait_until(&arrived[from], Cmp::Ge, step as u64);
            shmem.get(band.row(if from == ABOVE { 0 } else { rows.len() + 1 }), halo(step, from), me);
        }
        band.relax();
    }
    halos.free();
    arrived.free();
    Ok(band.rows().to_vec())
}

/// Some rows of the plate, with one more above and below. The plate is held at 1 above its top, and 0 elsewhere.
struct Band {
    side: usize,
    now: Vec<f64>,
    next: Vec<f64>,
}

impl Band {
    fn new(side: usize, rows: Range<usize>) -> Self {
        let mut now = vec![0.0; (rows.len() + 2) * side];
        now[..side].fill(if rows.start == 0 { 1.0 } else { 0.0 });
        Self { side, next: now.clone(), now }
    }

    fn row(&mut self, index: usize) -> &mut [f64] {
        &mut self.now[index * self.side..][..self.side]
    }

    fn rows(&self) -> &[f64] {
        &self.now[self.side..self.now.len() - self.side]
    }

    /// Replaces each point by the mean of its four neighbours.
    fn relax(&mut self) {
        let side = self.side;
        for (next, three_rows) in self.next[side..].chunks_mut(side).zip(self.now.windows(3 * side).step_by(side)) {
            let (above, here, below) = (&three_rows[..side], &three_rows[side..2 * side], &three_rows[2 * side..]);
            for x in 1..side - 1 {
                next[x] = 0.25 * ((above[x] + below[x]) + (here[x - 1] + here[x + 1]));
            }
        }
        std::mem::swap(&mut self.now, &mut self.next);
    }
}
