/* The type-generic forms that differ from a plain routine of the same name by their number of arguments. Not for
 * direct use. */
#ifndef OXSHMEM_COUNTED_H
#define OXSHMEM_COUNTED_H

#ifdef __cplusplus

inline int shmem_sync(shmem_team_t team) { return shmem_team_sync(team); }

inline void shmem_signal_set(shmem_ctx_t ctx, uint64_t *sig_addr, uint64_t signal, int pe)
{
    shmem_ctx_signal_set(ctx, sig_addr, signal, pe);
}

inline void shmem_signal_add(shmem_ctx_t ctx, uint64_t *sig_addr, uint64_t signal, int pe)
{
    shmem_ctx_signal_add(ctx, sig_addr, signal, pe);
}

#else

/* Counting arguments, unlike looking at their types, also lets a profiler's definition of the plain routine pass. */
#define shmem_sync(...) OXSHMEM_ARG5(__VA_ARGS__, shmem_sync, shmem_sync, shmem_sync, shmem_team_sync, 0)(__VA_ARGS__)
#define shmem_signal_set(...) OXSHMEM_ARG5(__VA_ARGS__, shmem_ctx_signal_set, shmem_signal_set, 0, 0, 0)(__VA_ARGS__)
#define shmem_signal_add(...) OXSHMEM_ARG5(__VA_ARGS__, shmem_ctx_signal_add, shmem_signal_add, 0, 0, 0)(__VA_ARGS__)

#endif
#endif
