/* Adds random values to random words of a table that is spread over the PEs, and checks the result.
 *
 *     oshcc -O2 examples/random_updates.c -o random_updates
 *     oshrun -np 4 ./random_updates [WORDS_PER_PE]
 *
 * This is the pattern of the GUPS benchmark, and of histograms and hash tables. Each update is one atomic that fetches
 * nothing, so the PE need not wait for it, and the owner takes no part. */
#include "example.h"

enum { UPDATES_PER_WORD = 4 };

struct update {
    int pe;
    long word;
    uint64_t value;
};

static inline struct update nth_update(long n, int me, int n_pes, long words)
{
    const uint64_t random = scramble((uint64_t)n * n_pes + me);
    return (struct update){(int)scaled(random >> 32, n_pes), scaled((uint32_t)random, words), random};
}

/* The check weighs each word differently, so that it finds an update that went astray as well as one that was lost. */
static uint64_t weight(int pe, long word) { return scramble((uint64_t)pe << 32 | word) | 1; }

int main(int argc, char **argv)
{
    shmem_init();
    const int me = shmem_my_pe(), n_pes = shmem_n_pes();
    const long words = size_argument(argc, argv, 1, 1000000), updates = UPDATES_PER_WORD * words;
    unsigned long *table = checked(shmem_malloc(words * sizeof *table));
    for (long word = 0; word < words; word++)
        table[word] = word;

    shmem_barrier_all();
    const double start = seconds();
    for (long n = 0; n < updates; n++) {
        const struct update update = nth_update(n, me, n_pes, words);
        shmem_ulong_atomic_add(&table[update.word], update.value, update.pe);
    }
    /* A barrier also completes the updates. */
    shmem_barrier_all();
    const double elapsed = seconds() - start;

    uint64_t sent = 0, found = 0;
    for (long n = 0; n < updates; n++) {
        const struct update update = nth_update(n, me, n_pes, words);
        sent += update.value * weight(update.pe, update.word);
    }
    for (long word = 0; word < words; word++)
        found += (table[word] - word) * weight(me, word);
    check_balance(found - sent, "updates were lost or changed");
    if (me == 0)
        printf("made %ld updates on %d PEs in %.6f s\n", updates * n_pes, n_pes, elapsed);

    shmem_free(table);
    shmem_finalize();
    return 0;
}
