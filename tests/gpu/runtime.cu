// The library beside the CUDA runtime: the runtime's streams, memory and graphs, and each way for the two to end.
//
//     runtime finalize | reset | exit | late
#include <cuda_runtime.h>
#include <shmem.h>
#include <shmemx.h>

#include <string>

#include "../../capi/tests/c/check.h"

#define CUDA(call) CHECK((call) == cudaSuccess)

__global__ void add(long *word, long value) { *word += value; }

// Its destructor runs after the runtime and the driver have unloaded.
static struct Late {
    void *block = nullptr;
    ~Late() {
        if (block) shmemx_gpu_free(block), shmem_finalize();
    }
} late;

int main(int, char **argv) {
    const std::string ending = argv[1];
    // The runtime starts first in some runs, and the library in the others.
    if (ending == "finalize" || ending == "exit") CUDA(cudaSetDevice(0));
    shmem_init();
    const int me = shmem_my_pe(), n = shmem_n_pes();
    long *sum = (long *)shmemx_gpu_calloc(2, sizeof *sum), *mine, result;
    CUDA(cudaMalloc(&mine, sizeof *mine));
    CUDA(cudaMemset(mine, 0, sizeof *mine));
    CUDA(cudaDeviceSynchronize());

    cudaGraph_t graph;
    cudaGraphExec_t replay;
    const cudaStream_t stream = cudaStreamPerThread;
    CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    add<<<1, 1, 0, stream>>>(mine, me + 1);
    shmemx_long_put_on_stream(sum + 1, mine, 1, (me + 1) % n, stream);
    shmemx_barrier_all_on_stream(stream);
    shmemx_long_sum_reduce_on_stream(SHMEM_TEAM_WORLD, sum, sum + 1, 1, stream);
    CUDA(cudaStreamEndCapture(stream, &graph));
    CUDA(cudaGraphInstantiate(&replay, graph, 0));
    for (int round = 1; round <= 50; round++) {
        CUDA(cudaGraphLaunch(replay, stream));
        CUDA(cudaMemcpyAsync(&result, sum, sizeof result, cudaMemcpyDefault, stream));
        CUDA(cudaStreamSynchronize(stream));
        CHECK(result == round * n * (n + 1) / 2);
    }

    shmem_barrier_all();
    if (ending == "exit") shmemx_barrier_all_on_stream(stream);
    if (ending == "late") late.block = sum;
    if (ending == "reset") CUDA(cudaDeviceReset());
    if (ending == "reset" || ending == "finalize") shmem_finalize();
    // The program's own memory outlives the library.
    if (ending == "finalize") CUDA(cudaMemcpy(&result, mine, sizeof result, cudaMemcpyDefault));
}
