// The offload thread must serve a spinning kernel whatever its host does meanwhile. Needs 2 PEs on 2 nodes.
//
// PE 1's kernel sends to PE 0, and spins until the answer has come or it gives up, so a stall is reported, not a hang.
#include "../../device/examples/runtime.h"

#include <shmem_device.h>
#include <shmemx.h>

#include <functional>
#include <vector>

__global__ void ask(shmemx_device_ctx_t ctx, char *data, size_t len, uint64_t *signal, uint64_t round, int *stalled) {
    const uint64_t start = oxshmem::nanoseconds();
    const auto passed = [=](uint64_t milliseconds) { return oxshmem::nanoseconds() - start > milliseconds * 1000000; };
    // By then the host is in the call under test.
    while (!passed(10)) {}
    if (blockIdx.x + threadIdx.x == 0) shmem_putmem_signal_nbi(ctx, data, data, len, signal, round, SHMEM_SIGNAL_SET, 0);
    while (shmem_signal_fetch(ctx, signal) != round)
        if (passed(300)) return void(*stalled = 1);
}

__global__ void answer(shmemx_device_ctx_t ctx, char *data, size_t len, uint64_t *signal, uint64_t round) {
    shmem_signal_wait_until(ctx, signal, SHMEM_CMP_EQ, round);
    shmem_putmem_signal(ctx, data, data, len, signal, round, SHMEM_SIGNAL_SET, 1);
}

__global__ void nothing() {}

int main() {
    shmem_init();
    shmemx_device_ctx_t ctx;
    if (shmem_n_pes() != 2 || shmemx_device_ctx(&ctx)) return 1;
    const size_t most = 1 << 20;
    auto *data = (char *)shmemx_gpu_calloc(1, most), *spare = (char *)shmemx_gpu_calloc(1, most);
    auto *signal = (uint64_t *)shmemx_gpu_calloc(1, sizeof(uint64_t));
    std::vector<char> pageable(most);
    char *pinned;
    int *stalled, processors;
    CHECK(cudaHostAlloc(&pinned, most, 0));
    CHECK(cudaHostAlloc(&stalled, sizeof *stalled, 0));
    CHECK(cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, 0));
    std::vector<cudaStream_t> others(40);
    for (cudaStream_t &stream : others) stream = new_stream();
    cudaEvent_t event;
    CHECK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    nothing<<<1, 1>>>();

    const auto behind = [&](std::function<void(cudaStream_t)> work) {
        CHECK(cudaEventRecord(event));
        for (cudaStream_t stream : others) CHECK(cudaStreamWaitEvent(stream, event)), work(stream);
    };
    const auto both_ways = [&](cudaStream_t stream) {
        CHECK(cudaMemcpyAsync(pinned, spare, most, cudaMemcpyDefault, stream));
        CHECK(cudaMemcpyAsync(spare, pinned, most, cudaMemcpyDefault, stream));
    };
    const std::pair<const char *, std::function<void()>> cases[] = {
        {"synchronizing", [] {}},
        {"a blocking copy from the GPU", [&] { CHECK(cudaMemcpy(pageable.data(), spare, most, cudaMemcpyDefault)); }},
        {"a blocking copy to the GPU", [&] { CHECK(cudaMemcpy(spare, pageable.data(), most, cudaMemcpyDefault)); }},
        {"copies queued behind it", [&] { both_ways(nullptr); }},
        {"kernels of many streams behind it", [&] { behind([](cudaStream_t stream) { nothing<<<1, 1, 0, stream>>>(); }); }},
        {"copies of many streams behind it", [&] { behind(both_ways); }},
        {"cudaFree", [&] { void *block; CHECK(cudaMalloc(&block, 64 << 20)), CHECK(cudaFree(block)); }},
    };
    uint64_t round = 0;
    int failures = 0;
    for (const auto &[name, meanwhile] : cases)
        for (const bool full : {false, true})
            for (const size_t len : {size_t(8), most}) {
                // Under MPS, a full GPU would leave no room for PE 0's kernel.
                if (full && shmemx_gpu_kernels_overlap()) continue;
                *stalled = 0, round++;
                shmem_barrier_all();
                if (shmem_my_pe() == 0) answer<<<1, 1>>>(ctx, data, len, signal, round);
                else ask<<<full ? 2 * processors : 1, 1024>>>(ctx, data, len, signal, round, stalled), meanwhile();
                CHECK(cudaGetLastError()), CHECK(cudaDeviceSynchronize());
                if (*stalled) failures++, std::printf("stalled: %s, %zu bytes%s\n", name, len, full ? ", GPU full" : "");
            }
    shmem_finalize();
    return failures != 0;
}
