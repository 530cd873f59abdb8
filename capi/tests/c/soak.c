/* Rounds of mixed operations, with every value checked. Arguments: a seed, the rounds, and the longest delay in us. */
#define _GNU_SOURCE
#include <sched.h>
#include <shmem.h>
#include <unistd.h>

#include "check.h"

enum { MOST = 1 << 13, MOST_PES = 64 };

static long counter, guarded, lock, total[MOST], pieces[2][MOST_PES];
#ifdef BALLAST
char ballast[1 << 20];
#endif
static uint64_t arrived;
static unsigned own_seed, longest_delay;

static long value(long round, int pe, long index) { return round * 1000003 + pe * 8191 + index; }

/* Mostly nothing, often a switch of processes, sometimes a sleep, and rarely the longest. */
static void dawdle(void)
{
    int dice = rand_r(&own_seed) % 4096;
    if (dice == 0)
        usleep(longest_delay);
    else if (dice < 256)
        usleep(rand_r(&own_seed) % (longest_delay / 256 + 1));
    else if (dice < 1024)
        sched_yield();
}

int main(int argc, char **argv)
{
    CHECK(argc == 4);
    shmem_init();
    const int me = shmem_my_pe(), n = shmem_n_pes(), next = (me + 1) % n, previous = (me + n - 1) % n;
    unsigned shared_seed = atoi(argv[1]);
    own_seed = shared_seed * 977 + me;
    longest_delay = atoi(argv[3]);
    CHECK(n <= MOST_PES);

    for (long round = 1; round <= atol(argv[2]); round++) {
        const long count = 1 + rand_r(&shared_seed) % (rand_r(&shared_seed) % 2 ? 32 : MOST);
        const int root = rand_r(&shared_seed) % n;
        long *mine = shmem_malloc(2 * count * sizeof(long)), *inbox = mine + count;
        CHECK(mine != NULL);
        for (long i = 0; i < count; i++)
            mine[i] = value(round, me, i);

        dawdle();
        shmem_long_put_signal_nbi(inbox, mine, count, &arrived, 1, SHMEM_SIGNAL_ADD, next);
        shmem_long_atomic_add(&counter, me, root);
        dawdle();
        CHECK(shmem_signal_wait_until(&arrived, SHMEM_CMP_GE, round) == (uint64_t)round);
        for (long i = 0; i < count; i++)
            CHECK(inbox[i] == value(round, previous, i));
        CHECK(shmem_long_g(&mine[count - 1], previous) == value(round, previous, count - 1));

        shmem_set_lock(&lock);
        const long seen = shmem_long_g(&guarded, 0);
        dawdle();
        shmem_long_p(&guarded, seen + 1, 0);
        shmem_clear_lock(&lock);
        shmem_barrier_all();
        CHECK(me != 0 || guarded == round * n);
        CHECK(shmem_long_atomic_swap(&counter, 0, me) == (me == root ? n * (n - 1) / 2 : 0));

        dawdle();
        shmem_long_sum_reduce(SHMEM_TEAM_WORLD, total, mine, count);
        for (long i = 0; i < count; i++)
            CHECK(total[i] == n * value(round, 0, i) + 8191L * n * (n - 1) / 2);
        dawdle();
        shmem_long_broadcast(SHMEM_TEAM_WORLD, inbox, mine, count, root);
        for (long i = 0; i < count; i++)
            CHECK(inbox[i] == value(round, root, i));

        shmem_team_t row, column;
        CHECK(shmem_team_split_2d(SHMEM_TEAM_WORLD, root + 1, NULL, 0, &row, NULL, 0, &column) == 0);
        for (int member = 0; member < shmem_team_n_pes(column); member++)
            pieces[0][member] = value(round, me, member);
        dawdle();
        shmem_long_alltoall(column, pieces[1], pieces[0], 1);
        for (int member = 0; member < shmem_team_n_pes(column); member++) {
            const int pe = shmem_team_translate_pe(column, member, SHMEM_TEAM_WORLD);
            CHECK(pieces[1][member] == value(round, pe, shmem_team_my_pe(column)));
        }
        shmem_team_destroy(row);
        dawdle();
        shmem_team_destroy(column);
        shmem_free(mine);
    }
    /* Half of the jobs leave finalize to their exit. */
    if (atoi(argv[1]) % 2)
        shmem_finalize();
    return 0;
}
