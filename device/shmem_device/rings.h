// The records through which a kernel reaches PEs that are not mapped. The host fills them in; device/src/rings.rs is
// its side of them, and says what each field holds.
#ifndef OXSHMEM_DEVICE_RINGS_H
#define OXSHMEM_DEVICE_RINGS_H

#include <shmem_device/base.h>
#include <shmem_device/records.h>

namespace oxshmem {

inline constexpr int64_t unmapped = 1;

struct Chunk {
    uint64_t end;
    const uint32_t *rkeys;
    uint32_t lkey, unused;
};

// A ring's slot holds four segments of a request.
struct Slot {
    Vector segments[4];
};

// The parts of mlx5_cqe64 and mlx5_err_cqe that a kernel reads.
struct Completion {
    uint8_t unread[55], syndrome;
    uint32_t queue_number, word;
};

// What kernels tell each other about a slot.
struct Mark {
    uint64_t filled;  // a `Filled` that starts here and waits for its turn, or 0
    uint64_t claimed; // whether its landing cell is in use
};

struct Queue {
    Slot *ring;
    uint32_t *record;
    uint64_t *doorbell;
    const Completion *completions;
    const char *landing;
    Mark *marks;
    uint32_t depth, number, n_completions, landing_key, landing_bytes, unused;

    // These count slots from the first ever used, and never wrap.
    uint64_t reserved;  // handed out to warps
    uint64_t published; // filled, and made known to the consumer
    // These name a request by its ticket, which is one more than its first slot.
    uint64_t newest, newest_atomic, newest_nop; // of those published, or about to be
    uint64_t completed;                         // the last that any thread has seen complete
    uint32_t polled;                            // whether a thread is reading the completions
};

} // namespace oxshmem

struct oxshmem_device_peer {
    oxshmem::int64_t distance;
    int node_first, node_last;
};

struct oxshmem_device_network {
    oxshmem::Queue *queues;
    const oxshmem::Chunk *chunks;
    const oxshmem_device_network *world;
    const char *heap;
    oxshmem::uint64_t heap_stride;
    shmemx_device_error_t *error;
    oxshmem::uint64_t timeout_ns;
    oxshmem::uint32_t n_queues, global_key, inline_bytes, big_endian_replies;
};

#endif
