// Questions about PEs, teams and addresses.
#ifndef OXSHMEM_DEVICE_API_QUERIES_H
#define OXSHMEM_DEVICE_API_QUERIES_H

#include <shmem_device/api_names.h>
#include <shmem_device/route.h>

// Both count in the context's team, like every PE number that goes with a context.
OXSHMEM_DEVICE int shmem_my_pe(OXSHMEM_CTX) { return ctx.my_pe; }
OXSHMEM_DEVICE int shmem_n_pes(OXSHMEM_CTX) { return ctx.n_pes; }

OXSHMEM_DEVICE int shmem_team_my_pe(OXSHMEM_TEAM) { return team.ctx.my_pe; }
OXSHMEM_DEVICE int shmem_team_n_pes(OXSHMEM_TEAM) { return team.ctx.n_pes; }

// The world team, from any context.
OXSHMEM_DEVICE shmemx_device_team_t shmemx_team_world(OXSHMEM_CTX) {
    shmemx_device_team_t world{ctx, ctx.world_work};
    world.ctx.my_pe = ctx.world_pe;
    world.ctx.n_pes = ctx.world_size;
    world.ctx.start = 0;
    world.ctx.stride = 1;
    return world;
}

// The number in `dest_team` of `src_team`'s member `src_pe`, or -1.
OXSHMEM_DEVICE int shmem_team_translate_pe(const shmemx_device_team_t &src_team, int src_pe,
                                           const shmemx_device_team_t &dest_team) {
    if (!oxshmem::in_team(src_team.ctx, src_pe)) return -1;
    const shmemx_device_ctx_t &to = dest_team.ctx;
    const int world = oxshmem::world_pe(src_team.ctx, src_pe);
    if (oxshmem::is_listed(to)) {
        int pe = to.n_pes - 1;
        while (pe >= 0 && oxshmem::world_pe(to, pe) != world) pe--;
        return pe;
    }
    // A team of one may have any stride, zero included.
    const int pe = to.stride ? (world - to.start) / to.stride : 0;
    return oxshmem::in_team(to, pe) && oxshmem::world_pe(to, pe) == world ? pe : -1;
}

OXSHMEM_DEVICE int shmem_pe_accessible(OXSHMEM_CTX, int pe) { return oxshmem::in_team(ctx, pe); }

OXSHMEM_DEVICE int shmem_addr_accessible(OXSHMEM_CTX, const void *addr, int pe) {
    return oxshmem::in_team(ctx, pe) && oxshmem::in_heap(ctx, addr, 1);
}

// A pointer for ordinary loads and stores to `pe`'s copy of `dest`, or NULL. It tests `dest` against the heap's
// reserved range, not its present size, so that it costs no load.
template <class T> OXSHMEM_DEVICE T *shmem_ptr(OXSHMEM_CTX, T *dest, int pe) {
    const bool symmetric = oxshmem::address(dest) - oxshmem::address(ctx.heap) < ctx.heap_stride;
    const bool reached = symmetric && oxshmem::in_team(ctx, pe) && oxshmem::is_mapped(ctx, pe);
    return reached ? oxshmem::mapped(ctx, dest, pe) : nullptr;
}

template <class T> OXSHMEM_DEVICE T *shmem_team_ptr(OXSHMEM_TEAM, T *dest, int pe) {
    return shmem_ptr(team.ctx, dest, pe);
}

#endif
