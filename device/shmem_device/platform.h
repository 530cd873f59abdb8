// Picks the one file that knows the compiler and the hardware. Each of the three defines, in namespace oxshmem:
//
//   thread_index, block_extent, block_index, grid_blocks, warp_width    where this thread is
//   sync_warp, sync_block                                               barriers, which order memory within the group
//   load, store, update, compare_swap                                   relaxed atomics at system scope
//   fence                                                               an Order at a Scope
//   LaneMask, lane_index, in_company, sync_lanes, shuffle               the lanes that happen to make one call together
//   count_lanes, last_lane, swap_bytes, is_global
//   bit_width, half_to_float, float_to_half, nanoseconds, pause, nap, trap
//
// `in_company(key, work)` calls `work(lanes)`, where `lanes` are some with the same key, this one included. `work` may
// wait for other warps.
//
// `load` and `store` of a Vector are atomic in each half, not as a whole.
#ifndef OXSHMEM_DEVICE_PLATFORM_H
#define OXSHMEM_DEVICE_PLATFORM_H

#include <shmem_device/base.h>

#if defined(__HIP__)
#include <shmem_device/platform_hip.h>
#elif defined(__CUDACC__)
#include <shmem_device/platform_cuda.h>
#else
#include <shmem_device/platform_threads.h>
#endif

namespace oxshmem {

template <class To, class From> OXSHMEM_DEVICE To bit_cast(const From &from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    OXSHMEM_MEMCPY(static_cast<void *>(&to), &from, sizeof to);
    return to;
}

template <class T> OXSHMEM_DEVICE T lesser(T a, T b) { return b < a ? b : a; }

OXSHMEM_DEVICE size_t address(const void *pointer) { return reinterpret_cast<size_t>(pointer); }

// Ordinary accesses to memory that the user declared with another type.
template <class W> struct __attribute__((may_alias)) Untyped {
    W word;
};
template <class W> OXSHMEM_DEVICE W read(const void *from) { return static_cast<const Untyped<W> *>(from)->word; }
template <class W> OXSHMEM_DEVICE void write(void *to, W word) { static_cast<Untyped<W> *>(to)->word = word; }

// A thread's copy of a few bytes, in as few registers as can be.
OXSHMEM_DEVICE void copy_small(char *to, const char *from, unsigned bytes) {
    unsigned at = 0;
    OXSHMEM_NO_UNROLL
    for (; (address(to) | address(from)) % 4 == 0 && at + 4 <= bytes; at += 4)
        write(to + at, read<uint32_t>(from + at));
    OXSHMEM_NO_UNROLL
    for (; at < bytes; at++) to[at] = from[at];
}

// Relaxed atomic accesses to any type of a word's size.
template <class T> OXSHMEM_DEVICE T load_value(const T *from) {
    static_assert(sizeof(T) == alignof(T) && sizeof(T) <= 8, "the type must be one aligned word of up to 8 bytes");
    return bit_cast<T>(load(reinterpret_cast<const Word<sizeof(T)> *>(from)));
}

template <class T> OXSHMEM_DEVICE void store_value(T *to, T value) {
    static_assert(sizeof(T) == alignof(T) && sizeof(T) <= 8, "the type must be one aligned word of up to 8 bytes");
    store(reinterpret_cast<Word<sizeof(T)> *>(to), bit_cast<Word<sizeof(T)>>(value));
}

} // namespace oxshmem

#endif
