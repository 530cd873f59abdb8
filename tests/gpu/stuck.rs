//! Jobs with GPUs that cannot finish, and slow ones that must not be taken for those.

use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use oxshmem::gpu::Shape;
use oxshmem::{Cmp, SignalOp, Sum};
use oxshmem_sys::process_table::{Process, ProcessTable};

use crate::machine::{Machine, Pe, await_recovery, is_a_pe, is_real};

const SOURCE: &str = r#"
#define OXSHMEM_DEVICE_CHECK
#include <shmem_device.h>
extern "C" __global__ void signal_late(shmemx_device_ctx_t ctx, unsigned long *word, int pe, unsigned long nanoseconds) {
    for (const auto start = oxshmem::nanoseconds(); oxshmem::nanoseconds() - start < nanoseconds;) oxshmem::nap(1000);
    shmem_signal_add(ctx, word, 1, pe);
}
"#;

fn on_one_node_and_two() -> [Machine; 2] {
    [Machine::concurrent(2), Machine::concurrent(2).on_nodes(2)]
}

/// PE 0's kernel adds to a word of `target` after `delay`, while PE 1 waits for its own word and PE 0 for PE 1.
fn wait_for_a_kernel(pe: &Pe, target: i32, delay: Duration) {
    wait_for_a_kernel_and(pe, target, delay, || pe.shmem.barrier_all());
}

/// The same, where `meet` is the wait for the other PE.
fn wait_for_a_kernel_and(pe: &Pe, target: i32, delay: Duration, meet: impl FnOnce()) {
    let (module, word) = (pe.gpu.compile("stuck.cu", SOURCE).unwrap(), pe.zeros::<u64>(1));
    let (kernel, ctx) = (module.kernel("signal_late").unwrap(), pe.gpu.device_context(pe.shmem.world()).unwrap());
    if pe.me == 0 {
        let arguments: [&dyn oxshmem::gpu::Argument; 4] = [&ctx, &word.as_ptr(), &target, &(delay.as_nanos() as u64)];
        // SAFETY: the arguments match, and the module outlives the wait.
        unsafe { pe.stream.launch(kernel, Shape::linear(1, 1), &arguments) }.unwrap();
    } else {
        pe.gpu.wait_until(&word, Cmp::Ne, 0);
    }
    meet();
    pe.settle();
}

#[test]
fn check_mode_finds_a_deadlock_once_the_gpus_have_no_work() {
    for machine in on_one_node_and_two() {
        let output = machine.job().env("OXSHMEM_CHECK", "1").output(|| {
            Pe::run(|pe| {
                pe.stream.signal(&pe.zeros(1), SignalOp::Add(1), pe.next);
                wait_for_a_kernel(pe, 0, Duration::ZERO);
            })
        });
        let verdict = "oxshmem: deadlock: PEs 0-1 wait for each other";
        assert!(output.status == 1 && output.stderr.contains(verdict), "{}: {}", output.status, output.stderr);
    }
}

#[test]
fn a_slow_kernel_is_not_taken_for_a_deadlock() {
    let job = Machine::concurrent(2).job().env("OXSHMEM_CHECK", "1");
    job.run(|| Pe::run(|pe| wait_for_a_kernel(pe, 1, Duration::from_secs(2))));
}

#[test]
fn a_capture_survives_a_long_wait_for_a_pe_that_awaits_a_kernel() {
    Machine::concurrent(2).run(|pe| {
        let meet = || drop(pe.stream.capture(|| pe.shmem.barrier_all()).unwrap());
        wait_for_a_kernel_and(pe, 1, Duration::from_secs(2), meet);
    });
}

#[test]
fn a_thread_that_waits_while_another_starts_a_simulated_gpu_is_not_deadlocked() {
    Machine::simulated("cuda-slow", 2).job().run(|| {
        let shmem = oxshmem::init().unwrap();
        let started = shmem.alloc::<u64>(1).unwrap();
        std::thread::scope(|threads| {
            threads.spawn(|| shmem.wait_until(&started[0], Cmp::Eq, 1));
            shmem.gpu().unwrap();
            shmem.p(&started[0], 1, shmem.my_pe());
        });
    });
}

#[test]
fn a_deadlock_of_collectives_on_the_host_is_found_without_check_mode() {
    let output = Machine::pair().job().output(|| {
        Pe::run(|pe| {
            let teams = [(); 2].map(|()| pe.shmem.world().split_strided(0, 1, 2).unwrap().unwrap());
            teams[pe.me].sync();
        })
    });
    assert!(output.status == 1 && output.stderr.contains("deadlock: PEs 0-1 wait"), "{}", output.stderr);
}

#[test]
fn a_failed_check_in_a_kernel_ends_the_wait_of_its_host() {
    let output = Machine::concurrent(2).job().output(|| Pe::run(|pe| wait_for_a_kernel(pe, 9, Duration::ZERO)));
    let cause = "a kernel failed in shmem_signal_add: PE 9 is out of range";
    assert!(output.status != 0 && output.stderr.contains(cause), "{}: {}", output.status, output.stderr);
}

