// A model of the NICs of a whole job, which reads the rings through rdma-core's own declarations. It has what a host
// consumer lacks: a ring and a key for each PE, a heap in chunks, doorbells, and no way into unregistered memory.
#include <infiniband/mlx5dv.h>

#include <atomic>
#include <cstdio>
#include <cstring>

#include <shmem_device.h>

namespace tests {

class NicModel {
    static constexpr uint32_t landing_key = 7, landing_bytes = 64;

    struct Ring {
        oxshmem::Queue *queue;
        int from, to;
        std::vector<oxshmem::Slot> slots;
        std::vector<char> landing;
        std::vector<oxshmem::Mark> marks;
        mlx5_cqe64 completions[2] = {};
        uint32_t record[2] = {};
        uint64_t doorbell = 0, next = 0, n_completed = 0;
    };

    struct Request {
        uint64_t index;
        mlx5_wqe_ctrl_seg control;
        mlx5_wqe_raddr_seg target;
        char rest[96];

        unsigned opcode() const { return be32toh(control.opmod_idx_opcode) & 0xff; }
        unsigned segments() const { return be32toh(control.qpn_ds) & 0x3f; }
        template <class T> T at(size_t offset) const { return oxshmem::read<T>(rest + offset); }
    };

    const std::vector<char *> heaps;
    const std::vector<uint64_t> ends; // of the chunks
    const uint32_t depth;
    std::vector<std::vector<uint32_t>> rkeys;
    std::deque<std::vector<oxshmem::Chunk>> chunks;
    std::deque<std::vector<oxshmem::Queue>> queues;
    std::deque<oxshmem_device_network> networks;
    std::deque<Ring> rings;
    std::atomic<bool> stop{false};
    std::thread thread;

    static void expect(bool condition, const char *what) {
        if (!condition) std::printf("FAILED: the NIC was given %s\n", what), std::fflush(stdout), _exit(1);
    }

    static uint32_t key(int pe, size_t chunk) { return 0x1000 * (pe + 1) + chunk; }

    // NULL unless the range is inside the chunk that `given` is the key of.
    char *resolve(int pe, uint32_t given, uint64_t offset, size_t bytes) const {
        const size_t chunk = given - key(pe, 0);
        const bool inside = chunk < ends.size() && offset >= (chunk ? ends[chunk - 1] : 0);
        return inside && offset + bytes <= ends[chunk] ? heaps[pe] + offset : nullptr;
    }

    char *local(Ring &ring, mlx5_wqe_data_seg data) const {
        const uint64_t start = be64toh(data.addr), bytes = be32toh(data.byte_count);
        expect(bytes != 0, "an empty data segment, which means 2 GiB");
        if (be32toh(data.lkey) == landing_key) {
            expect(start - uint64_t(ring.landing.data()) <= ring.landing.size() - bytes, "a stray landing cell");
            return reinterpret_cast<char *>(start);
        }
        char *memory = resolve(ring.from, be32toh(data.lkey), start, bytes);
        expect(memory, "a wrong local key");
        return memory;
    }

    // A word at a time where alignment allows, since a NIC tears none.
    static void move(char *to, const char *from, size_t bytes) {
        oxshmem::copy<oxshmem::Source::cached>(oxshmem::Thread(), to, from, bytes);
    }

    // Its pause would let an update by anyone but the NIC get lost.
    template <class W, class Order> static W apply(const Request &request, W *word, Order order) {
        const auto operand = [&](int k) { return order(request.at<W>(k * sizeof(W))); };
        const W old = oxshmem::load(word), first = operand(0), second = operand(1);
        W result = 0;
        if (request.index % 16 == 0) std::this_thread::yield();
        switch (request.opcode()) {
        case MLX5_OPCODE_ATOMIC_FA: result = old + first; break;
        case MLX5_OPCODE_ATOMIC_CS: result = old == second ? first : old; break;
        // No carry leaves a bit that is set in the field boundaries.
        case MLX5_OPCODE_ATOMIC_MASKED_FA:
            result = ((old & ~second) + (first & ~second)) ^ ((old ^ first) & second);
            break;
        case MLX5_OPCODE_ATOMIC_MASKED_CS:
            result = (old ^ second) & operand(3) ? old : (old & ~operand(2)) | (first & operand(2));
            break;
        default: expect(false, "an unknown opcode");
        }
        oxshmem::store(word, result);
        return old;
    }

    // Returns whether the target allowed it.
    bool execute(Ring &ring, const Request &request) {
        const uint32_t header = be32toh(request.at<uint32_t>(0));
        const bool is_inline = request.opcode() == MLX5_OPCODE_RDMA_WRITE && header & MLX5_INLINE_SEG;
        const auto data = request.at<mlx5_wqe_data_seg>(16 * (request.segments() - 3));
        const size_t bytes = is_inline ? header - MLX5_INLINE_SEG : be32toh(data.byte_count);
        char *target = resolve(ring.to, be32toh(request.target.rkey), be64toh(request.target.raddr), bytes);
        if (!target || ring.to == refusing) return false;
        if (is_inline) {
            expect(request.segments() == 2 + (4 + bytes + 15) / 16, "inline data of another size than the request");
            alignas(16) char aligned[sizeof request.rest + 16];
            std::memcpy(aligned + uintptr_t(target) % 16, request.rest + 4, bytes);
            move(target, aligned + uintptr_t(target) % 16, bytes);
        } else if (request.opcode() == MLX5_OPCODE_RDMA_WRITE) {
            move(target, local(ring, data), bytes);
        } else if (request.opcode() == MLX5_OPCODE_RDMA_READ) {
            move(local(ring, data), target, bytes);
        } else if (bytes == 8) {
            const auto order = [](uint64_t value) { return be64toh(value); };
            oxshmem::write(local(ring, data), apply(request, reinterpret_cast<uint64_t *>(target), order));
        } else {
            const auto order = [](uint32_t value) { return be32toh(value); };
            oxshmem::write(local(ring, data), order(apply(request, reinterpret_cast<uint32_t *>(target), order)));
        }
        return true;
    }

