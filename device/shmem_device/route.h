// The one place where a call finds the way to a PE's memory.
#ifndef OXSHMEM_DEVICE_ROUTE_H
#define OXSHMEM_DEVICE_ROUTE_H

#include <shmem_device/remote.h>

namespace oxshmem {

// Whether some PE of the job is not mapped. This is the same on every PE.
OXSHMEM_DEVICE bool has_rings([[maybe_unused]] const shmemx_device_ctx_t &ctx) {
#ifdef OXSHMEM_DEVICE_ONE_NODE
    return false;
#else
    return ctx.network;
#endif
}

// Where in `peers` a member is. That is its world number, unless the team is listed.
OXSHMEM_DEVICE int place(const shmemx_device_ctx_t &ctx, int pe) { return ctx.start + pe * ctx.stride; }

// Whether the members are evenly spaced only among this node's PEs, which `peers` lists after the world's.
OXSHMEM_DEVICE bool is_listed(const shmemx_device_ctx_t &ctx) { return has_rings(ctx) && ctx.start >= ctx.world_size; }

OXSHMEM_DEVICE int world_pe(const shmemx_device_ctx_t &ctx, int pe) {
    return is_listed(ctx) ? ctx.peers[place(ctx, pe)].node_first : place(ctx, pe);
}

// For a context that has no rings: a copy in which the compiler can see that.
OXSHMEM_DEVICE shmemx_device_ctx_t without_rings(shmemx_device_ctx_t ctx) {
    // With checks the field stays, so that `check_target` can refuse it under OXSHMEM_DEVICE_ONE_NODE.
    if (!checking) ctx.network = nullptr;
    return ctx;
}

// From this PE's heap to its view of team member `pe`'s. On one node this is arithmetic on kernel parameters: a table
// would cost a trip to L2 after every fence.
OXSHMEM_DEVICE ptrdiff_t distance(const shmemx_device_ctx_t &ctx, int pe) {
    if (has_rings(ctx)) return ctx.peers[place(ctx, pe)].distance;
    return ptrdiff_t(place(ctx, pe) - ctx.world_pe) * ptrdiff_t(ctx.heap_stride);
}

OXSHMEM_DEVICE bool is_mapped(const shmemx_device_ctx_t &ctx, int pe) {
    return !has_rings(ctx) || distance(ctx, pe) != unmapped;
}

// Where this PE sees the copy that the mapped member `pe` has of the symmetric object at `local`.
template <class T> OXSHMEM_DEVICE T *mapped(const shmemx_device_ctx_t &ctx, T *local, int pe) {
    return (T *)((const char *)local + distance(ctx, pe));
}

// Checks a PE and `count` elements that the user named.
template <class T> OXSHMEM_DEVICE void check_target(Call call, const char *argument, T *local, size_t count, int pe) {
    check_pe(call, pe);
#ifdef OXSHMEM_DEVICE_ONE_NODE
    require(call, !call.ctx.network, "the job has PEs that are not mapped. Compile without OXSHMEM_DEVICE_ONE_NODE.");
#endif
    check_symmetric(call, argument, local, count);
}

// The way to the context's rings, and to the one for team member `pe`.
OXSHMEM_DEVICE remote::Caller caller(Call call) { return {*call.ctx.network, call.routine}; }
OXSHMEM_DEVICE remote::Link link(Call call, int pe) { return {caller(call), world_pe(call.ctx, pe)}; }

} // namespace oxshmem

#endif
