// The primitives listed in platform.h, for nvcc and NVRTC.
#ifndef OXSHMEM_DEVICE_PLATFORM_CUDA_H
#define OXSHMEM_DEVICE_PLATFORM_CUDA_H

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#error "shmem_device.h needs the memory model of sm_70 or later: compile with -arch=sm_70 or above"
#endif

#define OXSHMEM_DEVICE __device__ __forceinline__
#define OXSHMEM_COLD __device__ __noinline__ inline
#define OXSHMEM_UNROLL _Pragma("unroll")
#define OXSHMEM_NO_UNROLL _Pragma("unroll 1")
#define OXSHMEM_MEMCPY memcpy

namespace oxshmem {

OXSHMEM_DEVICE Extent thread_index() { return {threadIdx.x, threadIdx.y, threadIdx.z}; }
OXSHMEM_DEVICE Extent block_extent() { return {blockDim.x, blockDim.y, blockDim.z}; }
OXSHMEM_DEVICE unsigned block_index() { return blockIdx.x; }
OXSHMEM_DEVICE unsigned grid_blocks() { return gridDim.x; }
OXSHMEM_DEVICE unsigned warp_width() { return 32; }

OXSHMEM_DEVICE void sync_warp(unsigned lanes) { __syncwarp(0xffffffffu >> (32 - lanes)); }

using LaneMask = unsigned;

OXSHMEM_DEVICE unsigned lane_index() {
    unsigned lane;
    asm("mov.u32 %0, %%laneid;" : "=r"(lane));
    return lane;
}

template <class Work> OXSHMEM_DEVICE void in_company(uint64_t key, Work work) {
    work(__match_any_sync(__activemask(), key));
}

OXSHMEM_DEVICE void sync_lanes(LaneMask lanes) { __syncwarp(lanes); }
OXSHMEM_DEVICE uint64_t shuffle(LaneMask lanes, uint64_t value, unsigned from) {
    return __shfl_sync(lanes, value, from);
}
OXSHMEM_DEVICE unsigned count_lanes(LaneMask lanes) { return __popc(lanes); }
OXSHMEM_DEVICE unsigned last_lane(LaneMask lanes) { return 31 - __clz(lanes); }

// The hardware has one barrier, which orders both kinds of memory at no extra cost.
OXSHMEM_DEVICE void sync_block(shmemx_memory_t) { __syncthreads(); }

// PTX defines a volatile access as relaxed at system scope.
template <class W> OXSHMEM_DEVICE W load(const W *from) { return *static_cast<const volatile W *>(from); }
template <class W> OXSHMEM_DEVICE void store(W *to, W word) { *static_cast<volatile W *>(to) = word; }

OXSHMEM_DEVICE Vector load(const Vector *from) {
    Vector vector;
    asm volatile("ld.volatile.global.v2.u64 {%0, %1}, [%2];"
                 : "=l"(vector.low), "=l"(vector.high)
                 : "l"(__cvta_generic_to_global(from))
                 : "memory");
    return vector;
}

OXSHMEM_DEVICE void store(Vector *to, Vector vector) {
    asm volatile("st.volatile.global.v2.u64 [%0], {%1, %2};"
                 :
                 : "l"(__cvta_generic_to_global(to)), "l"(vector.low), "l"(vector.high)
                 : "memory");
}

// CUDA spells a 64-bit atomic's type `unsigned long long` only.
template <class W> using Native = If<same<W, uint64_t>, unsigned long long, W>;

template <Update How, class W> OXSHMEM_DEVICE W update(W *target, W operand) {
    auto *word = reinterpret_cast<Native<W> *>(target);
    const Native<W> value = operand;
    if constexpr (How == Update::add) return atomicAdd_system(word, value);
    else if constexpr (How == Update::bit_and) return atomicAnd_system(word, value);
    else if constexpr (How == Update::bit_or) return atomicOr_system(word, value);
    else if constexpr (How == Update::bit_xor) return atomicXor_system(word, value);
    else return atomicExch_system(word, value);
}

template <class W> OXSHMEM_DEVICE W compare_swap(W *target, W expected, W desired) {
    return atomicCAS_system(reinterpret_cast<Native<W> *>(target), Native<W>(expected), Native<W>(desired));
}

#define OXSHMEM_FENCE(semantics)                                                                                       \
    if (scope == SHMEMX_SCOPE_BLOCK) asm volatile("fence." semantics ".cta;" ::: "memory");                            \
    else if (scope == SHMEMX_SCOPE_DEVICE) asm volatile("fence." semantics ".gpu;" ::: "memory");                      \
    else asm volatile("fence." semantics ".sys;" ::: "memory")

OXSHMEM_DEVICE void fence(Order order, Scope scope) {
    if (order == Order::sequential) {
        OXSHMEM_FENCE("sc");
// One-sided fences: an acquire only drops the L1 cache and waits for nothing, and a release keeps the cache.
#if __CUDA_ARCH__ >= 900 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
    } else if (order == Order::acquire) {
        OXSHMEM_FENCE("acquire");
    } else if (order == Order::release) {
        OXSHMEM_FENCE("release");
#endif
    } else {
        OXSHMEM_FENCE("acq_rel");
    }
}

#undef OXSHMEM_FENCE

OXSHMEM_DEVICE unsigned bit_width(unsigned value) { return 32 - __clz(value); }

OXSHMEM_DEVICE uint32_t swap_bytes(uint32_t value) { return __byte_perm(value, 0, 0x0123); }
OXSHMEM_DEVICE bool is_global(const void *pointer) { return __isGlobal(pointer); }

OXSHMEM_DEVICE float half_to_float(uint16_t bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

OXSHMEM_DEVICE uint16_t float_to_half(float value) {
    uint16_t bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

OXSHMEM_DEVICE uint64_t nanoseconds() {
    uint64_t now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

// A polling warp is descheduled during each load anyway, and the shortest sleep would add to every wait.
OXSHMEM_DEVICE void pause() {}

OXSHMEM_DEVICE void nap(unsigned nanoseconds) { __nanosleep(nanoseconds); }

[[noreturn]] OXSHMEM_DEVICE void trap() {
    __trap();
    __builtin_unreachable();
}

} // namespace oxshmem

#endif
