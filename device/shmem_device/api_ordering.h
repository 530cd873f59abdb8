// The names of fences, and of barriers.
#ifndef OXSHMEM_DEVICE_API_ORDERING_H
#define OXSHMEM_DEVICE_API_ORDERING_H

#include <shmem_device/api_names.h>
#include <shmem_device/api_queries.h>
#include <shmem_device/levels.h>
#include <shmem_device/transfers.h>

// Quiet needs the sequential fence: after two PEs each put and quiet, at least one's get must see the other's put.
//
// A sync must complete this PE's stores, and puts are stores, so sync and barrier are the same.
#define OXSHMEM_ORDERING(S, G, group, ...)                                                                             \
    OXSHMEM_DEVICE void S##fence##G(OXSHMEM_CTX, OXSHMEM_SCOPE) {                                                      \
        oxshmem::group_fence(group, OXSHMEM_CALL, oxshmem::Order::acquire_release, scope);                             \
    }                                                                                                                  \
    OXSHMEM_DEVICE void S##quiet##G(OXSHMEM_CTX, OXSHMEM_SCOPE) {                                                      \
        oxshmem::group_fence(group, OXSHMEM_CALL, oxshmem::Order::sequential, scope);                                  \
    }                                                                                                                  \
    OXSHMEM_TEAM_BARRIER(S##barrier##G, group)                                                                         \
    OXSHMEM_TEAM_BARRIER(S##team_sync##G, group)                                                                       \
    OXSHMEM_TEAM_BARRIER(S##sync##G, group)                                                                            \
    OXSHMEM_WORLD_BARRIER(S##barrier_all##G, group)                                                                    \
    OXSHMEM_WORLD_BARRIER(S##sync_all##G, group)

#define OXSHMEM_TEAM_BARRIER(name, group)                                                                              \
    OXSHMEM_HEAD_EXACT() int name(OXSHMEM_TEAM, OXSHMEM_SCOPE) {                                                       \
        OXSHMEM_AS_COLLECTIVE(oxshmem::barrier(group, call))                                                           \
        return 0;                                                                                                      \
    }

#define OXSHMEM_WORLD_BARRIER(name, group)                                                                             \
    OXSHMEM_HEAD_EXACT() void name(OXSHMEM_CTX, OXSHMEM_SCOPE) {                                                       \
        const shmemx_device_team_t team = shmemx_team_world(ctx);                                                      \
        OXSHMEM_AS_COLLECTIVE(oxshmem::barrier(group, call))                                                           \
    }

OXSHMEM_FOR_GROUPS(OXSHMEM_ORDERING, )

// A barrier of this block's threads alone, which orders their accesses to `memory`.
OXSHMEM_DEVICE void shmemx_block_barrier(shmemx_memory_t memory = SHMEMX_MEMORY_BOTH) { oxshmem::sync_block(memory); }

#endif
