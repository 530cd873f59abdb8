/* The calls that bench.c times, in MPI: one window, held open for passive-target access. */

#include <mpi.h>

static int me, n_pes;
static MPI_Win window = MPI_WIN_NULL;
static long *base;
#define WORLD MPI_COMM_WORLD

static void start(void) {
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(WORLD, &me);
    MPI_Comm_size(WORLD, &n_pes);
}

static long *allocate(size_t count, size_t largest_reduction) {
    (void)largest_reduction;
    MPI_Win_allocate(count * sizeof(long), 1, MPI_INFO_NULL, WORLD, &base, &window);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
    return base;
}

static void stop(void) {
    if (window != MPI_WIN_NULL) {
        MPI_Win_unlock_all(window);
        MPI_Win_free(&window);
    }
    MPI_Finalize();
}

static void abort_job(void) { MPI_Abort(WORLD, 1); }

static inline MPI_Aint offset(void *address) { return (char *)address - (char *)base; }

static inline void put(long *dest, long *source, int count, int pe) {
    MPI_Put(source, count, MPI_LONG, pe, offset(dest), count, MPI_LONG, window);
}

static inline void put_bytes(char *dest, char *source, size_t bytes, int pe) {
    MPI_Put(source, bytes, MPI_BYTE, pe, offset(dest), bytes, MPI_BYTE, window);
}

static inline void get_into(long *dest, long *source, int count, int pe) {
    MPI_Get(dest, count, MPI_LONG, pe, offset(source), count, MPI_LONG, window);
    MPI_Win_flush_local(pe, window);
}

/* An origin buffer must stay unchanged until a flush. */
static inline void put_one(long *dest, long value, int pe) {
    put(dest, &value, 1, pe);
    MPI_Win_flush_local(pe, window);
}

static inline long get_one(long *source, int pe) {
    long value;
    MPI_Get(&value, 1, MPI_LONG, pe, offset(source), 1, MPI_LONG, window);
    MPI_Win_flush_local(pe, window);
    return value;
}

static inline long fetch_add(long *dest, long value, int pe) {
    long old;
    MPI_Fetch_and_op(&value, &old, MPI_LONG, pe, offset(dest), MPI_SUM, window);
    MPI_Win_flush_local(pe, window);
    return old;
}

static inline void put_to_even(long *dest, long *source, int count, int pe) {
    static MPI_Datatype even;
    static int made_for;
    if (made_for != count) {
        MPI_Type_vector(made_for = count, 1, 2, MPI_LONG, &even);
        MPI_Type_commit(&even);
    }
    MPI_Put(source, count, MPI_LONG, pe, offset(dest), 1, even, window);
}

static inline void fence(void) { MPI_Win_flush_all(window); }
static inline void quiet(void) { MPI_Win_flush_all(window); }

static inline void send_flag(long *flag, long value, int pe) {
    (void)flag;
    MPI_Send(&value, 1, MPI_LONG, pe, 0, WORLD);
}

static inline void await_flag(long *flag, long value) {
    (void)value;
    MPI_Recv(flag, 1, MPI_LONG, MPI_ANY_SOURCE, 0, WORLD, MPI_STATUS_IGNORE);
}

static inline void barrier(void) { MPI_Barrier(WORLD); }
static inline void broadcast(long *data, int count) { MPI_Bcast(data, count, MPI_LONG, 0, WORLD); }
static inline void sum(long *dest, long *source, int count) { MPI_Allreduce(source, dest, count, MPI_LONG, MPI_SUM, WORLD); }

static inline void fcollect(long *dest, long *source, int count) {
    MPI_Allgather(source, count, MPI_LONG, dest, count, MPI_LONG, WORLD);
}

static inline void alltoall(long *dest, long *source, int count) {
    MPI_Alltoall(source, count, MPI_LONG, dest, count, MPI_LONG, WORLD);
}
