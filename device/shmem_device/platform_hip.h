// The primitives listed in platform.h, for hipcc and hiprtc. Compiler built-ins only, so no ROCm header is needed.
#ifndef OXSHMEM_DEVICE_PLATFORM_HIP_H
#define OXSHMEM_DEVICE_PLATFORM_HIP_H

#define OXSHMEM_DEVICE __attribute__((device, always_inline)) inline
#define OXSHMEM_COLD __attribute__((device, noinline)) inline
#define OXSHMEM_UNROLL _Pragma("unroll")
#define OXSHMEM_NO_UNROLL _Pragma("unroll 1")

#include <shmem_device/platform_builtin.h>

namespace oxshmem {

OXSHMEM_DEVICE Extent thread_index() {
    return {__builtin_amdgcn_workitem_id_x(), __builtin_amdgcn_workitem_id_y(), __builtin_amdgcn_workitem_id_z()};
}

OXSHMEM_DEVICE Extent block_extent() {
    return {__builtin_amdgcn_workgroup_size_x(), __builtin_amdgcn_workgroup_size_y(),
            __builtin_amdgcn_workgroup_size_z()};
}

OXSHMEM_DEVICE unsigned block_index() { return __builtin_amdgcn_workgroup_id_x(); }
OXSHMEM_DEVICE unsigned grid_blocks() { return __builtin_amdgcn_grid_size_x() / __builtin_amdgcn_workgroup_size_x(); }

OXSHMEM_DEVICE unsigned warp_width() {
#if __has_builtin(__builtin_amdgcn_wavefrontsize)
    return __builtin_amdgcn_wavefrontsize();
#else
    return __AMDGCN_WAVEFRONT_SIZE;
#endif
}

// A wave's lanes run in step, so only the compiler needs holding back.
OXSHMEM_DEVICE void sync_warp(unsigned) {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
    __builtin_amdgcn_wave_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

OXSHMEM_DEVICE unsigned lane_index() { return __builtin_amdgcn_mbcnt_hi(~0u, __builtin_amdgcn_mbcnt_lo(~0u, 0)); }

OXSHMEM_DEVICE void sync_lanes(LaneMask) { sync_warp(0); }

OXSHMEM_DEVICE uint64_t shuffle(LaneMask, uint64_t value, unsigned from) {
    const uint32_t low = __builtin_amdgcn_readlane(uint32_t(value), from);
    return uint64_t(__builtin_amdgcn_readlane(uint32_t(value >> 32), from)) << 32 | low;
}

// Companies take turns. In step, each would be held in the other's waits, and two waves could then hold up each other.
template <class Work> OXSHMEM_DEVICE void in_company(uint64_t key, Work work) {
    for (LaneMask left = __builtin_amdgcn_ballot_w64(true); left;) {
        const bool mine = key == shuffle(left, key, last_lane(left));
        const LaneMask lanes = __builtin_amdgcn_ballot_w64(mine);
        if (mine) work(lanes);
        left &= ~lanes;
    }
}

OXSHMEM_DEVICE bool is_global(const void *pointer) {
    const auto *flat = (const __attribute__((address_space(0))) void *)pointer;
    return !__builtin_amdgcn_is_shared(flat) && !__builtin_amdgcn_is_private(flat);
}

#define OXSHMEM_BARRIER(...)                                                                                           \
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, __VA_ARGS__);                                                             \
    __builtin_amdgcn_s_barrier();                                                                                      \
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, __VA_ARGS__)

OXSHMEM_DEVICE void sync_block([[maybe_unused]] shmemx_memory_t memory) {
// Before Clang 19 a fence cannot name an address space, and orders both.
#if __clang_major__ >= 19
    if (memory == SHMEMX_MEMORY_SHARED) {
        OXSHMEM_BARRIER("workgroup", "local");
        return;
    }
    if (memory == SHMEMX_MEMORY_GLOBAL) {
        OXSHMEM_BARRIER("workgroup", "global");
        return;
    }
#endif
    OXSHMEM_BARRIER("workgroup");
}

#undef OXSHMEM_BARRIER

#define OXSHMEM_FENCE(semantics)                                                                                       \
    if (scope == SHMEMX_SCOPE_BLOCK) __builtin_amdgcn_fence(semantics, "workgroup");                                   \
    else if (scope == SHMEMX_SCOPE_DEVICE) __builtin_amdgcn_fence(semantics, "agent");                                 \
    else __builtin_amdgcn_fence(semantics, "")

OXSHMEM_DEVICE void fence(Order order, Scope scope) {
    switch (order) {
    case Order::acquire: OXSHMEM_FENCE(__ATOMIC_ACQUIRE); break;
    case Order::release: OXSHMEM_FENCE(__ATOMIC_RELEASE); break;
    case Order::acquire_release: OXSHMEM_FENCE(__ATOMIC_ACQ_REL); break;
    case Order::sequential: OXSHMEM_FENCE(__ATOMIC_SEQ_CST); break;
    }
}

#undef OXSHMEM_FENCE

// Takes the steady counter to tick at 100 MHz. Only time limits depend on the rate.
OXSHMEM_DEVICE uint64_t nanoseconds() {
#if defined(__GFX11__) || defined(__GFX12__)
    const unsigned get_realtime = 0x83;
    return __builtin_amdgcn_s_sendmsg_rtnl(get_realtime) * 10;
#else
    return __builtin_amdgcn_s_memrealtime() * 10;
#endif
}

OXSHMEM_DEVICE void pause() { __builtin_amdgcn_s_sleep(1); }

// A unit of sleep is 64 cycles.
OXSHMEM_DEVICE void nap(unsigned nanoseconds) {
    for (unsigned slept = 0; slept < nanoseconds; slept += 256) __builtin_amdgcn_s_sleep(8);
}

[[noreturn]] OXSHMEM_DEVICE void trap() { __builtin_trap(); }

} // namespace oxshmem

#endif
