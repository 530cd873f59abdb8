/* Three PEs get stuck, fail, or only seem to be stuck, in the way that the first argument names. */
#define _GNU_SOURCE
#include <pthread.h>
#include <shmem.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "check.h"

#define ON(name) else if (strcmp(argv[1], name) == 0)

/* Several times what a verdict takes. */
#define SLOW_US 1500000

static long flag, flags[4], locks[2], psync[2][SHMEM_BARRIER_SYNC_SIZE], pid;
static volatile long *in_heap;
static int me;

static void await(long *variable) { shmem_long_wait_until(variable, SHMEM_CMP_EQ, 1); }

static void compute(void)
{
    for (;;)
        usleep(10000);
}

static void *release_all_late(void *unused)
{
    usleep(SLOW_US);
    for (int pe = 0; pe < 3; pe++)
        shmem_long_atomic_set(&flag, 1, pe);
    return unused;
}

static void *release_all_after_timed_wait(void *unused)
{
    pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_cond_t never = PTHREAD_COND_INITIALIZER;
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec += 1;
    pthread_mutex_lock(&mutex);
    pthread_cond_timedwait(&never, &mutex, &until);
    return release_all_late(unused);
}

static void *idle_as_in_a_pool(void *unused)
{
    pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_cond_t never = PTHREAD_COND_INITIALIZER;
    pthread_mutex_lock(&mutex);
    pthread_cond_wait(&never, &mutex);
    return unused;
}

static void *await_flag(void *unused)
{
    await(&flag);
    return unused;
}

static pthread_t start(void *(*body)(void *))
{
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, body, NULL) == 0);
    return thread;
}

static int starts_as_pe_1(void)
{
    const char *names[] = {"OXSHMEM_LAUNCH_PE", "PMIX_RANK", "PMI_RANK"};
    for (int i = 0; i < 3; i++)
        if (getenv(names[i]))
            return atoi(getenv(names[i])) == 1;
    return 0;
}

/* Whether the job's standard error, which is the file that LOG names, has got a message of the library's. */
static int is_warned(void)
{
    char text[4096] = "";
    FILE *log = fopen(getenv("LOG"), "r");
    CHECK(log && fread(text, 1, sizeof text - 1, log) < sizeof text && fclose(log) == 0);
    return strstr(text, "oxshmem") != NULL;
}

static void set_in_heap(int signal) { *in_heap = signal != 0; }

static void signal_late(int signal)
{
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = signal};
    struct itimerspec when = {.it_value = {.tv_sec = 2}, .it_interval = {.tv_sec = 1}};
    timer_t timer;
    CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0 && timer_settime(timer, 0, &when, NULL) == 0);
}

