// Litmus tests: each scope orders what the manual says. Where the hardware can get it wrong, a control repeats the
// pattern without the ordering and counts what it sees, to show that the test can fail.
#include "harness.h"

namespace tests {

// Ordinary accesses, which may sit in or be served by the L1 cache. The barrier only restrains the compiler.
OXSHMEM_DEVICE int plain_load(const int *from) {
    asm volatile("" ::: "memory");
    const int value = *from;
    asm volatile("" ::: "memory");
    return value;
}

OXSHMEM_DEVICE void observe(const Env &env) { oxshmem::update<oxshmem::Update::add>(&env.report->observed, 1u); }

// Message passing. The reader's previous round has left the old data in its cache. `way` 0 orders with fence, 1 with
// quiet, 2 with a put with signal, and 3 is the control.
OXSHMEM_DEVICE void pass_messages(const Env &env, bool writer, int peer, shmemx_scope_t scope) {
    const auto &ctx = env.world.ctx;
    uint64_t *flag = env.at<uint64_t>(0), *ack = env.at<uint64_t>(256);
    int *data = env.at<int>(512);
    const int rounds = 4 * env.effort * (env.effort > 64 ? 20 : 1);
    for (int round = 1; round <= rounds; round++) {
        const int way = round % 4;
        if (writer) {
            if (way == 2) shmem_int_put_signal(ctx, data, &round, 1, flag, round, SHMEM_SIGNAL_SET, peer, scope);
            else shmem_int_put(ctx, data, &round, 1, peer);
            if (way == 0) shmem_fence(ctx, scope);
            if (way == 1) shmem_quiet(ctx, scope);
            if (way != 2) shmem_signal_set(ctx, flag, round, peer);
            shmem_signal_wait_until(ctx, ack, SHMEM_CMP_EQ, round, scope);
        } else if (way == 3) {
            while (oxshmem::load(flag) != uint64_t(round)) oxshmem::pause();
            if (plain_load(data) != round) observe(env);
            shmem_signal_set(ctx, ack, round, peer);
        } else {
            shmem_signal_wait_until(ctx, flag, SHMEM_CMP_EQ, round, scope);
            EXPECT(plain_load(data) == round, round);
            shmem_fence(ctx, SHMEMX_SCOPE_BLOCK);
            shmem_signal_set(ctx, ack, round, peer);
        }
    }
}

TEST(block_scope_passes_a_message_between_warps) {
    if (env.threads > env.warp_width && (crew.rank == 0 || crew.rank == env.warp_width))
        pass_messages(env, crew.rank == 0, env.me(), SHMEMX_SCOPE_BLOCK);
}

TEST(device_scope_passes_a_message_between_blocks) {
    pass_messages(env, oxshmem::block_index() == 0, env.me(), SHMEMX_SCOPE_DEVICE);
}

TEST(system_scope_passes_a_message_between_pes) {
    if ((env.me() ^ 1) < env.n_pes()) pass_messages(env, env.me() % 2, env.me() ^ 1, SHMEMX_SCOPE_SYSTEM);
}

TEST(device_scope_passes_a_message_between_pes_of_one_gpu) {
    if (!env.one_gpu) return;
    if ((env.me() ^ 1) < env.n_pes()) pass_messages(env, env.me() % 2, env.me() ^ 1, SHMEMX_SCOPE_DEVICE);
}

// Even rounds use the scope that covers the PEs. Odd ones are the control: block scope makes them meet, and no more.
TEST(a_barrier_orders_ordinary_accesses_at_its_scope) {
    const auto &ctx = env.world.ctx;
    int *data = env.at<int>(0) + crew.rank;
    for (int round = 1; round <= 4 + 2 * env.effort; round++) {
        const bool narrow = round % 4 == 0 && env.one_gpu;
        const auto scope = round % 2 ? SHMEMX_SCOPE_BLOCK : narrow ? SHMEMX_SCOPE_DEVICE : SHMEMX_SCOPE_SYSTEM;
        store_to_next(env, data, round);
        CALL(barrier_all, ctx, scope);
        if (round % 2 == 0) EXPECT(plain_load(data) == round, round);
        else if (plain_load(data) != round) observe(env);
        // The reload leaves this round's value in the cache for the next to find.
        CALL(barrier_all, ctx);
        EXPECT(plain_load(data) == round, round);
        CALL(barrier_all, ctx, SHMEMX_SCOPE_BLOCK);
    }
}

// Store buffering: each of two PEs puts, completes the put, and reads the other's word. One must see the other.
TEST(quiet_completes_a_put_before_a_later_get) {
    const auto &ctx = env.world.ctx;
    int *words = env.at<int>(0), *saw = env.at<int>(1 << 20);
    const int rounds = 8 * env.effort, side = env.me() % 2, home = env.me() - side, paired = home + 1 < env.n_pes();
    for (int round = 0; round < rounds; round++) {
        shmem_barrier_all(ctx);
        int *pair = words + 64 * round;
        shmem_int_p(ctx, pair + 32 * side, 1, home);
        if (round % 2 == 0) shmem_quiet(ctx);
        saw[round] = shmem_int_g(ctx, pair + 32 * (1 - side), home);
    }
    shmem_barrier_all(ctx);
    for (int round = 0; paired && side == 0 && round < rounds; round++) {
        const bool either = saw[round] || shmem_int_g(ctx, saw + round, home + 1);
        if (round % 2 == 0) EXPECT(either, round);
        else if (!either) observe(env);
    }
}

TEST(a_block_barrier_orders_the_memory_named) {
    SHARED int shared[512];
    int *global = env.at<int>(0);
    const unsigned other = (crew.rank + env.warp_width + 1) % crew.size;
    for (int round = 0; env.me() == 0 && round < 3 + env.effort; round++) {
        const auto memory = round % 3 == 0   ? SHMEMX_MEMORY_SHARED
                            : round % 3 == 1 ? SHMEMX_MEMORY_GLOBAL
                                             : SHMEMX_MEMORY_BOTH;
        shared[crew.rank] = global[crew.rank] = round + 1;
        shmemx_block_barrier(memory);
        if (memory != SHMEMX_MEMORY_GLOBAL) EXPECT(shared[other] == round + 1, round);
        if (memory != SHMEMX_MEMORY_SHARED) EXPECT(global[other] == round + 1, round);
        shmemx_block_barrier();
    }
}

} // namespace tests
