/* PE 1 makes the mistake that the first argument names, while the others wait. */
#include <shmem.h>
#include <string.h>

#include "check.h"

#define ON(name) else if (strcmp(argv[1], name) == 0)

int main(int argc, char **argv)
{
    static long word, words[2];
    static const long constant = 1;
    static long double wide;
    static uint64_t flag;
    long on_stack = 0;
    shmem_team_t pair;
    shmem_ctx_t ctx;

    CHECK(argc == 2);
    if (strcmp(argv[1], "put_before_init") == 0)
        shmem_long_p(&word, 1, 0);
    ON("barrier_before_init") shmem_barrier_all();

    shmem_init();
    long *block = shmem_malloc(64), *private_block = malloc(8);
    shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, 2, NULL, 0, &pair);
    shmem_team_create_ctx(pair, 0, &ctx);

    /* Gone on every PE, and replaced by others that could take their places. */
    shmem_team_t dead_team, other_team;
    shmem_ctx_t dead_ctx, other_ctx;
    long *dead_block = shmem_malloc(64), *odd_block = shmem_realloc(shmem_malloc(100), 20);
    shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, 3, NULL, 0, &dead_team);
    shmem_team_create_ctx(dead_team, 0, &dead_ctx);
    shmem_team_destroy(dead_team);
    shmem_free(dead_block);
    CHECK(shmem_malloc(64) != NULL);
    shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, 3, NULL, 0, &other_team);
    shmem_ctx_create(0, &other_ctx);

    if (strcmp(argv[1], "unequal_sizes") == 0)
        shmem_malloc(8 + shmem_my_pe());
    ON("overlap") shmem_long_alltoall(SHMEM_TEAM_WORLD, block, block + 1, 1);

    if (shmem_my_pe() != 1)
        ;
    ON("pe_too_high") shmem_long_p(&word, 1, 3);
    ON("pe_negative") shmem_long_atomic_inc(&word, -1);
    ON("pe_outside_team") shmem_ctx_long_get(ctx, &on_stack, &word, 1, 2);
    ON("long_double") shmem_longdouble_p(&wide, 1, 9);
    ON("stack") shmem_long_put(&on_stack, &word, 1, 0);
    ON("malloc") shmem_long_g(private_block, 0);
    ON("null") shmem_putmem(NULL, &word, 1, 0);
    ON("signal_on_stack") shmem_long_put_signal(block, &word, 1, (uint64_t *)&on_stack, 1, SHMEM_SIGNAL_SET, 0);
    ON("wait_on_stack") shmem_long_wait_until(&on_stack, SHMEM_CMP_EQ, 0);
    ON("constant") shmem_long_p((long *)&constant, 2, 0);
    ON("past_the_end") shmem_long_get(&on_stack, words, (size_t)1 << 40, 0);
    ON("overflow") shmem_long_put(block, &word, ((size_t)1 << 61) + 1, 0);
    ON("misaligned") shmem_long_atomic_add((long *)((char *)block + 4), 1, 0);
    ON("sig_op") shmem_long_put_signal(block, &word, 1, &flag, 1, 9, 0);
    ON("cmp") shmem_long_wait_until(&word, 9, 0);
    ON("invalid_ctx") shmem_ctx_long_p(SHMEM_CTX_INVALID, &word, 1, 0);
    ON("ctx_twice") shmem_ctx_destroy(ctx), shmem_ctx_destroy(ctx);
    ON("destroy_world") shmem_team_destroy(SHMEM_TEAM_WORLD);
    ON("foreign_free") shmem_free(private_block);
    ON("root") shmem_long_broadcast(pair, words, &word, 1, 2);
    ON("active_set") shmem_barrier(0, 1, 2, words);
    ON("one_past") shmem_long_p(block + 8, 1, 0);
    ON("straddle") shmem_long_g(odd_block + 2, 0);
    ON("straddling_atomic") shmem_long_atomic_inc(odd_block + 2, 0);
    ON("overrun") shmem_getmem(words, odd_block + 1, 13, 0);
    ON("strided_overrun") shmem_long_iput(block, words, 8, 1, 2, 0);
    ON("wait_overrun") shmem_long_test_all(odd_block, 3, NULL, SHMEM_CMP_EQ, 0);
    ON("after_free") shmem_long_atomic_inc(dead_block, 0);
    ON("double_free") shmem_free(dead_block);
    ON("source_changed") shmem_long_put_nbi(block, &on_stack, 1, 0), on_stack++, shmem_quiet();
    ON("signal_source_changed")
    shmem_long_put_signal_nbi(block, &on_stack, 1, &flag, 1, SHMEM_SIGNAL_SET, 0), on_stack++, shmem_barrier_all();
    ON("unlock") shmem_clear_lock(&word);
    ON("relock") shmem_set_lock(&word), shmem_test_lock(&word);
    ON("dead_team") shmem_team_sync(dead_team);
    ON("dead_ctx") shmem_ctx_long_p(dead_ctx, &word, 1, 0);
    shmem_finalize();

    if (strcmp(argv[1], "put_after_finalize") == 0)
        shmem_long_p(&word, 1, 0);
    return 0;
}
