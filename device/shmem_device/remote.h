// Puts, gets, atomics and their completion, through the send rings.
//
// None of this is inlined, so a call costs a kernel one branch, which one-node jobs never take.
#ifndef OXSHMEM_DEVICE_REMOTE_H
#define OXSHMEM_DEVICE_REMOTE_H

#include <shmem_device/group.h>
#include <shmem_device/numbers.h>
#include <shmem_device/queue.h>

namespace oxshmem {

// When a transfer's local buffer is the caller's again.
enum class Finish { on_return, after_quiet };

namespace remote {

// A call to one PE, by its number in the world team.
struct Link : Caller {
    int pe;

    OXSHMEM_DEVICE Queue &queue() const { return ctx.queues[ctx.n_queues == 1 ? 0 : unsigned(pe) % ctx.n_queues]; }
};

// A thread's part in its group's call. One body then serves every kind of group.
struct Share {
    unsigned rank, size;
    template <class Group> OXSHMEM_DEVICE Share(Group group) : rank(group.rank()), size(group.size()) {}
};

// The chunk of the heap that holds `start`. Cuts `bytes` down to what it holds of them.
OXSHMEM_DEVICE const Chunk &chunk_of(const Caller &caller, const void *start, uint32_t &bytes) {
    const uint64_t offset = address(start) - address(caller.ctx.heap);
    const bool outside = offset >= caller.ctx.heap_stride;
    const Chunk *chunk = caller.ctx.chunks;
    OXSHMEM_NO_UNROLL
    while (chunk->end && chunk->end <= offset) chunk++;
    if (!chunk->end | outside)
        fail(caller.ctx.error, caller.routine,
             "%x is not in the GPU symmetric heap. Allocate it with shmemx_gpu_malloc.", address(start), 0, 0);
    bytes = uint32_t(lesser<uint64_t>(bytes, chunk->end - offset));
    return *chunk;
}

// The target's copy of symmetric memory, of which one request may name no more than the `bytes` that this leaves.
OXSHMEM_DEVICE mlx5::Address theirs(const Link &link, const void *start, uint32_t &bytes) {
    const uint32_t *keys = chunk_of(link, start, bytes).rkeys;
    return {address(start) - address(link.ctx.heap), keys ? keys[link.pe] : uint32_t(link.pe)};
}

OXSHMEM_DEVICE bool in_heap(const Caller &caller, const void *start) {
    return address(start) - address(caller.ctx.heap) < caller.ctx.heap_stride;
}

// Whether the consumer can read and write this memory itself.
OXSHMEM_DEVICE bool has_key(const Caller &caller, const void *start) {
    return in_heap(caller, start) || (caller.ctx.global_key && is_global(start));
}

// As `theirs`, for local memory that has a key.
OXSHMEM_DEVICE mlx5::Address mine(const Caller &caller, const void *start, uint32_t &bytes) {
    if (!in_heap(caller, start)) return {address(start), caller.ctx.global_key};
    return {address(start) - address(caller.ctx.heap), chunk_of(caller, start, bytes).lkey};
}

// Waits for all that this PE has asked of the target so far.
OXSHMEM_COLD void settle(const Link &link) { await(link, link.queue(), load(&link.queue().newest)); }

// A thread's part of a put or a get.
struct Transfer {
    Link link;
    mlx5::Opcode opcode;
    const char *symmetric;
    char *local;
    size_t bytes;
    Share share;
    Finish finish;

    // Whether the consumer moves the data itself. If not, a put's goes inside its requests and a get's through landing
    // cells.
    bool by_key = false;
    // The group shares out pieces of `most` bytes. One that crosses the end of a chunk takes several requests.
    uint32_t most = 0, left_in_piece = 0;
    size_t at = 0;

