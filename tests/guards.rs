//! Guards the speed of small messages from Rust, with no timing: how many instructions they take, and that they neither
//! allocate nor make a system call.

#![cfg(target_arch = "x86_64")]

#[path = "common/meter.rs"]
mod meter;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::hint::black_box;

use oxshmem::testing::{Job, launch};
use oxshmem::{Cmp, Context, Or, Shmem, SignalOp, Sum, Sym};

type Probe = fn(&Context, &Sym<u64>, &mut u64, usize);

/// Each operation, and the most instructions that it may take: a fifth more than Rust 1.95 needs.
const LIMITS: [(&str, Probe, usize); 7] = [
    ("p", |ctx, word, value, pe| ctx.p(word, *value, pe), 29),
    ("g", |ctx, word, value, pe| *value = ctx.g(word, pe), 28),
    ("put", |ctx, word, value, pe| ctx.put(std::slice::from_ref(word), std::slice::from_ref(value), pe), 35),
    ("get", |ctx, word, value, pe| ctx.get(std::slice::from_mut(value), std::slice::from_ref(word), pe), 34),
    ("atomic_add", |ctx, word, value, pe| ctx.atomic_add(word, *value, pe), 31),
    ("atomic_fetch_add", |ctx, word, value, pe| *value = ctx.atomic_fetch_add(word, *value, pe), 35),
    ("quiet", |ctx, _, _, _| ctx.quiet(), 6),
];

#[test]
#[cfg_attr(debug_assertions, ignore = "needs optimization; `make test` runs it next")]
fn inlined_operations_take_few_instructions() {
    // Check mode does more for each call, and so shows that each limit can be passed.
    for check in ["0", "1"] {
        Job::new(2).env("OXSHMEM_CHECK", check).run(|| {
            let shmem = oxshmem::init().unwrap();
            let (words, pe) = (shmem.alloc::<u64>(1).unwrap(), 1 - shmem.my_pe());
            for (name, probe, limit) in LIMITS {
                let count = meter::instructions(probe, |_, _, _, _| (), |probe| probe(&shmem, &words[0], &mut 1, pe));
                assert_eq!(count > limit, check == "1", "{name} takes {count} instructions, and its limit is {limit}");
            }
        });
    }
}

fn is_costly(shmem: &Shmem, call: &mut dyn FnMut()) -> bool {
    let me = shmem.my_pe();
    meter::is_costly(me, |value| shmem.world().reduce_value(Or, u8::from(value && me == 0)) != 0, call)
}

#[test]
#[cfg_attr(debug_assertions, ignore = "slow without optimization; `make test` runs it next")]
fn small_messages_on_a_node_neither_allocate_nor_make_a_system_call() {
    launch(2, || {
        let shmem = oxshmem::init().unwrap();
        let (world, pe, lock) = (shmem.world(), 1 - shmem.my_pe(), shmem.new_lock().unwrap());
        let [dest, source, flag] = [8, 8, 1].map(|len| shmem.alloc::<u64>(len).unwrap());
        let calls: [(&str, &mut dyn FnMut()); _] = [
            ("puts", &mut || (shmem.p(&dest[0], 1, pe), shmem.put(&dest, &[1; 8], pe), shmem.fence()).0),
            ("gets", &mut || (shmem.g(&dest[0], pe), shmem.get(&mut [0; 8], &source, pe)).1),
            ("a scope", &mut || shmem.scope(|scope| scope.put(&dest, &[1; 8], pe))),
            ("atomics", &mut || shmem.atomic_add(&flag[0], shmem.atomic_compare_swap(&dest[0], 1, 2, pe), pe)),
            ("a signal", &mut || shmem.put_signal(&dest, &[1; 8], &flag[0], SignalOp::Add(1), pe)),
            ("a wait", &mut || _ = shmem.wait_until(&flag[0], Cmp::Ne, 0)),
            ("a free lock", &mut || _ = (pe == 1).then(|| lock.with(|| ()))),
            ("barrier", &mut || shmem.barrier_all()),
            ("broadcast", &mut || world.broadcast(&dest, &source, 1)),
            ("reduce", &mut || world.reduce(Sum, &dest, &source)),
            ("reduce_value", &mut || _ = world.reduce_value(Sum, 1.0)),
            ("fcollect", &mut || world.fcollect(&dest, &source[..4])),
            ("alltoall", &mut || world.alltoall(&dest, &source)),
        ];
        for (name, call) in calls {
            assert!(!is_costly(&shmem, call), "{name} allocated or made a system call");
        }
    });
}

#[test]
fn the_meter_sees_an_occasional_allocation_or_system_call() {
    launch(2, || {
        let shmem = oxshmem::init().unwrap();
        let costly: [fn(); _] = [|| drop(black_box(Box::new(1))), || _ = std::os::unix::process::parent_id()];
        for costly in costly {
            let mut calls = 0;
            assert!(is_costly(&shmem, &mut || {
                calls += 1;
                (calls % 8 == 0).then(costly);
            }));
        }
    });
}

/// Batches depend on the clock, which single-stepping would upset, so this counts allocations at full speed.
struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

// SAFETY: it is the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller's.
        unsafe { System.dealloc(memory, layout) }
    }
}

fn allocates(call: &mut dyn FnMut()) -> bool {
    let before = ALLOCATIONS.get();
    call();
    ALLOCATIONS.get() > before
}

#[test]
fn batched_puts_and_atomics_over_tcp_do_not_allocate() {
    Job::new(2).nodes(2).env("OXSHMEM_NET", "tcp").run(|| {
        let shmem = oxshmem::init().unwrap();
        let (words, pe) = (shmem.alloc::<u64>(2).unwrap(), 1 - shmem.my_pe());
        let mut round = || {
            for value in 0..10_000 {
                shmem.p(&words[0], value, pe);
                shmem.atomic_add(&words[1], 1, pe);
            }
        };
        assert!(allocates(&mut || drop(black_box(Box::new(1)))));
        // Buffers grow to their working size, at moments that depend on the peer's pace.
        assert!(!(0..30).all(|_| allocates(&mut round)), "every round allocated");
    });
}
