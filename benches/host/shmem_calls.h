/* The calls that bench.c times, in OpenSHMEM 1.4, so that any implementation can run them. */

#include <shmem.h>

#define HAVE_HEAP_AND_LOCKS

static int me, n_pes;

/* A collective may start before the previous one has ended elsewhere, so each needs another work array. */
static long syncs[2][SHMEM_SYNC_SIZE], *work[2];
static int turn;
#define WORLD 0, 0, n_pes
#define NEXT_SYNC syncs[turn ^= 1]

static void start(void) {
    for (int i = 0; i < SHMEM_SYNC_SIZE; i++) syncs[0][i] = syncs[1][i] = SHMEM_SYNC_VALUE;
    shmem_init();
    me = shmem_my_pe();
    n_pes = shmem_n_pes();
}

static long *allocate(size_t count, size_t largest_reduction) {
    for (int i = 0; i < 2; i++) work[i] = shmem_malloc((largest_reduction / 2 + 1 + SHMEM_REDUCE_MIN_WRKDATA_SIZE) * sizeof(long));
    return shmem_malloc(count * sizeof(long));
}

static void stop(void) { shmem_finalize(); }
static void abort_job(void) { shmem_global_exit(1); }

static inline void put_one(long *dest, long value, int pe) { shmem_long_p(dest, value, pe); }
static inline long get_one(long *source, int pe) { return shmem_long_g(source, pe); }
static inline long fetch_add(long *dest, long value, int pe) { return shmem_long_atomic_fetch_add(dest, value, pe); }
static inline void put(long *dest, long *source, int count, int pe) { shmem_long_put(dest, source, count, pe); }
static inline void put_bytes(char *dest, char *source, size_t bytes, int pe) { shmem_putmem(dest, source, bytes, pe); }
static inline void get_into(long *dest, long *source, int count, int pe) { shmem_long_get(dest, source, count, pe); }
static inline void put_to_even(long *dest, long *source, int count, int pe) { shmem_long_iput(dest, source, 2, 1, count, pe); }
static inline void fence(void) { shmem_fence(); }
static inline void quiet(void) { shmem_quiet(); }
static inline void send_flag(long *flag, long value, int pe) { shmem_long_p(flag, value, pe); }
static inline void await_flag(long *flag, long value) { shmem_long_wait_until(flag, SHMEM_CMP_EQ, value); }

static inline void barrier(void) { shmem_barrier_all(); }
static inline void broadcast(long *data, int count) { shmem_broadcast64(data, data, count, 0, WORLD, NEXT_SYNC); }
static inline void fcollect(long *dest, long *source, int count) { shmem_fcollect64(dest, source, count, WORLD, NEXT_SYNC); }
static inline void alltoall(long *dest, long *source, int count) { shmem_alltoall64(dest, source, count, WORLD, NEXT_SYNC); }

static inline void sum(long *dest, long *source, int count) {
    long *sync = NEXT_SYNC;
    shmem_long_sum_to_all(dest, source, count, WORLD, work[turn], sync);
}
