/* Static variables of every kind are symmetric. The first argument names the case. */
#define _DEFAULT_SOURCE
#include <pthread.h>
#include <shmem.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

long initialized = 42;
static long zeroed;
static const long constants[3] = {5, 6, 7};
/* The loader writes this one, and then makes it read-only. */
static const struct {
    const long *relocated;
    long number;
} protected = {constants, 8};
#ifdef LARGE
static char large[1 << 30];
#endif

static int me, left, right;

static void start(void)
{
    shmem_init();
    me = shmem_my_pe(), right = (me + 1) % shmem_n_pes(), left = (me + shmem_n_pes() - 1) % shmem_n_pes();
}

static void exchange(void)
{
    static long local_to_function;
    CHECK(shmem_long_atomic_swap(&initialized, me, right) == 42);
    shmem_long_p(&zeroed, me, right);
    shmem_long_atomic_add(&local_to_function, 3, right);
    shmem_barrier_all();
    CHECK(initialized == left && zeroed == left && local_to_function == 3);
}

static void read_constants(void)
{
    static long sums[3];
    long copy[3];
    shmem_long_get(copy, constants, 3, right);
    CHECK(copy[2] == 7 && shmem_long_g(&protected.number, right) == 8 && shmem_long_atomic_fetch(constants, right) == 5);
    CHECK(shmem_addr_accessible(constants, right) && shmem_addr_accessible(&protected, right));
    shmem_long_sum_reduce(SHMEM_TEAM_WORLD, sums, constants, 3);
    CHECK(sums[1] == 6L * shmem_n_pes());
    shmem_barrier_all();
    shmem_long_broadcast(SHMEM_TEAM_WORLD, sums, constants, 3, 1);
    CHECK(sums[0] == 5);
}

static void *block;

/* A child sees the statics as they were at the fork, and nothing that it does, or does on its way out, reaches them. */
static void fork_a_child(void)
{
    int status, changed[2];
    char byte = 0;
    long before = zeroed;
    CHECK(pipe(changed) == 0);
    pid_t child = fork();
    if (child == 0) {
        CHECK(read(changed[0], &byte, 1) == 1 && zeroed == before);
        initialized = -1;
        if (block)
            shmem_free(block), shmem_finalize();
        exit(0);
    }
    zeroed++;
    CHECK(write(changed[1], &byte, 1) == 1 && waitpid(child, &status, 0) == child && status == 0 && initialized == 42);
    zeroed--;
}

/* PE 0 runs another executable than the rest, so they have only the heap in common. */
static void among_strangers(void)
{
    long *word = shmem_calloc(1, sizeof *word);
    for (int pe = 0; pe < shmem_n_pes(); pe++) {
        int is_alike = (pe == 0) == (me == 0);
        CHECK(shmem_pe_accessible(pe) == is_alike && shmem_addr_accessible(&zeroed, pe) == is_alike);
        CHECK(shmem_addr_accessible(word, pe));
        shmem_long_atomic_inc(word, pe);
    }
    shmem_barrier_all();
    CHECK(*word == shmem_n_pes());
}

static volatile long counted;
static void *count(void *unused)
{
    while (counted < 20000000)
        counted++;
    return unused;
}

static void *idle(void *unused)
{
    pause();
    return unused;
}

int main(int argc, char **argv)
{
    pthread_t thread;
    CHECK(argc == 2);
    if (strcmp(argv[1], "fork") == 0) {
        fork_a_child();
        start();
        block = shmem_malloc(8);
        fork_a_child();
        CHECK(system("true") == 0);
        shmem_free(block);
    } else if (strcmp(argv[1], "threads") == 0) {
        /* As MPI_Init would have. */
        CHECK(pthread_create(&thread, NULL, count, NULL) == 0);
        start();
        CHECK(pthread_join(thread, NULL) == 0 && counted == 20000000);
    } else if (strncmp(argv[1], "close", 5) == 0) {
        /* As a daemon would. The numbers then go to other files. */
        zeroed = 9;
        for (int number = 3; number < 64; number++)
            close(number);
        CHECK(dup(0) == 3 && dup(0) == 4);
        fork_a_child();
        if (strcmp(argv[1], "close_with_threads") == 0)
            CHECK(pthread_create(&thread, NULL, idle, NULL) == 0);
        start();
        CHECK(zeroed == 9);
    } else if (strcmp(argv[1], "strangers") == 0) {
        start();
        among_strangers();
        return 0;
    } else {
        start();
    }
#ifdef LARGE
    struct rusage usage;
    shmem_char_p(&large[sizeof large - 1], (char)me, right);
    shmem_barrier_all();
    fork_a_child();
    CHECK(large[sizeof large - 1] == left && shmem_char_g(&large[sizeof large / 2], right) == 0);
    /* Copying the array, or only reading it, would take a fault for each page or each few. */
    CHECK(getrusage(RUSAGE_SELF, &usage) == 0 && usage.ru_minflt < 8000 && usage.ru_maxrss < 100000);
#endif
    shmem_barrier_all();
    exchange();
    read_constants();
    shmem_finalize();
    return 0;
}
