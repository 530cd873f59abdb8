/* Checks the routines that come in no family of types. */
#include <string.h>

#include "../check.h"
#include "every.h"

static long word;

/* Sets the right neighbour's word through ctx, and checks this PE's own after `synchronize`. */
#define CHECK_DELIVERY(ctx, synchronize)                \
    do {                                                \
        shmem_ctx_long_p(ctx, &word, __LINE__, right);  \
        synchronize;                                    \
        CHECK(word == __LINE__);                        \
        shmem_barrier_all();                            \
    } while (0)

static void queries(void)
{
    char name[SHMEM_MAX_NAME_LEN];
    int major, minor, level = -1, initialized = 0;
    shmem_info_get_name(name);
    shmem_info_get_version(&major, &minor);
    CHECK(strcmp(name, SHMEM_VENDOR_STRING) == 0 && major == 1 && minor == 6);
    CHECK(shmem_init_thread(SHMEM_THREAD_FUNNELED, &level) == 0 && level == SHMEM_THREAD_MULTIPLE);
    CHECK_DELIVERY(SHMEM_CTX_DEFAULT, shmem_finalize());
    level = -1;
    shmem_query_thread(&level);
    shmem_query_initialized(&initialized);
    CHECK(level == SHMEM_THREAD_MULTIPLE && initialized);
    start_pes(0);
    shmem_pcontrol(3, "any", 1.0);
    CHECK(_my_pe() == me && _num_pes() == PES);
    CHECK(shmem_pe_accessible(right) && !shmem_pe_accessible(-1) && !shmem_pe_accessible(PES));
    CHECK(shmem_addr_accessible(&word, right) && !shmem_addr_accessible(&word, PES));
    CHECK(!shmem_addr_accessible(&level, right) && !shmem_addr_accessible(NULL, right));
}

static void pointers(void)
{
    int *number = shmem_malloc(sizeof *number), private_number = 0;
    *number = me;
    shmem_barrier_all();
    for (int pe = 0; pe < PES; pe++) {
        int *there = shmem_ptr(number, pe), shared = shmem_team_translate_pe(SHMEM_TEAM_WORLD, pe, SHMEM_TEAM_SHARED);
        CHECK(shared < 0 ? !there : *there == pe && shmem_team_ptr(SHMEM_TEAM_SHARED, number, shared) == there);
    }
    CHECK(shmem_ptr(number, me) == number && !shmem_ptr(&private_number, right) && !shmem_ptr(number, PES));
    CHECK(!shmem_team_ptr(SHMEM_TEAM_INVALID, number, 0));
    shmem_free(number);
}

static void allocator(void *(*allocate)(size_t), void *(*align)(size_t, size_t), void *(*resize)(void *, size_t),
                      void (*release)(void *))
{
    const size_t available = shmemx_heap_available(), large = 3 << 20;
    char *block = allocate(10), *aligned = align(1 << 16, 1);
    CHECK((uintptr_t)block % 16 == 0 && aligned && (uintptr_t)aligned % (1 << 16) == 0);
    CHECK(!allocate(0) && !align(64, 0) && !resize(NULL, 0));
    strcpy(block, "kept");
    block = resize(block, large);
    CHECK(strcmp(block, "kept") == 0 && shmemx_heap_available() <= available - large);
    shmem_char_p(&block[large - 1], (char)me, right);
    shmem_barrier_all();
    CHECK(block[large - 1] == left);

    CHECK(!allocate(SIZE_MAX) && !allocate(shmemx_heap_size() + 1) && !align(64, SIZE_MAX - 8));
    CHECK(!resize(block, SIZE_MAX / 2) && strcmp(block, "kept") == 0);
    CHECK(!resize(block, 0));
    release(aligned);
    release(resize(NULL, 8));
    release(NULL);
    CHECK(shmemx_heap_available() == available && available <= shmemx_heap_size());
}

