#!/bin/sh
# Builds the programs that run.sh runs, into a folder that can be copied to a machine with a GPU.
#
#     build.sh PROFILE TREE FOLDER      TREE is an installation of oxshmem
set -eu
profile=$1 tree=$2 programs=$3
mkdir -p "$programs"

# Copies the executable that cargo makes from a source file.
take() {
    source=$1 name=$2
    shift 2
    "${CARGO:-cargo}" "$@" --profile "$profile" --message-format json-render-diagnostics >"$programs/cargo.json"
    cp "$(sed -n "\\|$source|s/.*\"executable\":\"\\([^\"]*\\)\".*/\\1/p" "$programs/cargo.json")" "$programs/$name"
}
take tests/gpu/main.rs gpu_tests test --test gpu --no-run
take examples/gpu_ring.rs gpu_ring build --example gpu_ring

"$tree/bin/oshcc" -O1 capi/tests/c/gpu.c -o "$programs/gpu_from_c"
if command -v nvcc >/dev/null; then
    for name in runtime beside; do
        nvcc -std=c++17 "${ARCH:--arch=native}" -I"$tree/include" "tests/gpu/$name.cu" -L"$tree/lib" -loxshmem \
            -Xlinker=-rpath="$(realpath "$tree/lib")" -o "$programs/$name"
    done
fi
