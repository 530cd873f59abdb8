/* Operations under conditions that the test of every routine does not make. The first argument names the case. */
#include <pthread.h>
#include <shmem.h>
#include <string.h>

#include "check.h"

static int me;

/* PE 1 never calls the library while PE 0 works on its memory, nor does PE 0 after its last put. */
static void passive_target(void)
{
    static long counter = 5, done, answered;
    if (me == 0) {
        CHECK(shmem_long_atomic_fetch_add(&counter, 1, 1) == 5 && shmem_long_g(&counter, 1) == 6);
        shmem_long_p(&done, 1, 1);
        while (!*(volatile long *)&answered)
            ;
    } else if (me == 1) {
        while (!*(volatile long *)&done)
            ;
        shmem_long_put(&answered, &done, 1, 0);
    }
}

/* A compiler that took any of these reads for loop-invariant would spin for ever. */
static void polling(void)
{
    static long flags[5], pair[2];
    static double real;
    static long double wide;
    static uint64_t signal;
    long seen[2];
    for (int step = 0; step < 7; step++) {
        shmem_barrier_all();
        if (me == 1) {
            for (volatile int delay = 0; delay < 1000000; delay++)
                ;
            flags[step % 5] = 1, pair[1] = step == 2, real = step == 3, wide = step == 4;
            if (step == 5)
                shmem_signal_set(&signal, 1, 0);
            if (step == 6)
                shmem_long_atomic_set(&flags[0], 1, 0);
        } else if (me == 0) {
            switch (step) {
            case 0: while (!shmem_long_g(&flags[0], 1)) {} break;
            case 1: while (!shmem_long_atomic_fetch(&flags[1], 1)) {} break;
            case 2: do shmem_long_get(seen, pair, 2, 1); while (!seen[1]); break;
            case 3: while (shmem_double_g(&real, 1) == 0) {} break;
            case 4: while (shmem_longdouble_g(&wide, 1) == 0) {} break;
            case 5: while (!shmem_signal_fetch(&signal)) {} break;
            case 6: while (!shmem_long_test(&flags[0], SHMEM_CMP_EQ, 1)) {} break;
            }
        }
    }
}

/* Every length around the inlined word sizes and the inlined limit, at odd offsets. */
static void lengths(void)
{
    enum { ROOM = 4200 };
    static unsigned char symmetric[ROOM];
    unsigned char sent[ROOM], received[ROOM];
    for (size_t length = 0; length < 4100; length += length == 40 ? 4050 : 1) {
        size_t offset = length % 7;
        for (size_t i = 0; i < ROOM; i++)
            sent[i] = (unsigned char)(i % 251 + 1), received[i] = symmetric[i] = 0;
        shmem_barrier_all();
        shmem_putmem(symmetric + offset, sent + 1, length, (me + 1) % shmem_n_pes());
        shmem_barrier_all();
        shmem_getmem(received + 3, symmetric + offset, length, (me + 1) % shmem_n_pes());
        CHECK(memcmp(received + 3, sent + 1, length) == 0 && !received[2] && !received[3 + length]);
        CHECK(!symmetric[offset + length] && (offset == 0 || !symmetric[offset - 1]));
        shmem_barrier_all();
    }
}

/* Offsets past 4 GiB, in memory that is hardly touched. */
static void far_offsets(void)
{
    const size_t count = ((size_t)9 << 29) / sizeof(long);
    const long pair[2] = {1, 2};
    long *array = shmem_malloc(count * sizeof(long)), back[2];
    CHECK(array);
    if (me == 0) {
        shmem_long_iput(array, pair, (ptrdiff_t)count - 1, 1, 2, 1);
        shmem_quiet();
        CHECK(shmem_long_atomic_fetch_add(&array[count - 1], 5, 1) == 2);
        shmem_long_iget(back, array, 1, (ptrdiff_t)count - 1, 2, 1);
        CHECK(back[0] == 1 && back[1] == 7);
    }
    shmem_barrier_all();
    CHECK(me != 1 || array[count - 1] == 7);
    shmem_free(array);
}

enum { THREADS = 3, ROUNDS = 200 };
static long total, parts[THREADS], sums[THREADS];

/* Each thread has contexts and a team of its own, and shares the default context. */
static void *threaded_work(void *teams)
{
    static long started;
    long thread = shmem_long_atomic_fetch_inc(&started, me);
    for (int round = 0; round < ROUNDS; round++) {
        shmem_ctx_t ctx;
        CHECK(shmem_ctx_create(SHMEM_CTX_PRIVATE, &ctx) == 0);
        shmem_ctx_long_atomic_inc(ctx, &total, 0);
        shmem_long_atomic_inc(&total, 0);
        shmem_ctx_destroy(ctx);
    }
    parts[thread] = thread;
    shmem_long_sum_reduce(((shmem_team_t *)teams)[thread], &sums[thread], &parts[thread], 1);
    CHECK(sums[thread] == thread * shmem_n_pes());
    return NULL;
}

static void threads(void)
{
    pthread_t thread[THREADS];
    shmem_team_t teams[THREADS];
    for (int i = 0; i < THREADS; i++)
        CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, shmem_n_pes(), NULL, 0, &teams[i]) == 0);
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_create(&thread[i], NULL, threaded_work, teams) == 0);
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_join(thread[i], NULL) == 0);
    shmem_barrier_all();
    CHECK(shmem_long_g(&total, 0) == 2L * ROUNDS * THREADS * shmem_n_pes());
}

/* Finalize releases them. */
static void many_handles(void)
{
    static long count;
    for (int i = 0; i < 2000; i++) {
        shmem_team_t team;
        shmem_ctx_t ctx;
        CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, shmem_n_pes(), NULL, 0, &team) == 0);
        CHECK(shmem_team_create_ctx(team, 0, &ctx) == 0);
        shmem_ctx_long_atomic_inc(ctx, &count, 0);
        if (i % 2)
            shmem_team_destroy(team);
        else
            shmem_ctx_quiet(ctx);
    }
    shmem_barrier_all();
    CHECK(shmem_long_g(&count, 0) == 2000L * shmem_n_pes());
}

#define CASE(name) {#name, name}

int main(int argc, char **argv)
{
    const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {CASE(passive_target), CASE(polling), CASE(lengths), CASE(far_offsets), CASE(threads), CASE(many_handles)};
    size_t i = 0;
    while (strcmp(cases[i].name, argv[argc - 1]) != 0)
        CHECK(++i < sizeof cases / sizeof *cases);
    shmem_init();
    me = shmem_my_pe();
    cases[i].run();
    shmem_finalize();
    return 0;
}
