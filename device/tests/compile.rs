//! Compiles the test kernels, which call every kind of routine, to machine code for real GPUs. Needs no GPU.

use std::process::Command;

use oxshmem_device::HEADERS;
use oxshmem_sys::gpu::{Compiler, Source, Vendor};
use oxshmem_sys::skip;

const DEVICE: &str = env!("CARGO_MANIFEST_DIR");

/// Run-time compilers get the headers from `HEADERS` alone, so this also shows that the list is complete.
fn build_with_nvrtc(arch: &str, text: &str, check: &str) {
    let Ok(compiler) = Compiler::load(Vendor::Nvidia) else { return skip("NVRTC (PyPI: nvidia-cuda-nvrtc)") };
    let options = ["-std=c++17", &format!("-I{DEVICE}/tests/kernels"), check];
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

/// The assembly of `file` for an AMD GPU.
fn build_with_clang(arch: &str, file: &str, check: &str) -> Option<String> {
    let output = Command::new("clang-19")
        .current_dir(DEVICE)
        .args(["-x", "hip", "-std=c++17", "-O2", "-Wall", "-Wextra", "-Werror", "-Wno-unused-command-line-argument"])
        .args(["--cuda-device-only", "-nogpuinc", "-nogpulib", &format!("--offload-arch={arch}")])
        .args(["-I.", check, "-S", "-o", "-", file])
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
    let Some(assembly) = build_with_clang("gfx942", "tests/kernels/all.h", "-UOXSHMEM_DEVICE_CHECK") else { return };
    for expected in [".wavefront_size: 64", "buffer_wbl2 sc0 sc1", "buffer_inv sc0 sc1", "global_store_dwordx4"] {
        assert!(assembly.contains(expected), "no {expected}");
    }
}

#[test]
fn clang_builds_every_test_for_rdna_with_checks() {
    let Some(assembly) = build_with_clang("gfx1100", "tests/kernels/all.h", "-DOXSHMEM_DEVICE_CHECK") else { return };
    for expected in [".wavefront_size: 32", "buffer_gl1_inv", "s_trap"] {
        assert!(assembly.contains(expected), "no {expected}");
    }
}
