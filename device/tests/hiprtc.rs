//! ROCm's own compiler, in a process apart from NVRTC: the two can need different versions of libstdc++.

use oxshmem_device::HEADERS;
use oxshmem_sys::gpu::{Compiler, Source, Vendor};
use oxshmem_sys::skip;

#[test]
fn hiprtc_builds_a_kernel_that_reduces_the_vendors_halves() {
    let Ok(compiler) = Compiler::load(Vendor::Amd) else { return skip("hiprtc (conda-forge: hip-runtime-amd)") };
    let text = "#include <shmem_device.h>
        __global__ void sum(shmemx_device_team_t team, __half *data, size_t count) {
            shmem_half_atomic_add(team.ctx, data, data[1], 0);
            shmemx_half_sum_reduce_block(team, data, data, count);
        }";
    let options = ["-std=c++17", "-DOXSHMEM_DEVICE_CHECK"];
    for arch in ["gfx942", "gfx1100"] {
        let built = compiler.build(Source { name: "sum.hip", text, headers: HEADERS, options: &options }, arch, None);
        assert!(built.unwrap_or_else(|error| panic!("{error}")).starts_with(b"\x7fELF"));
    }
}
