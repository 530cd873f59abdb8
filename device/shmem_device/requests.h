// The bytes of mlx5's work requests, as <infiniband/mlx5dv.h> lays them out: big-endian, in segments of 16 bytes.
//
// A request is a control segment, a remote address, an atomic's operands, and then a local address or the data itself.
#ifndef OXSHMEM_DEVICE_REQUESTS_H
#define OXSHMEM_DEVICE_REQUESTS_H

#include <shmem_device/platform.h>

namespace oxshmem::mlx5 {

enum Opcode : uint32_t {
    nop = 0x00,
    rdma_write = 0x08,
    rdma_read = 0x10,
    atomic_cs = 0x11,
    atomic_fa = 0x12,
    atomic_masked_cs = 0x14,
    atomic_masked_fa = 0x15,
    // A masked atomic's modifier gives its width.
    masked_32 = 0x08 << 24,
    masked_64 = 0x09 << 24,
};

OXSHMEM_DEVICE bool is_atomic(uint32_t opcode) { return opcode >= atomic_cs; }

// The most data inside a request: what two slots hold, less a remainder that would split 8-byte elements.
inline constexpr unsigned max_inline = 88;

// The longest message that every NIC takes.
inline constexpr size_t max_message = size_t(1) << 30;

OXSHMEM_DEVICE uint64_t big_endian(uint64_t value) {
    return uint64_t(swap_bytes(uint32_t(value))) << 32 | swap_bytes(uint32_t(value >> 32));
}

OXSHMEM_DEVICE uint64_t big_endian(uint32_t first, uint32_t second) {
    return uint64_t(swap_bytes(second)) << 32 | swap_bytes(first);
}

// A NIC keeps all writes in order. A host thread applies them in parallel, except for those that are `fenced`.
enum Flags : uint32_t { none = 0, signalled = 2 << 2, fenced = 1 << 5 };

// The doorbell record's second word, when `index` is the first slot not yet filled.
OXSHMEM_DEVICE uint32_t record(uint64_t index) { return swap_bytes(uint32_t(index & 0xffff)); }

struct Address {
    uint64_t address;
    uint32_t key;

    OXSHMEM_DEVICE Vector remote() const { return {big_endian(address), big_endian(key, 0)}; }
    OXSHMEM_DEVICE Vector local(uint32_t bytes) const { return {big_endian(bytes, key), big_endian(address)}; }
};

// Update's operations, and the one that takes two operands.
enum class Operation { add, bit_and, bit_or, bit_xor, swap, compare_swap };

OXSHMEM_DEVICE constexpr Operation operation(Update how) { return Operation(how); }

// The first half of a control segment, which is also what rings the doorbell.
OXSHMEM_DEVICE uint64_t heading(uint32_t opcode, uint32_t n_segments, uint64_t index, uint32_t queue_number) {
    return big_endian(opcode | uint32_t(index & 0xffff) << 8, queue_number << 8 | n_segments);
}

OXSHMEM_DEVICE unsigned slots_for(unsigned n_segments) { return (n_segments + 3) / 4; }

// A request that has no slot yet. Each of the functions named for a kind of request makes it one.
struct Request {
    Vector segments[8]; // `control` makes the first
    uint32_t opcode, count, flags = none;

    OXSHMEM_DEVICE Vector control(uint64_t index, uint32_t queue_number, Flags more) const {
        return {heading(opcode, count, index, queue_number), big_endian(flags | more, 0)};
    }

    OXSHMEM_DEVICE unsigned slots() const { return slots_for(count); }

    // Has a host thread finish all before it first.
    OXSHMEM_DEVICE void nop() { opcode = mlx5::nop, count = 1, segments[1] = segments[2] = {}; }

    // A write or a read, which `set_local` completes.
    OXSHMEM_DEVICE void transfer(Opcode which, Address target) { start(which, 3, target); }

    OXSHMEM_DEVICE void set_local(Address memory, uint32_t bytes) { segments[count - 1] = memory.local(bytes); }

    // A write of the low `bytes` of `value`, whose other bytes are zero.
    OXSHMEM_DEVICE void write_word(Address target, uint64_t value, uint32_t bytes) {
        start(rdma_write, 3, target);
        segments[2] = {inline_header(bytes) | value << 32, value >> 32};
    }

    // A write of up to `max_inline` bytes from any kind of memory, at any alignment.
    OXSHMEM_DEVICE void write_inline(Address target, const char *source, uint32_t bytes) {
        start(rdma_write, 2 + (4 + bytes + 15) / 16, target);
        segments[count - 1] = {};
        write(segments + 2, inline_header(bytes));
        copy_small(reinterpret_cast<char *>(segments + 2) + 4, source, bytes);
    }

    // An atomic operation on `bytes`, which `set_local` completes. InfiniBand has 64-bit fetch-and-add and
    // compare-and-swap. The rest are mlx5's masked forms of these two: an add that carries across no bit is an
    // exclusive or, and a swap that compares no bit can set or clear the bits chosen.
    OXSHMEM_DEVICE void atomic(Address target, Operation what, uint32_t bytes, uint64_t operand, uint64_t compare) {
        const bool adds = what == Operation::add || what == Operation::bit_xor;
        const bool compares = what == Operation::compare_swap;
        // An add has an operand and field boundaries. A swap has an operand, a value to compare, and a mask for each.
        const uint64_t all = ~uint64_t(0), first = what == Operation::bit_and ? 0 : operand;
        const uint64_t second = what == Operation::bit_xor ? all : compares ? compare : 0;
        const uint64_t swap_mask = what == Operation::bit_and ? ~operand : what == Operation::bit_or ? operand : all;
        const uint64_t third = adds ? 0 : swap_mask, fourth = compares ? all : 0;
        if (bytes == 4) {
            start((adds ? atomic_masked_fa : atomic_masked_cs) | masked_32, 4, target);
            segments[2] = {big_endian(uint32_t(first), uint32_t(second)),
                           big_endian(uint32_t(third), uint32_t(fourth))};
            return;
        }
        if (what == Operation::add || compares) start(adds ? atomic_fa : atomic_cs, 4, target);
        else start((adds ? atomic_masked_fa : atomic_masked_cs) | masked_64, adds ? 4 : 5, target);
        segments[2] = {big_endian(first), big_endian(second)};
        segments[3] = {big_endian(third), big_endian(fourth)};
    }

private:
    static OXSHMEM_DEVICE uint32_t inline_header(uint32_t bytes) { return swap_bytes(0x80000000 | bytes); }

    OXSHMEM_DEVICE void start(uint32_t which, uint32_t n_segments, Address target) {
        opcode = which, count = n_segments, segments[1] = target.remote();
    }
};

// The last word of a completion.
struct Outcome {
    uint32_t word;

    OXSHMEM_DEVICE bool done() const { return word >> 28 == 0; }
    OXSHMEM_DEVICE bool failed() const { return word >> 28 == 13; }
    // The low 16 bits of the request's first slot.
    OXSHMEM_DEVICE uint32_t index() const { return swap_bytes(word) >> 16; }
};

} // namespace oxshmem::mlx5

#endif
