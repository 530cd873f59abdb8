/* The records that the host fills in and that kernels take by value. Plain C, because shmemx.h includes it too. */
#ifndef OXSHMEM_DEVICE_RECORDS_H
#define OXSHMEM_DEVICE_RECORDS_H

/* The fields use built-in types: run-time compilers have no <stdint.h>. */

/* Where a kernel whose check failed leaves the cause for the host. Lives in pinned host memory. */
typedef struct shmemx_device_error {
    unsigned state; /* 0: no error; 1: a thread is writing `text`; 2: `text` is complete */
    char text[252];
} shmemx_device_error_t;

/* A context: how to reach each PE of one team. Every PE's heap is mapped in one window, `heap_stride` apart. */
typedef struct oxshmem_device_ctx {
    char *heap; /* this PE's GPU heap */
    unsigned long long heap_stride;
    const unsigned long long *heap_size; /* the bytes backed now; a pointer, since the heap grows under old contexts */
    shmemx_device_error_t *error;
    char *world_work;              /* this PE's work area of the world team */
    unsigned long long timeout_ns; /* the longest wait that checks allow; 0 for no limit */
    int world_pe, world_size;
    int my_pe, n_pes;  /* in the context's team */
    int start, stride; /* the team's PE i is world PE start + i * stride; or, past world_size, has that place in `peers` */
    /* Both NULL if all PEs map each other. Otherwise `peers` says where each world PE is. */
    const struct oxshmem_device_peer *peers;
    const struct oxshmem_device_network *network;
} shmemx_device_ctx_t;

/* A team: its context, and the symmetric work area through which its collectives meet. */
typedef struct oxshmem_device_team {
    shmemx_device_ctx_t ctx;
    char *work;
} shmemx_device_team_t;

#endif
