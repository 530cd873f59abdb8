//! Jobs in which some PEs' GPU memory is not mapped, so that the offload thread carries the requests.

use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use oxshmem::gpu::{DeviceContext, DeviceTeam, Shape, Slice};
use oxshmem::raw::Members;
use oxshmem::raw::gpu::Buffer;
use oxshmem::{Cmp, SignalOp};

use crate::machine::{Machine, Pe, assert_same, is_real, pattern};
use crate::{every_behaviour, transfers};

#[path = "../common/routes.rs"]
#[allow(dead_code, reason = "only the look for libfabric is used")]
mod routes;

const SOURCE: &str = r#"
#include <shmem_device.h>
// Every thread waits. Only PE 0 sends before it has heard.
extern "C" __global__ void relay(shmemx_device_ctx_t ctx, char *inbox, const char *data, size_t len, unsigned long *signal) {
    const int me = shmem_my_pe(ctx), next = (me + 1) % shmem_n_pes(ctx);
    const bool sends = blockIdx.x == 0 && threadIdx.x == 0;
    if (sends && me == 0) shmem_putmem_signal(ctx, inbox, data, len, signal, 1, SHMEM_SIGNAL_ADD, next);
    shmem_signal_wait_until(ctx, signal, SHMEM_CMP_NE, 0);
    if (sends && me != 0) shmem_putmem_signal(ctx, inbox, inbox, len, signal, 1, SHMEM_SIGNAL_ADD, next);
}
extern "C" __global__ void fetch(shmemx_device_ctx_t ctx, long *word, size_t index, int pe) {
    *word = shmem_long_g(ctx, word + index, pe);
}
// Leaves a put in the context's ring.
extern "C" __global__ void start(shmemx_device_ctx_t ctx, char *data, size_t len, int pe) {
    shmem_putmem_nbi(ctx, data, data, len, pe);
}
extern "C" __global__ void finish(shmemx_device_ctx_t ctx, char *data, size_t len, int pe) {
    shmem_putmem_nbi(ctx, data, data, len, pe);
    shmem_quiet(ctx);
}
extern "C" __global__ void listed(shmemx_device_team_t team, long *words) {
    const int next = (shmem_team_my_pe(team) + 1) % shmem_team_n_pes(team);
    const shmemx_device_team_t world = shmemx_team_world(team.ctx);
    shmem_long_p(team.ctx, words, team.ctx.world_pe, next);
    shmem_long_atomic_add(team.ctx, words + 1, team.ctx.world_pe, next);
    words[2] = team.ctx.world_pe;
    shmem_long_sum_reduce(team, words + 2, words + 2, 1);
    words[3] = shmem_team_translate_pe(team, next, world);
    for (int pe = 0; pe < shmem_team_n_pes(world); pe++) words[4 + pe] = shmem_team_translate_pe(world, pe, team);
    shmem_barrier_all(team.ctx);
}
// Stores to one word, which the target must apply one by one; then a signal.
extern "C" __global__ void count_up(shmemx_device_ctx_t ctx, unsigned long *words, int pe) {
    for (int value = 1; value <= 5000; value++) shmem_ulong_p(ctx, words, value, pe);
    shmem_ulong_put_signal(ctx, words + 1, words + 1, 1, words + 2, 1, SHMEM_SIGNAL_SET, pe);
}
extern "C" __global__ void mix_widths(shmemx_device_ctx_t ctx, unsigned long *word, int pe) {
    for (int round = 0; round < 2000; round++) {
        shmem_uint_atomic_add(ctx, (unsigned *)word + round % 2, 1, pe);
        shmem_ulong_atomic_add(ctx, word, 2, pe);
    }
    shmem_quiet(ctx);
}
// Calls like those of the mixture-of-experts example. Each block has a token of 200 words, whose expert is on some PE.
extern "C" __global__ void dispatch(shmemx_device_ctx_t ctx, int *taken, int *inbox, const int *tokens, int *slots) {
    const int pe = blockIdx.x % shmem_n_pes(ctx);
    if (threadIdx.x == 0) shmem_int_atomic_fetch_inc_nbi(ctx, slots + blockIdx.x, taken, pe), shmem_quiet(ctx);
    shmemx_block_barrier();
    shmemx_int_put_nbi_block(ctx, inbox + 200 * slots[blockIdx.x], tokens + 200 * blockIdx.x, 200, pe);
}
extern "C" __global__ void combine(shmemx_device_ctx_t ctx, const int *inbox, int *results, const int *slots) {
    const int pe = blockIdx.x % shmem_n_pes(ctx);
    shmemx_int_get_nbi_block(ctx, results + 200 * blockIdx.x, inbox + 200 * slots[blockIdx.x], 200, pe);
    shmemx_quiet_block(ctx);
}
"#;

