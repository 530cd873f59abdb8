// The primitives listed in platform.h, for plain C++: `threads::launch` runs a kernel with one CPU thread per lane.
#ifndef OXSHMEM_DEVICE_PLATFORM_THREADS_H
#define OXSHMEM_DEVICE_PLATFORM_THREADS_H

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>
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

// Lanes that make one call together.
struct Gathering {
    uint64_t key = 0, shuffled = 0;
    LaneMask lanes = 0;
    std::atomic<bool> closed{false};
    std::optional<Barrier> barrier;
};

// Whether lanes that come to `in_company` at about the same time go on together, as a GPU's do. That is much slower.
inline bool lanes_gather = false;

struct Warp : Barrier {
    using Barrier::Barrier;

    // The first lane to come waits for a moment, and those with its key that come meanwhile join it.
    std::shared_ptr<Gathering> gather(uint64_t key, unsigned place) {
        std::unique_lock lock(mutex);
        const auto has_key = [&](const auto &gathering) { return gathering->key == key; };
        const auto find = [&] { return std::find_if(open.begin(), open.end(), has_key); };
        const bool first = find() == open.end();
        if (first) open.emplace_back(std::make_shared<Gathering>())->key = key;
        const auto mine = *find();
        mine->lanes |= LaneMask(1) << place;
        lock.unlock();
        do std::this_thread::yield();
        while (!first && !mine->closed);
        if (first) {
            lock.lock();
            open.erase(find());
            mine->barrier.emplace(count_lanes(mine->lanes));
            mine->closed = true;
        }
        return mine;
    }

private:
    std::mutex mutex;
    std::vector<std::shared_ptr<Gathering>> open;
};

struct Lane {
    Extent index, extent;
    unsigned block, blocks, warp_width;
    Warp *warp;
    Barrier *block_barrier;
    unsigned place = 0;           // in its warp
    Gathering *company = nullptr; // if it has one
    const void *stack = nullptr;  // where the kernel's frames start
};

inline thread_local Lane lane;

// Runs `kernel` on every lane of `blocks` blocks at once, and returns when all have finished.
template <class Kernel> void launch(unsigned blocks, Extent extent, unsigned warp_width, Kernel kernel) {
    const unsigned size = extent.x * extent.y * extent.z;
    std::deque<Barrier> barriers;
    std::deque<Warp> warps;
    std::vector<std::thread> lanes;
    for (unsigned block = 0; block < blocks; block++) {
        Lane next{{}, extent, block, blocks, warp_width, nullptr, &barriers.emplace_back(size)};
        for (unsigned rank = 0; rank < size; rank++) {
            next.place = rank % warp_width;
            if (next.place == 0) next.warp = &warps.emplace_back(std::min(warp_width, size - rank));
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

inline void sync_warp(unsigned) { threads::lane.warp->wait(); }
inline void sync_block(shmemx_memory_t) { threads::lane.block_barrier->wait(); }

inline unsigned lane_index() { return threads::lane.place; }

template <class Work> void in_company(uint64_t key, Work work) {
    if (!threads::lanes_gather) return work(LaneMask(1) << lane_index());
    const auto company = threads::lane.warp->gather(key, lane_index());
    auto *const outer = std::exchange(threads::lane.company, company.get());
    work(company->lanes);
    threads::lane.company = outer;
}

inline void sync_lanes(LaneMask lanes) {
    if (count_lanes(lanes) > 1) threads::lane.company->barrier->wait();
}

inline uint64_t shuffle(LaneMask lanes, uint64_t value, unsigned from) {
    if (count_lanes(lanes) == 1) return value;
    if (lane_index() == from) threads::lane.company->shuffled = value;
    sync_lanes(lanes);
    value = threads::lane.company->shuffled;
    sync_lanes(lanes);
    return value;
}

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
