// Tests of puts, gets, signals and queries.
#include "harness.h"

namespace tests {

// The next PE's copy of `count` elements, for a test to fill and to check. If it is not mapped, a copy stands in.
template <class T> struct Neighbours {
    const Env &env;
    T *symmetric, *view;

    OXSHMEM_DEVICE Neighbours(const Env &of, T *at) : env(of), symmetric(at) {
        view = mapped() ? shmem_ptr(env.world.ctx, at, env.next()) : env.at<T>(3 << 20);
    }

    OXSHMEM_DEVICE bool mapped() const { return env.on_one_node(env.me(), env.next()); }
    OXSHMEM_DEVICE T &operator[](size_t i) const { return view[i]; }

    template <class C> OXSHMEM_DEVICE void send(C, size_t count) const {
        if (mapped()) return;
        CALL(putmem, env.world.ctx, symmetric, view, count * sizeof(T), env.next());
        CALL(quiet, env.world.ctx);
    }

    template <class C> OXSHMEM_DEVICE void fetch(C, size_t count) const {
        if (!mapped()) CALL(getmem, env.world.ctx, view, symmetric, count * sizeof(T), env.next());
    }
};

// Every pair of alignments in 256 rounds. The PE checks its neighbour's memory itself, so no barrier is needed.
TEST(copies_move_the_bytes_named_and_no_others) {
    const auto &ctx = env.world.ctx;
    char *source = env.at<char>(0), *dest = env.at<char>(1 << 20), *back = env.at<char>(2 << 20);
    const Neighbours<char> remote(env, dest);
    for (int round = 0; round < 8 + env.effort; round++) {
        const unsigned pair = round * 77 % 256, from = pair % 16, to = 16 + pair / 16 + round % 7 * 16;
        const size_t bytes = round == 0 ? 0 : some_size(round, C::form == Form::block ? 70000 : 4500);
        const size_t span = to + bytes + 32;
        crew.each(span, [&](size_t i) { source[i] = pattern(round, env.me(), i), remote[i] = back[i] = guard; });
        remote.send(crew, span);
        CALL(putmem, ctx, dest + to, source + from, bytes, env.next());
        CALL(quiet, ctx);
        CALL(getmem, ctx, back + from, dest + to, bytes, env.next());
        remote.fetch(crew, span);
        crew.each(span, [&](size_t i) {
            EXPECT(remote[i] == (i - to < bytes ? pattern(round, env.me(), i - to + from) : guard), round);
            EXPECT(back[i] == (i - from < bytes ? pattern(round, env.me(), i) : guard), round);
        });
        crew.sync();
    }
}

// Guard bytes show a stray store, but not a stray load.
TEST(the_vectors_that_a_copy_reads_lie_inside_its_source) {
    crew.each(256, [&](size_t pair) {
        const size_t from = pair % 16, to = pair / 16;
        for (size_t bytes = 0; bytes < 4200; bytes += bytes == 80 ? 4000 : 1) {
            const oxshmem::Split split(env.arena + to, env.arena + from, bytes);
            const size_t first = from + split.head, end = first + 16 * split.vectors;
            EXPECT(bytes - 16 * split.vectors < (bytes < 4096 ? 64 : 176), bytes);
            if (split.vectors) EXPECT(first / 16 * 16 >= from && (end + 15) / 16 * 16 <= from + bytes, bytes);
        }
    });
}

TEST(empty_calls_accept_null) {
    const auto &ctx = env.world.ctx;
    long *null = nullptr;
    CALL(long_put, ctx, null, null, 0, env.next());
    CALL(long_get, ctx, null, null, 0, env.next());
    CALL(long_iput, ctx, null, null, 2, 3, 0, env.next());
    CALL(long_broadcast, env.world, null, null, 0, 0);
    CALL(long_collect, env.world, null, null, 0);
    CALL(long_sum_reduce, env.world, null, null, 0);
    // With no data, the signal still goes.
    uint64_t *signal = env.at<uint64_t>(0);
    CALL(long_put_signal, ctx, null, null, 0, signal, 7, SHMEM_SIGNAL_SET, env.next());
    EXPECT(shmem_signal_wait_until(ctx, signal, SHMEM_CMP_NE, 0) == 7, 0);
}

TEST(typed_transfers_reach_the_pe_that_the_context_names) {
    const auto &team = env.alternate;
    const auto &ctx = team.ctx;
    const int n = shmem_n_pes(ctx), next = (shmem_my_pe(ctx) + 1) % n, previous = (shmem_my_pe(ctx) + n - 1) % n;
    const int sender = shmem_team_translate_pe(team, previous, env.world);
    short *shorts = env.at<short>(2);
    double *doubles = env.at<double>(1024);
    auto *halves = env.at<oxshmem::Half>(2048);
    long *wide = env.at<long>(4096 + 8);

    // Sources need not be symmetric, nor in global memory, but every thread of a group must pass the same one.
    short own_shorts[5];
    short *source = C::form == Form::thread ? own_shorts : env.at<short>(8192);
    long *wide_source = env.at<long>(9000);
    crew.each(5, [&](size_t i) { source[i] = short(-100 * env.me() - int(i)); });
    crew.each(4, [&](size_t i) { wide_source[i] = 10 * env.me() + long(i) + 1; });
    CALL(short_put_nbi, ctx, shorts, source, 5, next);
    CALL(put128, ctx, wide, wide_source, 2, next);
    if (crew.rank == 0) {
        shmem_double_p(ctx, doubles, env.me() + 0.5, next);
        shmem_half_p(ctx, halves + 1, oxshmem::Half(env.me() + 0.25f), next);
    }
    CALL(barrier, team);

    for (int i = -1; i < 6; i++) EXPECT(shorts[i] == (i >= 0 && i < 5 ? -100 * sender - i : 0), i);
    for (int i = -1; i < 5; i++) EXPECT(wide[i] == (i >= 0 && i < 4 ? 10 * sender + i + 1 : 0), i);
    EXPECT(*doubles == sender + 0.5, sender);
    EXPECT(halves[0].bits == 0 && float(halves[1]) == sender + 0.25f && halves[2].bits == 0, sender);
    EXPECT(shmem_g(ctx, doubles, next) == env.me() + 0.5, next);
    crew.sync();
    CALL(get_nbi, ctx, source, shorts + 1, 2, next);
    CALL(quiet, ctx);
    EXPECT(source[0] == -100 * env.me() - 1 && source[1] == -100 * env.me() - 2, source[0]);
}

TEST(strided_transfers_leave_the_gaps_alone) {
    const auto &ctx = env.world.ctx;
    int *source = env.at<int>(0), *dest = env.at<int>(1 << 20), *back = env.at<int>(2 << 20);
    const Neighbours<int> remote(env, dest);
    for (int round = 0; round < 6; round++) {
        // Single elements, runs that the group shares out, and runs that it copies one by one.
        const size_t length = round < 2 ? 1 : round < 4 ? 3 : 4 * crew.size + 1, count = round < 4 ? 70 : 3;
        const size_t sst = length + round % 2, dst = length + 2, span = dst * count;
        crew.each(span, [&](size_t i) { source[i] = int(i) + 1, remote[i] = back[i] = -1; });
        remote.send(crew, span);
        if (length == 1) CALL(int_iput, ctx, dest, source, dst, sst, count, env.next());
        else CALL(int_ibput, ctx, dest, source, dst, sst, length, count, env.next());
        CALL(quiet, ctx);
        if (length == 1) CALL(iget32, ctx, back, dest, sst, dst, count, env.next());
        else CALL(ibget, ctx, back, dest, sst, dst, length, count, env.next());
        remote.fetch(crew, span);
        crew.each(span, [&](size_t i) {
            EXPECT(remote[i] == (i % dst < length ? int(i / dst * sst + i % dst) + 1 : -1), round);
            EXPECT(back[i] == (i % sst < length && i / sst < count ? int(i) + 1 : -1), round);
        });
        crew.sync();
    }
}

TEST(many_pes_add_to_one_signal_and_every_payload_is_visible) {
    const auto &ctx = env.world.ctx;
    const size_t count = 301;
    auto *signal = env.at<unsigned long long>(0);
    int *source = env.at<int>(1024), *inbox = env.at<int>(8192);
    for (int round = 1; round <= 2 + env.effort / 8; round++) {
        crew.each(count, [&](size_t i) { source[i] = mix(round, env.me(), i); });
        for (int pe = 0; pe < env.n_pes(); pe++)
            CALL(int_put_signal, ctx, inbox + env.me() * count, source, count, signal, 3, SHMEM_SIGNAL_ADD, pe);
        CALL(signal_wait_until, ctx, signal, SHMEM_CMP_EQ, 3 * round * env.n_pes());
        crew.each(count * env.n_pes(),
                  [&](size_t i) { EXPECT(inbox[i] == int(mix(round, i / count, i % count)), round); });
        CALL(barrier_all, ctx);
    }
}

// The sizes lie on both sides of what one request holds, and of what a host thread packs into one order.
TEST(a_signal_follows_a_short_put_of_any_size_and_alignment) {
    const auto &ctx = env.world.ctx;
    const unsigned room = 256, sizes[] = {8, 0, 4, 12, 32, 40, 1, 28, 88, 89, 200};
    uint64_t *set = env.at<uint64_t>(0), *added = env.at<uint64_t>(128);
    for (unsigned round = 0; round < 22 + unsigned(env.effort); round++) {
        const unsigned bytes = sizes[round % 11], shift = round % 7 == 6 ? 1 : round % 3 * 4;
        char *source = env.at<char>(1024 + 2 * room * round), *inbox = source + room;
        crew.each(bytes, [&](size_t i) { source[i] = pattern(round, env.me(), i); });
        if (round % 2) CALL(putmem_signal, ctx, inbox + shift, source, bytes, added, 1, SHMEM_SIGNAL_ADD, env.next());
        else CALL(putmem_signal, ctx, inbox + shift, source, bytes, set, round / 2 + 1, SHMEM_SIGNAL_SET, env.next());
        CALL(signal_wait_until, ctx, round % 2 ? added : set, SHMEM_CMP_GT, round / 2);
        crew.each(room, [&](size_t i) {
            EXPECT(inbox[i] == (i - shift < bytes ? pattern(round, env.previous(), i - shift) : 0), round);
        });
        // Otherwise a later signal could stand in for this round's.
        CALL(barrier_all, ctx);
    }
}

TEST(a_bare_signal_is_ordered_by_fence) {
    const auto &ctx = env.world.ctx;
    uint64_t *set = env.at<uint64_t>(0), *added = env.at<uint64_t>(128);
    long *data = env.at<long>(1024);
    for (long round = 1; round <= 2 + env.effort / 8; round++) {
        crew.each(100, [&](size_t i) { shmem_long_p(ctx, data + i, round, env.next()); });
        CALL(fence, ctx);
        if (crew.rank == 0 && round % 2) shmem_signal_set(ctx, set, round, env.next());
        if (crew.rank == 0 && round % 2 == 0) shmem_signal_add(ctx, added, 2, env.next());
        CALL(signal_wait_until, ctx, round % 2 ? set : added, SHMEM_CMP_GE, round);
        EXPECT(shmem_signal_fetch(ctx, round % 2 ? set : added) == uint64_t(round), round);
        crew.each(100, [&](size_t i) { EXPECT(data[i] == round, round); });
        CALL(sync_all, ctx);
    }
}

TEST(queries_answer_for_any_pe_and_address) {
    const auto &ctx = env.world.ctx;
    const auto &half = env.alternate;
    int local = 0, *symmetric = env.at<int>(0);
    EXPECT(shmem_team_my_pe(half) == env.me() / 2, 0);
    EXPECT(shmem_team_n_pes(half) == (env.n_pes() + 1 - env.me() % 2) / 2, 0);
    EXPECT(shmem_team_my_pe(shmemx_team_world(half.ctx)) == env.me(), 0);
    for (int pe = -1; pe <= env.n_pes(); pe++) {
        const bool exists = pe >= 0 && pe < env.n_pes(), member = exists && pe % 2 == env.me() % 2;
        EXPECT(shmem_team_translate_pe(env.world, pe, half) == (member ? pe / 2 : -1), pe);
        EXPECT(shmem_pe_accessible(ctx, pe) == exists && shmem_addr_accessible(ctx, symmetric, pe) == exists, pe);
        EXPECT((shmem_ptr(ctx, symmetric, pe) != nullptr) == (exists && env.on_one_node(env.me(), pe)), pe);
        EXPECT(!shmem_addr_accessible(ctx, &local, pe) && !shmem_ptr(ctx, &local, pe), pe);
        if (member) EXPECT(shmem_team_ptr(half, symmetric, pe / 2) == shmem_ptr(ctx, symmetric, pe), pe);
    }
    EXPECT(shmem_ptr(ctx, symmetric, env.me()) == symmetric, 0);
    store_to_next(env, symmetric, env.me() + 1);
    shmem_barrier_all(ctx);
    EXPECT(*symmetric == env.previous() + 1, *symmetric);
}

} // namespace tests
