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

// Returns the old value.
template <Update How, class T> OXSHMEM_DEVICE T atomic(Call call, T *dest, T operand, int pe) {
    using N = Number<T>;
    N *target = route(call, "dest", reinterpret_cast<N *>(dest), 1, pe);
    if constexpr (How == Update::add && (same<N, Half> || same<N, BFloat16>)) {
        return bit_cast<T>(add_narrow(target, bit_cast<N>(operand)));
    } else if constexpr (How == Update::add && (same<T, float> || same<T, double>)) {
        return update<How>(target, operand);
    } else {
        static_assert(sizeof(T) == 4 || sizeof(T) == 8, "this atomic operation needs a type of 4 or 8 bytes");
        using W = Word<sizeof(T)>;
        return bit_cast<T>(update<How>(reinterpret_cast<W *>(target), bit_cast<W>(operand)));
    }
}

template <class T> OXSHMEM_DEVICE T atomic_compare_swap(Call call, T *dest, T expected, T desired, int pe) {
    static_assert(sizeof(T) == 4 || sizeof(T) == 8, "compare and swap needs a type of 4 or 8 bytes");
    using W = Word<sizeof(T)>;
    auto *target = reinterpret_cast<W *>(route(call, "dest", dest, 1, pe));
    return bit_cast<T>(compare_swap(target, bit_cast<W>(expected), bit_cast<W>(desired)));
}

template <class T> OXSHMEM_DEVICE T atomic_fetch(Call call, const T *source, int pe) {
    return load_value(route(call, "source", source, 1, pe));
}

template <class T> OXSHMEM_DEVICE void atomic_set(Call call, T *dest, T value, int pe) {
    store_value(route(call, "dest", dest, 1, pe), value);
}

OXSHMEM_DEVICE void send_signal(Call call, Signal signal, uint64_t value, int operation, int pe) {
    require(call, operation == SHMEM_SIGNAL_SET || operation == SHMEM_SIGNAL_ADD,
            "sig_op %d is neither SHMEM_SIGNAL_SET nor SHMEM_SIGNAL_ADD", operation);
    uint64_t *target = route(call, "sig_addr", signal.word, 1, pe);
    if (operation == SHMEM_SIGNAL_ADD) update<Update::add>(target, value);
    else store(target, value);
}

} // namespace oxshmem

#endif
