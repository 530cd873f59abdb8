/* Starts the library on an MPI communicator. It is compiled with the program, so the library links to no MPI. */
#ifndef OXSHMEM_COMMUNICATOR_H
#define OXSHMEM_COMMUNICATOR_H

static inline int oxshmem_mpi_allgather(const void *mine, void *all, size_t nbytes, void *comm)
{
    return MPI_Allgather(mine, (int)nbytes, MPI_BYTE, all, (int)nbytes, MPI_BYTE, *(MPI_Comm *)comm);
}

/* The ranks of comm become the PE numbers. comm is used only during this call. */
static inline void shmemx_init_mpi_comm(MPI_Comm comm)
{
    int rank = -1, size = 0;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    shmemx_init_allgather(rank, size, oxshmem_mpi_allgather, &comm);
}

#endif
