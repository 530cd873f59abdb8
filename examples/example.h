/* What the C examples share. They keep to OpenSHMEM 1.4, so that older libraries build them too. */
#ifndef EXAMPLE_H
#define EXAMPLE_H

#define _POSIX_C_SOURCE 200809L
#include <shmem.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static inline void fail(const char *why)
{
    fprintf(stderr, "PE %d: %s\n", shmem_my_pe(), why);
    shmem_global_exit(1);
}

static inline void *checked(void *memory)
{
    if (!memory)
        fail("out of memory");
    return memory;
}

/* The program's argument at this index, or `otherwise` if there is none. */
static inline long size_argument(int argc, char **argv, int index, long otherwise)
{
    char *rest = "";
    const long long size = index < argc ? strtoll(argv[index], &rest, 10) : otherwise;
    if (size < 1 || size > UINT32_MAX || *rest)
        fail("a size must be a whole number from 1 to 4294967295");
    return (long)size;
}

/* A random-looking number for each x. */
static inline uint64_t scramble(uint64_t x)
{
    x = (x ^ x >> 31) * 0x9e3779b97f4a7c15 + 1;
    x = (x ^ x >> 29) * 0xbf58476d1ce4e5b9;
    return x ^ x >> 32;
}

/* Spreads random values evenly over 0 to limit - 1, in their order. */
static inline long scaled(uint32_t value, long limit) { return (long)((uint64_t)value * (uint64_t)limit >> 32); }

static inline double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* Combines one value from each PE, with a routine such as shmem_long_sum_to_all. It is also a barrier. */
static inline long over_pes(void (*reduce)(long *, const long *, int, int, int, int, long *, long *), long value)
{
    /* Static variables are symmetric, like what shmem_malloc returns. */
    static long mine, all, work[SHMEM_REDUCE_MIN_WRKDATA_SIZE], sync[SHMEM_REDUCE_SYNC_SIZE];
    static int is_ready;
    for (int i = 0; !is_ready && i < SHMEM_REDUCE_SYNC_SIZE; i++)
        sync[i] = SHMEM_SYNC_VALUE;
    is_ready = 1;

    /* No PE may still be using the arrays for the last call. */
    shmem_barrier_all();
    mine = value;
    reduce(&all, &mine, 1, 0, 0, shmem_n_pes(), work, sync);
    return all;
}

/* Ends the job unless the PEs' differences add up to zero, modulo 2^64. */
static inline void check_balance(uint64_t difference, const char *otherwise)
{
    static unsigned long balance;
    shmem_ulong_atomic_add(&balance, difference, 0);
    shmem_barrier_all();
    if (shmem_my_pe() == 0 && balance != 0)
        fail(otherwise);
}

#endif
