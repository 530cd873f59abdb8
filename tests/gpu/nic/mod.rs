//! Jobs whose kernels post to a NIC: the stand-in in this folder, beside the simulated GPU.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use oxshmem::Error;
use oxshmem::gpu::{Array, Shape};
use oxshmem::testing::{Job, skip};

use crate::machine::{Machine, Pe, assert_same, pattern};

const SOURCE: &str = r#"
#include <shmem_device.h>
extern "C" __global__ void flood(shmemx_device_ctx_t ctx, unsigned long *word, int pe) {
    for (int round = 0; round < 20000; round++) shmem_ulong_atomic_inc(ctx, word, pe);
}
// Each of these requests takes two slots, and no kernel waits for it.
extern "C" __global__ void mark(shmemx_device_ctx_t ctx, unsigned long *word, int pe) {
    shmem_ulong_atomic_or(ctx, word, 1ul << (60 + threadIdx.x), pe);
}
// Adds one to PE 0's first word, and leaves in this PE's second how many slots that queue pair has had.
extern "C" __global__ void count(shmemx_device_ctx_t ctx, unsigned long *words) {
    shmem_ulong_atomic_inc(ctx, words, 0);
    words[1] = ctx.network->queues[0].reserved;
}
extern "C" __global__ void stray(shmemx_device_ctx_t ctx, unsigned long *word, int pe) {
    const_cast<unsigned *>(ctx.network->chunks->rkeys)[pe] = 0;
    shmem_ulong_p(ctx, word, 1, pe);
}
"#;

/// The folder with the stand-in libraries. The test's own process builds them, and its PEs are told that it has.
static BUILT: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("simulated-nic");
    if std::env::var_os("SIMULATED_NIC").is_none() {
        if !std::fs::exists("/usr/include/infiniband/mlx5dv.h").unwrap() {
            skip("kernels that post to a NIC", "libibverbs-dev");
            return None;
        }
        std::fs::create_dir_all(&folder).unwrap();
        let sources =
            ["verbs.c", "engine.c"].map(|name| format!("{}/tests/gpu/nic/{name}", env!("CARGO_MANIFEST_DIR")));
        let flags = ["-std=gnu2x", "-O1", "-shared", "-fPIC", "-pthread", "-o"];
        assert!(
            Command::new("cc")
                .args(flags)
                .arg(folder.join("libibverbs.so.1"))
                .args(sources)
                .status()
                .unwrap()
                .success()
        );
        // It fails if an earlier run has made the link.
        _ = std::os::unix::fs::symlink("libibverbs.so.1", folder.join("libmlx5.so.1"));
    }
    Some(folder)
});

/// A job on two nodes that asks for the NIC.
fn job(driver: &'static str, n_pes: usize) -> Option<Job> {
    let gpu = oxshmem_simulated_gpu::environment(driver).into_iter().find(|(name, _)| *name == "LD_LIBRARY_PATH")?.1;
    let path = std::env::join_paths([BUILT.clone()?, gpu.into()]).unwrap();
    let job = Machine::simulated(driver, n_pes).on_nodes(2).job().env("LD_LIBRARY_PATH", path).env("SIMULATED_NIC", "");
    Some(job.env("OXSHMEM_GPU_NIC", "1").env("OXSHMEM_NET", "tcp"))
}

/// On PE 1, runs one of the kernels above to its end, with PE 0's `word` as the target.
fn send_to_first(pe: &Pe, kernel: &str, threads: u32, word: &Array<u64>) {
    if pe.me == 1 {
        let (module, ctx) =
            (pe.gpu.compile("nic.cu", SOURCE).unwrap(), pe.gpu.device_context(pe.shmem.world()).unwrap());
        let (kernel, shape) = (module.kernel(kernel).unwrap(), Shape::linear(1, threads));
        // SAFETY: the arguments match, and the module outlives the wait.
        unsafe { pe.stream.launch(kernel, shape, &[&ctx, &word.as_ptr(), &0]) }.unwrap();
        pe.stream.synchronize().unwrap();
    }
}

/// Why the GPU does not start, after which the job can go on.
fn refusal() -> String {
    let shmem = oxshmem::init().unwrap();
    let refusal = shmem.gpu().err().expect("the GPU does not start").to_string();
    assert_eq!(shmem.world().reduce_value(oxshmem::Sum, 1), shmem.n_pes());
    shmem.finalize();
    refusal
}

/// Sets a variable in PE 1 alone, before the library reads it.
fn set_in_second_pe(name: &str, value: &str) {
    let shmem = oxshmem::init().unwrap();
    let me = shmem.my_pe();
    shmem.finalize();
    if me == 1 {
        // SAFETY: the PE has no other thread that reads the environment.
        unsafe { std::env::set_var(name, value) };
    }
}

mod simulated {
    use super::*;

    #[test]
    fn every_behaviour_holds_through_a_nic() {
        let Some(job) = job("cuda-mps", 3) else { return };
        job.timeout(Duration::from_secs(240)).run(|| Pe::run(crate::every_behaviour));
    }

