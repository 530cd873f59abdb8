/* Times loops of the smallest calls, in which check mode costs most. Run it with and without that mode:
 *
 *     oshcc -O2 capi/benches/checked.c -o checked && oshrun -np 2 ./checked && OXSHMEM_CHECK=1 oshrun -np 2 ./checked */
#include <math.h>
#include <shmem.h>
#include <stdio.h>
#include <time.h>

enum { WORDS = 1024, BLOCKS = 16, TURNS = 200000, TRIALS = 7 };

static double nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

/* Prints the best time for a turn of the loop. */
#define TIME(name, ...)                                           \
    do {                                                          \
        double best = INFINITY;                                   \
        for (int trial = 0; trial < TRIALS; trial++) {            \
            const double start = nanoseconds();                   \
            for (long i = 0; i < TURNS; i++)                      \
                (void)(__VA_ARGS__);                              \
            shmem_quiet();                                        \
            const double taken = (nanoseconds() - start) / TURNS; \
            best = taken < best ? taken : best;                   \
        }                                                         \
        printf("%-28s %6.2f ns\n", name, best);                   \
    } while (0)

int main(void)
{
    static long source[WORDS], lock;
    long *blocks[BLOCKS];

    shmem_init();
    for (int i = 0; i < BLOCKS; i++)
        blocks[i] = shmem_calloc(WORDS, sizeof(long));
    if (shmem_my_pe() == 0) {
        const int pe = shmem_n_pes() - 1;
        long *block = blocks[0];
        TIME("put", shmem_long_p(block + i % WORDS, i, pe));
        TIME("put to 16 blocks in turn", shmem_long_p(blocks[i % BLOCKS] + i % WORDS, i, pe));
        TIME("get", shmem_long_g(block + i % WORDS, pe));
        TIME("put and quiet", shmem_long_p(block, i, pe), shmem_quiet());
        TIME("fetch-add", shmem_long_atomic_fetch_add(block, 1, pe));
        TIME("lock and unlock", shmem_set_lock(&lock), shmem_clear_lock(&lock));
        TIME("non-blocking put", shmem_long_put_nbi(block + i % WORDS, source + i % WORDS, 1, pe));
        TIME("non-blocking put and quiet", shmem_long_put_nbi(block, source, 1, pe), shmem_quiet());
    }
    shmem_finalize();
    return 0;
}
