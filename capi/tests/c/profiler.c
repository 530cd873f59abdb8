/* A profiler, as C and as C++. It defines routines whose inline bodies it has just included. */
#include <pshmem.h>
#include <stdio.h>

static int puts_seen, signals_seen, quiets_seen;

void shmem_long_put(long *dest, const long *source, size_t nelems, int pe)
{
    puts_seen++;
    pshmem_long_put(dest, source, nelems, pe);
}

void shmem_ctx_long_put(shmem_ctx_t ctx, long *dest, const long *source, size_t nelems, int pe)
{
    puts_seen++;
    pshmem_ctx_long_put(ctx, dest, source, nelems, pe);
}

void shmem_signal_add(uint64_t *sig_addr, uint64_t signal, int pe)
{
    signals_seen++;
    pshmem_signal_add(sig_addr, signal, pe);
}

void shmem_quiet(void)
{
    quiets_seen++;
    pshmem_quiet();
}

void shmem_finalize(void)
{
    pshmem_finalize();
    printf("puts: %d, signals: %d, quiets: %d\n", puts_seen, signals_seen, quiets_seen);
}