    #[test]
    fn a_host_barrier_completes_what_kernels_left_in_rings_that_have_wrapped() {
        let Some(job) = job("hip", 2) else { return };
        job.env("SIMULATED_NIC", "slow").run(|| {
            Pe::run(|pe| {
                let word = pe.zeros::<u64>(1);
                for kernel in ["flood", "mark"] {
                    send_to_first(pe, kernel, 4, &word);
                    pe.shmem.barrier_all();
                }
                assert_eq!(word.to_vec(), [if pe.me == 0 { 0b1111 << 60 | 80_000 } else { 0 }]);
            })
        });
    }

    #[test]
    fn eight_contexts_have_queue_pairs_of_their_own_and_the_default_one_never_shares() {
        let Some(job) = job("cuda-mps", 2) else { return };
        job.run(|| {
            Pe::run(|pe| {
                let (world, module) = (pe.shmem.world(), pe.gpu.compile("nic.cu", SOURCE).unwrap());
                let (teams, words) = ([(); 9].map(|()| world.split_strided(0, 1, 2).unwrap().unwrap()), pe.zeros(2));
                let slots = teams.iter().chain([world]).map(|team| {
                    let (count, ctx) = (module.kernel("count").unwrap(), pe.gpu.device_team(team).unwrap().ctx);
                    // SAFETY: the arguments match, and the module outlives the wait.
                    unsafe { pe.stream.launch(count, Shape::linear(1, 1), &[&ctx, &words.as_ptr()]) }.unwrap();
                    pe.settle();
                    words.to_vec()[1]
                });
                assert_eq!(Vec::<u64>::from_iter(slots), [1, 1, 1, 1, 1, 1, 1, 2, 2, 1]);
                assert_eq!(pe.gpu.atomic_fetch(&words.at(0), 0), 20);
            })
        });
    }

    #[test]
    fn the_heap_grows_only_as_far_as_the_nic_reaches_and_all_is_freed_at_the_end() {
        let Some(job) = job("cuda", 2) else { return };
        job.run(|| {
            let descriptors = [(); 3].map(|()| {
                Pe::run(|pe| {
                    assert!(matches!(pe.gpu.alloc::<u8>(800 << 20), Err(Error::OutOfMemory { .. })));
                    // The second starts in the first chunk, and ends in another.
                    let (source, dest) = (pe.array(&pattern(pe.me, 20 << 20)), pe.zeros::<u8>(20 << 20));
                    pe.stream.put(&dest, &source, pe.next);
                    pe.settle();
                    assert_same(&dest.to_vec(), &pattern(pe.previous, 20 << 20), "a put across two keys");
                });
                std::fs::read_dir("/proc/self/fd").unwrap().count()
            });
            assert_eq!(descriptors[1], descriptors[2]);
        });
    }

    #[test]
    fn a_refused_request_that_nothing_waits_for_ends_the_job() {
        let Some(job) = job("cuda-mps", 2) else { return };
        let output = job.output(|| {
            Pe::run(|pe| {
                send_to_first(pe, "stray", 1, &pe.zeros(1));
                std::thread::sleep(Duration::MAX);
            })
        });
        let words =
            "oxshmem: PE 1: GPU network: a kernel's request to PE 0 through mlx5_0 failed: the address is not in";
        assert!(output.status == 1 && output.stderr.contains(words), "{}", output.stderr);
    }

    #[test]
    fn a_step_that_fails_on_one_pe_is_named_on_all() {
        let Some(job) = job("cuda", 2) else { return };
        for (name, value, words) in [
            ("OXSHMEM_GPU_NIC", "0", "OXSHMEM_GPU_NIC is on for only one of PEs 0 and 1"),
            (
                "OXSHMEM_GPU_NIC",
                "mlx5_4",
                "asks for a NIC, but mlx5_4 is not among this node's devices, which are mlx5_0",
            ),
            ("SIMULATED_NIC", "mlx5dv_create_qp", "PE 1 cannot use its NIC: mlx5_0:1:2: mlx5dv_create_qp failed"),
            ("SIMULATED_NIC", "ibv_modify_qp", "PE 1 cannot use its NIC: cannot connect to PE 0: ibv_modify_qp"),
            (
                "SIMULATED_NIC",
                "ibv_reg_dmabuf_mr",
                "PE 1 cannot use its NIC: cannot register the GPU heap: ibv_reg_dmabuf",
            ),
            ("CUDA_VISIBLE_DEVICES", "7", "but the GPU's running kernels do not see a NIC's writes in order"),
        ] {
            job.run(|| {
                set_in_second_pe(name, value);
                let refusal = refusal();
                assert!(refusal.contains(words), "{refusal}");
            });
        }
    }

    #[test]
    fn asking_for_a_nic_that_this_machine_lacks_says_what_is_missing() {
        Machine::simulated("cuda", 2).job().env("OXSHMEM_GPU_NIC", "absent_0").run(|| {
            let missing = match oxshmem_sys::verbs::devices() {
                Err(_) => "install rdma-core",
                Ok(devices) if devices.is_empty() => "libibverbs finds no RDMA device",
                Ok(_) => "absent_0 is not among this node's devices",
            };
            let refusal = refusal();
            assert!(
                refusal.starts_with("OXSHMEM_GPU_NIC asks for a NIC, but") && refusal.contains(missing),
                "{refusal}"
            );
        });
    }
}
