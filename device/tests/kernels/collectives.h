// Tests of barriers and collectives. Rounds follow each other with no barrier between, as in a real program.
#include "harness.h"

namespace tests {

using Team = shmemx_device_team_t;

OXSHMEM_DEVICE const Team &some_team(const Env &env, int round) { return round % 3 == 2 ? env.alternate : env.world; }

template <class C> OXSHMEM_DEVICE void barrier_rounds(const Env &env, C crew, const Team &team, int rounds) {
    const int me = team.ctx.my_pe, n = team.ctx.n_pes;
    for (int round = 1; round <= rounds; round++) {
        int *slots = env.at<int>(round % 2 * 4096);
        crew.each(n, [&](size_t pe) { shmem_int_p(team.ctx, slots + me, round, int(pe)); });
        if (round % 4 < 2) CALL(barrier, team);
        else CALL(team_sync, team);
        for (int pe = 0; pe < n; pe++) EXPECT(slots[pe] == round, round);
    }
}

TEST(a_barrier_completes_the_puts_of_every_thread) { barrier_rounds(env, crew, env.world, 4 + env.effort); }

template <class C>
OXSHMEM_DEVICE void gather_round(const Env &env, C crew, const Team &team, char *memory, int round, size_t bytes) {
    const int me = team.ctx.my_pe, n = team.ctx.n_pes, root = round % n, kind = mix(round) % 3;
    const size_t total = kind == 0 ? bytes : bytes * n, align = round % 2 ? 1 : 16;
    char *source = memory + mix(round, 3) % 16 / align * align;
    char *dest = memory + (512 << 10) + 16 + mix(round, 4) % 16 / align * align;
    crew.sync();
    crew.each(kind == 2 ? total : bytes, [&](size_t i) { source[i] = pattern(round, me, i); });
    crew.each(total + 32, [&](size_t i) { (dest - 16)[i] = guard; });
    if (kind == 0) CALL(broadcastmem, team, dest, source, bytes, root);
    if (kind == 1) CALL(fcollectmem, team, dest, source, bytes);
    if (kind == 2) CALL(alltoallmem, team, dest, source, bytes);
    crew.each(total + 32, [&](size_t at) {
        const size_t i = at - 16, within = i % bytes + (kind == 2 ? me * bytes : 0);
        EXPECT((dest - 16)[at] == (i < total ? pattern(round, kind == 0 ? root : int(i / bytes), within) : guard),
               round);
    });
}

TEST(broadcast_fcollect_and_alltoall_deliver_any_size_at_any_offset) {
    for (int round = 0; round < 12 + env.effort; round++)
        gather_round(env, crew, some_team(env, round), env.arena, round, some_size(round, most_bytes<C>));
}

TEST(collect_joins_unequal_blocks_in_team_order) {
    short *source = env.at<short>(2), *dest = env.at<short>(4096);
    for (int round = 0; round < 6; round++) {
        const auto &team = round % 2 ? env.alternate : env.world;
        const auto count = [&](int pe) { return (pe + round) % 3 * (17 + 20 * round); };
        crew.each(count(team.ctx.my_pe), [&](size_t i) { source[i] = short(mix(round, team.ctx.my_pe, i)); });
        crew.each(240 * team.ctx.n_pes, [&](size_t i) { dest[i] = -1; });
        CALL(short_collect, team, dest, source, count(team.ctx.my_pe));
        const short *block = dest;
        for (int pe = 0; pe < team.ctx.n_pes; block += count(pe++))
            crew.each(count(pe), [&](size_t i) { EXPECT(block[i] == short(mix(round, pe, i)), round); });
        EXPECT(*block == -1, round);
        crew.sync();
    }
}

TEST(alltoalls_follows_both_strides) {
    const size_t count = 23, total = count * env.n_pes();
    long *source = env.at<long>(0), *dest = env.at<long>(1 << 20);
    crew.each(total, [&](size_t i) { source[3 * i] = 1000 * env.me() + long(i) + 1; });
    CALL(long_alltoalls, env.world, dest, source, 2, 3, count);
    crew.each(total, [&](size_t i) {
        EXPECT(dest[2 * i] == long(1000 * (i / count) + env.me() * count + i % count + 1) && dest[2 * i + 1] == 0, i);
    });
}

// Runs `reduce(team, dest, source, count)` at many sizes, in place and not. `value(hash)` makes an input, and
// `combine` folds the inputs of the PEs below `covered(team)` in team order, in the type Wide. Bits must match.
template <class T, class Wide = T, class C, class Reduce, class Value, class Combine, class Covered>
OXSHMEM_DEVICE void fold_rounds(const Env &env, C crew, Reduce reduce, Value value, Combine combine, Covered covered) {
    for (int round = 0; round < 6 + env.effort / 8; round++) {
        const auto &team = some_team(env, round);
        const size_t most = most_bytes<C> / sizeof(T);
        const size_t count = round < 2 ? most - round : some_size(round + sizeof(T), most);
        T *source = env.at<T>(64 + mix(round, 5) % 4 * alignof(T));
        T *dest = round % 2 ? source : env.at<T>((1 << 20) + mix(round, 6) % 4 * alignof(T));
        const auto input = [&](int pe, size_t i) { return T(value(mix(round, pe, unsigned(i)))); };
        char *before = reinterpret_cast<char *>(dest) - 1, *after = reinterpret_cast<char *>(dest + count);

        crew.sync();
        crew.each(count, [&](size_t i) { source[i] = input(team.ctx.my_pe, i); });
        if (crew.rank == 0) *before = *after = guard;
        reduce(team, dest, source, count);
        crew.each(count, [&](size_t i) {
            // Each node's members first, and then the nodes.
            Wide wide = {}, node = {};
            for (int pe = 0, first = 0; pe < covered(team); pe++) {
                node = pe > first ? combine(node, Wide(input(pe, i))) : Wide(input(pe, i));
                const int world = team.ctx.start + pe * team.ctx.stride;
                if (pe + 1 < covered(team) && env.on_one_node(world, world + team.ctx.stride)) continue;
                wide = first ? combine(wide, node) : node, first = pe + 1;
            }
            const T expected = T(wide);
            for (size_t k = 0; k < sizeof(T); k++)
                EXPECT(((const char *)(dest + i))[k] == ((const char *)&expected)[k], round);
        });
        EXPECT(*before == guard && *after == guard, round);
    }
}

#define FOLD(name, T, Wide, value, combined, covered)                                                                  \
    fold_rounds<T, Wide>(                                                                                              \
        env, crew, [&](const Team &team, T *dest, const T *source, size_t n) { CALL(name, team, dest, source, n); },   \
        [](unsigned hash) { return value; }, [](Wide a, Wide b) { return (Wide)(combined); },                          \
        [](const Team &team) { return covered; })

#define REDUCE(name, T, Wide, value, combined) FOLD(name, T, Wide, value, combined, team.ctx.n_pes)

// The floats differ widely in size, so another order of addition would give other bits.
TEST(floating_reductions_combine_in_team_order) {
    REDUCE(float_sum_reduce, float, float, float(int(hash) >> hash % 24), a + b);
    REDUCE(double_min_reduce, double, double, int(hash) / 8.0, a < b ? a : b);
}

TEST(half_reductions_round_once) {
    REDUCE(half_sum_reduce, oxshmem::Half, float, int(hash % 4001 - 2000) / 16.0f, a + b);
    REDUCE(bfloat16_sum_reduce, oxshmem::BFloat16, float, int(hash % 4001 - 2000) / 16.0f, a + b);
    // Ties go to even, and a NaN whose payload would carry stays one.
    EXPECT(oxshmem::Half(1.0f).bits == 0x3c00 && oxshmem::Half(2049.0f).bits == 0x6800, 0);
    EXPECT(oxshmem::BFloat16(257.0f).bits == 0x4380 && oxshmem::BFloat16(259.0f).bits == 0x4382, 0);
    EXPECT((oxshmem::BFloat16(oxshmem::bit_cast<float>(0xffffffffu)).bits & 0x7fff) > 0x7f80, 0);
}

TEST(integer_reductions_apply_their_operator) {
    REDUCE(schar_max_reduce, signed char, signed char, hash, a > b ? a : b);
    REDUCE(ushort_xor_reduce, unsigned short, unsigned short, hash, a ^ b);
    REDUCE(uint_and_reduce, unsigned, unsigned, hash | hash >> 7, a & b);
    REDUCE(or_reduce, long long, long long, 1ll << hash % 63, a | b);
}

TEST(complex_reductions_work_at_half_alignment) {
    using Single = oxshmem::Complex<float>;
    using Double = oxshmem::Complex<double>;
    REDUCE(complexf_sum_reduce, Single, Single, (Single{float(hash % 99), float(hash % 7)}),
           (Single{a.re + b.re, a.im + b.im}));
    REDUCE(complexd_prod_reduce, Double, Double, (Double{1.0 + hash % 3, 1.0 + hash % 5}),
           (Double{a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re}));
}

TEST(scans_cover_the_pes_before) {
    FOLD(uint_sum_inscan, unsigned, unsigned, hash, a + b, team.ctx.my_pe + 1);
    FOLD(long_sum_exscan, long, long, int(hash), a + b, team.ctx.my_pe);
}

TEST(blocks_run_collectives_at_once_on_different_teams) {
    const unsigned block = oxshmem::block_index();
    for (int round = 0; round < 6 + env.effort / 4; round++) {
        const int seed = round * spare_teams + block;
        gather_round(env, crew, env.spares[block], env.arena + (block << 20), seed, some_size(seed, most_bytes<C>));
    }
}

// Stands in for hours of running: winds the counters to just before their ends, with stale flags in every inbox.
TEST(counters_wrap_without_harm) {
    const auto &team = env.spares[0];
    auto *work = reinterpret_cast<oxshmem::Work *>(team.work);
    crew.each(env.n_pes(), [&](size_t pe) { work->held[pe] = work->heard[pe] = 0xfffffffd; });
    if (crew.rank == 0) work->packet_rounds = oxshmem::last_packet_round - 3;
    if (crew.rank == 0) work->node_meetings = work->leader_meetings = 0xfffffffd;
    crew.each(env.node_starts ? 0 : 2 * 64, [&](size_t i) {
        const uint64_t stale = (2 - i / 64) << 32 | 0x54545454;
        work->inboxes[i / 64][i % 64] = {stale, stale};
    });
    CALL(barrier_all, env.world.ctx);
    barrier_rounds(env, crew, team, 6);
    for (int round = 0; round < 8; round++)
        gather_round(env, crew, team, env.arena + (1 << 20), round, round < 3 ? 1 : 100 / env.n_pes() + 1);
    EXPECT(env.node_starts ? work->node_meetings == 19 : work->packet_rounds == 5, work->packet_rounds);
}

} // namespace tests