static void other_allocations(void)
{
    char *dirty = shmem_malloc_with_hints(999, SHMEM_MALLOC_ATOMICS_REMOTE | SHMEM_MALLOC_SIGNAL_REMOTE);
    memset(dirty, 1, 999);
    shmem_free(dirty);
    char *clean = shmem_calloc(333, 3);
    CHECK(shmem_char_g(&clean[998], right) == 0 && !memchr(clean, 1, 999));
    CHECK(!shmem_calloc(0, 1) && !shmem_calloc(1, 0) && !shmem_calloc(SIZE_MAX / 2 + 2, 2));
    shmem_free(clean);
}

static void teams(void)
{
    shmem_team_config_t wanted = {7}, config = {-1};
    shmem_team_t row, column, none = SHMEM_TEAM_WORLD, other = SHMEM_TEAM_WORLD, alone;
    CHECK(shmem_team_split_2d(SHMEM_TEAM_WORLD, 2, &wanted, SHMEM_TEAM_NUM_CONTEXTS, &row, &wanted, 0, &column) == 0);
    CHECK(shmem_team_my_pe(row) == me % 2 && shmem_team_n_pes(row) == (me == 4 ? 1 : 2));
    CHECK(shmem_team_my_pe(column) == me / 2 && shmem_team_n_pes(column) == 3 - me % 2);
    CHECK(shmem_team_translate_pe(column, 1, SHMEM_TEAM_WORLD) == 2 + me % 2);
    CHECK(shmem_team_translate_pe(SHMEM_TEAM_WORLD, 1 - me % 2, column) == -1);
    CHECK(shmem_team_translate_pe(row, 2, row) == -1 && shmem_team_translate_pe(row, -1, row) == -1);
    CHECK(shmem_team_get_config(row, 0, NULL) == 0);
    CHECK(shmem_team_get_config(row, SHMEM_TEAM_NUM_CONTEXTS, &config) == 0 && config.num_contexts == 7);
    CHECK(shmem_team_get_config(column, SHMEM_TEAM_NUM_CONTEXTS, &config) == 0 && config.num_contexts == 0);
    shmem_team_destroy(row);
    shmem_team_destroy(column);

    CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, 3, 0, 1, NULL, 0, &alone) == 0);
    CHECK(shmem_team_n_pes(alone) == (me == 3 ? 1 : -1) && shmem_team_my_pe(alone) == (me == 3 ? 0 : -1));
    shmem_team_destroy(alone);

    const int invalid[][3] = {{0, 1, PES + 1}, {-1, 1, 2}, {1, -1, 3}, {0, 1, 0}, {0, 1, -1}, {0, 0, 2}, {PES, 1, 1}};
    for (size_t i = 0; i < sizeof invalid / sizeof *invalid; i++, none = SHMEM_TEAM_WORLD) {
        CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, invalid[i][0], invalid[i][1], invalid[i][2], NULL, 0, &none));
        CHECK(none == SHMEM_TEAM_INVALID);
    }
    CHECK(shmem_team_split_2d(SHMEM_TEAM_WORLD, -1, NULL, 0, &row, NULL, 0, &column) && row == SHMEM_TEAM_INVALID);
    CHECK(shmem_team_split_strided(SHMEM_TEAM_INVALID, 0, 1, 1, NULL, 0, &none) && none == SHMEM_TEAM_INVALID);
    CHECK(shmem_team_split_2d(none, 1, NULL, 0, &row, NULL, 0, &other) && row == none && other == none);
    CHECK(shmem_team_translate_pe(none, 0, SHMEM_TEAM_WORLD) == -1 && shmem_team_get_config(none, 0, NULL));
    CHECK(shmem_team_translate_pe(SHMEM_TEAM_WORLD, 0, none) == -1 && shmem_team_sync(none));
}

