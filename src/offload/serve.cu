// The kernel that carries out other PEs' batches on this PE's heap. desk.rs has its orders, and batch.rs the layout.

namespace oxshmem {

struct Op {
    uint64_t offset;
    uint32_t len, data, reply;
    uint16_t step, kind;
};

struct Desk {
    uint64_t order[16], done, started, left;
};

struct Service {
    Desk *desk;
    char *heap, *arena, *scratch;
    uint64_t launch;
};

// It leaves when it has been idle, or has been there, for this many nanoseconds: synchronizing the device waits for it.
inline constexpr uint64_t serve_idle = SERVE_IDLE, serve_longest = 4'000'000;

// An operation of up to this many bytes takes one thread. Longer ones share the block, in crews of at least this many.
inline constexpr unsigned serve_alone = 32, serve_least_crew = 8;

// Some of the block's threads.
struct Crew {
    unsigned place, count;
    OXSHMEM_DEVICE unsigned rank() const { return place; }
    OXSHMEM_DEVICE unsigned size() const { return count; }
};

// `desk::Order`
struct Command {
    uint64_t word;

    OXSHMEM_DEVICE bool is_withdrawn() const { return word == 1; }
    OXSHMEM_DEVICE char *batch(const Service &s) const { return s.arena + uint16_t(word >> 16) * size_t(SERVE_GRAIN); }
    OXSHMEM_DEVICE unsigned count() const { return uint16_t(word >> 32); }
    OXSHMEM_DEVICE unsigned head_bytes() const { return word >> 48; }
};

template <class W>
OXSHMEM_DEVICE void apply_and_reply(int kind, char *word, uint64_t value, uint64_t compare, char *batch,
                                    unsigned reply) {
    const W old = apply(kind, reinterpret_cast<W *>(word), W(value), W(compare));
    if (reply) write(batch + reply, old);
}

// Pairs with the acquire of whoever sees what the next step writes, and publishes the steps before it.
OXSHMEM_DEVICE void end_step() { fence(Order::acquire_release, SHMEMX_SCOPE_SYSTEM); }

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
        apply_and_reply<W>(op.kind, heap + op.offset, operands[0], operands[1], batch, op.reply);
    }

    OXSHMEM_DEVICE void step(const Op *ops, unsigned count) const {
        const unsigned rank = Block().rank(), size = Block().size();
        for (unsigned i = rank; i < count; i += size) {
            const Op op = ops[i];
            if (op.kind != OP_READ && op.kind != OP_WRITE) op.len == 4 ? atomic<uint32_t>(op) : atomic<uint64_t>(op);
            else if (op.len <= serve_alone) transfer(Thread(), op);
        }
        unsigned width = size;
        while (width > serve_least_crew && width * count > size) width /= 2;
        for (unsigned i = rank / width; i < count; i += size / width)
            if (ops[i].len > serve_alone) transfer(Crew{rank % width, width}, ops[i]);
    }
};

// The block's first lanes take the orders. They read an order's words in one trip across the bus, where a single
// thread would take a trip for each. CPU threads have no bus, and do not run in step.
#ifdef OXSHMEM_DEVICE_PLATFORM_THREADS_H
inline constexpr unsigned clerks = 1;
#else
inline constexpr unsigned clerks = 16;
#endif

// One of those lanes. The first does what needs only one.
struct Clerk {
    static constexpr LaneMask lanes = (LaneMask(1) << clerks) - 1;
    const Service &s;
    uint64_t began, last;
    uint64_t seen[16 / clerks]; // this lane's words of the order

    OXSHMEM_DEVICE static bool leads() { return lane_index() == 0; }
    OXSHMEM_DEVICE static uint64_t now() { return shuffle(lanes, nanoseconds(), 0); }

    OXSHMEM_DEVICE void start() {
        began = now();
        if (leads()) store(&s.desk->started, s.launch);
        // Pairs with `Desk::withdraw`.
        fence(Order::sequential, SHMEMX_SCOPE_SYSTEM);
        last = shuffle(lanes, load(&s.desk->done), 0);
    }

    OXSHMEM_DEVICE void look() {
        for (unsigned k = 0; k < 16 / clerks; k++) seen[k] = load(s.desk->order + k * clerks + lane_index());
    }

