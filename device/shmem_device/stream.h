// The bodies of the library's stream kernels: the same algorithms, shared among every thread of a 1-D grid.
//
// With `meet`, a collective waits for its peers inside the kernel. Without, it never waits, and the host must put a
// barrier of the team on the stream before and after it. A team that spans nodes always waits.
#ifndef OXSHMEM_DEVICE_STREAM_H
#define OXSHMEM_DEVICE_STREAM_H

#include <shmem_device/gather.h>
#include <shmem_device/reduce.h>

namespace oxshmem {

struct Grid {
    bool meets;
    OXSHMEM_DEVICE unsigned rank() const { return block_index() * Block().size() + Block().rank(); }
    OXSHMEM_DEVICE unsigned size() const { return grid_blocks() * Block().size(); }
    // The stream has already ordered the kernel after all earlier work.
    OXSHMEM_DEVICE void sync() const {}
};

// The first block speaks for the PE, and every block listens. `leave` counts this meeting, once all have read its
// number.
OXSHMEM_DEVICE void enter(Grid grid, const Collective &team) {
    if (!grid.meets) return;
    Block().sync();
    if (Meeting<Block>::attends(team)) {
        const Meeting<Block> meeting(team, 1);
        if (block_index() == 0) meeting.announce();
        meeting.await();
    }
    Block().sync();
}

// The block that finishes last speaks for the PE, and keeps the kernel alive until every member is done.
OXSHMEM_DEVICE void leave(Grid grid, const Collective &team) {
    if (!grid.meets) return;
    Block().sync();
    if (Block().rank() != 0) return;
    // Pairs with the last block's acquire below, which passes these stores on to the release in `meet`.
    fence(Order::release, SHMEMX_SCOPE_DEVICE);
    if (update<Update::add>(&team.work->blocks_done, 1u) != grid_blocks() - 1) return;
    fence(Order::acquire, SHMEMX_SCOPE_DEVICE);
    store(&team.work->blocks_done, 0u);
    meet(Thread(), team, 2);
}

// One block keeps up with the network.
OXSHMEM_DEVICE Block envoy(Grid) { return {}; }
OXSHMEM_DEVICE bool in_envoy(Grid) { return block_index() == 0; }

// Packets are few enough for the first block alone.

OXSHMEM_DEVICE bool suits_packets(Grid grid, const Collective &team, size_t bytes) {
    return grid.meets && suits_packets(Block(), team, bytes);
}

OXSHMEM_DEVICE void gather_packets(Grid, const Collective &team, const Gather &plan) {
    if (block_index() == 0) gather_packets(Block(), team, plan);
}

template <class Op, class T>
OXSHMEM_DEVICE void fold_packets(Grid, const Collective &team, T *dest, const T *source, unsigned bytes, Fold fold) {
    if (block_index() == 0) fold_packets<Op>(Block(), team, dest, source, bytes, fold);
}

namespace stream {

inline constexpr unsigned max_threads = 512;

using Team = shmemx_device_team_t;

OXSHMEM_DEVICE void barrier(const Team &team) {
    if (block_index() == 0) oxshmem::barrier(Block(), {team, "barrier on a stream"});
}

OXSHMEM_DEVICE void broadcast(const Team &team, void *dest, const void *source, size_t bytes, int root, bool meet) {
    oxshmem::broadcast(Grid{meet}, {team, "broadcast on a stream"}, (char *)dest, (const char *)source, bytes, root);
}

OXSHMEM_DEVICE void fcollect(const Team &team, void *dest, const void *source, size_t bytes, bool meet) {
    oxshmem::fcollect(Grid{meet}, {team, "fcollect on a stream"}, (char *)dest, (const char *)source, bytes);
}

OXSHMEM_DEVICE void alltoall(const Team &team, void *dest, const void *source, size_t bytes, bool meet) {
    oxshmem::alltoall(Grid{meet}, {team, "alltoall on a stream"}, (char *)dest, (const char *)source, bytes);
}

// Without `meet`, the host must have written `bytes` to Work::collect_bytes before its first barrier.
OXSHMEM_DEVICE void collect(const Team &team, void *dest, const void *source, size_t bytes, bool meet) {
    oxshmem::collect(Grid{meet}, {team, "collect on a stream"}, (char *)dest, (const char *)source, bytes);
}

template <class T>
OXSHMEM_DEVICE void alltoalls(const Team &team, T *dest, const T *source, ptrdiff_t dest_stride,
                              ptrdiff_t source_stride, size_t count, bool meet) {
    oxshmem::alltoalls(Grid{meet}, {team, "alltoalls on a stream"}, dest, source, dest_stride, source_stride, count);
}

template <class Op, class T>
OXSHMEM_DEVICE void reduce(const Team &team, T *dest, const T *source, size_t count, bool meet) {
    oxshmem::reduce<Op>(Grid{meet}, {team, "reduction on a stream"}, dest, source, count, Fold::all);
}

template <class T>
OXSHMEM_DEVICE void scan(const Team &team, T *dest, const T *source, size_t count, bool inclusive, bool meet) {
    const Fold fold = inclusive ? Fold::inclusive : Fold::exclusive;
    oxshmem::reduce<Sum>(Grid{meet}, {team, "scan on a stream"}, dest, source, count, fold);
}

// These two take addresses that the host has already translated, and never wait.

OXSHMEM_DEVICE void copy(void *dest, const void *source, size_t bytes) {
    oxshmem::copy<Source::cached>(Grid{false}, (char *)dest, (const char *)source, bytes);
}

template <class T>
OXSHMEM_DEVICE void copy_strided(T *dest, const T *source, ptrdiff_t dest_stride, ptrdiff_t source_stride,
                                 size_t length, size_t count) {
    oxshmem::copy_strided<Source::cached>(Grid{false}, dest, source, dest_stride, source_stride, length, count);
}

} // namespace stream
} // namespace oxshmem

#endif
