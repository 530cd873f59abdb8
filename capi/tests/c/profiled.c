/* Makes four puts, a signal and a quiet, beside collectives that need the like. Says if the fast path was open. */
#include <shmem.h>

#include "check.h"

int main(void)
{
    static long words[4], sums[4], lock;
    static uint64_t flag;
    /* In an executable that is not position-independent, this gives the routine another address. */
    void (*volatile put)(long *, const long *, size_t, int) = shmem_long_put;
    const long one = 1;
    shmem_ctx_t ctx;

    shmem_init();
    CHECK(shmem_ctx_create(0, &ctx) == 0);
    shmem_long_put(&words[0], &one, 1, 0);
    shmem_put(&words[1], &one, 1, 0);
    shmem_put(ctx, &words[2], &one, 1, 0);
    put(&words[3], &one, 1, 0);
    shmem_signal_add(&flag, 1, 0);
    shmem_quiet();
    shmem_ctx_destroy(ctx);
    shmem_set_lock(&lock);
    shmem_clear_lock(&lock);
    shmem_barrier_all();
    shmem_sum_reduce(SHMEM_TEAM_WORLD, sums, words, 4);
    CHECK(sums[0] + sums[1] + sums[2] + sums[3] == 4);
    if (SHMEM_CTX_DEFAULT->view.n_pes)
        printf("inlined\n");
    shmem_finalize();
    CHECK(SHMEM_CTX_DEFAULT->view.n_pes == 0);
    return 0;
}
