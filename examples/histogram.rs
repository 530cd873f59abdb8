//! A histogram whose bins are spread over the PEs, and updated with atomics.
//!
//! Each PE draws its own samples and adds each to the bin's owner, who takes no part. To check, every PE then draws all
//! the samples again and counts those that fall in its own bins.
//!
//! Usage: `oshrun -np 4 histogram [SAMPLES_PER_PE]`

use std::error::Error;
use std::time::Instant;

use oxshmem::{Max, Sum};

const BINS: usize = 1 << 16;

fn main() -> Result<(), Box<dyn Error>> {
    let samples = match std::env::args().nth(1) {
        Some(text) => {
            text.parse().map_err(|_| format!("{text:?} is not a number; usage: histogram [SAMPLES_PER_PE]"))?
        }
        None => 1_000_000,
    };
    let shmem = oxshmem::init()?;
    let (me, n) = (shmem.my_pe(), shmem.n_pes());

    // Bin `b` is element `b / n` on PE `b % n`.
    let counts = shmem.alloc::<u64>(BINS.div_ceil(n))?;
    let start = Instant::now();
    for bin in draw(me).take(samples) {
        shmem.atomic_add(&counts[bin / n], 1, bin % n);
    }
    shmem.barrier_all();
    let seconds = start.elapsed().as_secs_f64();

    let mut expected = vec![0; counts.len()];
    (0..n).flat_map(|pe| draw(pe).take(samples)).filter(|bin| bin % n == me).for_each(|bin| expected[bin / n] += 1);
    let counts = counts.to_vec();
    if counts != expected {
        return Err(format!("the bins of PE {me} are wrong").into());
    }

    let total = shmem.world().reduce_value(Sum, counts.iter().sum::<u64>());
    let fullest = shmem.world().reduce_value(Max, counts.iter().copied().max().unwrap_or(0));
    if me == 0 {
        let rate = total as f64 / seconds / 1e6;
        println!("histogram: {total} samples on {n} PEs, {rate:.0} million a second; the fullest bin has {fullest}");
        println!("histogram: every bin is right");
    }
    shmem.finalize();
    Ok(())
}

/// The bins of one PE's samples: each is the mean of two uniform numbers, so the middle bins are contended.
fn draw(pe: usize) -> impl Iterator<Item = usize> {
    let step = move |state: &u64| Some(state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(2 * pe as u64 + 1));
    std::iter::successors(Some(1), step).map(|state| ((state >> 48) as usize + (state >> 32) as usize % BINS) / 2)
}