/// Passes data round the PEs, whose kernels each have `blocks` blocks that all wait for it.
fn relay(pe: &Pe, blocks: impl Fn(usize) -> usize) {
    let (module, ctx) =
        (pe.gpu.compile("network.cu", SOURCE).unwrap(), pe.gpu.device_context(pe.shmem.world()).unwrap());
    let relay = module.kernel("relay").unwrap();
    let shape = Shape::linear(blocks(pe.gpu.resident_blocks(relay, Shape::linear(1, 1024)).unwrap()) as u32, 1024);
    for len in [8usize, 5000, (1 << 20) + 1] {
        let (inbox, data, signal) = (pe.zeros::<u8>(len), pe.array(&pattern(pe.me, len)), pe.zeros::<u64>(1));
        // SAFETY: the arguments match, and the module outlives the wait.
        unsafe {
            pe.stream.launch_collective(relay, shape, &[&ctx, &inbox.as_ptr(), &data.as_ptr(), &len, &signal.as_ptr()])
        }
        .unwrap();
        pe.settle();
        assert_same(&inbox.to_vec(), &pattern(0, len), "PE 0's data");
    }
}

#[test]
fn every_behaviour_holds_across_nodes() {
    Machine::concurrent(if is_real() { 4 } else { 3 }).on_nodes(2).run(every_behaviour);
}

#[test]
fn every_behaviour_holds_with_ipc_off() {
    let job =
        if is_real() { Machine::pair() } else { Machine::simulated("hip", 2) }.job().env("OXSHMEM_DISABLE_IPC", "1");
    let over_libfabric = [("OXSHMEM_NET", "ofi"), ("FI_PROVIDER", "tcp;ofi_rxm")];
    let settings = over_libfabric.into_iter().filter(|_| routes::has_libfabric());
    settings.fold(job, |job, (name, value)| job.env(name, value)).run(|| Pe::run(every_behaviour));
}

/// PEs that take turns on a GPU have no serving kernel, so the driver carries out every batch.
#[test]
fn transfers_and_atomics_complete_when_the_targets_kernel_cannot_start() {
    Machine::pair().on_nodes(2).run(|pe| {
        transfers::strided_host_calls_touch_only_their_blocks(pe);
        transfers::atomics_return_the_old_value_and_spare_their_neighbours(pe);
        transfers::host_atomics_are_atomic_with_those_of_kernels(pe);
        transfers::every_payload_is_there_when_the_signals_add_up(pe);

        let (module, word) = (pe.gpu.compile("network.cu", SOURCE).unwrap(), pe.zeros::<u64>(1));
        let (kernel, ctx) = (module.kernel("mix_widths").unwrap(), pe.gpu.device_context(pe.shmem.world()).unwrap());
        // SAFETY: the arguments match, and the module outlives the wait.
        unsafe { pe.stream.launch(kernel, Shape::linear(1, 1), &[&ctx, &word.as_ptr(), &(pe.next as i32)]) }.unwrap();
        pe.settle();
        assert_eq!(word.to_vec(), [1000 << 32 | 5000], "atomics of both widths on one word");
    });
}

#[test]
fn data_reaches_a_kernel_that_spins_on_it_and_fills_the_gpu() {
    Machine::concurrent(2).on_nodes(2).run(|pe| {
        relay(pe, |_| 1);
        relay(pe, |resident| resident);
    });
}

/// The host is in the copy, and so holds the driver's lock, from when the first of the stores has come.
#[test]
fn slow_batches_are_served_while_the_program_is_blocked_in_a_copy() {
    Machine::concurrent(2).on_nodes(2).run(|pe| {
        let (module, words) = (pe.gpu.compile("network.cu", SOURCE).unwrap(), pe.zeros::<u64>(3));
        let (count_up, ctx) = (module.kernel("count_up").unwrap(), pe.gpu.device_context(pe.shmem.world()).unwrap());
        if pe.me == 0 {
            // SAFETY: the arguments match, and the module outlives the wait.
            unsafe { pe.stream.launch(count_up, Shape::linear(1, 1), &[&ctx, &words.as_ptr(), &1]) }.unwrap();
        } else {
            let mut seen = [0u64; 3];
            pe.stream.wait_until(&words.at(2), Cmp::Eq, 1);
            pe.gpu.wait_until(&words.at(0), Cmp::Gt, 100);
            // SAFETY: both have that many bytes, and a copy to pageable memory is complete when it returns.
            unsafe { pe.raw_stream().copy(seen.as_mut_ptr() as usize, words.as_ptr() as usize, 24) }.unwrap();
            assert_eq!(seen, [5000, 0, 1]);
        }
        pe.settle();
    });
}

