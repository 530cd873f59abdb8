// The groups of threads that share a call. Every operation is written once, over a group's rank, size and sync.
#ifndef OXSHMEM_DEVICE_GROUP_H
#define OXSHMEM_DEVICE_GROUP_H

#include <shmem_device/platform.h>

namespace oxshmem {

// `packet_bytes` is the most that a group sends to a whole team as packets (packets.h); past it, meeting and reading
// in place is faster. It depends on the kind of group alone, so that PEs with unequal blocks choose alike.

struct Thread {
    static constexpr size_t packet_bytes = 128;
    OXSHMEM_DEVICE unsigned rank() const { return 0; }
    OXSHMEM_DEVICE unsigned size() const { return 1; }
    // Keeps the compiler from merging or moving transfers, as the other groups' barriers do.
    OXSHMEM_DEVICE void sync() const { asm volatile("" ::: "memory"); }
};

struct Block {
    static constexpr size_t packet_bytes = 32 << 10;

    OXSHMEM_DEVICE unsigned rank() const {
        const Extent index = thread_index(), extent = block_extent();
        return (index.z * extent.y + index.y) * extent.x + index.x;
    }

    OXSHMEM_DEVICE unsigned size() const {
        const Extent extent = block_extent();
        return extent.x * extent.y * extent.z;
    }

    OXSHMEM_DEVICE void sync() const { sync_block(SHMEMX_MEMORY_BOTH); }
};

// A block's last warp has only the lanes that the block has left.
struct Warp {
    static constexpr size_t packet_bytes = 2 << 10;
    OXSHMEM_DEVICE unsigned rank() const { return Block().rank() % warp_width(); }
    OXSHMEM_DEVICE unsigned size() const { return lesser(warp_width(), Block().size() - (Block().rank() - rank())); }
    OXSHMEM_DEVICE void sync() const { sync_warp(size()); }
};

// Follows each call by a group that is not inlined and may wait. CUDA 13.0's ptxas takes a warp that was in step before
// a call to be in step after it, and drops the barrier there; but lanes go on without one that is polling. It cannot
// drop this one.
template <class Group> OXSHMEM_DEVICE void rejoin(Group) {}
OXSHMEM_COLD void rejoin(Warp warp) { warp.sync(); }

// A warp whose every barrier is such a one.
struct WaryWarp : Warp {
    OXSHMEM_DEVICE void sync() const { rejoin(Warp()); }
};

// The up to `Depth` items that a thread has in hand at once, so that their loads are in flight together.
template <unsigned Depth, class Index> struct Batch {
    Index first, step, count;

    // Calls `visit(k, index)` for the k-th item. Unrolling keeps arrays indexed by k in registers.
    template <class Visit> OXSHMEM_DEVICE void each(Visit visit) const {
        OXSHMEM_UNROLL
        for (unsigned k = 0; k < Depth; k++)
            if (first + k * step < count) visit(k, first + k * step);
    }
};

// Shares the indices below `count` among the group, neighbours to neighbouring threads, and calls `work` per Batch.
template <unsigned Depth, class Group, class Index, class Work>
OXSHMEM_DEVICE void in_batches(Group group, Index count, Work work) {
    const Index step = group.size();
    OXSHMEM_NO_UNROLL
    for (Index first = group.rank(); first < count; first += Depth * step)
        work(Batch<Depth, Index>{first, step, count});
}

// Shares `consume(i, produce(i))` among the group. A thread produces a whole batch before it consumes any.
template <unsigned Depth, class Group, class Index, class Produce, class Consume>
OXSHMEM_DEVICE void pipeline(Group group, Index count, Produce produce, Consume consume) {
    in_batches<Depth>(group, count, [&](Batch<Depth, Index> batch) {
        decltype(produce(count)) items[Depth] = {};
        batch.each([&](unsigned k, Index i) { items[k] = produce(i); });
        batch.each([&](unsigned k, Index i) { consume(i, items[k]); });
    });
}

} // namespace oxshmem

#endif
