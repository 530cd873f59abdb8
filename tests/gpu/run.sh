#!/bin/sh
# Runs the tests of the host side on this machine's GPUs. `make test-gpu` builds them and calls this.
#
#     run.sh OSHRUN FOLDER [SIZES]      FOLDER holds gpu_tests, gpu_from_c, gpu_ring and, for NVIDIA, runtime
set -eu
oshrun=$1 programs=$2
export OXSHMEM_TEST_GPU="${3:-2,3,4,8}"
job() { echo "== $*" && "$oshrun" --timeout 120 -np "$@"; }

# One test at a time: some fill the GPU's memory, or count what is free.
"$programs/gpu_tests" --test-threads=1 --nocapture --skip each:: --skip simulated::
job 3 "$programs/gpu_from_c"
job 4 "$programs/gpu_ring"
if [ -e "$programs/runtime" ]; then
    for ending in finalize reset exit late; do job 2 "$programs/runtime" $ending; done
fi
