/* What the two floors share: a pair of processes on a core each, and the timing of benches/host/bench.c. */

#define _GNU_SOURCE
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition)                                                                                               \
    do {                                                                                                               \
        if (!(condition)) fprintf(stderr, "line %d: %s failed\n", __LINE__, #condition), exit(1);                      \
    } while (0)

enum { MIB = 1 << 20, BATCHES = 7 };
static const double BATCH_SECONDS = 0.005;

/* 0 in the parent, which does the timing, and 1 in the child. `line` joins them, outside the timed loops. */
static int me, line;

static void split(void) {
    int pair[2];
    cpu_set_t allowed, mine;
    CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair) == 0 && sched_getaffinity(0, sizeof allowed, &allowed) == 0);
    me = fork() == 0;
    line = pair[me], close(pair[!me]);
    alarm(120);
    CPU_ZERO(&mine);
    for (int cpu = 0, found = 0; cpu < CPU_SETSIZE && found <= me; cpu++)
        if (CPU_ISSET(cpu, &allowed) && found++ == me) CPU_SET(cpu, &mine);
    CHECK(sched_setaffinity(0, sizeof mine, &mine) == 0);
}

static void swap(const void *mine, void *theirs, size_t size) {
    CHECK(send(line, mine, size, 0) == (ssize_t)size && recv(line, theirs, size, 0) == (ssize_t)size);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

/* Returns the time that the parent took, in both. */
static double batch(void (*run)(long, size_t), long reps, size_t size) {
    double begun, mine, theirs;
    run(1, size);
    begun = now();
    run(reps, size);
    mine = now() - begun;
    swap(&mine, &theirs, sizeof mine);
    return me ? theirs : mine;
}

static void measure(const char *name, void (*run)(long reps, size_t size), size_t size) {
    long reps = 1;
    while (batch(run, reps, size) < BATCH_SECONDS / 2) reps *= 2;
    double best = batch(run, reps, size);
    for (int i = 1; i < BATCHES; i++) {
        double time = batch(run, reps, size);
        best = time < best ? time : best;
    }
    if (me == 0) printf("%s\t%.5g\n", name, 1e6 * best / reps);
}
