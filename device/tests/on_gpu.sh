#!/bin/sh
# Runs the device tests and the examples on 2, 3, 4 and 8 PEs, then through the rings, and shows that failed checks
# reach the host.
#
#     on_gpu.sh OSHRUN FOLDER      FOLDER holds what device/Makefile built
set -eu
oshrun=$1 programs=$2
job() { timeout 300 "$oshrun" -np "$@"; }

for pes in 2 3 4 8; do
    for program in on_gpu jacobi experts; do job $pes "$programs/$program"; done
done
for route in --nodes=2 "-x OXSHMEM_DISABLE_IPC=1"; do
    for program in on_gpu jacobi experts; do job 4 $route "$programs/$program"; done
done
job 2 "$programs/on_gpu_checked"

if command -v compute-sanitizer >/dev/null; then
    for tool in memcheck racecheck synccheck; do
        job 2 compute-sanitizer --tool $tool --error-exitcode 9 "$programs/on_gpu" 1
    done
else
    echo "the sanitizers: skipped: needs compute-sanitizer (CUDA toolkit)"
fi

refused() {
    if output=$(job 2 $options "$programs/$program" misuse "$1" 2>&1); then output="no failure"; fi
    case $output in
    *"oxshmem: PE 0: $2"*) echo "refused: $2" ;;
    *) echo "FAILED: expected '$2', and got: $output" && exit 1 ;;
    esac
    "$(dirname "$0")/../await-gpu.sh" env -u OXSHMEM_TIMEOUT "$oshrun" --timeout 30 -np 2 "$programs/jacobi"
}
options=--nodes=2 program=on_gpu
refused 13 "GPU network: a kernel made a request"
refused 14 "shmem_long_p: 0x"
options='' program=on_gpu_checked
refused 0 "shmem_long_p: PE 2 is out of range"
refused 2 "shmem_long_put: dest 0x"
export OXSHMEM_TIMEOUT=2
refused 11 "shmemx_barrier_all_block: gave up after 2000 ms"