/// The target's kernel is then queued behind every layer, and far more requests wait than the rings hold.
#[test]
fn layers_of_experts_finish_on_a_simulated_gpu_that_their_waiting_blocks_fill() {
    let job = Machine::simulated("cuda-full", 3).on_nodes(2).job().env("OXSHMEM_TEST_RING_DEPTH", "16");
    job.run(|| {
        Pe::run(|pe| {
            let (world, module) = (pe.shmem.world(), pe.gpu.compile("network.cu", SOURCE).unwrap());
            let (ctx, layers, blocks) = (pe.gpu.device_context(world).unwrap(), 2, 12);
            let (taken, slots, len) = (pe.zeros::<i32>(1), pe.zeros::<i32>(blocks), 200 * blocks);
            let (inbox, mine) = (pe.zeros::<i32>(layers * len), pe.array(&pattern(pe.me, 4 * len)));
            // These are outside the heap, so their data travels in the ring.
            let buffers = [(); 2].map(|()| Buffer::new(pe.raw.gpu().unwrap().context(), 4 * len).unwrap());
            let ([tokens, results], shape) =
                (buffers.each_ref().map(Buffer::address), Shape::linear(blocks as u32, 128));
            let [dispatch, combine] = ["dispatch", "combine"].map(|name| module.kernel(name).unwrap());
            let (returned, [taken, inbox, slots]) =
                (pe.zeros::<u8>(4 * len), [&taken, &inbox, &slots].map(|it| it.as_ptr()));
            // SAFETY: the arguments and lengths match, and the module and the buffers outlive the wait.
            unsafe {
                pe.raw_stream().copy(tokens, mine.as_ptr() as usize, 4 * len).unwrap();
                for _ in 0..layers {
                    pe.stream.launch(dispatch, shape, &[&ctx, &taken, &inbox, &tokens, &slots]).unwrap();
                    pe.stream.barrier(world);
                    pe.stream.launch(combine, shape, &[&ctx, &inbox, &results, &slots]).unwrap();
                }
                pe.raw_stream().copy(returned.as_ptr() as usize, results, 4 * len).unwrap();
            }
            pe.settle();
            assert_same(&returned.to_vec(), &pattern(pe.me, 4 * len), "the tokens");
        })
    });
}

/// The blocked put is longer than all of the offload thread's buffers.
#[test]
fn a_quiet_does_not_wait_for_another_contexts_put_to_a_stopped_pe() {
    Machine::concurrent(3).on_nodes(3).run(|pe| {
        let (world, module) = (pe.shmem.world(), pe.gpu.compile("network.cu", SOURCE).unwrap());
        let teams = [(); 6].map(|()| world.split_strided(0, 1, 3).unwrap().unwrap());
        let contexts = teams.iter().chain([world]).map(|team| pe.gpu.device_team(team).unwrap().ctx);
        let (contexts, long, short) = (Vec::from_iter(contexts), 30 << 20, 3 << 20);
        let (stuck, passing) = (pe.array(&pattern(pe.me, long)), pe.array(&pattern(pe.me, short)));
        let last = world.reduce_value(oxshmem::Max, if pe.me == 2 { std::process::id() } else { 0 });
        let put = |kernel, ctx: &DeviceContext, data: &Slice<u8>, to: i32| {
            let (kernel, shape) = (module.kernel(kernel).unwrap(), Shape::linear(1, 1));
            // SAFETY: the arguments match, and the module outlives the wait.
            unsafe { pe.stream.launch(kernel, shape, &[ctx, &data.as_ptr(), &data.len(), &to]) }.unwrap();
            pe.stream.synchronize().unwrap();
        };
        // Once this has ended on PE 0, it needs nothing more of PE 2.
        pe.shmem.barrier_all();
        if pe.me == 0 {
            let signal = |signal| kill(Pid::from_raw(last as i32), signal).unwrap();
            signal(Signal::SIGSTOP);
            put("start", &contexts[0], &stuck, 2);
            for ctx in &contexts[1..] {
                put("finish", ctx, &passing.slice(..8), 1);
                put("finish", ctx, &passing, 1);
            }
            signal(Signal::SIGCONT);
            pe.stream.quiet();
            pe.stream.synchronize().unwrap();
            let mut end = [0];
            pe.gpu.get(&mut end, &stuck.at(long - 1), 2);
            assert_eq!(end[0], pattern(0, long)[long - 1], "a quiet on a stream completes every context");
        }
        pe.shmem.barrier_all();
        assert_same(&passing.to_vec(), &pattern([0, 0, 2][pe.me], short), "the puts that passed");
        assert_same(&stuck.to_vec(), &pattern([0, 1, 0][pe.me], long), "the put that was held up");
    });
}

