// Atomic operations and signals on a PE's memory.
#ifndef OXSHMEM_DEVICE_ATOMICS_H
#define OXSHMEM_DEVICE_ATOMICS_H

#include <shmem_device/numbers.h>
#include <shmem_device/route.h>

namespace oxshmem {

// The address of a signal. CUDA programs spell its type both ways.
struct Signal {
    uint64_t *word;
    OXSHMEM_DEVICE Signal(const unsigned long *signal) : word(const_cast<uint64_t *>(signal)) {}
    OXSHMEM_DEVICE Signal(const unsigned long long *signal) : word((uint64_t *)signal) {}
};

// Ends a blocking fetch. The standard has it complete on return, so no later access may overtake it.
template <class T> OXSHMEM_DEVICE T fetched(T value, Scope scope) {
    fence(Order::acquire, scope);
    return value;
}

// Adds to a 16-bit float through the 32-bit word around it, which every GPU can compare and swap.
template <class T> OXSHMEM_DEVICE T add_narrow(T *target, T operand) {
    auto *word = reinterpret_cast<uint32_t *>(target - address(target) / 2 % 2);
    const unsigned shift = address(target) % 4 * 8;
    for (uint32_t seen = load(word);;) {
        const uint32_t expected = seen;
        const T old = bit_cast<T>(uint16_t(expected >> shift)), sum(float(old) + float(operand));
        seen = compare_swap(word, expected, (expected & ~(0xffffu << shift)) | uint32_t(sum.bits) << shift);
        if (seen == expected) return old;
    }
}

// A NIC's or a host thread's update is not atomic with a kernel's. So in a job with rings every atomic operation goes
// through one, even to this PE, and the target's end of the rings applies them all.
OXSHMEM_DEVICE remote::Link link_to_agent(Call call, int pe) {
    // As on one node, the operation follows the caller's own stores to the word.
    if (is_mapped(call.ctx, pe)) fence(Order::release, SHMEMX_SCOPE_SYSTEM);
    return link(call, pe);
}

template <class T>
OXSHMEM_DEVICE T by_agent(Call call, const T *dest, mlx5::Operation what, T operand, T compare, bool fetch, int pe) {
    using W = Word<sizeof(T)>;
    return bit_cast<T>(W(remote::atomic(link_to_agent(call, pe), dest, what, sizeof(T), bit_cast<W>(operand),
                                        bit_cast<W>(compare), fetch)));
}

// Returns the old value, if `fetch`.
template <Update How, class T> OXSHMEM_DEVICE T atomic(Call call, T *dest, T operand, bool fetch, int pe) {
    using N = Number<T>;
    N *number = reinterpret_cast<N *>(dest);
    check_target(call, "dest", number, 1, pe);
    if constexpr (How == Update::add && (same<Accumulator<N>, float> || same<N, double>)) {
        if (has_rings(call.ctx))
            return bit_cast<T>(remote::add_float(link_to_agent(call, pe), number, bit_cast<N>(operand)));
        if constexpr (sizeof(N) == 2)
            return bit_cast<T>(add_narrow(mapped(call.ctx, number, pe), bit_cast<N>(operand)));
        else return update<How>(mapped(call.ctx, dest, pe), operand);
    } else {
        static_assert(sizeof(T) == 4 || sizeof(T) == 8, "this atomic operation needs a type of 4 or 8 bytes");
        if (has_rings(call.ctx)) return by_agent(call, dest, mlx5::operation(How), operand, operand, fetch, pe);
        using W = Word<sizeof(T)>;
        return bit_cast<T>(update<How>(reinterpret_cast<W *>(mapped(call.ctx, dest, pe)), bit_cast<W>(operand)));
    }
}

template <class T> OXSHMEM_DEVICE T atomic_compare_swap(Call call, T *dest, T expected, T desired, int pe) {
    static_assert(sizeof(T) == 4 || sizeof(T) == 8, "compare and swap needs a type of 4 or 8 bytes");
    check_target(call, "dest", dest, 1, pe);
    if (has_rings(call.ctx)) return by_agent(call, dest, mlx5::Operation::compare_swap, desired, expected, true, pe);
    using W = Word<sizeof(T)>;
    auto *target = reinterpret_cast<W *>(mapped(call.ctx, dest, pe));
    return bit_cast<T>(compare_swap(target, bit_cast<W>(expected), bit_cast<W>(desired)));
}

// Reads and writes one element whole, without the agent.

template <class T> OXSHMEM_DEVICE T get_value(Call call, const T *source, int pe) {
    check_target(call, "source", source, 1, pe);
    if (is_mapped(call.ctx, pe)) return load_value(mapped(call.ctx, source, pe));
    return bit_cast<T>(Word<sizeof(T)>(remote::get_word(link(call, pe), source, sizeof(T))));
}

template <class T>
OXSHMEM_DEVICE void put_value(Call call, T *dest, T value, int pe, mlx5::Flags flags = mlx5::none) {
    check_target(call, "dest", dest, 1, pe);
    if (is_mapped(call.ctx, pe)) store_value(mapped(call.ctx, dest, pe), value);
    else remote::put_word(link(call, pe), dest, bit_cast<Word<sizeof(T)>>(value), sizeof(T), flags);
}

// Agents have no words narrower than 32 bits.

template <class T> OXSHMEM_DEVICE T atomic_fetch(Call call, const T *source, int pe) {
    if constexpr (sizeof(T) >= 4) {
        check_target(call, "source", source, 1, pe);
        if (has_rings(call.ctx)) return by_agent(call, source, mlx5::Operation::add, T{}, T{}, true, pe);
    }
    return get_value(call, source, pe);
}

template <class T> OXSHMEM_DEVICE void atomic_set(Call call, T *dest, T value, int pe) {
    if constexpr (sizeof(T) >= 4) {
        if (has_rings(call.ctx)) return void(atomic<Update::swap>(call, dest, value, false, pe));
    }
    put_value(call, dest, value, pe);
}

OXSHMEM_DEVICE void check_signal(Call call, Signal signal, int operation, int pe) {
    require(call, operation == SHMEM_SIGNAL_SET || operation == SHMEM_SIGNAL_ADD,
            "sig_op %d is neither SHMEM_SIGNAL_SET nor SHMEM_SIGNAL_ADD", operation);
    check_target(call, "sig_addr", signal.word, 1, pe);
}

// The standard makes a signal's updates atomic only with those by the same operator, so setting one is a put.
OXSHMEM_DEVICE void send_signal(Call call, Signal signal, uint64_t value, int operation, int pe,
                                mlx5::Flags flags = mlx5::none) {
    check_signal(call, signal, operation, pe);
    if (operation == SHMEM_SIGNAL_ADD) atomic<Update::add>(call, signal.word, value, false, pe);
    else put_value(call, signal.word, value, pe, flags);
}

} // namespace oxshmem

#endif