static void contexts(void)
{
    shmem_ctx_session_config_t session = {1};
    shmem_ctx_t ctx, none = SHMEM_CTX_DEFAULT;
    shmem_team_t team;
    CHECK(shmem_ctx_create(SHMEM_CTX_PRIVATE | SHMEM_CTX_NOSTORE, &ctx) == 0);
    CHECK(shmem_ctx_get_team(ctx, &team) == 0 && team == SHMEM_TEAM_WORLD);
    shmem_ctx_session_start(ctx, SHMEM_CTX_SESSION_BATCH, &session, SHMEM_CTX_SESSION_TOTAL_OPS);
    CHECK_DELIVERY(ctx, (shmem_ctx_session_stop(ctx), shmem_ctx_quiet(ctx), shmem_sync_all()));
    CHECK_DELIVERY(ctx, (shmem_ctx_pe_quiet(ctx, &right, 1), shmem_team_sync(SHMEM_TEAM_WORLD)));
    CHECK_DELIVERY(ctx, (shmem_ctx_destroy(ctx), shmem_sync_all()));

    CHECK(shmem_team_create_ctx(SHMEM_TEAM_SHARED, SHMEM_CTX_SERIALIZED, &ctx) == 0);
    CHECK(shmem_ctx_get_team(ctx, &team) == 0 && team == SHMEM_TEAM_SHARED);
    shmem_ctx_destroy(ctx);
    CHECK(shmem_ctx_get_team(SHMEM_CTX_DEFAULT, &team) == 0 && team == SHMEM_TEAM_WORLD);

    CHECK(shmem_team_create_ctx(SHMEM_TEAM_INVALID, 0, &none) && none == SHMEM_CTX_INVALID);
    CHECK(shmem_ctx_get_team(none, &team) && team == SHMEM_TEAM_INVALID);
    shmem_ctx_session_start(none, 0, NULL, 0);
    shmem_ctx_fence(none);
    shmem_ctx_quiet(none);
    shmem_ctx_destroy(none);
}

static void ordering(void)
{
    static long sync[SHMEM_SYNC_SIZE];
    static uint64_t flag;
    const shmem_ctx_t ctx = SHMEM_CTX_DEFAULT;
    shmem_pe_quiet(NULL, 0);
    CHECK_DELIVERY(ctx, (shmem_pe_quiet(&right, 1), shmem_sync_all()));
    CHECK_DELIVERY(ctx, (shmem_quiet(), shmem_sync(0, 0, PES, sync)));
    CHECK_DELIVERY(ctx, shmem_barrier(0, 0, PES, sync));
#define AWAIT(value) shmem_signal_wait_until(&flag, SHMEM_CMP_EQ, value)
    CHECK_DELIVERY(ctx, (shmem_fence(), shmem_signal_set(&flag, 5, right), AWAIT(5)));
    CHECK_DELIVERY(ctx, (shmem_fence(), shmem_signal_add(&flag, 5, right), AWAIT(10)));
    CHECK_DELIVERY(ctx, (shmem_ctx_fence(ctx), shmem_ctx_signal_set(ctx, &flag, 2, right), AWAIT(2)));
    CHECK_DELIVERY(ctx, (shmem_ctx_fence(ctx), shmem_ctx_signal_add(ctx, &flag, 2, right), AWAIT(4)));
    CHECK(shmem_signal_fetch(&flag) == 4);
#if __STDC_VERSION__ >= 201112L
    CHECK_DELIVERY(ctx, (shmem_quiet(), shmem_sync(SHMEM_TEAM_WORLD)));
    CHECK_DELIVERY(ctx, (shmem_fence(), shmem_signal_set(ctx, &flag, 3, right), AWAIT(3)));
    CHECK_DELIVERY(ctx, (shmem_fence(), shmem_signal_add(ctx, &flag, 3, right), AWAIT(6)));
#endif
}

static void locks(void)
{
    static long lock, counter;
    for (int i = 0; i < 20; i++) {
        shmem_set_lock(&lock);
        shmem_long_p(&counter, shmem_long_g(&counter, 0) + 1, 0);
        shmem_clear_lock(&lock);
    }
    shmem_barrier_all();
    CHECK(shmem_long_g(&counter, 0) == 20 * PES);
    CHECK(me != 1 || shmem_test_lock(&lock) == 0);
    shmem_barrier_all();
    CHECK(me == 1 || shmem_test_lock(&lock) == 1);
    shmem_barrier_all();
    if (me == 1)
        shmem_clear_lock(&lock);
}

void check_the_rest(void)
{
    queries();
    pointers();
    allocator(shmem_malloc, shmem_align, shmem_realloc, shmem_free);
    allocator(shmalloc, shmemalign, shrealloc, shfree);
    other_allocations();
    teams();
    contexts();
    ordering();
    locks();
}