    OXSHMEM_DEVICE void plan() {
        const bool puts = opcode == mlx5::rdma_write;
        most = puts ? mlx5::max_inline : link.queue().landing_bytes;
        // Past a few requests a thread, filling them takes longer than having the consumer fetch the data. And a host
        // thread writes a landing cell sooner than it writes GPU memory.
        const size_t small = puts ? lesser(link.ctx.inline_bytes, 4 * most * share.size)
                                  : finish == Finish::on_return ? most : 0;
        by_key = bytes > small && has_key(link, local);
        if (by_key) most = mlx5::max_message;
        at = size_t(share.rank) * most, left_in_piece = most;
    }

    // Inlined, it would keep registers through the call that posts the request.
    OXSHMEM_COLD void next(Errand &errand) {
        uint32_t length = uint32_t(lesser<size_t>(left_in_piece, bytes - at));
        const mlx5::Address target = theirs(link, symmetric + at, length);
        errand.transfer(opcode, target);
        if (by_key) {
            const mlx5::Address memory = mine(link, local + at, length);
            errand.set_local(memory, length);
        } else if (opcode == mlx5::rdma_write) {
            errand.write_inline(target, local + at, length);
        } else {
            errand.reply = local + at, errand.bytes = length;
        }
        at += length, left_in_piece -= length;
        if (left_in_piece == 0) at += size_t(share.size - 1) * most, left_in_piece = most;
    }
};

// Returns whether the consumer still has the local buffer, which it has until this thread can `settle`. A `signal`
// follows this thread's last request.
OXSHMEM_COLD bool transfer(Transfer &&part, Errand *signal = nullptr) {
    part.plan();
    if (part.at >= part.bytes) return false;
    Errand errand;
    OXSHMEM_NO_UNROLL
    do {
        part.next(errand);
        if (part.at >= part.bytes) errand.signal = signal;
        submit(part.link, part.link.queue(), errand);
    } while (part.at < part.bytes);
    if (part.by_key && part.finish == Finish::on_return) settle(part.link);
    return part.by_key && part.finish == Finish::after_quiet;
}

// Puts the low `bytes` of `value`, which must be all that it has, into an aligned word.
OXSHMEM_COLD void put_word(const Link &link, const void *dest, uint64_t value, uint32_t bytes,
                           mlx5::Flags flags = mlx5::none) {
    Queue &queue = link.queue();
    const mlx5::Address target = theirs(link, dest, bytes);
    Errand errand;
    errand.write_word(target, value, bytes);
    errand.flags = flags;
    submit(link, queue, errand);
}

// The word at `source`, in the low `bytes`.
OXSHMEM_COLD uint64_t get_word(const Link &link, const void *source, uint32_t bytes) {
    Queue &queue = link.queue();
    uint64_t word = 0;
    Errand errand;
    errand.transfer(mlx5::rdma_read, theirs(link, source, bytes));
    errand.reply = reinterpret_cast<char *>(&word), errand.bytes = bytes;
    submit(link, queue, errand);
    return word;
}

// A thread's single element travels by value. A variable whose address went to a call would have to live on the stack,
// in one-node jobs too.
template <class Group, class T>
inline constexpr bool by_value = same<Group, Thread> && sizeof(T) == alignof(T) && sizeof(T) <= 8;

template <class Group, class T>
OXSHMEM_DEVICE void put(const Link &link, Group group, const T *dest, const T *source, size_t count, Finish finish) {
    if constexpr (by_value<Group, T>) {
        if (count == 1) return put_word(link, dest, read<Word<sizeof(T)>>(source), sizeof(T));
    }
    transfer({link, mlx5::rdma_write, (const char *)dest, (char *)source, count * sizeof(T), group, finish});
}

template <class Group, class T>
OXSHMEM_DEVICE void get(const Link &link, Group group, T *dest, const T *source, size_t count, Finish finish) {
    if constexpr (by_value<Group, T>) {
        if (count == 1 && finish == Finish::on_return)
            return write(dest, Word<sizeof(T)>(get_word(link, source, sizeof(T))));
    }
    transfer({link, mlx5::rdma_read, (const char *)source, (char *)dest, count * sizeof(T), group, finish});
}

// A strided put or get: `count` runs like `first`, whose strides are in bytes. Each thread takes whole runs.
struct Runs {
    Transfer first;
    ptrdiff_t symmetric_stride, local_stride;
    size_t count;
};

OXSHMEM_COLD void transfer_runs(const Runs &runs) {
    const Transfer &first = runs.first;
    bool pending = false;
    OXSHMEM_NO_UNROLL
    for (ptrdiff_t run = first.share.rank; run < ptrdiff_t(runs.count); run += first.share.size)
        pending |= transfer({first.link, first.opcode, first.symmetric + run * runs.symmetric_stride,
                             first.local + run * runs.local_stride, first.bytes, Thread(), Finish::after_quiet});
    if (pending && first.finish == Finish::on_return) settle(first.link);
}

// Strides and `length` are in elements.
template <class T>
OXSHMEM_DEVICE void strided(const Link &link, Share share, mlx5::Opcode opcode, const T *symmetric, const T *local,
                            ptrdiff_t symmetric_stride, ptrdiff_t local_stride, size_t length, size_t count,
                            Finish finish) {
    constexpr ptrdiff_t size = sizeof(T);
    const Transfer first{link, opcode, (const char *)symmetric, (char *)local, length * size, share, finish};
    transfer_runs({first, symmetric_stride * size, local_stride * size, count});
}

// Sends an atomic's old value to the cell for those that nobody wants.
OXSHMEM_DEVICE void discard_reply(const Queue &queue, Errand &errand, uint32_t bytes) {
    errand.set_local({address(landing_cell(queue, queue.depth)), queue.landing_key}, bytes);
}

// Returns the old value if `fetch`, and otherwise does not wait.
OXSHMEM_COLD uint64_t atomic(const Link &link, const void *dest, mlx5::Operation what, uint32_t bytes, uint64_t operand,
                             uint64_t compare, bool fetch) {
    Queue &queue = link.queue();
    const mlx5::Address target = theirs(link, dest, bytes);
    uint64_t old = 0;
    Errand errand;
    errand.atomic(target, what, bytes, operand, compare);
    errand.bytes = bytes;
    if (fetch) errand.reply = reinterpret_cast<char *>(&old);
    else discard_reply(queue, errand, bytes);
    submit(link, queue, errand);
    const unsigned kind = errand.bytes == 4 ? 2 : errand.opcode >> 24 ? 4 : 1;
    return link.ctx.big_endian_replies & kind ? mlx5::big_endian(old) >> (64 - 8 * errand.bytes) : old;
}

// The update of a signal that follows a put.
struct Flag {
    const uint64_t *word;
    uint64_t value;
    bool adds;

