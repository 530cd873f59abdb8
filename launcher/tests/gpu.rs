//! `oxshmem info` and `oxshmem bench copy`, on the simulated driver.

use std::process::Command;

const OXSHMEM: &str = env!("CARGO_BIN_EXE_oxshmem");

/// Whether it succeeded, and all that it printed.
fn run(driver: &str, visible: &str, arguments: &[&str]) -> (bool, String) {
    let mut command = Command::new(OXSHMEM);
    command.args(arguments).envs(oxshmem_simulated_gpu::environment(driver)).env("CUDA_VISIBLE_DEVICES", visible);
    let output = command.output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn info_shows_the_gpus_and_each_pes_routes() {
    if !oxshmem_simulated_gpu::can_run() {
        return;
    }
    let (success, text) = run("hip", "2,7", &["run", "--timeout", "90", "-np", "3", OXSHMEM, "info"]);
    for expected in [
        "GPU driver: HIP 6.2\n",
        "GPU 1: Simulated GPU, gfx942:sramecc+:xnack-, 1.0 GiB\n",
        "UUID 07070707-0707-0707-0707-070707070707; PCI ffff:07:00.0",
        "peer access to GPUs: 0;",
        "PE 1: host memory mapped: 0-2; by network: none\n",
        "PE 2: GPU 0 (02020202-",
        "PE 2: GPU memory mapped: 0-2; out of reach: none\n",
    ] {
        assert!(success && text.contains(expected), "{expected:?} in:\n{text}");
    }
}

#[test]
fn without_a_gpu_info_says_so_and_bench_copy_fails() {
    let (success, text) = run("cuda", "-1", &["info"]);
    assert!(success && text.contains("GPUs: no GPU is usable"), "{text}");
    let (success, text) = run("cuda", "-1", &["bench", "copy"]);
    assert!(!success && text.starts_with("oxshmem bench copy: no GPU is usable"), "{text}");
}

#[test]
fn bench_copy_times_every_method_on_every_gpu() {
    if !oxshmem_simulated_gpu::can_run() {
        return;
    }
    let (success, text) = run("cuda", "0,1", &["bench", "copy", "--sizes", "1,2.5M", "--repeats", "1"]);
    assert!(success, "{text}");
    for (gpu, size) in [("0", "1"), ("0", "2621440"), ("1", "1"), ("1", "2621440")] {
        let rows = || text.lines().filter(|line| line.starts_with(gpu) && line.contains(&format!(" {size} ")));
        for memory in ["pinned", "staged *", "in place", "driver"] {
            assert!(rows().any(|row| row.contains(memory)), "{memory} on GPU {gpu}:\n{text}");
        }
    }
}
