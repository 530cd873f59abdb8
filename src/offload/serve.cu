// The kernel that carries out other PEs' batches on this PE's heap. agent.rs gives it orders, and batch.rs has the layout.

namespace oxshmem {

struct Op {
    uint64_t offset;
    uint32_t len, data, reply;
    uint16_t step, kind;
};

struct Desk {
    uint64_t order, apart[15], done, started, left;
};

struct Service {
    Desk *desk;
    char *heap, *arena, *scratch;
    uint64_t launch;
};

// It leaves when it has been idle, or has been there, for this many nanoseconds: synchronizing the device waits for it.
inline constexpr uint64_t serve_idle = 100'000, serve_longest = 4'000'000;

// An operation of up to this many bytes takes one thread, and a longer one a warp; or the block, in a step of few.
inline constexpr unsigned serve_alone = 32, serve_few = 4;

// Some of the block's threads.
struct Crew {
    unsigned place, count;
    OXSHMEM_DEVICE unsigned rank() const { return place; }
    OXSHMEM_DEVICE unsigned size() const { return count; }
};

// `head` is a copy of the first `head_bytes` of `batch`, which is across the bus.
struct Served {
    char *heap, *batch;
    const char *head;
    unsigned head_bytes;

    template <class Group> OXSHMEM_DEVICE void transfer(Group group, const Op &op) const {
        char *mine = heap + op.offset;
        const char *source = op.kind == OP_READ ? mine : (op.data < head_bytes ? head : batch) + op.data;
        copy<Source::fresh>(group, op.kind == OP_READ ? batch + op.reply : mine, source, op.len);
    }

    template <class W> OXSHMEM_DEVICE void atomic(const Op &op) const {
        const auto *operands = reinterpret_cast<const uint64_t *>(head + op.data);
        const W old = apply(op.kind, reinterpret_cast<W *>(heap + op.offset), W(operands[0]), W(operands[1]));
        if (op.reply) write(batch + op.reply, old);
    }

    OXSHMEM_DEVICE void step(const Op *ops, unsigned count) const {
        const unsigned rank = Block().rank(), size = Block().size();
        for (unsigned i = rank; i < count; i += size) {
            const Op op = ops[i];
            if (op.kind != OP_READ && op.kind != OP_WRITE) op.len == 4 ? atomic<uint32_t>(op) : atomic<uint64_t>(op);
            else if (op.len <= serve_alone) transfer(Thread(), op);
        }
        const unsigned width = count <= serve_few ? size : lesser(size, warp_width());
        for (unsigned i = rank / width; i < count; i += size / width)
            if (ops[i].len > serve_alone) transfer(Crew{rank % width, width}, ops[i]);
    }
};

// One block.
OXSHMEM_DEVICE void serve(const Service &s) {
    // The first thread tells the others the order through the word after the head.
    uint64_t *told = reinterpret_cast<uint64_t *>(s.scratch + SERVE_MAX_HEAD);
    const bool leads = Block().rank() == 0;
    const uint64_t began = nanoseconds();
    uint64_t last = 0;
    if (leads) {
        store(&s.desk->started, s.launch);
        // Pairs with the withdrawal in `Agent::is_done`.
        fence(Order::sequential, SHMEMX_SCOPE_SYSTEM);
        last = load(&s.desk->done);
    }
    for (bool first = true;; first = false) {
        if (leads) {
            const uint64_t since = nanoseconds();
            uint64_t order = 0;
            if (first || since - began < serve_longest)
                while ((order = load(&s.desk->order)) == last && nanoseconds() - since < serve_idle) pause();
            store(told, order == last ? 0 : order);
            // Pairs with the release in `Agent::start`; the barrier passes it on.
            fence(Order::acquire, SHMEMX_SCOPE_SYSTEM);
        }
        Block().sync();
        const uint64_t order = load(told);
        if (order == 0) break;

        const unsigned count = uint16_t(order >> 32);
        const Served served{s.heap, s.arena + uint16_t(order >> 16) * size_t(SERVE_GRAIN), s.scratch, unsigned(order >> 48)};
        copy_vectors<Source::fresh, copy_depth>(Block(), s.scratch, served.batch, served.head_bytes / 16);
        Block().sync();
        const Op *ops = reinterpret_cast<const Op *>(s.scratch);
        for (unsigned at = 0, step; at < count; at += step) {
            step = lesser(ops[at].step ? unsigned(ops[at].step) : 1u, count - at);
            // Pairs with the acquire of whoever sees what this step writes, and publishes the steps before it.
            if (at) fence(Order::acquire_release, SHMEMX_SCOPE_SYSTEM);
            served.step(ops + at, step);
            Block().sync();
        }
        if (leads) {
            // Pairs with the acquire in `Agent::is_done`, and orders this batch before the next.
            fence(Order::acquire_release, SHMEMX_SCOPE_SYSTEM);
            store(&s.desk->done, last = order);
        }
    }
    if (leads) {
        // Pairs with the acquire in `Agent::has_left`.
        fence(Order::release, SHMEMX_SCOPE_SYSTEM);
        store(&s.desk->left, s.launch);
    }
}

} // namespace oxshmem