/// `oshrun` deals ranks out in blocks, so this hands each node's PEs over as a list, as an irregular node's would be.
#[test]
fn kernels_take_a_team_that_is_a_list_of_a_nodes_pes() {
    Machine::concurrent(4).on_nodes(2).run(|pe| {
        let (module, words) = (pe.gpu.compile("network.cu", SOURCE).unwrap(), pe.zeros::<i64>(8));
        let (first, other) = (pe.me & 2, pe.me ^ 1);
        let ctx = pe.raw.gpu().unwrap().device_context(&Members::Listed([first + 1, first].into())).unwrap();
        let team = DeviceTeam { ctx, ..pe.gpu.device_team(pe.shmem.shared()).unwrap() };
        let (listed, shape) = (module.kernel("listed").unwrap(), Shape::linear(1, 1));
        // SAFETY: the arguments match, and the module outlives the wait.
        unsafe { pe.stream.launch(listed, shape, &[&team, &words.as_ptr()]) }.unwrap();
        pe.settle();
        let members = if first == 0 { [1, 0, -1, -1] } else { [-1, -1, 1, 0] };
        assert_eq!(words.to_vec(), [[other, other, pe.me + other, other].map(|pe| pe as i64), members].concat());
    });
}

#[test]
fn a_pe_that_exits_without_finalize_still_serves_its_gpu_memory() {
    Machine::pair().on_nodes(2).run(|pe| {
        let array = pe.array(&[pe.me + 10]);
        if pe.me == 1 {
            std::thread::sleep(Duration::from_millis(200));
            assert_eq!(pe.gpu.atomic_fetch(&array, 0), 10);
        }
        std::process::exit(0);
    });
}

#[test]
fn the_offload_thread_sleeps_when_idle_and_ends_with_the_library() {
    let states = || {
        let tasks = std::fs::read_dir("/proc/self/task").unwrap();
        let lines = tasks.filter_map(|task| std::fs::read_to_string(task.unwrap().path().join("stat")).ok());
        Vec::from_iter(lines.filter_map(|line| line.split_once("(oxshmem/gpu) ")?.1.chars().next()))
    };
    Machine::pair().on_nodes(2).job().run(|| {
        Pe::run(|pe| {
            pe.gpu.atomic_fetch(&pe.zeros::<u64>(1), pe.next);
            // A thread that spins or yields is never in this state.
            while states() != ['S'] {
                std::thread::sleep(Duration::from_millis(10));
            }
        });
        while !states().is_empty() {
            std::thread::yield_now();
        }
    });
}

#[test]
fn a_failed_request_ends_the_waiting_kernel_and_the_job() {
    let output = Machine::pair().on_nodes(2).job().output(|| {
        Pe::run(|pe| {
            let module = pe.gpu.compile("network.cu", SOURCE).unwrap();
            let (ctx, word) = (pe.gpu.device_context(pe.shmem.world()).unwrap(), pe.zeros::<i64>(1));
            if pe.me == 1 {
                let (fetch, index) = (module.kernel("fetch").unwrap(), 64usize << 20);
                // SAFETY: the arguments match, and the read is refused.
                unsafe { pe.stream.launch(fetch, Shape::linear(1, 1), &[&ctx, &word.as_ptr(), &index, &0]) }.unwrap();
            }
            pe.settle();
        })
    });
    let words = ["oxshmem: PE 1: GPU network: a kernel made a request for 8 bytes", "past the end", "GPU heap of PE 0"];
    assert!(output.status == 1 && words.iter().all(|word| output.stderr.contains(word)), "{}", output.stderr);
}

#[test]
fn a_failed_peer_ends_the_waiting_kernel_and_the_job() {
    let output = Machine::concurrent(2).on_nodes(2).job().output(|| {
        Pe::run(|pe| {
            let signal = pe.zeros::<u64>(1);
            if pe.me == 0 {
                pe.stream.signal(&signal, SignalOp::Add(1), 1);
                pe.stream.barrier(pe.shmem.world());
            } else {
                pe.gpu.wait_until(&signal, Cmp::Ne, 0);
                kill(Pid::this(), Signal::SIGKILL).unwrap();
            }
            pe.settle();
        })
    });
    assert!(output.status == 137 && output.stderr.contains("PE 1"), "{}: {}", output.status, output.stderr);
}
