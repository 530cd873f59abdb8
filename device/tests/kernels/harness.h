// What a test kernel is given, and how it reports. The same kernels run on CPU threads and on a GPU.
#ifndef TESTS_HARNESS_H
#define TESTS_HARNESS_H

#include <shmem_device.h>
#include <shmem_device/stream.h>

#if defined(__HIP__)
#define KERNEL __attribute__((global, amdgpu_flat_work_group_size(1, 512))) void
#define SHARED __attribute__((shared))
#elif defined(__CUDACC__)
#define KERNEL __global__ void __launch_bounds__(512)
#define SHARED __shared__
#else
#define KERNEL void
// One copy for all blocks, so a test that uses it runs on one block of one PE.
#define SHARED static
#endif

namespace tests {

using oxshmem::ptrdiff_t;
using oxshmem::size_t;
using oxshmem::uint64_t;

inline constexpr size_t arena_bytes = 4 << 20;
inline constexpr int spare_teams = 3;

struct Report {
    unsigned failures, line; // the line is the first failure's
    long detail;
    unsigned observed; // what a litmus test's unordered control saw go wrong
};

struct Env {
    shmemx_device_team_t world;
    shmemx_device_team_t alternate;           // every second PE, this one included
    shmemx_device_team_t spares[spare_teams]; // more teams of all PEs
    char *arena;                              // symmetric, and zero when a test starts
    Report *report;
    unsigned threads, warp_width;
    uint64_t node_starts; // a bit for each PE but 0 that does not map the one before it
    bool one_gpu; // whether all PEs share one, and map each other
    int step;     // which launch of a test this is; the host holds a barrier between them
    int effort;   // scales the number of cases: 1 where each step is slow, up to 256

    template <class T> OXSHMEM_DEVICE T *at(size_t offset) const { return reinterpret_cast<T *>(arena + offset); }
    OXSHMEM_DEVICE int me() const { return world.ctx.my_pe; }
    OXSHMEM_DEVICE int n_pes() const { return world.ctx.n_pes; }
    OXSHMEM_DEVICE int next() const { return (me() + 1) % n_pes(); }
    OXSHMEM_DEVICE int previous() const { return (me() + n_pes() - 1) % n_pes(); }

    OXSHMEM_DEVICE bool on_one_node(int a, int b) const {
        return !(node_starts & (((2ul << a) - 1) ^ ((2ul << b) - 1)));
    }
};

OXSHMEM_COLD void record_failure(Report *report, unsigned line, long detail) {
    if (oxshmem::update<oxshmem::Update::add>(&report->failures, 1u) == 0) report->line = line, report->detail = detail;
}

#define EXPECT(condition, detail) ((condition) ? void() : tests::record_failure(env.report, __LINE__, long(detail)))

enum class Form { thread, warp, block };

// The threads that make a test's calls: a block's last thread, its last warp (often a partial one), or all of it. It
// numbers them from the launch's shape, not with the groups under test.
template <Form F> struct Crew {
    static constexpr Form form = F;
    unsigned rank, size;

    OXSHMEM_DEVICE explicit Crew(const Env &env) {
        const auto index = oxshmem::thread_index(), extent = oxshmem::block_extent();
        const unsigned last = env.threads - 1;
        const unsigned first = F == Form::thread ? last : F == Form::warp ? last - last % env.warp_width : 0;
        rank = index.x + index.y * extent.x + index.z * extent.x * extent.y - first;
        size = env.threads - first;
    }

    OXSHMEM_DEVICE void sync() const {
        if constexpr (F == Form::warp) oxshmem::sync_warp(size);
        if constexpr (F == Form::block) shmemx_block_barrier();
    }

    // Backwards, so that an element's writer is seldom the thread that the library has read it.
    template <class Visit> OXSHMEM_DEVICE void each(size_t count, Visit visit) const {
        OXSHMEM_NO_UNROLL
        for (size_t i = size - 1 - rank; i < count; i += size) visit(i);
    }
};

// Calls shmem_NAME, shmemx_NAME_warp or shmemx_NAME_block, to suit the Crew type C.
#define CALL(name, ...)                                                                                                \
    do {                                                                                                               \
        if constexpr (C::form == tests::Form::thread) shmem_##name(__VA_ARGS__);                                       \
        else if constexpr (C::form == tests::Form::warp) shmemx_##name##_warp(__VA_ARGS__);                            \
        else shmemx_##name##_block(__VA_ARGS__);                                                                       \
    } while (0)

// An ordinary store, where there can be one.
OXSHMEM_DEVICE void store_to_next(const Env &env, int *dest, int value) {
    if (env.on_one_node(env.me(), env.next())) *shmem_ptr(env.world.ctx, dest, env.next()) = value;
    else shmem_int_p(env.world.ctx, dest, value, env.next());
}

#define TEST(name) template <class C> OXSHMEM_DEVICE void name(const Env &env, [[maybe_unused]] C crew)

OXSHMEM_DEVICE unsigned mix(unsigned a, unsigned b = 0, unsigned c = 0) {
    unsigned hash = (a + 1) * 0x9e3779b1u ^ (b + 1) * 0x85ebca6bu ^ (c + 1) * 0xc2b2ae35u;
    hash = (hash ^ hash >> 15) * 0x2c1b3c6du;
    return hash ^ hash >> 13;
}

// Data bytes are odd, so none equals `guard` or the arena's zeroes.
inline constexpr char guard = 0x54;
OXSHMEM_DEVICE char pattern(unsigned round, int pe, size_t index) { return char(mix(round, pe, unsigned(index)) | 1); }

// A size from 1 to `limit`, with each order of magnitude as likely as another.
OXSHMEM_DEVICE size_t some_size(unsigned round, unsigned limit) {
    const unsigned bits = 1 + mix(round, 1, 1) % 20, span = 1u << (bits < 17 ? bits : 17);
    return 1 + mix(round, 2, 2) % span % limit;
}

// The most bytes a crew's test should move per PE: well past the point where its collectives stop using packets.
template <class C>
inline constexpr unsigned most_bytes = C::form == Form::thread ? 300
                                       : C::form == Form::warp ? 5000
                                                               : 50000;

} // namespace tests

#endif
