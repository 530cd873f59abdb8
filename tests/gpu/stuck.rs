//! Jobs with GPUs that cannot finish, and slow ones that must not be taken for those.

use std::time::Duration;

use oxshmem::gpu::Shape;
use oxshmem::{Cmp, SignalOp};

use crate::machine::{Machine, Pe};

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
    let (module, word) = (pe.gpu.compile("stuck.cu", SOURCE).unwrap(), pe.zeros::<u64>(1));
    let (kernel, ctx) = (module.kernel("signal_late").unwrap(), pe.gpu.device_context(pe.shmem.world()).unwrap());
    if pe.me == 0 {
        let arguments: [&dyn oxshmem::gpu::Argument; 4] = [&ctx, &word.as_ptr(), &target, &(delay.as_nanos() as u64)];
        // SAFETY: the arguments match, and the module outlives the wait.
        unsafe { pe.stream.launch(kernel, Shape::linear(1, 1), &arguments) }.unwrap();
    } else {
        pe.gpu.wait_until(&word, Cmp::Ne, 0);
    }
    pe.shmem.barrier_all();
    pe.settle();
}

#[test]
fn a_deadlock_is_found_once_the_gpus_have_no_work() {
    for machine in on_one_node_and_two() {
        let output = machine.job().output(|| {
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
    Machine::concurrent(2).run(|pe| wait_for_a_kernel(pe, 1, Duration::from_secs(2)));
}

#[test]
fn a_failed_check_in_a_kernel_ends_the_wait_of_its_host() {
    let output = Machine::concurrent(2).job().output(|| Pe::run(|pe| wait_for_a_kernel(pe, 9, Duration::ZERO)));
    let cause = "a kernel failed in shmem_signal_add: PE 9 is out of range";
    assert!(output.status != 0 && output.stderr.contains(cause), "{}: {}", output.status, output.stderr);
}