    void complete(Ring &ring, uint64_t index, unsigned opcode) {
        auto *entry = reinterpret_cast<mlx5_err_cqe *>(ring.completions + ring.n_completed % 2);
        mlx5_err_cqe made{};
        made.wqe_counter = htobe16(uint16_t(index)), made.op_own = opcode << 4 | (ring.n_completed++ / 2 & 1);
        if (opcode == MLX5_CQE_REQ_ERR) entry->syndrome = MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR;
        // Release: pairs with the acquire in oxshmem::remote::await.
        __atomic_store_n((uint32_t *)&entry->wqe_counter, oxshmem::read<uint32_t>(&made.wqe_counter), __ATOMIC_RELEASE);
    }

    bool serve(Ring &ring) {
        // Acquire, twice: pairs with the releases in oxshmem::remote::take_turn.
        const uint64_t doorbell = __atomic_exchange_n(&ring.doorbell, 0, __ATOMIC_ACQUIRE);
        if (!doorbell) return false;
        const uint16_t end = be32toh(__atomic_load_n(ring.record + MLX5_SND_DBR, __ATOMIC_ACQUIRE));
        expect(be32toh(doorbell >> 32) >> 8 == ring.queue->number, "another queue's doorbell");
        expect(uint16_t(end - ring.next) <= depth, "more requests than the ring holds");
        std::vector<Request> batch;
        while (uint16_t(ring.next) != end) {
            Request &request = batch.emplace_back();
            request.index = ring.next;
            char *bytes = reinterpret_cast<char *>(&request.control);
            std::memcpy(bytes, &ring.slots[ring.next++ % depth], MLX5_SEND_WQE_BB);
            if (request.segments() > 4) std::memcpy(bytes + 64, &ring.slots[ring.next++ % depth], MLX5_SEND_WQE_BB);
            expect(uint16_t(be32toh(request.control.opmod_idx_opcode) >> 8) == uint16_t(request.index), "a stale slot");
            const bool is_named = uint16_t(be32toh(uint32_t(doorbell)) >> 8) == uint16_t(request.index);
            expect(!is_named || doorbell == oxshmem::read<uint64_t>(bytes), "a doorbell that differs from its request");
        }
        // Writes pass reads and atomics, as they may.
        for (const bool writes : {true, false}) {
            for (const Request &request : batch) {
                if ((request.opcode() == MLX5_OPCODE_RDMA_WRITE) != writes || execute(ring, request)) continue;
                return complete(ring, request.index, MLX5_CQE_REQ_ERR), true;
            }
            if (batch.size() > 1) std::this_thread::yield();
        }
        for (const Request &request : batch)
            if (request.control.fm_ce_se & MLX5_WQE_CTRL_CQ_UPDATE) complete(ring, request.index, MLX5_CQE_REQ);
        return true;
    }

public:
    // A PE that refuses every request.
    std::atomic<int> refusing{-1};

    NicModel(std::vector<char *> of, std::vector<uint64_t> chunk_ends, uint32_t slots)
        : heaps(of), ends(chunk_ends), depth(slots), rkeys(ends.size()) {
        for (size_t pe = 0; pe < heaps.size(); pe++)
            for (size_t chunk = 0; chunk < ends.size(); chunk++) rkeys[chunk].push_back(key(pe, chunk));
    }

    ~NicModel() {
        stop = true;
        if (thread.joinable()) thread.join();
    }

    // Gives `ctx` rings of its own. `world` is the default context's, unless this is it.
    void connect(shmemx_device_ctx_t &ctx, const oxshmem_device_network *world) {
        auto &table = chunks.emplace_back(ends.size() + 1);
        for (size_t k = 0; k < ends.size(); k++) table[k] = {ends[k], rkeys[k].data(), key(ctx.world_pe, k), 0};
        auto &own = queues.emplace_back(heaps.size());
        for (int to = 0; to < int(heaps.size()); to++) {
            Ring &ring = rings.emplace_back();
            oxshmem::Queue &queue = own[to];
            ring.queue = &queue, ring.from = ctx.world_pe, ring.to = to;
            ring.slots.resize(depth), ring.marks.resize(depth), ring.landing.resize((depth + 1) * landing_bytes);
            for (auto &entry : ring.completions) entry.op_own = MLX5_CQE_INVALID << 4;
            queue.ring = ring.slots.data(), queue.record = ring.record, queue.doorbell = &ring.doorbell;
            queue.completions = reinterpret_cast<oxshmem::Completion *>(ring.completions), queue.n_completions = 2;
            queue.landing = ring.landing.data(), queue.landing_key = landing_key, queue.landing_bytes = landing_bytes;
            queue.marks = ring.marks.data(), queue.depth = depth, queue.number = 0xabc000 + rings.size();
        }
        auto &network = networks.emplace_back();
        network = {own.data(), table.data(), world ? world : &network, ctx.heap, ctx.heap_stride, ctx.error,
                   ctx.timeout_ns, uint32_t(own.size()), 0, oxshmem::mlx5::max_inline, 2};
        ctx.network = &network;
    }

    void start() {
        thread = std::thread([this] {
            while (!stop) {
                for (Ring &ring : rings) serve(ring);
                std::this_thread::yield();
            }
        });
    }
};

} // namespace tests