    OXSHMEM_DEVICE uint64_t word(unsigned k) const { return shuffle(lanes, seen[clerks == 1 ? k : 0], k % clerks); }

    // `desk::Errand`, with the order's number in the low bits of each word.
    struct Errand {
        uint64_t offset, low, high;

        OXSHMEM_DEVICE uint64_t value() const { return low >> 16 | high >> 16 << 48; }
        OXSHMEM_DEVICE unsigned reply() const { return uint16_t(high >> 32); }
        OXSHMEM_DEVICE int kind() const { return uint8_t(high >> 48); }
        OXSHMEM_DEVICE bool is_wide() const { return high >> 56 & 1; }
        OXSHMEM_DEVICE bool starts_step() const { return high >> 57; }
    };

    OXSHMEM_DEVICE Errand errand(Command order, unsigned index) {
        for (;; look()) {
            const Errand it{word(1 + 3 * index), word(2 + 3 * index), word(3 + 3 * index)};
            if (uint16_t((it.offset ^ order.word) | (it.low ^ order.word) | (it.high ^ order.word)) == 0) return it;
        }
    }

    OXSHMEM_DEVICE void run_errands(Command order) {
        OXSHMEM_NO_UNROLL
        for (unsigned index = 0; index < order.count(); index++) {
            const Errand it = errand(order, index);
            const uint64_t compare = it.kind() == OP_CompareSwap ? errand(order, ++index).value() : 0;
            if (!leads()) continue;
            if (it.starts_step()) end_step();
            char *target = s.heap + (it.offset >> 16), *batch = order.batch(s);
            if (it.is_wide()) apply_and_reply<uint64_t>(it.kind(), target, it.value(), compare, batch, it.reply());
            else apply_and_reply<uint32_t>(it.kind(), target, it.value(), compare, batch, it.reply());
        }
    }

    // Returns the next order that needs the block, or 0 to leave. It carries out the others itself.
    OXSHMEM_DEVICE uint64_t next(bool first) {
        for (uint64_t since = now(); first || since - began < serve_longest; pause()) {
            look();
            const Command order{word(0)};
            if (order.word == last || order.is_withdrawn()) {
                if (now() - since > serve_idle) break;
                continue;
            }
            // Pairs with the release in `Desk::give`; the block's barrier passes it on.
            fence(Order::acquire, SHMEMX_SCOPE_SYSTEM);
            if (order.word == 0 || order.head_bytes() != 0) return order.word;
            run_errands(order);
            finish(order);
            first = false, since = now();
        }
        return 0;
    }

    OXSHMEM_DEVICE void finish(Command order) {
        last = order.word;
        if (!leads()) return;
        // Pairs with the acquire in `Desk::has_done`, and orders this batch before the next.
        fence(Order::acquire_release, SHMEMX_SCOPE_SYSTEM);
        store(&s.desk->done, last);
    }
};

// One block.
OXSHMEM_DEVICE void serve(const Service &s) {
    // The clerks tell the others the order through the word after the head.
    uint64_t *told = reinterpret_cast<uint64_t *>(s.scratch + SERVE_MAX_HEAD);
    const unsigned rank = Block().rank();
    Clerk clerk{s, 0, 0, {}};
    if (rank < clerks) clerk.start();
    for (bool first = true;; first = false) {
        const uint64_t next = rank < clerks ? clerk.next(first) : 0;
        if (rank == 0) store(told, next);
        Block().sync();
        const Command order{load(told)};
        if (order.word == 0) break;
        const Served served{s.heap, order.batch(s), s.scratch, order.head_bytes()};
        copy_vectors<Source::fresh, copy_depth>(Block(), s.scratch, served.batch, served.head_bytes / 16);
        Block().sync();
        const Op *ops = reinterpret_cast<const Op *>(s.scratch);
        for (unsigned at = 0, step; at < order.count(); at += step) {
            step = lesser(ops[at].step ? unsigned(ops[at].step) : 1u, order.count() - at);
            if (at) end_step();
            served.step(ops + at, step);
            Block().sync();
        }
        if (rank < clerks) clerk.finish(order);
    }
    if (rank == 0) {
        // Pairs with the acquire in `Desk::has_left`.
        fence(Order::release, SHMEMX_SCOPE_SYSTEM);
        store(&s.desk->left, s.launch);
    }
}

} // namespace oxshmem
