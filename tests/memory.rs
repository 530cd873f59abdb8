//! The symmetric heap.

mod common;

use common::{on_every_route, ring, routes};
use oxshmem::Error;

/// This process's resident shared memory.
fn resident_kib() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    status.split_once("RssShmem:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
fn the_heap_grows_and_nothing_moves() {
    for job in routes(2) {
        job.env("SHMEM_SYMMETRIC_SIZE", "1M").run(|| {
            let shmem = oxshmem::init().unwrap();
            let (me, other, _) = ring(&shmem);
            let arrays = [1, 10 << 20, 10 << 20, 300 << 20].map(|len| {
                let array = shmem.alloc::<u8>(len).unwrap();
                shmem.p(&array[len - 1], 1 + me as u8, other);
                array
            });
            shmem.barrier_all();
            assert_eq!(arrays.each_ref().map(|array| array.last().unwrap().get()), [1 + other as u8; 4]);
            assert_eq!(shmem.heap_usage().used >> 10, 320 << 10);
        });
    }
}

#[test]
fn what_cannot_be_had_is_refused_everywhere_and_the_job_goes_on() {
    on_every_route(&[3], |shmem| {
        // The last would fit the reservation, but the three PEs could not all touch it.
        for len in [usize::MAX, 1 << 50, shmem.heap_usage().capacity / 4 * 3] {
            assert!(matches!(shmem.alloc::<u8>(len), Err(Error::OutOfMemory { .. })), "{len}");
        }
        assert!(matches!(shmem.alloc::<u64>(1 << 62), Err(Error::OutOfMemory { .. })));
        assert!(matches!(shmem.alloc::<u8>(8 + shmem.my_pe()), Err(Error::UnequalSizes { least: 8, most: 10 })));
        let mut array = shmem.alloc::<u8>(2).unwrap();
        let used = shmem.heap_usage().used;
        array[1].set(5);
        assert!(array.resize(1 << 50).is_err());
        assert_eq!((array.to_vec(), shmem.heap_usage().used), (vec![0, 5], used));
    });
}

#[test]
fn reused_memory_is_zeroed_and_a_large_block_goes_back_to_the_system() {
    on_every_route(&[2], |shmem| {
        for len in [100, 1 << 20, 70 << 20, 1 << 20] {
            let mut array = shmem.alloc::<u8>(len).unwrap();
            assert!(array.to_vec() == vec![0; len], "{len}");
            shmem.compute(&mut array, |bytes| bytes.copy_from_slice(&vec![7; len]));
            assert!(resident_kib() >= len >> 10);
            array.free();
            assert!(resident_kib() < 10 << 10);
        }
    });
}

#[test]
fn a_reused_block_is_zero_on_every_pe_at_once_whatever_its_alignment() {
    on_every_route(&[2], |shmem| {
        let (_first, other) = (shmem.alloc::<u8>(1).unwrap(), ring(shmem).1);
        for align in [1, 4096, 64, 128].repeat(20) {
            let used = shmem.alloc::<u8>(10_000).unwrap();
            used.copy_from_slice(&[7; 10_000]);
            used.free();
            let (array, mut theirs) = (shmem.alloc_aligned::<u8>(300, align).unwrap(), [9; 300]);
            shmem.get(&mut theirs, &array, other);
            assert_eq!(theirs, [0; 300], "{align}");
            array.free();
        }
    });
}

#[test]
fn large_blocks_get_their_pages_at_once_within_the_limit() {
    for (limit, eager) in [("", [true, true]), ("On", [true, true]), ("12 MiB", [true, false]), ("off", [false, false])]
    {
        oxshmem::testing::Job::new(2).env("OXSHMEM_HUGE_PAGES", limit).run(|| {
            let shmem = oxshmem::init().unwrap();
            let neighbour = shmem.alloc::<u8>(100).unwrap();
            neighbour[99].set(7);
            let arrays = [8 << 20; 2].map(|len| shmem.alloc::<u8>(len).unwrap());
            // Linux may have no huge page to give, but the first page of each is made in any case.
            let exists = |array: &oxshmem::Array<u8>| {
                let (page, mut state) = (array.as_ptr().addr().next_multiple_of(2 << 20) + (2 << 20), 0);
                // SAFETY: asks about one page, which is in the array.
                assert_eq!(unsafe { libc::mincore(page as *mut _, 1, &mut state) }, 0);
                state & 1 == 1
            };
            assert_eq!((arrays.each_ref().map(exists), neighbour[99].get()), (eager, 7), "{limit:?}");
        });
    }
}

#[test]
fn resizing_keeps_the_elements_and_zeroes_new_ones() {
    on_every_route(&[2], |shmem| {
        let (me, other, _) = ring(shmem);
        let mut array = shmem.alloc::<usize>(100).unwrap();
        shmem.put(&array, &[me + 1; 100], other);
        for (len, kept) in [(5000, 100), (3, 3), (7, 3), (0, 0), (20, 0)] {
            array.resize(len).unwrap();
            let mut theirs = vec![9; len];
            shmem.get(&mut theirs, &array, other);
            assert_eq!(theirs, [vec![me + 1; kept], vec![0; len - kept]].concat());
        }
        array.free();
        assert_eq!(shmem.heap_usage().used, 0);
    });
}

#[test]
fn alignment_holds_on_every_pe() {
    on_every_route(&[2], |shmem| {
        for align in [1, 128, 4096, 1 << 21, 1 << 27] {
            let mut array = shmem.alloc_aligned::<u8>(3, align).unwrap();
            assert!(array.as_ptr().addr().is_multiple_of(align));
            array.resize(300).unwrap();
            assert!(array.as_ptr().addr().is_multiple_of(align));
        }
        assert!(shmem.alloc_aligned::<u8>(3, 48).is_err() && shmem.alloc_aligned::<u8>(3, 1 << 31).is_err());
    });
}

#[test]
fn a_limit_on_addresses_gives_a_smaller_heap() {
    for job in routes(3) {
        job.run(|| {
            let limit = libc::rlimit { rlim_cur: 1 << 30, rlim_max: 1 << 30 };
            // SAFETY: reads `limit`.
            assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &limit) }, 0);
            let shmem = oxshmem::init().unwrap();
            assert!(shmem.alloc::<u8>(1 << 30).is_err());
            let array = shmem.alloc::<u8>(40 << 20).unwrap();
            assert_eq!(shmem.g(array.last().unwrap(), ring(&shmem).1), 0);
        });
    }
}
