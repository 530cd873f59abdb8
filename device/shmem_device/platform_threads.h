// The primitives listed in platform.h, for plain C++: `threads::launch` runs a kernel with one CPU thread per lane.
#ifndef OXSHMEM_DEVICE_PLATFORM_THREADS_H
#define OXSHMEM_DEVICE_PLATFORM_THREADS_H

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <deque>
#include <functional>
#include <thread>
#include <vector>

#define OXSHMEM_DEVICE inline
#define OXSHMEM_COLD __attribute__((noinline)) inline
#define OXSHMEM_UNROLL
#define OXSHMEM_NO_UNROLL

#include <shmem_device/platform_builtin.h>

namespace oxshmem {
namespace threads {

class Barrier {
    pthread_barrier_t barrier;

public:
    explicit Barrier(unsigned count) { pthread_barrier_init(&barrier, nullptr, count); }
    Barrier(const Barrier &) = delete;
    ~Barrier() { pthread_barrier_destroy(&barrier); }
    void wait() { pthread_barrier_wait(&barrier); }
};

struct Lane {
    Extent index, extent;
    unsigned block, blocks, warp_width;
    Barrier *warp_barrier, *block_barrier;
    const void *stack = nullptr; // where the kernel's frames start
};

inline thread_local Lane lane;

// Runs `kernel` on every lane of `blocks` blocks at once, and returns when all have finished.
template <class Kernel> void launch(unsigned blocks, Extent extent, unsigned warp_width, Kernel kernel) {
    const unsigned size = extent.x * extent.y * extent.z;
    std::deque<Barrier> barriers;
    std::vector<std::thread> lanes;
    for (unsigned block = 0; block < blocks; block++) {
        Lane next{{}, extent, block, blocks, warp_width, nullptr, &barriers.emplace_back(size)};
        for (unsigned rank = 0; rank < size; rank++) {
            if (rank % warp_width == 0) next.warp_barrier = &barriers.emplace_back(std::min(warp_width, size - rank));
            next.index = {rank % extent.x, rank / extent.x % extent.y, rank / extent.x / extent.y};
            lanes.emplace_back([next, &kernel] {
                lane = next;
                lane.stack = __builtin_frame_address(0);
                kernel();
            });
        }
    }
    for (auto &thread : lanes) thread.join();
}

} // namespace threads

inline Extent thread_index() { return threads::lane.index; }
inline Extent block_extent() { return threads::lane.extent; }
inline unsigned block_index() { return threads::lane.block; }
inline unsigned grid_blocks() { return threads::lane.blocks; }
inline unsigned warp_width() { return threads::lane.warp_width; }

inline void sync_warp(unsigned) { threads::lane.warp_barrier->wait(); }
inline void sync_block(shmemx_memory_t) { threads::lane.block_barrier->wait(); }

// Threads never make a call at the same instant, so each is its own company.
inline unsigned lane_index() { return 0; }
template <class Work> void in_company(uint64_t, Work work) { work(LaneMask(1)); }
inline void sync_lanes(LaneMask) {}
inline uint64_t shuffle(LaneMask, uint64_t value, unsigned) { return value; }

// A lane's stack stands for a GPU's local memory.
[[gnu::noinline]] inline bool is_global(const void *pointer) {
    return !std::less<>()(__builtin_frame_address(0), pointer) || !std::less<>()(pointer, threads::lane.stack);
}

inline void fence(Order order, Scope) {
    if (order == Order::sequential) __atomic_thread_fence(__ATOMIC_SEQ_CST);
    else __atomic_thread_fence(__ATOMIC_ACQ_REL);
}

inline uint64_t nanoseconds() {
    return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// Lanes far outnumber cores.
inline void pause() { std::this_thread::yield(); }
inline void nap(unsigned) { pause(); }

[[noreturn]] inline void trap() { std::abort(); }

} // namespace oxshmem

#endif
