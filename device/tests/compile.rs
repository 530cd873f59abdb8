//! Compiles the test kernels, which call every kind of routine, to machine code for real GPUs. Needs no GPU.

use std::process::Command;

use oxshmem_device::HEADERS;
use oxshmem_sys::gpu::{Compiler, Source, Vendor};
use oxshmem_sys::skip;

const DEVICE: &str = env!("CARGO_MANIFEST_DIR");

/// Run-time compilers get the headers from `HEADERS` alone, so this also shows that the list is complete.
fn build_with_nvrtc(arch: &str, text: &str, check: &str) {
    let Ok(compiler) = Compiler::load(Vendor::Nvidia) else { return skip("NVRTC (PyPI: nvidia-cuda-nvrtc)") };
    // The vendor's own headers are wherever CPATH says.
    let folders = format!("{DEVICE}/tests/kernels:{}", std::env::var("CPATH").unwrap_or_default());
    let includes: Vec<_> = folders.split_terminator(':').map(|folder| format!("-I{folder}")).collect();
    let options: Vec<_> = includes.iter().map(String::as_str).chain(["-std=c++17", check]).collect();
    let built = compiler.build(Source { name: "tests.cu", text, headers: HEADERS, options: &options }, arch, None);
    assert!(built.unwrap_or_else(|error| panic!("{error}")).starts_with(b"\x7fELF"));
}

#[test]
fn nvrtc_builds_every_test_for_hopper() {
    build_with_nvrtc("sm_90", "#include <all.h>", "-UOXSHMEM_DEVICE_CHECK");
}

#[test]
fn nvrtc_builds_the_checks_and_the_fences_of_older_cards() {
    let text = "#include <misuse.h>
        KERNEL misuse(tests::Env env) { tests::misuse(env, tests::Crew<tests::Form::block>(env)); }";
    build_with_nvrtc("sm_80", text, "-DOXSHMEM_DEVICE_CHECK");
}

#[test]
fn the_typed_names_take_cudas_own_halves_and_complex_numbers() {
    let folders = std::env::var_os("CPATH").unwrap_or_default();
    if !std::env::split_paths(&folders).any(|folder| folder.join("cuda_bf16.h").exists()) {
        return skip("CUDA's headers (PyPI: nvidia-cuda-runtime) on CPATH");
    }
    let text = "#include <cuda_fp16.h>
        #include <shmem_device.h>
        #include <cuda_bf16.h>
        __global__ void mixed(shmemx_device_team_t team, __half *half, __nv_bfloat16 *brain, float2 *complex) {
            shmem_half_p(team.ctx, half, shmem_half_g(team.ctx, half + 1, 0), 1);
            brain[1] = shmem_bfloat16_atomic_fetch_add(team.ctx, brain, 1.0f, 0);
            shmemx_max_reduce_warp(team, brain, brain, 1000);
            shmemx_complexf_prod_reduce_warp(team, complex, complex, 1000);
        }";
    build_with_nvrtc("sm_90", text, "-UOXSHMEM_DEVICE_CHECK");
}

/// A block of 1,024 threads has 64 registers for each, and a kernel needs some of its own.
#[test]
fn only_collectives_that_move_data_take_the_registers_of_a_full_block() {
    let output = Command::new(std::env::var_os("NVCC").unwrap_or("nvcc".into()))
        .current_dir(DEVICE)
        .args(["-std=c++17", "-arch=sm_90", "-I.", "-cubin", "-Xptxas", "-v", "-o", "/dev/null", "tests/registers.cu"])
        .output();
    let Ok(output) = output else { return skip("nvcc (PyPI: nvidia-cuda-nvcc), on PATH or named by NVCC") };
    let log = String::from_utf8_lossy(&output.stderr);
    let kernels: Vec<_> = log.split("Compiling entry function '").skip(1).collect();
    assert!(output.status.success() && kernels.len() == 10, "{log}");
    for kernel in kernels {
        let used: u32 = kernel.split("Used ").nth(1).and_then(|rest| rest.split(' ').next()?.parse().ok()).unwrap();
        assert!(used <= if kernel.starts_with("team_") { 80 } else { 56 }, "{kernel}");
    }
}

/// The assembly of the tests for an AMD GPU.
fn build_with_clang(arch: &str, check: &str) -> Option<String> {
    let output = Command::new("clang-19")
        .current_dir(DEVICE)
        .args(["-x", "hip", "-std=c++17", "-O2", "-Wall", "-Wextra", "-Werror", "-Wno-unused-command-line-argument"])
        .args(["--cuda-device-only", "-nogpuinc", "-nogpulib", &format!("--offload-arch={arch}")])
        .args(["-I.", check, "-S", "-o", "-", "tests/kernels/all.h"])
        .output();
    let Ok(output) = output else {
        skip("Clang (Debian: clang-19)");
        return None;
    };
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Some(String::from_utf8(output.stdout).unwrap())
}

#[test]
fn clang_builds_every_test_for_cdna_with_system_scope_fences() {
    let Some(assembly) = build_with_clang("gfx942", "-UOXSHMEM_DEVICE_CHECK") else { return };
    for expected in [".wavefront_size: 64", "buffer_wbl2 sc0 sc1", "buffer_inv sc0 sc1", "global_store_dwordx4"] {
        assert!(assembly.contains(expected), "no {expected}");
    }
}

#[test]
fn clang_builds_every_test_for_rdna_with_checks() {
    let Some(assembly) = build_with_clang("gfx1100", "-DOXSHMEM_DEVICE_CHECK") else { return };
    for expected in [".wavefront_size: 32", "buffer_gl1_inv", "s_trap"] {
        assert!(assembly.contains(expected), "no {expected}");
    }
}
