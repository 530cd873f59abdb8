/* The shmemx_ GPU routines, on the default stream. With an argument, one of the ways to misuse them or to end. */
#include <shmem.h>
#include <shmemx.h>
#include <string.h>

#include "check.h"

enum { MOST_PES = 8, ROOM = 6 * MOST_PES };

static int me, n, next, previous;
static void *source_memory, *dest_memory;
static uint64_t *signal_word;

/* Freeing waits for this PE's GPU work, and is a barrier. */
static void settle(void) { shmemx_gpu_free(shmemx_gpu_malloc(1)); }

/* Runs `call` with source[i] = `given` and a zeroed dest, after which dest[i] must be `expected`. */
#define TRY(TYPE, given, call, expected)                                                                               \
    do {                                                                                                               \
        TYPE *source = source_memory, *dest = dest_memory, values[ROOM], zeros[ROOM] = {0};                            \
        for (int i = 0; i < ROOM; i++) values[i] = (TYPE)(given);                                                      \
        shmem_putmem(source, values, sizeof values, me);                                                               \
        shmem_putmem(dest, zeros, sizeof zeros, me);                                                                   \
        shmem_barrier_all();                                                                                           \
        call;                                                                                                          \
        settle();                                                                                                      \
        shmem_getmem(values, dest, sizeof values, me);                                                                 \
        for (int i = 0; i < ROOM; i++) CHECK_IN(#call, values[i] == (TYPE)(expected));                                 \
    } while (0)

#define FIRST(count, value) (i < (count) ? (value) : 0)
#define WORLD SHMEM_TEAM_WORLD

#define TRANSFERS(NAME, TYPE)                                                                                          \
    TRY(TYPE, me + i, shmemx_##NAME##_put_on_stream(dest, source, 3, next, NULL), FIRST(3, previous + i));             \
    TRY(TYPE, me + i, shmemx_##NAME##_get_nbi_on_stream(dest, source, 3, next, NULL), FIRST(3, next + i));             \
    TRY(TYPE, 0, (void)source; shmemx_##NAME##_p_on_stream(dest + 1, -1 - me, next, NULL), i == 1 ? -1 - previous : 0); \
    TRY(TYPE, me + i, shmemx_##NAME##_iput_on_stream(dest, source, 2, 3, 2, next, NULL),                               \
        FIRST(3, i % 2 ? 0 : previous + i / 2 * 3));                                                                   \
    TRY(TYPE, me + i, shmemx_##NAME##_iget_on_stream(dest, source, 2, 3, 2, next, NULL),                               \
        FIRST(3, i % 2 ? 0 : next + i / 2 * 3));                                                                       \
    TRY(TYPE, me + i,                                                                                                  \
        shmemx_##NAME##_put_signal_on_stream(dest, source, 3, signal_word, 1, SHMEM_SIGNAL_ADD, next, NULL),           \
        FIRST(3, previous + i));                                                                                       \
    TRY(TYPE, me + i, shmemx_##NAME##_broadcast_on_stream(WORLD, dest, source, 3, n - 1, NULL), FIRST(3, n - 1 + i));  \
    TRY(TYPE, me + i, shmemx_##NAME##_fcollect_on_stream(WORLD, dest, source, 2, NULL), FIRST(2 * n, i / 2 + i % 2));  \
    TRY(TYPE, me + i, shmemx_##NAME##_collect_on_stream(WORLD, dest, source, me % 2, NULL), FIRST(n / 2, 2 * i + 1));  \
    TRY(TYPE, 9 * me + i, shmemx_##NAME##_alltoall_on_stream(WORLD, dest, source, 1, NULL), FIRST(n, 9 * i + me));     \
    TRY(TYPE, 9 * me + i, shmemx_##NAME##_alltoalls_on_stream(WORLD, dest, source, 2, 3, 1, NULL),                     \
        FIRST(2 * n, i % 2 ? 0 : 9 * i / 2 + 3 * me))

#define REDUCE(NAME, TYPE, OP, given, expected)                                                                        \
    TRY(TYPE, given, CHECK(shmemx_##NAME##_##OP##_on_stream(WORLD, dest, source, 3, NULL) == 0), FIRST(3, expected))

#define ARITHMETIC(NAME, TYPE)                                                                                         \
    REDUCE(NAME, TYPE, max_reduce, me - 1, n - 2);                                                                     \
    REDUCE(NAME, TYPE, min_reduce, me - 1, -1);                                                                        \
    REDUCE(NAME, TYPE, sum_reduce, i + 1, n * (i + 1));                                                                \
    REDUCE(NAME, TYPE, prod_reduce, me < 2 ? 3 : 1, 9);                                                                \
    REDUCE(NAME, TYPE, sum_inscan, i, (me + 1) * i);                                                                   \
    REDUCE(NAME, TYPE, sum_exscan, i, me * i)

static void on_streams(void) {
    TRANSFERS(schar, signed char);
    TRANSFERS(short, short);
    TRANSFERS(float, float);
    TRANSFERS(long, long);
    CHECK(shmem_signal_fetch(signal_word) == 4);
    ARITHMETIC(int, int);
    ARITHMETIC(double, double);
    REDUCE(uint8, uint8_t, and_reduce, ~(1 << me), ~((1 << n) - 1));
    REDUCE(uint16, uint16_t, or_reduce, 3 << me, (2 << n) - 1);
    REDUCE(size, size_t, xor_reduce, 3 << me, 1 | 1 << n);
    REDUCE(complexf, oxshmem_complexf_t, sum_reduce, 2, 2 * n);
    /* 1 + 1 is 2 in each format. */
    REDUCE(half, uint16_t, sum_reduce, me < 2 ? 0x3c00 : 0, 0x4000);
    REDUCE(bfloat16, uint16_t, sum_reduce, me < 2 ? 0x3f80 : 0, 0x4000);

    shmemx_barrier_all_on_stream(NULL);
    shmemx_signal_op_on_stream(signal_word, 100 + me, SHMEM_SIGNAL_SET, next, NULL);
    shmemx_signal_wait_until_on_stream(signal_word, SHMEM_CMP_EQ, 100 + previous, NULL);
    shmemx_quiet_on_stream(NULL);
    CHECK(shmemx_team_sync_on_stream(SHMEM_TEAM_SHARED, NULL) == 0);
    CHECK(shmemx_barrier_on_stream(SHMEM_TEAM_INVALID, NULL) != 0);
    shmemx_putmem_on_stream(NULL, NULL, 0, next, NULL);
    settle();
    CHECK(shmem_signal_fetch(signal_word) == 100u + previous);
}

static void from_the_host(void) {
    static long sync[SHMEM_BCAST_SYNC_SIZE];
    TRY(int, me + i, shmem_int_put(dest, source, 3, next), FIRST(3, previous + i));
    TRY(int, me + i, shmem_int_iget(dest, source, 1, 2, 3, next), FIRST(3, next + 2 * i));
    TRY(int, me + i, shmem_int_p(dest, shmem_int_g(source + 5, next), me), FIRST(1, next + 5));
    TRY(int, i, shmem_int_atomic_fetch_add_nbi(dest, source + 7, 1, next); shmem_quiet(), FIRST(1, 7));
    TRY(float, me, shmem_float_sum_reduce(WORLD, dest, source, 3), FIRST(3, n * (n - 1) / 2));
    TRY(int, me + 1, shmem_broadcast32(dest, source, 1, 0, 0, 0, n, sync), FIRST(1, me != 0));
    TRY(long, me + i, shmem_long_put_signal(dest, source, 2, signal_word, 7, SHMEM_SIGNAL_SET, next);
        shmem_signal_wait_until(signal_word, SHMEM_CMP_EQ, 7), FIRST(2, previous + i));
    CHECK(shmem_addr_accessible(dest_memory, next));
}

static void heap_and_records(void) {
    const size_t available = shmemx_gpu_heap_available();
    char *block = shmemx_gpu_align(1 << 20, 100);
    CHECK((size_t)block % (1 << 20) == 0 && shmemx_gpu_heap_available() < available);
    shmem_char_p(block + 99, 5, me);
    CHECK(!shmemx_gpu_malloc(0) && !shmemx_gpu_malloc(shmemx_gpu_heap_size() + 1));
    block = shmemx_gpu_realloc(block, 40 << 20);
    CHECK(shmem_char_g(block + 99, next) == 5);

    shmemx_device_ctx_t ctx;
    shmemx_device_team_t team;
    CHECK(shmemx_device_ctx(&ctx) == 0 && ctx.my_pe == me && ctx.n_pes == n);
    CHECK(shmemx_device_team(WORLD, &team) == 0 && team.work == ctx.world_work);
    const int mapped = shmem_team_translate_pe(WORLD, next, SHMEM_TEAM_SHARED) >= 0;
    CHECK(shmem_ptr(block, next) == (mapped ? block + (next - me) * (ptrdiff_t)ctx.heap_stride : NULL));
    CHECK(!shmem_ptr(block, n) && !shmem_ptr(&ctx, me));
    CHECK(!shmemx_gpu_realloc(block, 0) && shmemx_gpu_heap_available() == available);
}

/* It is registered before the GPU starts, and so runs after the driver's own exit handlers. */
static void clean_up_late(void) {
    shmemx_gpu_free(dest_memory);
    shmem_finalize();
    shmemx_gpu_free(source_memory);
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    shmem_init();
    me = shmem_my_pe(), n = shmem_n_pes(), next = (me + 1) % n, previous = (me + n - 1) % n;
    CHECK(2 <= n && n <= MOST_PES);
    if (!strcmp(mode, "bad-index")) return shmemx_gpu_init(99) == 0;
    if (!strcmp(mode, "unstarted")) shmemx_putmem_on_stream(&me, &me, 1, 0, NULL);
    atexit(clean_up_late);
    source_memory = shmemx_gpu_malloc(16 * ROOM), dest_memory = shmemx_gpu_malloc(16 * ROOM);
    signal_word = shmemx_gpu_calloc(1, sizeof *signal_word);
    if (!strcmp(mode, "host-dest") && me == 1) shmemx_int_put_on_stream(&me, dest_memory, 1, 0, NULL);
    CHECK(shmemx_gpu_init(shmemx_gpu_device()) == 0);
    on_streams();
    from_the_host();
    heap_and_records();
    return 0;
}
