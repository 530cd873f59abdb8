// Runs the test kernels on GPUs, through the host library.
//
//     oshrun -np PES on_gpu [EFFORT [FILTER]]      oshrun -np 2 on_gpu misuse NUMBER
#include "../examples/runtime.h"

#include <string>

#include "library.h"
#include "suite.h"

namespace {

using namespace tests;

struct Gpu {
    cudaStream_t stream;

    void clear(const Env &env) {
        CHECK(cudaMemsetAsync(env.arena, 0, arena_bytes, stream));
        CHECK(cudaMemsetAsync(env.report, 0, sizeof(Report), stream));
        CHECK(cudaStreamSynchronize(stream));
    }

    void barrier() { shmem_barrier_all(); }

    Report report(const Env &env) {
        Report report;
        copy_now(&report, env.report, sizeof report, stream);
        return report;
    }

    void run(Kernel kernel, unsigned blocks, oxshmem::Extent shape, const Env &env, const char *name) {
        kernel<<<blocks, dim3(shape.x, shape.y, shape.z), 0, stream>>>(env);
        CHECK(cudaGetLastError());
        check_runtime(cudaStreamSynchronize(stream), name, __FILE__, __LINE__);
    }
};

// The byte at `offset` of the long transfer, which repeats at no power of two.
__device__ char long_pattern(size_t offset) { return char(offset % 251 + 1); }

__global__ void long_transfer(shmemx_device_ctx_t ctx, char *memory, size_t bytes, int step, Report *report) {
    // The routine under test is the one that takes the whole length in a single call.
    if (step == 1) {
        if (char *mapped = shmem_ptr(ctx, memory + 1, 1)) oxshmem::stream::copy(mapped, memory, bytes);
        else if (blockIdx.x == 0) shmemx_putmem_block(ctx, memory + 1, memory, bytes, 1);
        return;
    }
    for (size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x; i < bytes; i += size_t(gridDim.x) * blockDim.x) {
        if (step == 0) memory[i] = long_pattern(i);
        else if (memory[i + 1] != long_pattern(i)) record_failure(report, __LINE__, long(i));
    }
}

// Too large for CPU threads, so it is not among the shared kernels.
int a_transfer_past_4_gib_is_whole(Gpu &gpu, const Env &env) {
    const size_t bytes = (size_t(4) << 30) + 12345;
    char *memory = static_cast<char *>(shmemx_gpu_malloc(bytes + 1));
    if (!memory) return std::puts("a_transfer_past_4_gib_is_whole: skipped: needs 4 GiB of GPU memory per PE"), 0;
    gpu.clear(env);
    for (int step = 0; step < 3; step++) {
        if (shmem_my_pe() == step / 2)
            long_transfer<<<256, 512, 0, gpu.stream>>>(env.world.ctx, memory, bytes, step, env.report);
        CHECK(cudaStreamSynchronize(gpu.stream));
        shmem_barrier_all();
    }
    shmemx_gpu_free(memory);
    const Report report = gpu.report(env);
    if (report.failures) std::printf("FAILED: a_transfer_past_4_gib_is_whole: byte %ld\n", report.detail);
    return report.failures != 0;
}

} // namespace

int main(int argc, char **argv) {
    shmem_init();
    Env env = library_env();

    Gpu gpu;
    int device;
    cudaDeviceProp properties;
    CHECK(cudaStreamCreate(&gpu.stream));
    CHECK(cudaMalloc(&env.report, sizeof(Report)));
    CHECK(cudaGetDevice(&device));
    CHECK(cudaGetDeviceProperties(&properties, device));
    env.warp_width = properties.warpSize;

    // PEs share a GPU if the bitwise AND and OR of its identifiers agree.
    static unsigned char mine[sizeof properties.uuid], common[sizeof mine], any[sizeof mine];
    std::memcpy(mine, &properties.uuid, sizeof mine);
    shmem_uchar_and_reduce(SHMEM_TEAM_WORLD, common, mine, sizeof mine);
    shmem_uchar_or_reduce(SHMEM_TEAM_WORLD, any, mine, sizeof mine);
    env.one_gpu = !env.node_starts && std::memcmp(common, any, sizeof mine) == 0;

    int failed = 0;
    if (argc == 3 && argv[1] == std::string("misuse")) {
        env.step = std::stoi(argv[2]), env.threads = 64;
        gpu.run(misuse_block, 1, {env.threads, 1, 1}, env, "misuse");
    } else {
        // PEs that take turns on a GPU pay a time slice for each step of a test.
        const bool overlap = shmemx_gpu_kernels_overlap();
        env.effort = argc > 1 ? std::stoi(argv[1]) : overlap ? 256 : 1;
        const char *filter = argc > 2 ? argv[2] : "";
        failed = run_suite(gpu, env, {11, 3, 3}, filter);
        if (overlap && env.effort > 1) {
            for (const oxshmem::Extent shape : {oxshmem::Extent{512, 1, 1}, {7, 5, 1}, {5, 1, 1}}) {
                failed += run_suite(gpu, env, shape, filter);
                env.effort = 16;
            }
            if (shmem_n_pes() == 2 && !*filter) failed += a_transfer_past_4_gib_is_whole(gpu, env);
        }
    }
    shmem_finalize();
    return failed != 0;
}
