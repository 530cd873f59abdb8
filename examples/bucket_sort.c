/* Sorts random keys across the PEs, and checks the result.
 *
 *     oshcc -O2 examples/bucket_sort.c -o bucket_sort
 *     oshrun -np 4 ./bucket_sort [KEYS_PER_PE]
 *
 * Each PE owns an equal range of values. It reserves room on each owner with an atomic, puts its keys there with a
 * signal that counts them, and sorts what it has been sent. */
#define _POSIX_C_SOURCE 200809L
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

/* Static variables are symmetric, like what shmem_malloc returns. */
static size_t reserved;
static uint64_t arrived;

static void fail(const char *why)
{
    fprintf(stderr, "bucket_sort: PE %d: %s\n", shmem_my_pe(), why);
    shmem_global_exit(1);
}

static void *checked(void *memory)
{
    if (!memory)
        fail("out of memory");
    return memory;
}

static uint64_t scramble(uint64_t x)
{
    x = (x ^ x >> 31) * 0x9e3779b97f4a7c15 + 1;
    x = (x ^ x >> 29) * 0xbf58476d1ce4e5b9;
    return x ^ x >> 32;
}

static int owner(uint32_t key, int n_pes) { return (int)((uint64_t)key * (uint64_t)n_pes >> 32); }

static int compare(const void *a, const void *b)
{
    uint32_t x = *(const uint32_t *)a, y = *(const uint32_t *)b;
    return (x > y) - (x < y);
}

/* Returns this PE's part of the sorted keys, in symmetric memory, and its length in *received. */
static uint32_t *sort(const uint32_t *keys, size_t count, size_t *received)
{
    const int me = shmem_my_pe(), n_pes = shmem_n_pes();
    size_t *sizes = checked(shmem_calloc(n_pes, sizeof *sizes)), *totals = checked(shmem_calloc(n_pes, sizeof *totals));
    size_t *next = checked(calloc(n_pes, sizeof *next)), largest = 0;
    uint32_t *buckets = checked(malloc(count * sizeof *buckets));

    for (size_t i = 0; i < count; i++)
        sizes[owner(keys[i], n_pes)]++;
    for (int pe = 1; pe < n_pes; pe++)
        next[pe] = next[pe - 1] + sizes[pe - 1];
    for (size_t i = 0; i < count; i++)
        buckets[next[owner(keys[i], n_pes)]++] = keys[i];

    /* A symmetric array has the same length on every PE, so all make room for the fullest. */
    shmem_sum_reduce(SHMEM_TEAM_WORLD, totals, sizes, n_pes);
    for (int pe = 0; pe < n_pes; pe++)
        largest = totals[pe] > largest ? totals[pe] : largest;
    uint32_t *mine = checked(shmem_malloc(largest * sizeof *mine));

    /* Each PE starts with another owner, to spread the load. */
    for (int step = 0; step < n_pes; step++) {
        int pe = (me + step) % n_pes;
        size_t place = shmem_atomic_fetch_add(&reserved, sizes[pe], pe);
        const uint32_t *bucket = buckets + next[pe] - sizes[pe];
        shmem_put_signal(mine + place, bucket, sizes[pe], &arrived, sizes[pe], SHMEM_SIGNAL_ADD, pe);
    }
    *received = shmem_signal_wait_until(&arrived, SHMEM_CMP_EQ, totals[me]);
    qsort(mine, *received, sizeof *mine, compare);

    free(buckets);
    free(next);
    shmem_free(totals);
    shmem_free(sizes);
    return mine;
}

/* A sum over all PEs' keys that does not depend on their order or their place. */
static uint64_t fingerprint(const uint32_t *keys, size_t count)
{
    static uint64_t sum;
    sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += scramble(keys[i]);
    shmem_sum_reduce(SHMEM_TEAM_WORLD, &sum, &sum, 1);
    uint64_t all = sum;
    shmem_sync_all();
    return all;
}

static double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

int main(int argc, char **argv)
{
    shmem_init();
    const int me = shmem_my_pe(), n_pes = shmem_n_pes();
    char *rest = "";
    const long long wanted = argc > 1 ? strtoll(argv[1], &rest, 10) : 1000000;
    if (wanted < 1 || wanted > UINT32_MAX || *rest)
        fail("the number of keys per PE must be from 1 to 4294967295");

    size_t count = (size_t)wanted, received;
    uint32_t *keys = checked(malloc(count * sizeof *keys));
    for (size_t i = 0; i < count; i++)
        keys[i] = (uint32_t)scramble((uint64_t)me << 32 | i);
    uint64_t before = fingerprint(keys, count);

    double start = seconds();
    uint32_t *sorted = sort(keys, count, &received);
    double elapsed = seconds() - start;

    for (size_t i = 0; i < received; i++)
        if (owner(sorted[i], n_pes) != me || (i > 0 && sorted[i - 1] > sorted[i]))
            fail("a key is out of place");
    if (fingerprint(sorted, received) != before)
        fail("keys were lost or changed");
    if (me == 0)
        printf("sorted %zu keys on %d PEs in %.3f s\n", count * n_pes, n_pes, elapsed);

    free(keys);
    shmem_free(sorted);
    shmem_finalize();
    return 0;
}
