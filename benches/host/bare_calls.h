/* The calls that bench.c times, with no library and no checks: the floor. NP processes share one mapping, and each has a
 * core if there are enough. A collective is the plainest loop that does the job, which a library can beat. */

#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static int me, n_pes, crowded;

/* A ring of lines for each PE, so that a writer does not fight the readers of its last one. */
enum { LINES = 8 };
static struct {
    _Alignas(128) long step, value;
} *lines;
static long step;

/* The PEs' memories follow each other. Pages are taken only when they are touched. */
static const long APART = 1L << 28;
static long *memory;
#define ON(pe, address) ((address) + ((pe) - me) * APART * (long)(sizeof(long) / sizeof *(address)))

static void *shared(size_t bytes) { return mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0); }

static void start(void) {
    cpu_set_t cpus;
    n_pes = getenv("NP") ? atoi(getenv("NP")) : 2;
    lines = shared(n_pes * LINES * sizeof *lines);
    memory = shared(n_pes * APART * sizeof(long));
    for (int pe = 1; pe < n_pes && !me; pe++)
        if (fork() == 0) me = pe, prctl(PR_SET_PDEATHSIG, SIGKILL);
    sched_getaffinity(0, sizeof cpus, &cpus);
    crowded = n_pes > CPU_COUNT(&cpus);
    for (int cpu = 0, found = 0; !crowded && cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &cpus) && found++ != me) CPU_CLR(cpu, &cpus);
    sched_setaffinity(0, sizeof cpus, &cpus);
}

static long *allocate(size_t count, size_t largest_reduction) {
    (void)largest_reduction;
    return memory != MAP_FAILED && count <= (size_t)APART ? memory + me * APART : NULL;
}

static void stop(void) {
    while (wait(NULL) > 0) {}
}

static void abort_job(void) {
    if (me) kill(getppid(), SIGTERM);
    exit(1);
}

/* The empty statement keeps the compiler from merging a loop's copies. */
static inline void move(void *dest, const void *source, size_t bytes) {
    memcpy(dest, source, bytes);
    __asm__ volatile("" ::: "memory");
}

static inline void put_one(long *dest, long value, int pe) { __atomic_store_n(ON(pe, dest), value, __ATOMIC_RELAXED); }
static inline long get_one(long *source, int pe) { return __atomic_load_n(ON(pe, source), __ATOMIC_ACQUIRE); }
static inline long fetch_add(long *dest, long value, int pe) { return __atomic_fetch_add(ON(pe, dest), value, __ATOMIC_ACQ_REL); }
static inline void put(long *dest, long *source, int count, int pe) { move(ON(pe, dest), source, count * sizeof(long)); }
static inline void put_bytes(char *dest, char *source, size_t bytes, int pe) { move(ON(pe, dest), source, bytes); }
static inline void get_into(long *dest, long *source, int count, int pe) { move(dest, ON(pe, source), count * sizeof(long)); }
static inline void fence(void) { __atomic_thread_fence(__ATOMIC_RELEASE); }
static inline void quiet(void) { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
static inline void send_flag(long *flag, long value, int pe) { put_one(flag, value, pe); }

static inline void put_to_even(long *dest, long *source, int count, int pe) {
    for (long i = 0, *remote = ON(pe, dest); i < count; i++) put_one(remote + 2 * i, source[i], me);
}

static inline void await_flag(long *flag, long value) {
    while (get_one(flag, me) != value)
        if (crowded) sched_yield();
}

/* A barrier that adds up a value from each PE. */
static inline long meet(long value) {
    __typeof__(lines) row = lines + ++step % LINES * n_pes;
    long total = 0;
    row[me].value = value;
    __atomic_store_n(&row[me].step, step, __ATOMIC_RELEASE);
    for (int pe = 0; pe < n_pes; pe++) await_flag(&row[pe].step, step), total += row[pe].value;
    return total;
}

static inline void barrier(void) { meet(0); }

static inline void sum(long *dest, long *source, int count) {
    if (count == 1) return (void)(*dest = meet(*source));
    long first = (long)count * me / n_pes, share = (long)count * (me + 1) / n_pes - first;
    long *restrict result = dest + first;
    barrier();
    for (long i = 0, *a = ON(0, source) + first, *b = ON(1, source) + first; i < share; i++) result[i] = a[i] + b[i];
    for (int pe = 2; pe < n_pes; pe++)
        for (long i = 0, *theirs = ON(pe, source) + first; i < share; i++) result[i] += theirs[i];
    for (int pe = 0; pe < n_pes; pe++)
        if (pe != me) put(result, result, share, pe);
    barrier();
}

/* The barrier that bench.c adds is the second one. */
static inline void broadcast(long *data, int count) {
    barrier();
    if (me) get_into(data, data, count, 0);
}

static inline void pull(long *dest, long *source, int count) {
    barrier();
    for (int pe = 0; pe < n_pes; pe++) get_into(dest + (long)pe * count, source, count, pe);
    barrier();
}

static inline void fcollect(long *dest, long *source, int count) { pull(dest, source, count); }
static inline void alltoall(long *dest, long *source, int count) { pull(dest, source + (long)me * count, count); }
