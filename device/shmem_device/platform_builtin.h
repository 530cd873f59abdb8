// The primitives that HIP and CPU threads share: GNU atomic built-ins, which have system scope, and _Float16.
#ifndef OXSHMEM_DEVICE_PLATFORM_BUILTIN_H
#define OXSHMEM_DEVICE_PLATFORM_BUILTIN_H

#define OXSHMEM_MEMCPY __builtin_memcpy

namespace oxshmem {

template <class W> OXSHMEM_DEVICE W load(const W *from) { return __atomic_load_n(from, __ATOMIC_RELAXED); }
template <class W> OXSHMEM_DEVICE void store(W *to, W word) { __atomic_store_n(to, word, __ATOMIC_RELAXED); }

OXSHMEM_DEVICE Vector load(const Vector *from) { return {load(&from->low), load(&from->high)}; }

OXSHMEM_DEVICE void store(Vector *to, Vector vector) {
    store(&to->low, vector.low);
    store(&to->high, vector.high);
}

template <class W> OXSHMEM_DEVICE W compare_swap(W *target, W expected, W desired) {
    __atomic_compare_exchange_n(target, &expected, desired, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
    return expected;
}

template <Update How, class W> OXSHMEM_DEVICE W update(W *target, W operand) {
    if constexpr (same<W, float> || same<W, double>) {
        // GCC has no built-in for this, and AMD's instruction for it is not atomic on every kind of memory.
        auto *word = reinterpret_cast<Word<sizeof(W)> *>(target);
        for (auto seen = load(word);;) {
            const auto expected = seen;
            const W old = __builtin_bit_cast(W, expected);
            seen = compare_swap(word, expected, __builtin_bit_cast(Word<sizeof(W)>, old + operand));
            if (seen == expected) return old;
        }
    } else if constexpr (How == Update::add) return __atomic_fetch_add(target, operand, __ATOMIC_RELAXED);
    else if constexpr (How == Update::bit_and) return __atomic_fetch_and(target, operand, __ATOMIC_RELAXED);
    else if constexpr (How == Update::bit_or) return __atomic_fetch_or(target, operand, __ATOMIC_RELAXED);
    else if constexpr (How == Update::bit_xor) return __atomic_fetch_xor(target, operand, __ATOMIC_RELAXED);
    else return __atomic_exchange_n(target, operand, __ATOMIC_RELAXED);
}

OXSHMEM_DEVICE unsigned bit_width(unsigned value) { return value ? 32 - __builtin_clz(value) : 0; }

OXSHMEM_DEVICE uint32_t swap_bytes(uint32_t value) { return __builtin_bswap32(value); }

using LaneMask = uint64_t;

OXSHMEM_DEVICE unsigned count_lanes(LaneMask lanes) { return __builtin_popcountl(lanes); }
OXSHMEM_DEVICE unsigned last_lane(LaneMask lanes) { return 63 - __builtin_clzl(lanes); }

#if defined(__aarch64__) && !defined(__HIP__)
using NativeHalf = __fp16; // g++ 12 has no _Float16 on Arm.
#else
using NativeHalf = _Float16;
#endif

OXSHMEM_DEVICE float half_to_float(uint16_t bits) { return __builtin_bit_cast(NativeHalf, bits); }
OXSHMEM_DEVICE uint16_t float_to_half(float value) { return __builtin_bit_cast(uint16_t, NativeHalf(value)); }

} // namespace oxshmem

#endif
