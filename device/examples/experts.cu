// The communication of a mixture-of-experts layer. Dispatch sends each token to the PEs of the two experts that it
// chose; combine brings their outputs back and weighs them. PEs have unequal numbers of tokens (PE 2 has none), and
// some experts are far more popular than others. No count passes through the host.
#include "runtime.h"

#include <shmem.h>
#include <shmem_device.h>
#include <shmemx.h>

#include <cmath>
#include <random>
#include <vector>

constexpr int hidden = 2048, choices = 2, experts_per_pe = 4, threads = 128;

static int tokens_of(int pe) { return pe == 2 ? 0 : 1024 - pe * 397 % 800; }

struct Choice {
    int expert;
    float weight;
    int slot; // where dispatch put the token among that expert's
};

// The symmetric buffers of a PE's experts.
struct Experts {
    int *counts;
    __half *inputs, *outputs;
    int capacity; // tokens per expert

    __device__ size_t offset(int expert, int slot) const {
        return (size_t(expert % experts_per_pe) * capacity + slot) * hidden;
    }
};

// Stands in for an expert's network.
__host__ __device__ __half network(int expert, __half x) {
    return __float2half(__half2float(x) * (1 + expert % 5) + expert);
}

// A block for each choice of each token.
__global__ void dispatch(shmemx_device_ctx_t ctx, Experts experts, const __half *tokens, Choice *chosen) {
    Choice &choice = chosen[blockIdx.x];
    const int pe = choice.expert / experts_per_pe;
    if (threadIdx.x == 0) {
        int *taken = experts.counts + choice.expert % experts_per_pe;
        shmem_int_atomic_fetch_inc_nbi(ctx, &choice.slot, taken, pe);
        shmem_quiet(ctx, SHMEMX_SCOPE_BLOCK);
    }
    shmemx_block_barrier();
    shmemx_half_put_nbi_block(ctx, experts.inputs + experts.offset(choice.expert, choice.slot),
                              tokens + size_t(blockIdx.x / choices) * hidden, hidden, pe);
}

// A row of blocks for each of this PE's experts.
__global__ void run_experts(shmemx_device_ctx_t ctx, Experts experts) {
    const int expert = shmem_my_pe(ctx) * experts_per_pe + blockIdx.y;
    for (int slot = blockIdx.x; slot < experts.counts[blockIdx.y]; slot += gridDim.x) {
        const size_t at = experts.offset(expert, slot);
        for (int i = threadIdx.x; i < hidden; i += threads)
            experts.outputs[at + i] = network(expert, experts.inputs[at + i]);
    }
}

// A block for each token.
__global__ void combine(shmemx_device_ctx_t ctx, Experts experts, __half *results, const Choice *chosen) {
    __shared__ __attribute__((aligned(16))) __half outputs[choices][hidden];
    const Choice *choice = chosen + blockIdx.x * choices;
    for (int k = 0; k < choices; k++)
        shmemx_half_get_nbi_block(ctx, outputs[k], experts.outputs + experts.offset(choice[k].expert, choice[k].slot),
                                  hidden, choice[k].expert / experts_per_pe);
    // Only this block needs to see what the gets brought.
    shmemx_quiet_block(ctx, SHMEMX_SCOPE_BLOCK);
    for (int i = threadIdx.x; i < hidden; i += threads) {
        float sum = 0;
        for (int k = 0; k < choices; k++) sum += choice[k].weight * __half2float(outputs[k][i]);
        results[size_t(blockIdx.x) * hidden + i] = __float2half(sum);
    }
}

template <class T> static T *on_gpu(const std::vector<T> &values, cudaStream_t stream) {
    T *copy = nullptr;
    if (values.empty()) return copy;
    CHECK(cudaMalloc(&copy, values.size() * sizeof(T)));
    copy_now(copy, values.data(), values.size() * sizeof(T), stream);
    return copy;
}

// The argument is the number of layers to time.
int main(int argc, char **argv) {
    const int layers = argc > 1 ? std::atoi(argv[1]) : 50;
    shmem_init();
    const int me = shmem_my_pe(), n_pes = shmem_n_pes(), n_experts = n_pes * experts_per_pe, count = tokens_of(me);

    // Values and weights are exact in few bits, so the host's answer must match to the last one.
    std::mt19937 random(me);
    std::vector<__half> tokens(size_t(count) * hidden), results(tokens.size());
    for (__half &x : tokens) x = __float2half(int(random() % 129 - 64) / 16.0f);
    std::vector<Choice> chosen;
    for (int token = 0; token < count; token++) {
        const int first = std::min(random() % n_experts, random() % n_experts);
        const int second = (first + 1 + random() % (n_experts - 1)) % n_experts;
        const float weight = (8 + random() % 8) / 16.0f;
        chosen.insert(chosen.end(), {{first, weight, 0}, {second, 1 - weight, 0}});
    }

    // At worst every token chooses the same expert.
    Experts experts{};
    for (int pe = 0; pe < n_pes; pe++) experts.capacity += tokens_of(pe);
    const size_t bytes = size_t(experts_per_pe) * experts.capacity * hidden * sizeof(__half);
    experts.counts = allocated<int>(shmemx_gpu_calloc(experts_per_pe, sizeof(int)));
    experts.inputs = allocated<__half>(shmemx_gpu_malloc(bytes));
    experts.outputs = allocated<__half>(shmemx_gpu_malloc(bytes));
    shmemx_device_ctx_t ctx;
    shmemx_device_ctx(&ctx);

    cudaStream_t stream;
    CHECK(cudaStreamCreate(&stream));
    // The network reads a put's source by itself if that is in the symmetric heap. PE 0 has the most tokens.
    __half *gpu_tokens = allocated<__half>(shmemx_gpu_malloc(size_t(tokens_of(0)) * hidden * sizeof(__half)));
    if (count) copy_now(gpu_tokens, tokens.data(), tokens.size() * sizeof(__half), stream);
    __half *gpu_results = on_gpu(results, stream);
    Choice *gpu_chosen = on_gpu(chosen, stream);

    const auto layer = [&] {
        if (count) dispatch<<<count * choices, threads, 0, stream>>>(ctx, experts, gpu_tokens, gpu_chosen);
        shmemx_barrier_all_on_stream(stream);
        run_experts<<<dim3(256, experts_per_pe), threads, 0, stream>>>(ctx, experts);
        CHECK(cudaMemsetAsync(experts.counts, 0, experts_per_pe * sizeof(int), stream));
        shmemx_barrier_all_on_stream(stream);
        if (count) combine<<<count, threads, 0, stream>>>(ctx, experts, gpu_results, gpu_chosen);
    };
    Stopwatch stopwatch(stream);
    stopwatch.microseconds(layer);
    const double time = stopwatch.microseconds([&] {
        for (int i = 0; i < layers; i++) layer();
    });

    if (count) copy_now(results.data(), gpu_results, results.size() * sizeof(__half), stream);
    for (size_t at = 0; at < results.size(); at++) {
        float sum = 0;
        for (int k = 0; k < choices; k++) {
            const Choice &choice = chosen[at / hidden * choices + k];
            sum += choice.weight * __half2float(network(choice.expert, tokens[at]));
        }
        if (__half2float(results[at]) != __half2float(__float2half(sum)))
            return std::fprintf(stderr, "experts: PE %d: token %zu is wrong\n", me, at / hidden), 1;
    }

    shmem_barrier_all();
    if (me == 0)
        std::printf("experts: %d PEs, %d tokens, %.1f us a layer; every token as on the host\n", n_pes,
                    experts.capacity, time / layers);
    shmem_finalize();
}
