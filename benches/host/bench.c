/* Times the standard's routines, and checks the data that they moved. Prints "name <tab> microseconds" for each test.
 *
 * Build it with any oshcc, with mpicc -DUSE_MPI, or with cc -DUSE_NOTHING for the floor. `oxshmem bench` is its twin in
 * Rust.
 *
 *     bench [WORD...]          the tests whose names contain a WORD
 *     bench sweep [WORD...]    the same for those that have a size, at many sizes up to 256 MiB
 *     bench empty              only starts and ends, and prints the peak resident size of PE 0 */

#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#ifdef USE_MPI
#include "mpi_calls.h"
#elif defined USE_NOTHING
#include "bare_calls.h"
#else
#include "shmem_calls.h"
#endif

enum { KIB4 = 512, MIB = 131072, RING = 1024, BATCHES = 7 };
static const double BATCH_SECONDS = 0.005, TEST_SECONDS = 0.25;

/* Each has `room` longs. Before each batch, source[i] is value(me, i) and dest is zero. */
static long *source, *dest, *scratch, room;
static int last;

static long value(int pe, long index) { return pe * 1000003L + index + 1; }

static int holds(const long *data, int stride, int count, int pe, long first) {
    for (long i = 0; i < count; i++)
        if (data[i * stride] != value(pe, first + i)) return 0;
    return 1;
}

