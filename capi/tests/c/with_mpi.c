/* MPI and OpenSHMEM in one program. Each letter of argv[1] is a step: see main. */
#include <mpi.h>
#include <shmem.h>
#include <shmemx.h>

#include "check.h"

static int mpi_running, shmem_running;
static long inbox, total;

/* Uses whichever of the two is running. */
static void communicate(void)
{
    if (mpi_running) {
        int one = 1, sum;
        MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        CHECK(sum == 4);
    }
    if (shmem_running) {
        int me = shmem_my_pe(), n = shmem_n_pes();
        CHECK(n == shmem_running);
        shmem_long_p(&inbox, me + 1, (me + 1) % n);
        shmem_barrier_all();
        shmem_long_sum_reduce(SHMEM_TEAM_WORLD, &total, &inbox, 1);
        CHECK(inbox == (me + n - 1) % n + 1 && total == n * (n + 1) / 2);
    }
}

/* Two jobs: the even ranks and the odd ones, each in reverse. */
static void start_on_halves(int by_id)
{
    int rank, place;
    MPI_Comm half;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &half);
    MPI_Comm_rank(half, &place);
    if (by_id) {
        shmemx_uniqueid_t id;
        if (place == 1)
            shmemx_get_uniqueid(&id);
        MPI_Bcast(&id, sizeof id, MPI_BYTE, 1, half);
        shmemx_init_uniqueid(&id, place, 2);
    } else {
        shmemx_init_mpi_comm(half);
    }
    MPI_Comm_free(&half);
    CHECK(shmem_my_pe() == 1 - rank / 2);
}

int main(int argc, char **argv)
{
    for (const char *step = argv[argc - 1]; *step; step++) {
        switch (*step) {
        case 'M': MPI_Init(NULL, NULL); mpi_running = 1; break;
        case 'm': MPI_Finalize(); mpi_running = 0; break;
        case 'S': shmem_init(); shmem_running = 4; break;
        case 's': shmem_finalize(); shmem_running = 0; break;
        case 'C': start_on_halves(0); shmem_running = 2; break;
        case 'U': start_on_halves(1); shmem_running = 2; break;
        case 'Q': MPI_Init(NULL, NULL); break;
        case '0':
        case '7':
            if (shmem_my_pe() == 3)
                shmem_global_exit(*step - '0');
            shmem_barrier_all();
        }
        communicate();
    }
    return 0;
}
