//! The doctor's job: each PE uses every kind of operation on the next, and checks the values.

use oxshmem::raw::Runtime;
use oxshmem::{Cmp, Shmem, SignalOp, Sum};

use super::{Result, survey::size};

/// Long enough for a transfer to take the path of large ones.
const LEN: usize = 32 << 10;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Memory {
    Host,
    Gpu,
}

/// Returns what the job has used, in words.
pub fn run(shmem: &Shmem, memory: Memory) -> Result<String> {
    match memory {
        Memory::Host => on_host(shmem),
        Memory::Gpu => on_gpu(shmem),
    }
}

fn on_host(shmem: &Shmem) -> Result<String> {
    let (me, n, (previous, next)) = (shmem.my_pe(), shmem.n_pes(), neighbours(shmem));
    let (data, words) = (shmem.alloc::<u64>(LEN)?, shmem.alloc::<u64>(2)?);
    shmem.put_signal(&data, &pattern(me), &words[0], SignalOp::Set(1), next);
    shmem.wait_until(&words[0], Cmp::Eq, 1);
    expect(me, "a put with a signal", data.to_vec() == pattern(previous))?;
    shmem.atomic_add(&words[1], 1, 0);
    shmem.barrier_all();

    let mut fetched = vec![0; LEN];
    shmem.get(&mut fetched, &data, next);
    expect(me, "a get", fetched == pattern(me))?;
    expect(me, "an atomic", shmem.atomic_fetch(&words[1], 0) == n as u64)?;
    shmem.barrier_all();
    shmem.world().reduce(Sum, &data, &data);
    expect(me, "a reduction", data.to_vec() == sums(n))?;

    let route = match Runtime::init()?.network() {
        Some(network) => format!("{network} between nodes"),
        None => "shared memory".into(),
    };
    Ok(format!("{route}; each heap can grow to {}", size(shmem.heap_usage().capacity as u64)))
}

fn on_gpu(shmem: &Shmem) -> Result<String> {
    let (me, n, (previous, next)) = (shmem.my_pe(), shmem.n_pes(), neighbours(shmem));
    let gpu = shmem.gpu()?;
    let (mine, inbox, stream) = (gpu.alloc::<u64>(LEN)?, gpu.alloc::<u64>(LEN)?, gpu.stream()?);
    mine.copy_from_slice(&pattern(me));
    stream.put(&inbox, &mine, next);
    stream.barrier(shmem.world());
    stream.reduce(shmem.world(), Sum, &mine, &mine);
    stream.synchronize()?;
    expect(me, "a put on a stream", inbox.to_vec() == pattern(previous))?;
    expect(me, "a reduction on a stream", mine.to_vec() == sums(n))?;
    let waits = if gpu.kernels_overlap() { "in kernels" } else { "by stream memory operations" };
    Ok(format!("GPU {} ({}); streams wait {waits}", gpu.device().index(), gpu.device().name()?))
}

fn neighbours(shmem: &Shmem) -> (usize, usize) {
    let (me, n) = (shmem.my_pe(), shmem.n_pes());
    ((me + n - 1) % n, (me + 1) % n)
}

fn pattern(pe: usize) -> Vec<u64> {
    (0..LEN).map(|index| (pe * LEN + index) as u64).collect()
}

/// Of the patterns of `n` PEs.
fn sums(n: usize) -> Vec<u64> {
    (0..LEN).map(|index| (n * (n - 1) / 2 * LEN + n * index) as u64).collect()
}

fn expect(me: usize, operation: &str, right: bool) -> Result<()> {
    if right { Ok(()) } else { Err(format!("PE {me}: {operation} gave wrong values").into()) }
}
