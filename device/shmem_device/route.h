// The one place where a call finds the way to a PE's memory.
#ifndef OXSHMEM_DEVICE_ROUTE_H
#define OXSHMEM_DEVICE_ROUTE_H

#include <shmem_device/check.h>

namespace oxshmem {

OXSHMEM_DEVICE int world_pe(const shmemx_device_ctx_t &ctx, int pe) { return ctx.start + pe * ctx.stride; }

// Where this PE sees the copy that team member `pe` has of the symmetric object at `local`. This is arithmetic on
// kernel parameters: a table would cost a trip to L2 after every fence.
template <class T> OXSHMEM_DEVICE T *mapped(const shmemx_device_ctx_t &ctx, T *local, int pe) {
    const ptrdiff_t distance = ptrdiff_t(world_pe(ctx, pe) - ctx.world_pe) * ptrdiff_t(ctx.heap_stride);
    return (T *)((const char *)local + distance);
}

// The same for a PE and `count` elements that the user named.
template <class T> OXSHMEM_DEVICE T *route(Call call, const char *argument, T *local, size_t count, int pe) {
    check_pe(call, pe);
    check_symmetric(call, argument, local, count);
    return mapped(call.ctx, local, pe);
}

} // namespace oxshmem

#endif
