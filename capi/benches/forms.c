/* Times forms of one operation that should cost the same: statics beside the heap, types and contexts beside `long`,
 * active sets beside teams, and two threads beside one. Each row's data is checked.
 *
 *     oshcc -O2 capi/benches/forms.c -o forms && oshrun -np 2 ./forms */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { ROUNDS = 200, CALLS = 2000, COLLECTIVE_CALLS = 50, WORDS = 512 };

/* What a timed loop works on. None of it is known when the loop is compiled. */
struct work {
    shmem_ctx_t ctx;
    void *remote, *local;
    size_t bytes;
    int calls;
};

static _Alignas(4096) long statics[WORDS], sources[WORDS], sync_array[SHMEM_SYNC_SIZE], work_array[WORDS];

/* Aligned, so that rows do not differ by where their loops happen to lie. */
#define LOOP(name, T, statement)                                              \
    __attribute__((noinline, aligned(64))) static void name(struct work *w) \
    {                                                                         \
        shmem_ctx_t ctx = w->ctx;                                             \
        T *remote = w->remote, *local = w->local;                             \
        const size_t count = w->bytes / sizeof(T);                            \
        (void)ctx, (void)remote, (void)local, (void)count;                    \
        for (int i = w->calls; i > 0; i--)                                    \
            statement;                                                        \
    }

LOOP(long_p, long, shmem_long_p(remote, *local, 1))
LOOP(double_p, double, shmem_double_p(remote, *local, 1))
LOOP(ctx_long_p, long, shmem_ctx_long_p(ctx, remote, *local, 1))
LOOP(long_g, long, *local = shmem_long_g(remote, 1))
LOOP(double_g, double, *local = shmem_double_g(remote, 1))
LOOP(ctx_long_g, long, *local = shmem_ctx_long_g(ctx, remote, 1))
LOOP(long_put, long, shmem_long_put(remote, local, count, 1))
LOOP(float_put, float, shmem_float_put(remote, local, count, 1))
LOOP(putmem, char, shmem_putmem(remote, local, count, 1))
LOOP(ctx_long_put, long, shmem_ctx_long_put(ctx, remote, local, count, 1))
LOOP(long_get, long, shmem_long_get(local, remote, count, 1))
LOOP(short_get, short, shmem_short_get(local, remote, count, 1))
LOOP(ctx_long_get, long, shmem_ctx_long_get(ctx, local, remote, count, 1))
LOOP(long_swap, long, shmem_long_atomic_swap(remote, *local, 1))
LOOP(double_swap, double, shmem_double_atomic_swap(remote, *local, 1))
LOOP(ctx_long_swap, long, shmem_ctx_long_atomic_swap(ctx, remote, *local, 1))
LOOP(p_quiet, long, (shmem_long_p(remote, *local, 1), shmem_quiet()))
LOOP(ctx_p_quiet, long, (shmem_ctx_long_p(ctx, remote, *local, 1), shmem_ctx_quiet(ctx)))
LOOP(barrier_all, long, shmem_barrier_all())
LOOP(set_barrier, long, shmem_barrier(0, 0, 2, sync_array))
LOOP(long_reduce, long, shmem_long_max_reduce(SHMEM_TEAM_WORLD, remote, local, count))
LOOP(uchar_reduce, unsigned char, shmem_uchar_max_reduce(SHMEM_TEAM_WORLD, remote, local, count))
LOOP(double_reduce, double, shmem_double_max_reduce(SHMEM_TEAM_WORLD, remote, local, count))
LOOP(long_to_all, long, shmem_long_max_to_all(remote, local, (int)count, 0, 0, 2, work_array, sync_array))
LOOP(long_fcollect, long, shmem_long_fcollect(SHMEM_TEAM_WORLD, remote, local, count))
LOOP(fcollect64, long, shmem_fcollect64(remote, local, count, 0, 0, 2, sync_array))

enum kind { PUT, GET, COLLECTIVE };

struct form {
    const char *name;
    void (*loop)(struct work *);
    int on_statics;
};

/* The first form is the one that the others are measured against. */
struct group {
    enum kind kind;
    size_t bytes;
    struct form forms[6];
};

#define ON_HEAP(loop) {#loop, loop, 0}
#define BOTH(loop) ON_HEAP(loop), {#loop ", static", loop, 1}

static const struct group groups[] = {
    {PUT, 8, {BOTH(long_p), ON_HEAP(double_p), ON_HEAP(ctx_long_p)}},
    {GET, 8, {BOTH(long_g), ON_HEAP(double_g), ON_HEAP(ctx_long_g)}},
    {PUT, 8, {BOTH(long_put), ON_HEAP(float_put), ON_HEAP(putmem), ON_HEAP(ctx_long_put)}},
    {PUT, 256, {BOTH(long_put), ON_HEAP(float_put), ON_HEAP(putmem), ON_HEAP(ctx_long_put)}},
    {GET, 8, {BOTH(long_get), ON_HEAP(short_get), ON_HEAP(ctx_long_get)}},
    {GET, 4096, {BOTH(long_get), ON_HEAP(short_get), ON_HEAP(ctx_long_get)}},
    {PUT, 8, {BOTH(long_swap), ON_HEAP(double_swap), ON_HEAP(ctx_long_swap)}},
    {PUT, 8, {BOTH(p_quiet), ON_HEAP(ctx_p_quiet)}},
    {COLLECTIVE, 0, {ON_HEAP(barrier_all), ON_HEAP(set_barrier)}},
    {COLLECTIVE, 8, {BOTH(long_reduce), ON_HEAP(uchar_reduce), ON_HEAP(double_reduce), ON_HEAP(long_to_all)}},
    {COLLECTIVE, 4096, {BOTH(long_reduce), ON_HEAP(uchar_reduce), ON_HEAP(double_reduce), ON_HEAP(long_to_all)}},
    {COLLECTIVE, 8, {ON_HEAP(long_fcollect), ON_HEAP(fcollect64)}},
};

