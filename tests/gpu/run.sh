#!/bin/sh
# Runs the tests of the host side on this machine's GPUs.
#
#     run.sh OSHRUN FOLDER [SIZES]      FOLDER holds what build.sh built; SIZES are numbers of PEs
set -eu
oshrun=$1 programs=$2
export OXSHMEM_TEST_GPU="${3:-2,3,4,8}"
job() { echo "== $*" && "$oshrun" --timeout 120 -np "$@"; }

# One test at a time: some fill the GPU's memory, or count what is free.
tests() { "$programs/gpu_tests" --test-threads=1 --nocapture "$@"; }
tests --skip each:: --skip simulated --skip ::a_fail --skip stuck::
job 3 "$programs/gpu_from_c"
job 4 "$programs/gpu_ring"
job 3 --nodes 2 "$programs/gpu_from_c"
if [ -e "$programs/runtime" ]; then
    for ending in finalize reset exit late; do job 2 "$programs/runtime" $ending; done
    job 2 --nodes 2 "$programs/beside"
fi
# The sanitizer does not run under MPS.
if [ -z "${CUDA_MPS_PIPE_DIRECTORY-}" ] && command -v compute-sanitizer >/dev/null; then
    for program in gpu_from_c gpu_ring; do job 2 compute-sanitizer --error-exitcode 1 "$programs/$program"; done
fi
# These end with kernels running or faulted.
for test in lifecycle::a_failed_check a_failing_exit a_failed_request a_failed_peer stuck::a_failed_check; do
    tests $test
    "$(dirname "$0")/../../device/await-gpu.sh" "$oshrun" --timeout 30 -np 4 "$programs/gpu_ring"
done
tests stuck:: --skip ::a_fail
