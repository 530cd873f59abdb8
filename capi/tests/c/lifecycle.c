/* Starts and ends of the library. The first argument names the case. */
#define _DEFAULT_SOURCE
#include <pthread.h>
#include <shmem.h>
#include <string.h>
#include <unistd.h>

#include "check.h"

static long word;
static long *block;
static shmem_team_t team;
static shmem_ctx_t ctx;

static int is_initialized(void)
{
    int initialized;
    shmem_query_initialized(&initialized);
    return initialized;
}

/* Leaves a block, a team and a context behind. */
static void work(long round)
{
    int right = (shmem_my_pe() + 1) % shmem_n_pes();
    block = shmem_calloc(1, sizeof *block);
    CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, shmem_n_pes(), NULL, 0, &team) == 0);
    CHECK(shmem_team_create_ctx(team, 0, &ctx) == 0);
    shmem_long_p(&word, round, right);
    shmem_ctx_long_atomic_add(ctx, block, round, right);
    shmem_ctx_quiet(ctx);
    shmem_barrier(0, 0, shmem_n_pes(), &word);
    CHECK(word == round && *block == round);
}

static void release(void)
{
    shmem_free(block);
    shmem_ctx_destroy(ctx);
    shmem_team_destroy(team);
}

static void repeat(void)
{
    for (long round = 1; round <= 4; round++) {
        CHECK(!is_initialized());
        shmem_init();
        work(round);
        shmem_init();
        shmem_finalize();
        CHECK(is_initialized() && *block == round);
        work(-round);
        shmem_finalize();
    }
}

static void say_goodbye(void)
{
    shmem_finalize();
    printf("exit handler\n");
}

/* Each PE leaves text in its buffer, and then waits or computes until PE 1 ends the job. */
static void end_the_job(void)
{
    shmem_init();
    printf("unflushed by PE %d\n", shmem_my_pe());
    shmem_barrier_all();
    if (shmem_my_pe() == 0)
        shmem_long_wait_until(&word, SHMEM_CMP_EQ, 1);
    if (shmem_my_pe() == 1 && atexit(say_goodbye) == 0)
        shmem_global_exit(7);
    if (shmem_my_pe() == 2)
        shmem_barrier_all();
    for (volatile unsigned spins = 0;; spins++)
        ;
}

static void *outlive_main(void *finalizes)
{
    usleep(150000);
    work(1);
    if (finalizes)
        shmem_finalize();
    printf("last thread\n");
    return NULL;
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    if (strcmp(argv[1], "repeat") == 0) {
        repeat();
    } else if (strcmp(argv[1], "global_exit") == 0) {
        end_the_job();
    } else if (strcmp(argv[1], "release_late") == 0) {
        atexit(shmem_finalize);
        atexit(release);
        shmem_init();
        work(1);
        shmem_finalize();
    } else if (strcmp(argv[1], "never_finalize") == 0) {
        /* The handler is registered before the library's own, and must still find the library running. */
        atexit(release);
        start_pes(0);
        start_pes(0);
        work(1);
    } else if (strncmp(argv[1], "pthread_exit", 12) == 0) {
        pthread_t thread;
        shmem_init();
        CHECK(pthread_create(&thread, NULL, outlive_main, strstr(argv[1], "finalized")) == 0);
        pthread_exit(NULL);
    } else if (strcmp(argv[1], "closed_streams") == 0) {
        char byte = 0;
        shmem_init();
        CHECK(read(0, &byte, 1) == -1 && write(1, &byte, 1) == -1);
        work(1);
        shmem_finalize();
    } else {
        shmem_init();
        work(1);
        shmem_finalize();
    }
    return 0;
}
