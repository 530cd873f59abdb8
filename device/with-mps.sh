#!/bin/sh
# Runs a command under a private MPS daemon, so that the kernels of PEs that share an NVIDIA GPU run at the same time.
set -eu
CUDA_MPS_PIPE_DIRECTORY=$(mktemp -d)
export CUDA_MPS_PIPE_DIRECTORY CUDA_MPS_LOG_DIRECTORY="$CUDA_MPS_PIPE_DIRECTORY"
trap 'echo quit | nvidia-cuda-mps-control || :; rm -rf "$CUDA_MPS_PIPE_DIRECTORY"' EXIT
trap 'exit 130' INT TERM
nvidia-cuda-mps-control -d
"$@"