static double nanoseconds_per_call(void (*loop)(struct work *), struct work *work)
{
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    loop(work);
    clock_gettime(CLOCK_MONOTONIC, &end);
    return ((double)(end.tv_sec - start.tv_sec) * 1e9 + (double)(end.tv_nsec - start.tv_nsec)) / work->calls;
}

static void verify(const char *name, const void *bytes, size_t length, int value)
{
    for (size_t i = 0; i < length; i++)
        if (((const char *)bytes)[i] != value) {
            fprintf(stderr, "%s moved the wrong data\n", name);
            shmem_global_exit(1);
        }
}

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double times[ROUNDS])
{
    qsort(times, ROUNDS, sizeof *times, ascending);
    return times[ROUNDS / 2];
}

static void report(const char *name, size_t bytes, double time, double first)
{
    if (shmem_my_pe() == 0)
        printf("%-24s %5zu B %9.2f ns %6.2f\n", name, bytes, time, time / first);
}

/* The forms take turns, so that a change in the machine's load falls on all of them. */
static void time_group(const struct group *group, shmem_ctx_t ctx, long *heap)
{
    const int me = shmem_my_pe(), is_get = group->kind == GET;
    /* A batch is short enough that most are not interrupted. */
    const int calls = group->kind == COLLECTIVE ? COLLECTIVE_CALLS : CALLS;
    double times[6][ROUNDS] = {{0}};
    for (int round = 0; round < ROUNDS; round++)
        for (const struct form *form = group->forms; form->name; form++) {
            struct work work = {ctx, form->on_statics ? statics : heap, sources, group->bytes, calls};
            void *from = is_get ? work.remote : work.local, *to = is_get ? work.local : work.remote;
            memset(from, 1 + round % 50, group->bytes);
            memset(to, 0, group->bytes);
            shmem_barrier_all();
            if (me == 0 || group->kind == COLLECTIVE)
                times[form - group->forms][round] = nanoseconds_per_call(form->loop, &work);
            shmem_ctx_quiet(ctx);
            shmem_barrier_all();
            if (me == !is_get)
                verify(form->name, to, group->bytes, 1 + round % 50);
        }
    for (int i = 0; group->forms[i].name; i++)
        report(group->forms[i].name, group->bytes, median(times[i]), median(times[0]));
}

struct thread {
    pthread_t id;
    long *word;
    pthread_barrier_t *round;
    double times[ROUNDS];
};

static void *time_thread(void *argument)
{
    struct thread *thread = argument;
    long value = 0x0101010101010101;
    struct work work = {SHMEM_CTX_INVALID, thread->word, &value, sizeof value, CALLS};
    if (shmem_ctx_create(SHMEM_CTX_PRIVATE, &work.ctx) != 0)
        shmem_global_exit(1);
    for (int round = 0; round < ROUNDS; round++) {
        pthread_barrier_wait(thread->round);
        for (int repeat = 0; repeat < 20; repeat++)
            thread->times[round] += nanoseconds_per_call(ctx_p_quiet, &work) / 20;
    }
    value = shmem_ctx_long_g(work.ctx, thread->word, 1);
    verify("a thread", &value, sizeof value, 1);
    shmem_ctx_destroy(work.ctx);
    return NULL;
}

static double time_threads(int count, long *heap)
{
    struct thread threads[2] = {{0}};
    pthread_barrier_t round;
    double slowest = 0;
    pthread_barrier_init(&round, NULL, count);
    for (int i = 0; i < count; i++) {
        threads[i].word = heap + i * WORDS / 2, threads[i].round = &round;
        pthread_create(&threads[i].id, NULL, time_thread, &threads[i]);
    }
    for (int i = 0; i < count; i++) {
        pthread_join(threads[i].id, NULL);
        slowest = median(threads[i].times) > slowest ? median(threads[i].times) : slowest;
    }
    return slowest;
}

int main(void)
{
    shmem_ctx_t ctx;
    shmem_init();
    long *heap = shmem_align(4096, sizeof statics);
    if (shmem_n_pes() != 2 || !heap || shmem_ctx_create(0, &ctx) != 0) {
        fprintf(stderr, "forms: run on 2 PEs\n");
        shmem_global_exit(1);
    }
    for (size_t i = 0; i < sizeof groups / sizeof *groups; i++)
        time_group(&groups[i], ctx, heap);

    /* PE 1 leaves its core to the second thread. */
    if (shmem_my_pe() == 0) {
        cpu_set_t any;
        memset(&any, 0xff, sizeof any);
        sched_setaffinity(0, sizeof any, &any);
        double alone = time_threads(1, heap);
        report("ctx_p_quiet, 1 thread", 8, alone, alone);
        report("ctx_p_quiet, 2 threads", 8, time_threads(2, heap), alone);
    } else {
        sleep(1);
    }
    shmem_finalize();
    return 0;
}
