//! The GPU routines, on the simulated driver.

use oxshmem_simulated_gpu::{can_run, environment};

use crate::harness::{Built, ending, succeed};

#[test]
fn gpu_routines_give_the_right_results_and_name_mistakes() {
    if !can_run() {
        return;
    }
    let program = Built::c(&["gpu.c"]);
    for driver in ["cuda", "cuda-mps", "hip"] {
        succeed(program.job(3, &[""; 0]).envs(environment(driver)));
    }
    succeed(program.job(3, &["--nodes", "2"]).envs(environment("cuda-mps")));

    for (mode, visible, status, expected) in [
        ("bad-index", "0", 0, "PE 1: shmemx_gpu_init: there is no GPU 99"),
        ("unstarted", "0", 1, "shmemx_putmem_on_stream: the GPU has not been started"),
        ("host-dest", "0", 1, "PE 1: shmemx_int_put_on_stream: dest 0x"),
        ("unstarted", "-1", 1, "shmemx_putmem_on_stream: no GPU is usable"),
        ("", "-1", 1, "shmemx_gpu_malloc: no GPU is usable. NVIDIA: cuInit failed"),
    ] {
        let mut job = program.job(2, &[""; 0]);
        let end = ending(job.arg(mode).envs(environment("cuda")).env("CUDA_VISIBLE_DEVICES", visible));
        assert!(end.status == Some(status) && end.stderr.contains(expected), "{mode}: {end:?}");
    }
}
