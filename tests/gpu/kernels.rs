//! A program's own kernels.

use oxshmem::Error;
use oxshmem::gpu::Shape;

use crate::machine::Pe;

pub const SOURCE: &str = r#"
#include <shmem_device.h>
extern "C" __global__ void send(shmemx_device_ctx_t ctx, long *inbox, int pe) {
    if (threadIdx.x == 0) shmem_long_p(ctx, inbox + blockIdx.x, 10 * shmem_my_pe(ctx) + blockIdx.x, pe);
}
extern "C" __global__ void add_up(shmemx_device_team_t team, long *inbox) {
    shmemx_long_sum_reduce_block(team, inbox, inbox, 2);
}
"#;

pub fn a_programs_kernel_reaches_its_peers(pe: &Pe) {
    let (module, world) = (pe.gpu.compile("test.cu", SOURCE).unwrap(), pe.shmem.world());
    let (inbox, ctx) = (pe.zeros::<i64>(2), pe.gpu.device_context(world).unwrap());
    let (send, next) = (module.kernel("send").unwrap(), pe.next as i32);
    // SAFETY: the arguments match, and the module outlives the wait.
    unsafe { pe.stream.launch(send, Shape::linear(2, 32), &[&ctx, &inbox.as_ptr(), &next]) }.unwrap();
    pe.settle();
    assert_eq!(inbox.to_vec(), [0, 1].map(|block| 10 * pe.previous as i64 + block));

    // The simulated driver has no time slices, so without MPS this would wait for ever there.
    if pe.gpu.kernels_overlap() || crate::machine::is_real() {
        let (add_up, team) = (module.kernel("add_up").unwrap(), pe.gpu.device_team(world).unwrap());
        // SAFETY: as above.
        unsafe { pe.stream.launch_collective(add_up, Shape::linear(1, 64), &[&team, &inbox.as_ptr()]) }.unwrap();
        pe.stream.barrier(world);
        pe.settle();
        assert_eq!(inbox.to_vec(), [0, 1].map(|block| (5 * pe.n * (pe.n - 1) + block * pe.n) as i64));
    }

    assert!(module.kernel("absent").err().unwrap().to_string().contains("extern \"C\""));
    let mistake = pe.gpu.compile("wrong.cu", "int x = undeclared;").err().unwrap().to_string();
    assert!(mistake.starts_with("wrong.cu does not compile") && mistake.contains("undeclared"), "{mistake}");
}

pub fn more_blocks_than_can_be_resident_are_refused(pe: &Pe) {
    let module = pe.gpu.compile("test.cu", SOURCE).unwrap();
    let (send, ctx) = (module.kernel("send").unwrap(), pe.gpu.device_context(pe.shmem.world()).unwrap());
    let most = pe.gpu.resident_blocks(send, Shape::linear(1, 256)).unwrap();
    let inbox = pe.zeros::<i64>(pe.shmem.world().reduce_value(oxshmem::Max, most));
    // SAFETY: the arguments match, and the module outlives the wait.
    let launch = |blocks: usize| unsafe {
        pe.stream.launch_collective(send, Shape::linear(blocks as u32, 256), &[&ctx, &inbox.as_ptr(), &(pe.me as i32)])
    };
    assert!(matches!(launch(most + 1), Err(Error::TooManyBlocks { blocks, .. }) if blocks == most + 1));
    launch(most).unwrap();
    pe.settle();
    assert_eq!(inbox.to_vec()[most - 1], (10 * pe.me + most - 1) as i64);
}
