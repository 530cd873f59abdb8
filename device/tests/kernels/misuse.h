// Calls that the checks must refuse. Every thread of PE 0's block makes mistake number `env.step`.
#include "harness.h"

namespace tests {

TEST(misuse) {
    const auto &ctx = env.world.ctx;
    long local = 0, *symmetric = env.at<long>(0);
    uint64_t *signal = env.at<uint64_t>(64);
    if (env.me() != 0) return;
    switch (env.step) {
    case 0: return shmem_long_p(ctx, symmetric, 1, env.n_pes());
    case 1: return shmemx_putmem_block(ctx, symmetric, &local, 8, -1);
    case 2: return shmem_long_put(ctx, &local, symmetric, 1, 1);
    case 3: return shmem_long_get(ctx, &local, symmetric, size_t(1) << 61, 1);
    case 4: return shmem_long_iput(ctx, symmetric, symmetric, ptrdiff_t(1) << 61, 1, 9, 1);
    case 5: return shmem_long_atomic_add(ctx, env.at<long>(4), 1, 1);
    case 6: return shmemx_signal_op(ctx, signal, 1, 9, 1);
    case 7: return shmem_long_wait_until(ctx, symmetric, 99, 0);
    case 8: return void(shmemx_long_broadcast_block(env.world, symmetric, symmetric, 1, env.n_pes()));
    case 9: return void(shmemx_long_sum_reduce_block(env.world, symmetric, &local, 1));
    case 10: return shmem_long_wait_until(ctx, symmetric, SHMEM_CMP_EQ, 1);
    case 11: return shmemx_barrier_all_block(ctx);
    // These are for a job of two nodes. The first is a mistake only if PE 1 refuses it, and the others go unchecked.
    case 12: return void(shmem_long_g(ctx, symmetric, 1));
    case 13: return void(shmem_long_g(ctx, (long *)(ctx.heap + ctx.heap_stride) - 1, 1));
    case 14: return shmem_long_p(ctx, &local, 1, 1);
    }
}

} // namespace tests
