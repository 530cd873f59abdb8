// Kernels that each make one call, for counting their registers:
//
//     nvcc -std=c++17 -arch=sm_90 -I.. -cubin -Xptxas -v -o /dev/null registers.cu
#include <shmem_device.h>

#define KERNEL(name, ...)                                                                                              \
    extern "C" __global__ void name(shmemx_device_team_t team, long *a, long *b, size_t n, int pe, unsigned long *s) { \
        [[maybe_unused]] const auto &ctx = team.ctx;                                                                   \
        __VA_ARGS__;                                                                                                   \
    }

KERNEL(p, shmem_long_p(ctx, a, 1, pe))
KERNEL(fetch_add, for (size_t i = 0; i < n; i++) *b += shmem_long_atomic_fetch_add(ctx, a, 1, pe))
KERNEL(put, shmemx_long_put_block(ctx, a, b, n, pe))
KERNEL(get, shmemx_long_get_block(ctx, a, b, n, pe))
KERNEL(put_signal, shmemx_putmem_signal_block(ctx, a, b, n, s, 1, SHMEM_SIGNAL_ADD, pe))
KERNEL(barrier, shmemx_barrier_all_block(ctx))
KERNEL(team_sum, shmemx_float_sum_reduce_block(team, (float *)a, (float *)b, n))
KERNEL(team_alltoall, shmemx_long_alltoall_block(team, a, b, n))
KERNEL(team_fcollect, shmemx_long_fcollect_block(team, a, b, n))
KERNEL(team_collect, shmemx_long_collect_block(team, a, b, n))