/// With memory operations, in kernels, and through the rings.
#[test]
fn different_collectives_on_streams_end_the_job_and_both_are_named() {
    let [one_node, two_nodes] = on_one_node_and_two();
    for (machine, mistake) in
        [(Machine::pair(), "a broadcast of 8 bytes"), (one_node, "shmem_finalize"), (two_nodes, "a barrier")]
    {
        let output = machine.job().output(|| {
            Pe::run(|pe| {
                let (world, array) = (pe.shmem.world(), pe.zeros::<u64>(1));
                // More than the journal holds.
                (0..70).for_each(|_| pe.stream.barrier(world));
                match (pe.me, mistake) {
                    (0, _) => (0..2).for_each(|_| pe.stream.reduce(world, Sum, &array, &array)),
                    (_, "a barrier") => pe.stream.barrier(world),
                    (_, "shmem_finalize") => std::process::exit(0),
                    _ => pe.stream.broadcast(world, &array, &array, 0),
                }
                pe.stream.synchronize().unwrap();
                std::thread::sleep(Duration::MAX);
            })
        });
        let words =
            ["a collective on a stream: PE", "PE 0 called a sum reduction of 1 ", &format!("PE 1 called {mistake}")];
        assert!(output.status == 1 && words.iter().all(|word| output.stderr.contains(word)), "{}", output.stderr);
        await_recovery(0);
    }
}

#[test]
fn a_pe_that_finalizes_is_named_by_one_that_has_queued_far_more_collectives() {
    let output = Machine::pair().job().output(|| {
        Pe::run(|pe| {
            (0..[200, 3][pe.me]).for_each(|_| pe.stream.barrier(pe.shmem.world()));
            pe.stream.synchronize().unwrap();
            std::process::exit(0);
        })
    });
    // A look that comes while PE 0 is still queueing finds the two calls themselves.
    let verdicts = ["PE 1 finalized or destroyed the team after 3 of", "PE 1 called shmem_finalize"];
    assert!(output.status == 1 && verdicts.iter().any(|it| output.stderr.contains(it)), "{}", output.stderr);
    await_recovery(0);
}

#[test]
fn a_graph_on_one_pe_matches_plain_calls_on_another() {
    Machine::pair().run(|pe| {
        let (world, array) = (pe.shmem.world(), pe.array(&[1u64]));
        let add = || pe.stream.reduce(world, Sum, &array, &array);
        let graph = (pe.me == 0).then(|| pe.stream.capture(add).unwrap());
        (0..3).for_each(|_| graph.as_ref().map_or_else(add, |graph| pe.stream.replay(graph)));
        pe.stream.barrier(world);
        pe.settle();
        // Long enough for the journals to be compared.
        std::thread::sleep(Duration::from_millis(600));
        assert_eq!(array.to_vec(), [8]);
    });
}

/// Starts the library and the GPU, keeps both busy, and ends them.
fn one_life() {
    Pe::run(|pe| {
        let (world, data, signal) = (pe.shmem.world(), pe.zeros::<u32>(100_000), pe.zeros::<u64>(1));
        for round in 1..=3 {
            pe.stream.put_signal(&data.slice(..40_000), &data.slice(60_000..), &signal, SignalOp::Add(1), pe.next);
            pe.stream.wait_until(&signal, Cmp::Ge, round);
            pe.stream.reduce(world, Sum, &data.slice(..1000), &data.slice(..1000));
            pe.gpu.atomic_fetch(&signal, pe.next);
        }
    });
}

/// A simulated GPU's memory is files that only the job's processes hold. On a real one, the free memory shows more.
#[test]
fn a_pe_that_is_killed_at_any_moment_leaves_no_process_or_gpu_memory() {
    const MARK: &str = "OXSHMEM_TEST_JOB";
    let jobs = if std::env::var_os("OXSHMEM_TEST_SOAK").is_some() { 200 } else { 8 };
    let (mark, machines) = (std::process::id().to_string(), on_one_node_and_two());
    // This also compiles the kernels, which a killed PE would leave a compiler doing.
    machines.iter().for_each(|machine| machine.job().run(one_life));
    let free = await_recovery(0);
    for number in 0..jobs {
        let victim = number / 2 % 2;
        let output = machines[number % 2].job().env(MARK, &mark).output(|| {
            let shmem = oxshmem::init().unwrap();
            if shmem.my_pe() == victim {
                // Multiples of the golden ratio spread evenly over the first life or two.
                let lives = Duration::from_millis(if is_real() { 3000 } else { 100 });
                let moment = lives.mul_f64((number as f64 * 0.618_034).fract());
                std::thread::spawn(move || (std::thread::sleep(moment), kill(Pid::this(), Signal::SIGKILL)));
            }
            shmem.finalize();
            loop {
                one_life();
            }
        });
        let verdict = format!("PE {victim} was killed by SIGKILL");
        assert!(output.status == 137 && output.stderr.contains(&verdict), "job {number}: {}", output.stderr);
        let is_marked = |process: &Process| process.environment().get(MARK) == Some(&mark);
        assert!(is_a_pe() || !ProcessTable::read().unwrap().all().any(is_marked), "job {number} has left a process");
        // Less than a step of one heap.
        await_recovery(free - (16 << 20));
    }
}
