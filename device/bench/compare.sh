#!/bin/sh
# Runs the benchmark against both libraries on 2 PEs of one GPU, and prints the rows side by side. Needs MPS.
#
#     compare.sh OSHRUN FOLDER      FOLDER holds bench and bench_nvshmem
set -eu
oshrun=$1 programs=$2
results=$(mktemp -d)
trap 'rm -rf "$results"' EXIT

# NVSHMEM runs collectives on a shared GPU only if the PEs' shares add up to the card, so both libraries get half.
export CUDA_MPS_ACTIVE_THREAD_PERCENTAGE=50
timeout 120 "$oshrun" -np 2 "$programs/bench" >"$results/ours"
NVSHMEM_BOOTSTRAP=MPI NVSHMEM_DISABLE_NCCL=1 NVSHMEM_REMOTE_TRANSPORT=none \
    timeout 120 mpirun --allow-run-as-root --bind-to none -np 2 "$programs/bench_nvshmem" >"$results/peer"

awk -F '\t' '
    BEGIN { format = "%-56s %-5s %9s %9s %7s\n"; printf format, "", "", "oxshmem", "NVSHMEM", "lead" }
    FILENAME == ARGV[1] { peer[$1] = $2; next }
    {
        lead = ($1 in peer) && $1 !~ /^floor/ ? sprintf("%.1fx", $3 == "us" ? peer[$1] / $2 : $2 / peer[$1]) : ""
        printf format, $1, $3, $2, peer[$1], lead
    }' "$results/peer" "$results/ours"
