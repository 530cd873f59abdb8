//! Checks the table against the vendors' own headers, by compiling assertions about each of its entries.
//!
//! The headers are found on `CPATH`, or where the toolkits install them.

use std::ffi::c_int;
use std::fmt::Write;
use std::mem::offset_of;

use super::table::*;
use super::{Compiler, Driver, Vendor};
use crate::headers::complaints;
use crate::skip;

/// A function's names, and for each parameter its size and that of what it points to (0 or 1 if that is untyped).
pub(super) type Signature = (&'static [&'static str], &'static [(usize, usize)]);

pub(super) trait Parameter: Sized {
    const SIZES: (usize, usize) = (size_of::<Self>(), 0);
}
impl Parameter for u8 {}
impl Parameter for c_int {}
impl Parameter for u32 {}
impl Parameter for u64 {}
impl Parameter for usize {}
impl Parameter for Visitor {}
impl<T> Parameter for *mut T {
    const SIZES: (usize, usize) = (size_of::<Self>(), size_of::<T>());
}
impl<T> Parameter for *const T {
    const SIZES: (usize, usize) = <*mut T>::SIZES;
}

const PRELUDE: &str = "
#include <cstddef>
#include <type_traits>
template <size_t Size, size_t Pointee> struct P {
    template <class T> static constexpr bool fits() {
        if constexpr (Pointee > 1) return std::is_pointer_v<T> && sizeof(std::remove_pointer_t<T>) == Pointee;
        else return sizeof(T) == Size && !std::is_floating_point_v<T>;
    }
};
template <class... Ours, class R, class... Theirs> constexpr bool takes(R (*)(Theirs...)) {
    return sizeof(R) == sizeof(int) && (Ours::template fits<Theirs>() && ...);
}
";

/// Assertions about every function and constant whose name begins with one of `prefixes`.
fn assertions(prefixes: &[&str]) -> String {
    let is_theirs = |name: &&&str| prefixes.iter().any(|prefix| name.starts_with(prefix));
    let mut text = String::new();
    let tables = [Shared::SIGNATURES, CudaOnly::SIGNATURES, HipOnly::SIGNATURES, Rtc::SIGNATURES, Hsa::SIGNATURES];
    for (names, parameters) in
        [&tables.concat(), CudaRecent::SIGNATURES, CudaDirect::SIGNATURES, HsaDirect::SIGNATURES].concat()
    {
        let parameters: Vec<_> = parameters.iter().map(|(size, pointee)| format!("P<{size}, {pointee}>")).collect();
        for name in names.iter().filter(is_theirs) {
            // A macro would mean that the header has moved on to another version of the function.
            writeln!(text, "#ifdef {name}\n#error {name} is superseded\n#endif").unwrap();
            writeln!(text, "static_assert(takes<{}>({name}), \"{name}\");", parameters.join(", ")).unwrap();
        }
    }
    for (names, value) in CONSTANTS {
        for name in names.iter().filter(is_theirs) {
            writeln!(text, "static_assert({name} == {value}, \"{name}\");").unwrap();
        }
    }
    text
}

fn offsets(name: &str, fields: &[(&str, usize)]) -> String {
    fields.iter().map(|(field, at)| format!("static_assert(offsetof({name}, {field}) == {at});\n")).collect()
}

fn memory_structs(properties: &str, handle_kind: &str, access: &str) -> String {
    let properties_fields = [
        ("type", offset_of!(ChunkProperties, kind)),
        (handle_kind, offset_of!(ChunkProperties, handle_kind)),
        ("location.type", offset_of!(ChunkProperties, location_kind)),
        ("location.id", offset_of!(ChunkProperties, device)),
        ("allocFlags", offset_of!(ChunkProperties, compression)),
        ("allocFlags.gpuDirectRDMACapable", offset_of!(ChunkProperties, for_nic)),
    ];
    let access_fields = [
        ("location.type", offset_of!(Access, location_kind)),
        ("location.id", offset_of!(Access, device)),
        ("flags", offset_of!(Access, flags)),
    ];
    offsets(properties, &properties_fields) + &offsets(access, &access_fields)
}

