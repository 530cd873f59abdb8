#!/bin/sh
# Repeats a job until it succeeds. After a job has ended with kernels running or faulted, an MPS server refuses clients
# until it has recovered.
#
#     await-gpu.sh COMMAND...
for _ in $(seq 30); do
    output=$("$@" 2>&1) && exit
    sleep 1
done
printf 'FAILED: the GPU has not recovered. The last of 30 tries of %s printed:\n%s\n' "$*" "$output" >&2
exit 1
