//! The GPU heap.

use oxshmem::raw::Request;
use oxshmem::raw::gpu::Buffer;
use oxshmem::{Error, Max};

use crate::machine::{Pe, assert_same, is_real, pattern};

const MIB: usize = 1 << 20;

pub fn the_heap_grows_without_moving(pe: &Pe) {
    let (used, mark, copy) = (pe.gpu.heap_usage().used, pe.array(&[pe.me]), pe.zeros::<usize>(1));
    let graph = pe.stream.capture(|| pe.stream.get(&copy, &mark, pe.next)).unwrap();
    let request = |size| Request { size, align: 1, zeroed: false, exact: true };
    let small = pe.raw.gpu_allocate(request(3)).unwrap();
    let blocker = pe.raw.gpu_allocate(request(1)).unwrap();
    assert!([small, blocker].iter().all(|block| block.addr().is_multiple_of(256)));

    // SAFETY: the blocks have at least 3 bytes, and Rust has no references into them.
    unsafe {
        pe.raw.context().p(small.add(2), 7 + pe.me as u8, pe.me).unwrap();
        let large = pe.raw.gpu_reallocate(small, request(150 * MIB)).unwrap();
        assert_eq!(pe.raw.context().g(large.add(2), pe.next).unwrap(), 7 + pe.next as u8);
        pe.raw.context().p(large.add(150 * MIB - 1), pe.me as u8, pe.next).unwrap();
        pe.shmem.barrier_all();
        assert_eq!(pe.raw.context().g(large.add(150 * MIB - 1), pe.me).unwrap(), pe.previous as u8);
        [large, blocker].into_iter().try_for_each(|block| pe.raw.gpu_free(block)).unwrap();
    }
    pe.stream.replay(&graph);
    pe.settle();
    assert_eq!(copy.to_vec(), [pe.next]);
    [mark, copy].into_iter().for_each(|array| array.free());
    assert_eq!(pe.gpu.heap_usage().used, used);

    let reused = pe.array(&pattern(0, 1000));
    reused.free();
    assert_same(&pe.zeros(1000).to_vec(), &[0u8; 1000], "memory that was used before");
}

/// The simulated GPU has only 1 GiB, so there the offsets are smaller, and still lie in different chunks.
pub fn offsets_past_4_gib_are_not_truncated(pe: &Pe) {
    let half = if is_real() && pe.gpu.heap_usage().capacity / pe.n > 9 << 30 { (4 << 30) + 8 } else { 20 * MIB };
    let array = pe.zeros::<u8>(2 * half);
    array.slice(half - 100..half).copy_from_slice(&pattern(pe.me, 100));
    pe.stream.put(&array.slice(half..), &array.slice(..half), pe.next);
    pe.settle();
    assert_same(&array.slice(2 * half - 100..).to_vec(), &pattern(pe.previous, 100), "the end of a long put");
    array.free();
}

pub fn exhaustion_is_an_error_on_every_pe_and_the_job_goes_on(pe: &Pe) {
    let (context, capacity) = (pe.raw.gpu().unwrap().context(), pe.gpu.heap_usage().capacity);
    let free = || pe.shmem.world().reduce_value(Max, context.free_memory().unwrap());
    // Real PEs that share a GPU leave each other short. Simulated ones each have their own, so the last wastes some.
    let alone = !is_real() || pe.raw.gpu().unwrap().sharing().pes_on_gpu == 1;
    let waste = (alone && pe.me == pe.n - 1).then(|| Buffer::new(context, capacity / 2).unwrap());
    let before = free();
    for size in [capacity / 10 * 6, capacity + 1, usize::MAX] {
        assert!(matches!(pe.gpu.alloc::<u8>(size), Err(Error::OutOfMemory { .. })), "{size}");
    }
    assert!(free() + 16 * MIB > before, "the PEs that got their memory have kept it");
    drop(waste);

    let array = pe.zeros::<u8>(200 * MIB);
    pe.gpu.put(&array.at(200 * MIB - 1), &[pe.me as u8], pe.next);
    pe.shmem.barrier_all();
    assert_eq!(array.at(200 * MIB - 1).to_vec(), [pe.previous as u8]);
    array.free();
}
