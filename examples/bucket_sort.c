/* Sorts random keys across the PEs, and checks the result.
 *
 *     oshcc -O2 examples/bucket_sort.c -o bucket_sort
 *     oshrun -np 4 ./bucket_sort [KEYS_PER_PE]
 *
 * Each PE owns an equal range of values. It reserves room on each owner with an atomic, puts its keys there, and sorts
 * what it has been sent. */
#include "example.h"

/* Copies keys into the order of their bins, and sets ends[b] to where bin b ends. A key's bin is its place among
 * n_bins equal ranges, once it has been shifted left. */
static void distribute(uint32_t *to, const uint32_t *from, long count, int shift, long *ends, int n_bins)
{
    for (int bin = 0; bin < n_bins; bin++)
        ends[bin] = 0;
    for (long i = 0; i < count; i++)
        ends[scaled(from[i] << shift, n_bins)]++;
    for (long bin = 0, start = 0; bin < n_bins; bin++) {
        const long size = ends[bin];
        ends[bin] = start;
        start += size;
    }
    for (long i = 0; i < count; i++)
        to[ends[scaled(from[i] << shift, n_bins)]++] = from[i];
}

/* A byte at a time, from the lowest. */
static void radix_sort(uint32_t *keys, uint32_t *spare, long count)
{
    long ends[256];
    for (int shift = 24; shift > 0; shift -= 16) {
        distribute(spare, keys, count, shift, ends, 256);
        distribute(keys, spare, count, shift - 8, ends, 256);
    }
}

/* Returns this PE's part of the sorted keys, in symmetric memory, and its length in *received. */
static uint32_t *sort(const uint32_t *keys, long count, long *received)
{
    static long reserved;
    const int me = shmem_my_pe(), n_pes = shmem_n_pes();
    long *starts = checked(calloc(n_pes + 1, sizeof *starts)), *places = checked(calloc(n_pes, sizeof *places));
    uint32_t *buckets = checked(calloc(count, sizeof *buckets));
    distribute(buckets, keys, count, 0, starts + 1, n_pes);

    /* Each PE starts with another owner, to spread the load. */
    for (int step = 0, pe = me; step < n_pes; step++, pe = (pe + 1) % n_pes)
        places[pe] = shmem_long_atomic_fetch_add(&reserved, starts[pe + 1] - starts[pe], pe);
    shmem_barrier_all();
    *received = reserved;

    /* A symmetric array has the same length on every PE, so all make room for the fullest. */
    const long most = over_pes(shmem_long_max_to_all, *received);
    uint32_t *mine = checked(shmem_malloc(most * sizeof *mine));
    for (int step = 0, pe = me; step < n_pes; step++, pe = (pe + 1) % n_pes)
        shmem_put32_nbi(mine + places[pe], buckets + starts[pe], starts[pe + 1] - starts[pe], pe);
    shmem_barrier_all();

    buckets = checked(realloc(buckets, most * sizeof *buckets));
    radix_sort(mine, buckets, *received);
    free(buckets);
    free(places);
    free(starts);
    return mine;
}

/* A sum that does not depend on the keys' order. */
static uint64_t fingerprint(const uint32_t *keys, long count)
{
    uint64_t sum = 0;
    for (long i = 0; i < count; i++)
        sum += scramble(keys[i]);
    return sum;
}

int main(int argc, char **argv)
{
    shmem_init();
    const int me = shmem_my_pe(), n_pes = shmem_n_pes();
    const long count = size_argument(argc, argv, 1, 1000000);
    uint32_t *keys = checked(calloc(count, sizeof *keys));
    for (long i = 0; i < count; i++)
        keys[i] = (uint32_t)scramble((uint64_t)me << 32 | i);

    shmem_barrier_all();
    const double start = seconds();
    long received;
    uint32_t *sorted = sort(keys, count, &received);
    shmem_barrier_all();
    const double elapsed = seconds() - start;

    for (long i = 0; i < received; i++)
        if (scaled(sorted[i], n_pes) != me || (i > 0 && sorted[i - 1] > sorted[i]))
            fail("a key is out of place");
    check_balance(fingerprint(sorted, received) - fingerprint(keys, count), "keys were lost or changed");
    if (me == 0)
        printf("sorted %ld keys on %d PEs in %.6f s\n", count * n_pes, n_pes, elapsed);

    free(keys);
    shmem_free(sorted);
    shmem_finalize();
    return 0;
}
