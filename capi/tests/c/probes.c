/* Single operations for the guards to count. This is a shared object, whose own statics are not symmetric. */
#include <shmem.h>

enum { WORDS = 8 };

/* A source of zeros and a pSync lie behind `dest`. */
#define PROBE(name, call)                                     \
    void probe_##name(long *dest, long *value, int pe)        \
    {                                                         \
        long *source = dest + WORDS, *sync = source + WORDS;  \
        uint64_t *flag = (uint64_t *)sync;                    \
        (void)source, (void)flag, (void)value, (void)pe;      \
        call;                                                 \
    }

PROBE(nothing, (void)0)
PROBE(p, shmem_long_p(dest, *value, pe))
PROBE(g, *value = shmem_long_g(dest, pe))
PROBE(put, shmem_long_put(dest, value, 1, pe))
PROBE(get, shmem_long_get(value, dest, 1, pe))
PROBE(atomic_add, shmem_long_atomic_add(dest, *value, pe))
PROBE(atomic_fetch_add, *value = shmem_long_atomic_fetch_add(dest, *value, pe))
PROBE(quiet, shmem_quiet())

PROBE(put_signal, shmem_long_put_signal_nbi(dest, source, WORDS, flag, 1, SHMEM_SIGNAL_ADD, pe))
PROBE(wait_until, shmem_long_wait_until(source, SHMEM_CMP_EQ, 0))
PROBE(iput, shmem_long_iput(dest, source, 2, 1, WORDS / 2, pe))
PROBE(barrier_all, shmem_barrier_all())
PROBE(broadcast, shmem_long_broadcast(SHMEM_TEAM_WORLD, dest, source, WORDS, 1))
PROBE(reduce, shmem_long_sum_reduce(SHMEM_TEAM_WORLD, dest, source, WORDS))
PROBE(barrier, shmem_barrier(0, 0, 2, sync))
PROBE(to_all, shmem_long_max_to_all(dest, source, 1, 0, 0, 2, source + 1, sync))
PROBE(fcollect64, shmem_fcollect64(dest, source, WORDS / 2, 0, 0, 2, sync))

/* Starts the library, and returns a `dest` for the probes. */
long *start(void)
{
    shmem_init();
    return shmem_calloc(2 * WORDS + SHMEM_SYNC_SIZE, sizeof(long));
}

/* A barrier that gives every PE the value of PE 0. */
int pe_0_says(long *dest, int value)
{
    shmem_barrier_all();
    *dest = value;
    shmem_long_broadcast(SHMEM_TEAM_WORLD, dest + 1, dest, 1, 0);
    value = (int)dest[1];
    shmem_barrier_all();
    return value;
}