    OXSHMEM_DEVICE void encode(const Link &link, Errand &errand) const {
        uint32_t bytes = sizeof value;
        const mlx5::Address target = theirs(link, word, bytes);
        if (!adds) return errand.flags = mlx5::fenced, errand.write_word(target, value, bytes);
        errand.atomic(target, mlx5::Operation::add, sizeof value, value, 0);
        discard_reply(link.queue(), errand, bytes);
    }
};

// Whether this thread must `settle` before the source may change, and whether the signal has gone with the data.
struct Posted {
    bool borrowed, signalled;
};

OXSHMEM_COLD void put_word_and_flag(const Link &link, const void *dest, uint64_t value, uint32_t bytes, Flag flag) {
    Queue &queue = link.queue();
    const mlx5::Address target = theirs(link, dest, bytes);
    Errand errand, signal;
    errand.write_word(target, value, bytes);
    flag.encode(link, signal);
    errand.signal = &signal;
    submit(link, queue, errand);
}

OXSHMEM_COLD Posted transfer_and_flag(Transfer &&part, Flag flag) {
    part.plan();
    const bool by_one_thread = part.bytes != 0 && (part.share.size == 1 || part.bytes <= part.most);
    const bool sends = by_one_thread && part.share.rank == 0;
    Errand signal;
    if (sends) flag.encode(part.link, signal);
    return {transfer(static_cast<Transfer &&>(part), sends ? &signal : nullptr), by_one_thread};
}

// Starts a put. If one thread posts all of it, the signal goes too.
template <class Group, class T>
OXSHMEM_DEVICE Posted put_and_flag(const Link &link, Group group, const T *dest, const T *source, size_t count,
                                   Flag flag) {
    if constexpr (by_value<Group, T>) {
        if (count == 1)
            return put_word_and_flag(link, dest, read<Word<sizeof(T)>>(source), sizeof(T), flag), Posted{false, true};
    }
    const size_t bytes = count * sizeof(T);
    return transfer_and_flag(
        {link, mlx5::rdma_write, (const char *)dest, (char *)source, bytes, group, Finish::after_quiet}, flag);
}

// No NIC adds floating-point numbers, so this compares and swaps the word around one. A company makes one attempt for
// all of its lanes, or each round trip would let only one thread through.
template <class T> OXSHMEM_COLD T add_float(const Link &link, const T *dest, T operand) {
    using Bits = Word<sizeof(T)>;
    constexpr uint32_t bytes = sizeof(T) == 8 ? 8 : 4;
    const char *word = reinterpret_cast<const char *>(dest) - address(dest) % bytes;
    const unsigned shift = address(dest) % bytes * 8;
    T old{};
    // A heap has fewer than 2^44 bytes, and a job fewer than 2^20 PEs.
    in_company((address(dest) - address(link.ctx.heap)) << 20 | link.pe, [&](LaneMask lanes) {
        const Company company{lanes};
        // A guess, which the first attempt corrects.
        uint64_t seen = 0, expected;
        do {
            expected = seen;
            T sum = bit_cast<T>(Bits(expected >> shift));
            OXSHMEM_NO_UNROLL
            for (LaneMask left = lanes; left; left ^= LaneMask(1) << last_lane(left)) {
                if (last_lane(left) == lane_index()) old = sum;
                const T next = bit_cast<T>(Bits(shuffle(lanes, bit_cast<Bits>(operand), last_lane(left))));
                sum = T(Accumulator<T>(sum) + Accumulator<T>(next));
            }
            const uint64_t others = expected & ~(uint64_t(Bits(~Bits(0))) << shift);
            const uint64_t desired = others | uint64_t(bit_cast<Bits>(sum)) << shift;
            if (company.leads())
                seen = atomic(link, word, mlx5::Operation::compare_swap, bytes, desired, expected, true);
            company.sync();
            seen = company.from_leader(seen);
        } while (seen != expected);
    });
    return old;
}

// Waits for the context's requests so far. The group shares out the rings.
OXSHMEM_COLD void drain(const Caller &caller, Share share) {
    OXSHMEM_NO_UNROLL
    for (unsigned number = share.rank; number < caller.ctx.n_queues; number += share.size) {
        Queue &queue = caller.ctx.queues[number];
        if (const uint64_t ticket = load(&queue.newest)) await(caller, queue, ticket);
    }
}

// Has the context's puts and atomics so far take effect before its later ones.
OXSHMEM_COLD void separate(const Caller &caller, Share share) {
    OXSHMEM_NO_UNROLL
    for (unsigned number = share.rank; number < caller.ctx.n_queues; number += share.size) {
        Queue &queue = caller.ctx.queues[number];
        // A write may pass an atomic, in a NIC or as a store to a mapped PE.
        if (const uint64_t ticket = load(&queue.newest_atomic)) await(caller, queue, ticket);
        const uint64_t newest = load(&queue.newest);
        if (queue.doorbell || newest <= load(&queue.completed)) continue;
        if (newest <= load(&queue.newest_nop)) continue;
        Errand errand;
        errand.nop();
        submit(caller, queue, errand);
    }
}

} // namespace remote
} // namespace oxshmem

#endif
