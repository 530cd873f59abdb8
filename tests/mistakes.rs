//! A mistake ends the job, and the message says what it was.

mod common;

use common::fails_on_every_route as fails;
use oxshmem::raw::{self, Atomic, AtomicOp, Completion, Runtime};
use oxshmem::{Max, Stride, Sum};

#[test]
fn a_pe_out_of_range() {
    fails(2, &["PE 1: p: PE 2 is out of range: the job has PEs 0 to 1", "mistakes.rs"], |shmem| {
        shmem.p(&shmem.alloc(1).unwrap()[0], 1, shmem.my_pe() + 1);
    });
    fails(2, &["atomic_add: PE 1 is out of range: the context's team has PEs 0 to 0"], |shmem| {
        let (word, (row, _)) = (shmem.alloc(1).unwrap(), shmem.world().split_2d(1).unwrap());
        row.context().atomic_add(&word[0], 1, 1);
    });
    fails(2, &["broadcast: root PE 2 is out of range"], |shmem| {
        let word = shmem.alloc::<u8>(1).unwrap();
        shmem.world().broadcast(&word, &word, 2);
    });
}

#[test]
fn slices_that_do_not_fit() {
    fails(1, &["put: source has 3 elements, but 2 are needed"], |shmem| {
        shmem.put(&shmem.alloc(2).unwrap(), &[1; 3], 0)
    });
    fails(1, &["dest has 4 elements, but the stride reaches 5"], |shmem| {
        shmem.put_strided(&shmem.alloc(4).unwrap(), &[1; 3], Stride::new(2, 1, 3), 0);
    });
    fails(2, &["collect: the PEs sent 4 bytes, but dest has only 3"], |shmem| {
        let bytes = shmem.alloc::<u8>(5).unwrap();
        shmem.world().collect(&bytes[..3], &bytes[3..]);
    });
    fails(2, &["reduce: dest", "overlaps source"], |shmem| {
        let bytes = shmem.alloc::<u8>(5).unwrap();
        shmem.world().reduce(Sum, &bytes[..4], &bytes[1..]);
    });
}

#[test]
fn different_collectives_name_both_sides() {
    fails(2, &["a barrier or sync", "shmem_finalize (or returned from main)"], |shmem| {
        if shmem.my_pe() == 0 {
            shmem.barrier_all();
        }
    });
    fails(3, &["a sum reduction of 1 signed elements of 4 bytes", "a max reduction of 1 signed"], |shmem| {
        let _ =
            if shmem.my_pe() == 2 { shmem.world().reduce_value(Max, 1) } else { shmem.world().reduce_value(Sum, 1) };
    });
    fails(2, &["a sum reduction of 1 float", "a sum reduction of 2000 float"], |shmem| {
        let array = shmem.alloc::<f32>(2000).unwrap();
        let part = &array[..[1, 2000][shmem.my_pe()]];
        shmem.world().reduce(Sum, part, part);
    });
    // As many bytes at the same stride, but PE 0's blocks lie beyond the end of PE 1's source.
    fails(2, &["an alltoall of 4 bytes", "the same with other arguments"], |shmem| {
        let [dest, source] = [(); 2].map(|()| shmem.alloc::<u8>(64).unwrap());
        let (block, count, len) = [(1, 4, 64), (4, 1, 12)][shmem.my_pe()];
        shmem.world().alltoall_strided(&dest, &source[..len], Stride { dest: 8, source: 8, block, count });
    });
}

#[test]
fn two_roots_are_noticed_although_neither_waits() {
    fails(2, &["a broadcast of 8 bytes from root 0", "a broadcast of 8 bytes from root 1"], |shmem| {
        let word = shmem.alloc::<u64>(1).unwrap();
        shmem.world().broadcast(&word, &word, shmem.my_pe());
    });
    fails(2, &["a broadcast of 8 bytes from root 0", "a broadcast of 8 bytes from root 1"], |shmem| {
        let (word, (team, _)) = (shmem.alloc::<u64>(1).unwrap(), shmem.world().split_2d(2).unwrap());
        team.broadcast(&word, &word, shmem.my_pe());
        team.destroy();
    });
}

#[test]
fn different_arrays_where_all_must_name_the_same() {
    fails(2, &["Shmem::compute", "the same with other arguments"], |shmem| {
        let mut arrays = [(); 2].map(|()| shmem.alloc::<u8>(1).unwrap());
        shmem.compute(&mut arrays[shmem.my_pe()], |_| println!("must not run"));
    });
    fails(2, &["called shmem_free of the block at heap offset 0", "but at that point"], |shmem| {
        let mut arrays = Vec::from([(); 2].map(|()| shmem.alloc::<u8>(1).unwrap()));
        arrays.remove(shmem.my_pe()).free();
    });
}

#[test]
fn bad_addresses_are_described() {
    oxshmem::testing::launch(2, || {
        let runtime = Runtime::init().unwrap();
        let heap = runtime.allocate(raw::Request { size: 64, align: 1, zeroed: false, exact: true }).unwrap();
        let (ctx, mut private) = (runtime.context(), vec![0u8; 8]);
        // SAFETY: each call is refused, or moves nothing.
        unsafe {
            let put = |dest, len| ctx.put(dest, heap, len, 1, Completion::Blocking).map_err(|error| error.to_string());
            assert_eq!(put(std::ptr::null_mut(), 0), Ok(()));
            assert!(put(std::ptr::null_mut(), 1).unwrap_err().contains("a null pointer, not in symmetric memory"));
            assert!(put(private.as_mut_ptr(), 8).unwrap_err().contains("not in symmetric memory"));
            assert!(put(heap, 1 << 40).unwrap_err().contains("run past the end of the symmetric heap"));
            assert!(put(heap, usize::MAX).unwrap_err().contains("run past the end"));
            let misaligned = ctx.atomic(heap.add(4), Atomic::new(AtomicOp::Add, 1u64), 1).unwrap_err();
            assert!(misaligned.to_string().contains("not aligned to 8 bytes"));
            assert!(runtime.free(heap.add(8)).unwrap_err().to_string().contains("not the start of a live"));
        }
        assert!(ctx.is_accessible(heap, 1) && !ctx.is_accessible(heap, 2) && !ctx.is_accessible(private.as_ptr(), 1));
    });
}

#[test]
fn different_versions_in_one_job() {
    for job in common::routes(3).into_iter().take(3) {
        let output = job.output(|| {
            if std::env::var("OXSHMEM_LAUNCH_PE").unwrap() != "2" {
                return drop(Runtime::init().unwrap_or_else(|error| raw::fatal("shmem_init", &error)));
            }
            // Every version begins so, whatever it would send next.
            let mut bootstrap = raw::Bootstrap::from_env().unwrap();
            bootstrap.enter().unwrap();
            bootstrap.allgather(&"0.0.9".to_owned()).unwrap();
            loop {
                std::thread::park();
            }
        });
        let cause = format!("PE 2 runs oxshmem 0.0.9, but PE 0 runs {}", oxshmem::VERSION);
        assert!(output.status == 1 && output.stderr.matches(&cause).count() == 1, "{output:?}");
    }
}
