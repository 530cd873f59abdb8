//! A kernel of one's own, launched from Rust: a running sum travels round a ring of GPUs.
//!
//! In each step a PE's kernel adds its own vector to the one that it last received, and stores the result straight into
//! the next PE's memory. After a full circle every PE has the sum of all vectors, which the library's reduction
//! confirms. The steps are captured in a graph, and replayed for each new input.
//!
//! Usage: `oshrun -np 4 gpu_ring`

use std::error::Error;

use oxshmem::Sum;
use oxshmem::gpu::Shape;

const LEN: usize = 1 << 20;

const KERNEL: &str = r#"
#include <shmem_device.h>

extern "C" __global__ void add_and_pass(shmemx_device_ctx_t ctx, int *out, const int *in, const int *mine, size_t len) {
    const int next = (shmem_my_pe(ctx) + 1) % shmem_n_pes(ctx);
    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < len; i += gridDim.x * blockDim.x)
        shmem_int_p(ctx, out + i, (in ? in[i] : 0) + mine[i], next);
}
"#;

fn main() -> Result<(), Box<dyn Error>> {
    let shmem = oxshmem::init()?;
    let (me, n, world) = (shmem.my_pe(), shmem.n_pes(), shmem.world());
    let gpu = shmem.gpu().map_err(|cause| cause.to_string())?;
    let module = gpu.compile("gpu_ring.cu", KERNEL)?;
    let (kernel, ctx, stream) = (module.kernel("add_and_pass")?, gpu.device_context(world)?, gpu.stream()?);

    let (mine, expected) = (gpu.alloc::<i32>(LEN)?, gpu.alloc::<i32>(LEN)?);
    // Steps alternate between two inboxes, so that one is never written while it is being read.
    let inboxes = [gpu.alloc::<i32>(LEN)?, gpu.alloc::<i32>(LEN)?];
    let circle = stream.capture(|| {
        stream.barrier(world);
        for step in 0..n {
            let received = if step == 0 { std::ptr::null_mut() } else { inboxes[(step - 1) % 2].as_ptr() };
            let (shape, out) = (Shape::linear(8, 256), inboxes[step % 2].as_ptr());
            // SAFETY: these are the kernel's parameters, each array has `LEN` elements, and the module outlives the
            // replays.
            unsafe { stream.launch(kernel, shape, &[&ctx, &out, &received, &mine.as_ptr(), &LEN]) }.unwrap();
            stream.barrier(world);
        }
    })?;

    for round in 1..=3 {
        let value = |pe: usize, index: usize| (round * (pe + 1) + index % 1000) as i32;
        mine.copy_from_slice(&Vec::from_iter((0..LEN).map(|index| value(me, index))));
        stream.replay(&circle);
        stream.reduce(world, Sum, &expected, &mine);
        stream.synchronize()?;
        let sums = inboxes[(n - 1) % 2].to_vec();
        if sums != expected.to_vec() || sums[LEN - 1] != (0..n).map(|pe| value(pe, LEN - 1)).sum() {
            return Err(format!("the sums of PE {me} are wrong in round {round}").into());
        }
    }
    shmem.barrier_all();
    if me == 0 {
        println!("gpu_ring: the sums of {n} PEs are right, on {}", gpu.device().name()?);
    }
    Ok(())
}