fn check(headers: &[&str], needs: &str, assertions: &str) {
    let includes: String = headers.iter().map(|header| format!("#include <{header}>\n")).collect();
    if complaints(&includes).is_some() {
        return skip(needs);
    }
    if let Some(complaints) = complaints(&format!("{includes}{PRELUDE}{assertions}")) {
        panic!("the table differs from {headers:?}:\n{complaints}");
    }
}

#[test]
fn the_table_agrees_with_the_cuda_headers() {
    // Every driver has this version, but CUDA 13's header shows it only to the driver's own build.
    let all = assertions(&["cu", "CU", "nvrtc"]);
    let (older, mut text): (String, String) =
        all.split_inclusive('\n').partition(|line| line.contains("(cuCtxCreate_v2)"));
    if complaints("#include <cuda.h>\n").is_none() {
        let hidden = format!("#define __CUDA_API_VERSION_INTERNAL\n#include <cuda.h>\n{PRELUDE}{older}");
        assert_eq!(complaints(&hidden), None);
    }
    text += &memory_structs("CUmemAllocationProp", "requestedHandleTypes", "CUmemAccessDesc");
    text += &offsets(
        "CUmemcpyAttributes",
        &[("srcAccessOrder", offset_of!(CopyAttributes, order)), ("flags", offset_of!(CopyAttributes, flags))],
    );
    for member in ["CUstreamMemOpWaitValueParams_st", "CUstreamMemOpWriteValueParams_st"] {
        let fields = [
            ("operation", offset_of!(MemoryOpParams, operation)),
            ("address", offset_of!(MemoryOpParams, address)),
            ("value", offset_of!(MemoryOpParams, value)),
            ("value64", offset_of!(MemoryOpParams, value)),
            ("flags", offset_of!(MemoryOpParams, flags)),
        ];
        text += &offsets(&format!("CUstreamBatchMemOpParams::{member}"), &fields);
    }
    check(&["cuda.h", "nvrtc.h"], "c++, and the CUDA toolkit's headers on CPATH", &text);
}

#[test]
fn the_table_agrees_with_the_rocm_headers() {
    let mut text = format!(
        "#if HIP_VERSION < {ROCM_7_1}\n#define hipMemAllocationTypeUncached {HIP_CHUNK_UNCACHED}\n#endif\n\
         #define hipMalloc_ static_cast<hipError_t (*)(void **, size_t)>(hipMalloc)\n"
    );
    // In C++, templates share the name of this one function.
    text += &assertions(&["hip", "HIP", "hsa", "HSA"]).replace("(hipMalloc)", "(hipMalloc_)");
    text += &memory_structs("hipMemAllocationProp", "requestedHandleType", "hipMemAccessDesc");
    let headers = ["hip/hip_runtime_api.h", "hip/hiprtc.h", "hsa/hsa.h", "hsa/hsa_ext_amd.h"];
    check(&headers, "c++, and ROCm's HIP and HSA headers on CPATH", &text);
}

#[test]
fn a_wrong_signature_is_noticed() {
    let claim = |parameters| complaints(&format!("{PRELUDE}int f(long *, int);static_assert(takes<{parameters}>(f));"));
    if complaints("").is_some() {
        return skip("c++");
    }
    assert_eq!(claim("P<8, 8>, P<4, 0>"), None);
    for wrong in ["P<8, 4>, P<4, 0>", "P<8, 8>, P<8, 0>", "P<8, 8>"] {
        assert!(claim(wrong).is_some(), "{wrong}");
    }
}

#[test]
fn the_rocm_libraries_export_every_function() {
    if Vendor::Amd.open(&["libamdhip64.so"], None).is_err() {
        return skip("ROCm's libraries (conda-forge: hip-runtime-amd) under ROCM_PATH");
    }
    Driver::functions(Vendor::Amd).unwrap();
    Compiler::load(Vendor::Amd).unwrap();
    super::hsa::load().unwrap();
    HsaDirect::load(super::hsa::library().unwrap(), 0).unwrap();
}
