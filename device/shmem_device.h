// OpenSHMEM inside CUDA and HIP kernels. Needs C++17, and nothing at link time.
//
// Each routine has the standard's name and arguments, after a context or a team that the kernel took by value:
//
//     __global__ void shift(shmemx_device_ctx_t ctx, long *inbox) {
//         shmem_long_p(ctx, inbox, shmem_my_pe(ctx), (shmem_my_pe(ctx) + 1) % shmem_n_pes(ctx));
//     }
//
// One thread calls a shmem_ routine; every thread of a warp or block calls its shmemx_..._warp or _block form with the
// same arguments. Define OXSHMEM_DEVICE_CHECK to have PE numbers, addresses and the length of waits checked. Define
// OXSHMEM_DEVICE_ONE_NODE to leave out the code that reaches PEs which are not mapped.
#ifndef OXSHMEM_DEVICE_H
#define OXSHMEM_DEVICE_H

#include <shmem_device/api_atomics.h>
#include <shmem_device/api_collectives.h>
#include <shmem_device/api_ordering.h>
#include <shmem_device/api_queries.h>
#include <shmem_device/api_transfers.h>
#include <shmem_device/api_waits.h>

#endif
