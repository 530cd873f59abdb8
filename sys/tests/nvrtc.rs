//! NVRTC, in a process of its own: it loads the system's libstdc++, which can be too old for a packaged ROCm.

use oxshmem_sys::gpu::{Compiler, Source, Vendor};
use oxshmem_sys::skip;

#[test]
fn nvrtc_builds_a_kernel_and_reports_a_mistake_with_its_line() {
    let Ok(compiler) = Compiler::load(Vendor::Nvidia) else { return skip("NVRTC (PyPI: nvidia-cuda-nvrtc)") };
    let headers = [("lib/one.h", "#define ONE 1")];
    let build = |text| compiler.build(Source { name: "k.cu", text, headers: &headers, options: &[] }, "sm_90", None);
    assert!(build("#include <lib/one.h>\n__global__ void k(int *p) { *p = ONE; }").unwrap().starts_with(b"\x7fELF"));
    let message = build("\n__global__ void k(int *p) { *p = TWO; }").unwrap_err().to_string();
    assert!(message.contains("k.cu(2)") && message.contains("TWO"), "{message}");
}