int main(int argc, char **argv)
{
    enum { LARGE = 1 << 17 };
    shmem_team_t pair;

    CHECK(argc == 2);
    if (strcmp(argv[1], "before_init") == 0)
        shmem_barrier_all();
    ON("one_never_starts") {
        if (starts_as_pe_1())
            compute();
    }
    ON("one_leaves_before_init") {
        if (starts_as_pe_1())
            return 0;
        /* Open MPI itself notices, unless the PE leaves before any other has joined. */
        usleep(300000);
    }
    ON("one_fails_before_init") {
        if (starts_as_pe_1())
            shmem_barrier_all();
    }
    ON("late_start") {
        /* Hydra lets its child end, and leave the PE running in the background. */
        if (starts_as_pe_1() && getenv("PMI_FD") && fork() != 0)
            _exit(0);
        if (starts_as_pe_1())
            usleep(SLOW_US);
    }
    shmem_init();
    me = shmem_my_pe();
    pid = getpid();
    long *block = shmem_calloc(2 * LARGE, sizeof(long)), on_stack = 0;
    in_heap = block;
    shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, 2, NULL, 0, &pair);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});

    if (strcmp(argv[1], "return") == 0 || strcmp(argv[1], "late_start") == 0)
        return 0;

    /* Deadlocks. */
    ON("variable") {
        if (me == 0)
            await(block + 1);
        return 0;
    }
    ON("all_wait") shmem_long_wait_until_any(flags, 4, NULL, SHMEM_CMP_GT, 7);
    ON("barrier") me == 2 ? await(block) : shmem_barrier_all();
    ON("threads") {
        start(idle_as_in_a_pool);
        pthread_join(start(await_flag), NULL);
    }
    ON("held_lock") {
        if (me == 1)
            shmem_set_lock(&locks[0]);
        shmem_barrier_all();
        if (me != 1)
            me == 0 ? shmem_set_lock(&locks[0]) : compute();
    }
    ON("lock_cycle") {
        if (me < 2)
            shmem_set_lock(&locks[me]);
        shmem_barrier_all();
        me < 2 ? shmem_set_lock(&locks[1 - me]) : compute();
    }
    ON("team") {
        if (me != 1)
            me == 0 ? (void)shmem_team_sync(pair) : compute();
    }
    ON("large_broadcast") {
        if (me == 0)
            shmem_long_broadcast(pair, block, block + LARGE, LARGE, 1);
    }
    ON("set_sizes") shmem_barrier(0, 0, me == 0 ? 2 : 3, psync[0]);
    ON("set_psyncs") me < 2 ? shmem_barrier(0, 0, 2, psync[me]) : compute();

    /* Not deadlocks. */
    ON("computing") me == 2 ? compute() : shmem_barrier_all();
    ON("polling") {
        for (; me == 0 && !is_warned(); usleep(10000))
            for (int i = 0; i < 100; i++)
                CHECK(!shmem_long_test(block, SHMEM_CMP_EQ, 1));
    }
    ON("polling_lock") {
        if (me == 2)
            shmem_set_lock(&locks[0]);
        shmem_barrier_all();
        for (; me != 2 && !is_warned(); usleep(20000))
            CHECK(shmem_test_lock(&locks[0]));
    }
    ON("slow_thread") {
        if (me == 1)
            pthread_detach(start(release_all_late));
        await(&flag);
    }
    ON("timed_wait") {
        if (me == 1)
            pthread_join(start(release_all_after_timed_wait), NULL);
        await(&flag);
    }
    ON("handler") {
        signal(SIGALRM, set_in_heap);
        signal_late(SIGALRM);
        await(block);
    }
    ON("child") {
        if (me == 0 && fork() == 0)
            usleep(SLOW_US), set_in_heap(1), _exit(0);
        if (me == 0)
            await(block);
    }
    ON("stopped") {
        /* PE 1 has reported its wait by the time it is stopped, and only then is that wait ended. */
        if (me == 1)
            signal_late(SIGCONT), await(&flag), shmem_long_atomic_set(&flag, 1, 0);
        if (me == 0) {
            pid_t other = (pid_t)shmem_long_g(&pid, 1);
            usleep(500000), kill(other, SIGSTOP), usleep(50000);
            shmem_long_p(&flag, 1, 1);
            await(&flag);
        }
    }

    /* Mistakes that all PEs have a part in. */
    ON("collectives") me == 1 ? (void)shmem_long_fcollect(SHMEM_TEAM_WORLD, block, flags, 1) : shmem_barrier_all();
    ON("counts") shmem_long_sum_reduce(SHMEM_TEAM_WORLD, block, flags, me == 1 ? 2 : 3);
    ON("roots") shmem_long_broadcast(SHMEM_TEAM_WORLD, block, flags, 1, me == 1);
    ON("own_roots") {
        if (me < 2)
            shmem_long_broadcast(pair, block, flags, 1, me);
    }
    ON("own_roots_in_a_set") shmem_broadcast64(block, flags, 1, me, 0, 0, 3, psync[0]);
    ON("lone_root") {
        if (me == 0)
            shmem_long_broadcast(pair, block, flags, 1, 0);
    }
    ON("types") me == 1 ? shmem_long_sum_reduce(SHMEM_TEAM_WORLD, block, flags, 1)
                        : shmem_double_sum_reduce(SHMEM_TEAM_WORLD, (double *)block, (double *)flags, 1);
    ON("init_again") {
        shmem_finalize();
        if (me != 1)
            shmem_init();
        return 0;
    }
    ON("double_free") shmem_free(block), shmem_free(block);

    /* PE 1 fails while the others wait. */
    else if (me != 1) shmem_barrier_all();
    ON("static") shmem_long_p(&flag, 1, 0);
    ON("killed") raise(SIGKILL);
    ON("crashed") raise(SIGSEGV);
    ON("exit_3") exit(3);
    ON("quick_exit") _exit(0);
    ON("early_return") return 0;
    ON("pe") shmem_long_p(&flag, 1, 3);
    ON("address") shmem_long_p(&on_stack, 1, 0);
    ON("misaligned") shmem_int_atomic_inc((int *)((char *)block + 2), 0);
    ON("foreign_free") shmem_free(&flag);
    else CHECK(!"a known case");

    shmem_finalize();
    return 0;
}
