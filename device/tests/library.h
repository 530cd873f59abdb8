// The part of a test's Env that comes from the host library.
#include <shmem.h>
#include <shmemx.h>

#include <cstdlib>

#include "kernels/harness.h"

namespace tests {

inline shmemx_device_team_t strided_team(int start, int stride, int size) {
    shmem_team_t team;
    shmemx_device_team_t record{};
    if (size > 0 && shmem_team_split_strided(SHMEM_TEAM_WORLD, start, stride, size, nullptr, 0, &team) != 0)
        std::exit(1);
    if (size > 0 && team != SHMEM_TEAM_INVALID) shmemx_device_team(team, &record);
    return record;
}

inline Env library_env() {
    const int me = shmem_my_pe(), n_pes = shmem_n_pes();
    Env env{};
    env.arena = static_cast<char *>(shmemx_gpu_malloc(arena_bytes));
    if (!env.arena) std::exit(1);
    shmemx_device_team(SHMEM_TEAM_WORLD, &env.world);
    const shmemx_device_team_t halves[] = {strided_team(0, 2, (n_pes + 1) / 2), strided_team(1, 2, n_pes / 2)};
    env.alternate = halves[me % 2];
    for (auto &team : env.spares) team = strided_team(0, 1, n_pes);

    static unsigned long mine, all;
    mine = uint64_t(me > 0 && !shmem_ptr(env.arena, me - 1)) << me;
    shmem_ulong_or_reduce(SHMEM_TEAM_WORLD, &all, &mine, 1);
    env.node_starts = all;
    return env;
}

} // namespace tests