static int holds_sums(int count, long extra) {
    for (long i = 0; i < count; i++)
        if (dest[i] != n_pes * (value(0, i) + extra) + 1000003L * n_pes * (n_pes - 1) / 2) return 0;
    return 1;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

/* A test repeats its operation `reps` times on `count` longs in TIMED, and says whether the result is right. */
static double seconds;
#define TIMED(when, body, then)                                                                                        \
    do {                                                                                                               \
        double begun = now();                                                                                          \
        if (when) {                                                                                                    \
            for (long i = 0; i < reps; i++) { body; }                                                                  \
            then;                                                                                                      \
        }                                                                                                              \
        seconds = now() - begun;                                                                                       \
        barrier();                                                                                                     \
    } while (0)
#define TEST(name) static int name(long reps, __attribute__((unused)) int count)

TEST(put_quiet) {
    TIMED(me == 0, put_one(dest, i + 1, last); quiet(), );
    return me != last || dest[0] == reps;
}

TEST(get) {
    long total = 0;
    TIMED(me == 0, total += get_one(source, last), );
    return me != 0 || total == reps * value(last, 0);
}

TEST(add) {
    long total = 0;
    TIMED(me == 0, total += fetch_add(dest, 1, last), );
    return me != 0 || total == reps * (reps - 1) / 2;
}

TEST(put_rate) {
    TIMED(me == 0, put_one(dest + (i & (RING - 1)), i, last), quiet());
    for (long i = reps > RING ? reps - RING : 0; me == last && i < reps; i++)
        if (dest[i % RING] != i) return 0;
    return 1;
}

TEST(ping_pong) {
    if (me == 0)
        TIMED(1, send_flag(dest, i + 1, last); await_flag(dest, i + 1), );
    else
        TIMED(me == last, await_flag(dest, i + 1); send_flag(dest, i + 1, 0), );
    return (me != 0 && me != last) || dest[0] == reps;
}

TEST(put_strided) {
    TIMED(me == 0, put_to_even(dest, source, count, last); quiet(), );
    return me != last || (holds(dest, 2, count, 0, 0) && dest[1] == 0);
}

TEST(put_block) {
    TIMED(me == 0, put(dest, source, count, last); quiet(), );
    return me != last || holds(dest, 1, count, 0, 0);
}

TEST(get_block) {
    TIMED(me == 0, get_into(dest, source, count, last), );
    return me != 0 || holds(dest, 1, count, last, 0);
}

/* Neither buffer is aligned, they are misaligned to each other, and the length is odd. */
TEST(put_odd) {
    char *to = (char *)dest + 5, *from = (char *)source + 2;
    size_t bytes = count * sizeof(long) - 7;
    TIMED(me == 0, put_bytes(to, from, bytes, last); quiet(), );
    for (long i = 0; me == last && i < count; i++) scratch[i] = value(0, i);
    return me != last || (memcmp(to, (char *)scratch + 2, bytes) == 0 && to[-1] == 0 && to[bytes] == 0);
}

/* There and back, with a flag behind the data. Each PE sends on what it got, so every line moves between the cores. */
TEST(message) {
    long *flag = dest + count;
    if (me == 0)
        TIMED(1, put(dest, i ? dest : source, count, last); fence(); send_flag(flag, i + 1, last); await_flag(flag, i + 1), );
    else
        TIMED(me == last, await_flag(flag, i + 1); put(dest, dest, count, 0); fence(); send_flag(flag, i + 1, 0), );
    return me != 0 || holds(dest, 1, count, 0, 0);
}

TEST(copy) {
    TIMED(me == 0, memcpy(dest, source, count * sizeof(long)); __asm__ volatile("" ::: "memory"), );
    return me != 0 || holds(dest, 1, count, 0, 0);
}

TEST(barriers) {
    TIMED(1, barrier(), );
    return 1;
}

TEST(reduce) {
    TIMED(1, sum(dest, source, count), );
    return holds_sums(count, 0);
}

/* As in an application, the input has just been written and the output is read, so neither stays in a cache. */
TEST(reduce_fresh) {
    TIMED(1, for (int j = 0; j < count; j++) source[j]++; sum(dest, source, count); memcpy(scratch, dest, count * sizeof(long)), );
    return holds_sums(count, reps);
}

/* Without the barrier, the root would run ahead and only the rate would be measured. */
TEST(bcast) {
    TIMED(1, broadcast(source, count); barrier(), );
    return holds(source, 1, count, 0, 0);
}

TEST(gather) {
    TIMED(1, fcollect(dest, source, count), );
    for (int pe = 0; pe < n_pes; pe++)
        if (!holds(dest + (long)pe * count, 1, count, pe, 0)) return 0;
    return 1;
}

TEST(transpose) {
    TIMED(1, alltoall(dest, source, count), );
    for (int pe = 0; pe < n_pes; pe++)
        if (!holds(dest + (long)pe * count, 1, count, pe, (long)me * count)) return 0;
    return 1;
}

#ifdef HAVE_HEAP_AND_LOCKS
TEST(heap) {
    int all = 1;
    TIMED(1, void *block = shmem_malloc(64); all &= block != NULL; shmem_free(block), );
    return all;
}

TEST(lock) {
    static long word;
    TIMED(me == 0, shmem_set_lock(&word); shmem_clear_lock(&word), );
    if (me != last) return 1;
    if (shmem_test_lock(&word)) return 0;
    shmem_clear_lock(&word);
    return 1;
}
#endif

struct test {
    const char *name;
    int (*run)(long reps, int count);
    int count;
};

#define SIZES(name, run) {name " 8 B", run, 1}, {name " 4 KiB", run, KIB4}, {name " 1 MiB", run, MIB}
static const struct test tests[] = {
    {"put 8 B + quiet", put_quiet, 1},
    {"get 8 B", get, 1},
    {"fetch-add", add, 1},
    {"put 8 B, streaming", put_rate, RING},
    {"flag round trip", ping_pong, 1},
    {"strided put 1024 x 8 B", put_strided, 1024},
    {"put 4 KiB + quiet", put_block, KIB4},
    {"put 1 MiB + quiet", put_block, MIB},
    {"memcpy 1 MiB", copy, MIB},
    {"barrier", barriers, 1},
    SIZES("sum", reduce),
    {"sum 4 KiB, fresh data", reduce_fresh, KIB4},
    {"sum 1 MiB, fresh data", reduce_fresh, MIB},
    SIZES("broadcast + barrier", bcast),
    SIZES("fcollect", gather),
    SIZES("alltoall", transpose),
#ifdef HAVE_HEAP_AND_LOCKS
    {"malloc + free", heap, 1},
    {"lock + unlock", lock, 1},
#endif
};

/* The sweep runs each of these at each size. */
static const struct test families[] = {
    {"put + quiet", put_block, 0}, {"odd put + quiet", put_odd, 0},  {"get", get_block, 0},
    {"strided put", put_strided, 0}, {"message round trip", message, 0}, {"sum", reduce, 0},
    {"fresh sum", reduce_fresh, 0}, {"broadcast + barrier", bcast, 0}, {"fcollect", gather, 0},
    {"alltoall", transpose, 0},
};
static const int sizes[] = {1, 3, 9, 25, 45, 129, KIB4, 2100, 8192, 33333, MIB, 555555, 16 * MIB, 256 * MIB};

/* How many longs of each buffer a test uses. */
static long span(const struct test *test) {
    int pieces = test->run == gather || test->run == transpose ? n_pes : test->run == put_strided ? 2 : 1;
    return (long)test->count * pieces + 1;
}

/* Returns the time that PE 0 took, on every PE. */
static double batch(const struct test *test, long reps) {
    for (long i = 0; i < span(test); i++) source[i] = value(me, i);
    memset(dest, 0, sizeof(long) * span(test));
    barrier();
    if (!test->run(reps, test->count)) {
        fprintf(stderr, "%s: wrong data on PE %d\n", test->name, me);
        abort_job();
    }
    barrier();
    scratch[0] = me == 0 ? 1e9 * seconds : 0;
    sum(scratch + 1, scratch, 1);
    return 1e-9 * scratch[1];
}

/* Reports the fastest batch, since whatever else the machine does can only add time. */
static void measure(const struct test *test) {
    long reps = 1;
    batch(test, reps);
    while (batch(test, reps) < BATCH_SECONDS / 2) reps *= 2;
    double best = batch(test, reps);
    for (int i = 1; i < BATCHES && (i == 1 || i * best < TEST_SECONDS); i++) {
        double time = batch(test, reps);
        best = time < best ? time : best;
    }
    if (me == 0) printf("%s\t%.5g\n", test->name, 1e6 * best / reps), fflush(stdout);
}

static void print_resident_size(void) {
    FILE *status = fopen("/proc/self/status", "r");
    char line[256];
    long kib;
    while (status && fgets(line, sizeof line, status))
        if (sscanf(line, "VmHWM: %ld", &kib) == 1) printf("resident memory, MiB\t%.3g\n", kib / 1024.0);
}

static void measure_if_wanted(const struct test *test, char **words) {
    int wanted = !*words;
    for (; *words; words++) wanted |= strstr(test->name, *words) != NULL;
    if (wanted && span(test) <= room) measure(test);
}

static void sweep(const struct test *family, char **words) {
    for (size_t s = 0; s < sizeof sizes / sizeof *sizes; s++) {
        int count = sizes[s], unit = count >= MIB ? 2 : count >= 128;
        char name[64];
        snprintf(name, sizeof name, "%s, %.3g %s", family->name, 8.0 * count / (1 << 10 * unit), (char *[]){"B", "KiB", "MiB"}[unit]);
        measure_if_wanted(&(struct test){name, family->run, count}, words);
    }
}

int main(int argc, char **argv) {
    start();
    last = n_pes - 1;
    if (argc == 2 && strcmp(argv[1], "empty") == 0) {
        if (me == 0) print_resident_size();
        stop();
        return 0;
    }
    int sweeps = argc > 1 && strcmp(argv[1], "sweep") == 0;
    /* A sweep's largest sizes are left out where they would take too much memory. */
    long largest = sweeps ? 512L * MIB / n_pes : MIB;
    room = (sweeps ? largest : (long)n_pes * MIB) + KIB4;
    source = n_pes < 2 ? NULL : allocate(3 * room, largest);
    if (!source) {
        fputs("bench needs at least 2 PEs, and 3 MiB on each for every PE; a sweep needs 2 GiB in all\n", stderr);
        abort_job();
    }
    dest = source + room;
    scratch = dest + room;
    for (size_t t = 0; !sweeps && t < sizeof tests / sizeof *tests; t++) measure_if_wanted(&tests[t], argv + 1);
    for (size_t f = 0; sweeps && f < sizeof families / sizeof *families; f++) sweep(&families[f], argv + 2);
    stop();
    return 0;
}
