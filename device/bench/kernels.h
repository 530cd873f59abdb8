// The kernels that the benchmark times, and those that fill and check its buffers.
#ifndef BENCH_KERNELS_H
#define BENCH_KERNELS_H

#include "library.h"

constexpr int max_threads = 1024;

// A row's name for what it moves. Each has a right answer that `verify` knows.
enum class Kind { put, get, reduce, broadcast, fcollect, alltoall };

// Small whole numbers, so that sums of floats are exact.
__device__ inline unsigned datum(int pe, size_t i) {
    return ((unsigned(i) * 0x9e3779b1u + pe * 0x85ebca6bu) >> 25) + 1;
}

#define FOR_EACH(i, count)                                                                                             \
    for (size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x; i < (count); i += size_t(gridDim.x) * blockDim.x)

__global__ void fill(Kind kind, char *source, size_t bytes, int me) {
    FOR_EACH(i, kind == Kind::reduce ? bytes / 4 : bytes) {
        if (kind == Kind::reduce) reinterpret_cast<float *>(source)[i] = datum(me, i);
        else source[i] = char(datum(me, i));
    }
}

// Counts the wrong elements of `dest`. Puts go from PE 0 to PE 1, and gets the other way.
__global__ void verify(Kind kind, const char *dest, size_t bytes, int me, int n_pes, unsigned *wrong) {
    const bool from_all = kind == Kind::fcollect || kind == Kind::alltoall;
    if ((kind == Kind::put && me != 1) || (kind == Kind::get && me != 0)) return;
    FOR_EACH(i, kind == Kind::reduce ? bytes / 4 : from_all ? bytes * n_pes : bytes) {
        float sum = 0;
        for (int pe = 0; pe < n_pes; pe++) sum += datum(pe, i);
        const int sender = from_all ? int(i / bytes) : kind == Kind::get;
        const char byte = char(datum(sender, i % bytes + (kind == Kind::alltoall ? me * bytes : 0)));
        if (kind == Kind::reduce ? reinterpret_cast<const float *>(dest)[i] != sum : dest[i] != byte)
            atomicAdd(wrong, 1);
    }
}

// The latency kernels leave `rounds` in PE 1's `word`. `Scope` is empty, or one of oxshmem's.

template <auto... Scope> __global__ void p_and_quiet(World world, int me, long *word, int rounds) {
    for (int i = 1; me == 0 && i <= rounds; i++) {
        DEVICE(long_p, word, i, 1);
        DEVICE(quiet, Scope...);
    }
}

// Each round is two one-way trips.
template <auto... Scope> __global__ void ping_pong(World world, int me, long *word, int rounds) {
    auto *signal = reinterpret_cast<uint64_t *>(word + 32);
    for (long i = 1; me < 2 && i <= rounds; i++) {
        if (me == 1) DEVICE(signal_wait_until, signal, CONSTANT(CMP_GE), i, Scope...);
        const long payload = i;
        DEVICE(long_put_signal, word, &payload, 1, signal, i, CONSTANT(SIGNAL_SET), 1 - me, Scope...);
        if (me == 0) DEVICE(signal_wait_until, signal, CONSTANT(CMP_GE), i, Scope...);
    }
}

// Each operand depends on the last result, so the operations cannot overlap.
__global__ void fetch_add(World world, int me, long *word, int rounds) {
    long old = -1;
    for (int i = 0; me == 0 && i < rounds; i++) old = DEVICE(long_atomic_fetch_add, word, old + 2 - i, 1);
}

template <auto... Scope> __global__ void barriers(World world, int me, long *word, int rounds) {
    for (int i = 1; i <= rounds; i++) {
        if (i == rounds && me == 0 && threadIdx.x == 0) DEVICE(long_p, word, i, 1);
        DEVICEX(barrier_all_block, Scope...);
    }
}

// The floors: the same patterns with no library.

__global__ void bare_store_and_fence(World world, int me, long *word, int rounds) {
    auto *remote = static_cast<volatile long *>(DEVICE(ptr, word, 1));
    for (int i = 1; me == 0 && i <= rounds; i++) {
        *remote = i;
        __threadfence_system();
    }
}

// For whole multiples of four vectors a thread.
__global__ void __launch_bounds__(max_threads) bare_copy(World world, char *dest, const char *source, size_t bytes) {
    auto *to = static_cast<uint4 *>(DEVICE(ptr, static_cast<void *>(dest), 1));
    const auto *from = reinterpret_cast<const uint4 *>(source);
    const size_t step = size_t(gridDim.x) * blockDim.x;
    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < bytes / 16; i += 4 * step) {
        const uint4 a = from[i], b = from[i + step], c = from[i + 2 * step], d = from[i + 3 * step];
        to[i] = a, to[i + step] = b, to[i + 2 * step] = c, to[i + 3 * step] = d;
    }
}

__global__ void nothing() {}

// Each block moves one part.
template <Kind K>
__global__ void __launch_bounds__(max_threads) transfer(World world, char *dest, const char *source, size_t bytes) {
    const size_t part = (bytes / gridDim.x + 127) / 128 * 128, begin = blockIdx.x * part;
    const size_t length = begin >= bytes                                        ? 0
                          : blockIdx.x + 1 == gridDim.x || bytes - begin < part ? bytes - begin
                                                                                : part;
    if (K == Kind::put) DEVICEX(putmem_block, dest + begin, source + begin, length, 1);
    else DEVICEX(getmem_block, dest + begin, source + begin, length, 1);
    if (threadIdx.x == 0) DEVICE(quiet);
}

template <Kind K>
__global__ void __launch_bounds__(max_threads)
    collective(World world, char *dest, const char *source, size_t bytes, int rounds) {
    float *to = reinterpret_cast<float *>(dest);
    const float *from = reinterpret_cast<const float *>(source);
    for (int i = 0; i < rounds; i++) {
        if (K == Kind::reduce) TEAMX(float_sum_reduce_block, to, from, bytes / 4);
        if (K == Kind::broadcast) TEAMX(char_broadcast_block, dest, source, bytes, 0);
        if (K == Kind::fcollect) TEAMX(char_fcollect_block, dest, source, bytes);
        if (K == Kind::alltoall) TEAMX(char_alltoall_block, dest, source, bytes);
    }
}

#endif
