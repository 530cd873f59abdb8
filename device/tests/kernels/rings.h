// Tests of what only the send rings could get wrong. They hold for mapped PEs too.
#include "harness.h"

namespace tests {

// Neighbouring lanes make different calls to different PEs, so companies of every size form, and requests of one
// to three slots meet the ring's end at every offset.
TEST(every_thread_can_flood_every_pe_with_mixed_requests) {
    const auto &ctx = env.world.ctx;
    const unsigned blocks = 3, threads = blocks * crew.size, thread = oxshmem::block_index() * crew.size + crew.rank;
    struct Cell {
        long word, swapped;
        uint64_t signal;
        unsigned counted, text[15], signed_text[15];
    };
    Cell *cell = env.at<Cell>(0) + env.me() * threads + thread;
    unsigned text[15], back[15];
    for (int round = 1; round <= 2 + env.effort / 4; round++) {
        const int pe = (thread / (round % 5 + 1) + round) % env.n_pes(), words = 1 + mix(round, thread) % 15;
        for (int i = 0; i < words; i++) text[i] = mix(round, thread, i);
        const unsigned before = shmem_uint_atomic_fetch(ctx, &cell->counted, pe);
        const uint64_t signalled = shmem_ulong_g(ctx, &cell->signal, pe);
        const int update = thread / 3 % 2 ? SHMEM_SIGNAL_ADD : SHMEM_SIGNAL_SET;
        for (unsigned step = 0; step < 5; step++) {
            switch ((step + thread / (round % 3 + 1)) % 5) {
            case 0: shmem_long_p(ctx, &cell->word, round, pe); break;
            case 1: shmem_long_atomic_set(ctx, &cell->swapped, -round, pe); break;
            case 2: shmem_uint_atomic_add(ctx, &cell->counted, round, pe); break;
            case 3: shmem_uint_put(ctx, cell->text, text, words, pe); break;
            case 4: shmem_uint_put_signal(ctx, cell->signed_text, text, words, &cell->signal, round, update, pe); break;
            }
        }
        shmem_quiet(ctx);
        EXPECT(shmem_long_g(ctx, &cell->word, pe) == round, round);
        EXPECT(shmem_long_atomic_swap(ctx, &cell->swapped, 0, pe) == -round, round);
        EXPECT(shmem_uint_atomic_fetch(ctx, &cell->counted, pe) == before + round, round);
        EXPECT(shmem_ulong_g(ctx, &cell->signal, pe) == (update == SHMEM_SIGNAL_ADD ? signalled : 0) + round, round);
        for (int k = 0; k < 2; k++) {
            shmem_uint_get(ctx, back, k ? cell->signed_text : cell->text, words, pe);
            for (int i = 0; i < words; i++) EXPECT(back[i] == text[i], round);
        }
    }
}

// A landing cell is emptied in wide loads, as far as its destination allows.
TEST(gets_reach_aligned_and_misaligned_local_memory) {
    alignas(16) char back[416];
    char *source = env.at<char>(0);
    for (size_t i = 0; i < sizeof back; i++) source[i] = pattern(0, env.me(), i);
    shmem_barrier_all(env.world.ctx);
    for (unsigned round = 0; round < 6; round++) {
        const size_t shift = round % 3 * 8, bytes = 64 + 66 * round;
        for (size_t i = 0; i < sizeof back; i++) back[i] = guard;
        shmem_getmem(env.world.ctx, back + shift, source + round, bytes, env.next());
        for (size_t i = 0; i < sizeof back; i++)
            EXPECT(back[i] == (i - shift < bytes ? pattern(0, env.next(), i - shift + round) : guard), round);
    }
}

// No key reaches a thread's own memory, so it goes in pieces.
TEST(long_transfers_work_from_and_to_local_memory) {
    const auto &ctx = env.world.ctx;
    char out[3000], back[3000], *dest = env.at<char>(0);
    for (int round = 0; round < 4; round++) {
        const size_t bytes = sizeof out - 8 - 700 * round;
        for (size_t i = 0; i < sizeof out; i++) out[i] = pattern(round, env.me(), i), back[i] = guard;
        shmem_putmem_nbi(ctx, dest + 3 * round, out + round, bytes, env.next());
        shmem_quiet(ctx);
        shmem_getmem_nbi(ctx, back + 2 * round, dest + 3 * round, bytes, env.next());
        shmem_quiet(ctx);
        for (size_t i = 0; i < sizeof back; i++)
            EXPECT(back[i] == (i - 2 * round < bytes ? pattern(round, env.me(), i - round) : guard), round);
    }
}

TEST(a_blocking_put_is_finished_with_its_source) {
    const auto &ctx = env.world.ctx;
    const size_t count = 3000;
    uint64_t *signal = env.at<uint64_t>(0);
    int *source = env.at<int>(1024), *dest = env.at<int>(1 << 20);
    for (int round = 1; round <= 6; round++) {
        int *inbox = dest + round * count;
        crew.each(count, [&](size_t i) { source[i] = round; });
        if (round % 3 == 0) CALL(int_put, ctx, inbox, source, count, env.next());
        if (round % 3 == 1) CALL(int_put_signal, ctx, inbox, source, count, signal, 1, SHMEM_SIGNAL_ADD, env.next());
        if (round % 3 == 2) CALL(int_ibput, ctx, inbox, source, count / 2, count / 2, count / 2, 2, env.next());
    }
    CALL(barrier_all, ctx);
    crew.each(6 * count, [&](size_t i) { EXPECT(dest[count + i] == int(1 + i / count), i); });
}

// The atomic goes by a ring even when the put is a store.
TEST(fence_orders_an_atomic_before_a_put) {
    const auto &ctx = env.world.ctx;
    long *count = env.at<long>(0), *flag = env.at<long>(256);
    for (long round = 1; round <= 8 + env.effort; round++) {
        shmem_long_atomic_inc(ctx, count, env.next());
        shmem_fence(ctx);
        shmem_long_p(ctx, flag, round, env.next());
        shmem_long_wait_until(ctx, flag, SHMEM_CMP_GE, round);
        EXPECT(oxshmem::load(count) >= round, round);
    }
}

// Were a company to mix the two kinds of request, its leader's put would hide the others' atomics from the fence.
TEST(fence_orders_an_atomic_that_was_posted_beside_a_put) {
    const auto &ctx = env.world.ctx;
    long *count = env.at<long>(0) + 2 * crew.rank, *flag = count + 1;
    for (long round = 1; round <= 8 + env.effort; round++) {
        crew.sync();
        if (crew.rank % 2) {
            shmem_long_p(ctx, flag, round, env.next());
            continue;
        }
        shmem_long_atomic_inc(ctx, count, env.next());
        shmem_fence(ctx);
        shmem_long_p(ctx, flag, round, env.next());
        shmem_long_wait_until(ctx, flag, SHMEM_CMP_GE, round);
        EXPECT(oxshmem::load(count) >= round, round);
    }
}

TEST(a_teams_barrier_completes_the_default_contexts_atomics) {
    long *count = env.at<long>(0);
    for (long round = 1; round <= 8; round++) {
        shmem_long_atomic_add(env.world.ctx, count, 1, env.next());
        shmem_barrier(env.spares[0]);
        EXPECT(oxshmem::load(count) >= round, round);
    }
}

// Were a barrier's flags to take the caller's rings, a late one could overwrite its successor.
TEST(world_barriers_may_be_called_on_any_context) {
    const auto &ctx = env.spares[0].ctx;
    const auto *rings = ctx.network;
    const auto posted = [&] { return rings ? oxshmem::load(&rings->queues[env.next() % rings->n_queues].reserved) : 0; };
    const uint64_t before = posted();
    for (int round = 0; round < 8; round++) shmem_barrier_all(round % 2 ? ctx : env.spares[1].ctx);
    EXPECT(posted() == before, posted() - before);
}

} // namespace tests
