// Tests of the bodies of the stream kernels. Each case takes three launches: fill, run, check.
#include "harness.h"

namespace tests {

inline constexpr int stream_kinds = 9, stream_cases = 4 * stream_kinds;

// Whether a launch runs a collective that must be complete on this PE when its kernel ends, with no help from the host.
#define MEETS_BY_ITSELF(step) ((step) % 3 == 1 && (step) / 3 / stream_kinds % 2 && (step) / 3 % stream_kinds < 7)

// Without `meet` the barriers that the host holds between launches are the ones that the kernel relies on.
TEST(grids_run_every_collective_whether_or_not_they_may_wait) {
    namespace stream = oxshmem::stream;
    const int round = env.step / 3, kind = round % stream_kinds, me = env.me(), n = env.n_pes(), root = round % n;
    const bool meet = round / stream_kinds % 2;
    const size_t count = round < 2 * stream_kinds ? 33 + round : 9001 + round;
    const auto collected = [&](int pe) { return pe % 2 ? 0 : count + pe; };
    int *source = env.at<int>(4 * (round % 4)), *dest = env.at<int>((1 << 20) + 4 * (round % 3));
    const auto input = [&](int pe, size_t i) { return int(mix(round, pe, unsigned(i)) % 1000); };
    const size_t span = 2 * n * (count + n), bytes = count * sizeof(int);

    if (env.step % 3 == 1) {
        switch (kind) {
        case 0: return stream::broadcast(env.world, dest, source, bytes, root, meet);
        case 1: return stream::fcollect(env.world, dest, source, bytes, meet);
        case 2: return stream::alltoall(env.world, dest, source, bytes, meet);
        case 3: return stream::alltoalls(env.world, dest, source, 2, 1, count, meet);
        case 4: return stream::collect(env.world, dest, source, collected(me) * sizeof(int), meet);
        case 5: return stream::reduce<oxshmem::Sum>(env.world, dest, source, count, meet);
        case 6: return stream::scan(env.world, dest, source, count, round % 4 < 2, meet);
        case 7: return stream::copy(shmem_ptr(env.world.ctx, dest, env.node_starts ? me : env.next()), source, bytes);
        default:
            if (meet) stream::barrier(env.world);
            return stream::copy_strided(dest, source, 3, 2, 2, count / 2);
        }
    }
    if (oxshmem::block_index() != 0) return;
    if (env.step % 3 == 0) {
        crew.each(span, [&](size_t i) { source[i] = input(me, i), dest[i] = -1; });
        if (crew.rank == 0 && !meet)
            reinterpret_cast<oxshmem::Work *>(env.world.work)->collect_bytes = collected(me) * sizeof(int);
        return;
    }

    const auto sum = [&](int pes, size_t i) {
        int total = 0;
        for (int pe = 0; pe < pes; pe++) total += input(pe, i);
        return total;
    };
    const auto exchanged = [&](size_t i) { return i < n * count ? input(i / count, me * count + i % count) : -1; };
    const auto expected = [&](size_t i) {
        switch (kind) {
        case 0: return i < count ? input(root, i) : -1;
        case 1: return i < n * count ? input(i / count, i % count) : -1;
        case 2: return exchanged(i);
        case 3: return i % 2 ? -1 : exchanged(i / 2);
        case 4:
            for (int pe = 0; pe < n; i -= collected(pe++))
                if (i < collected(pe)) return input(pe, i);
            return -1;
        case 5: return i < count ? sum(n, i) : -1;
        case 6: return i < count ? sum(me + (round % 4 < 2), i) : -1;
        case 7: return i < count ? input(env.node_starts ? me : env.previous(), i) : -1;
        default: return i % 3 < 2 && i / 3 < count / 2 ? input(me, i / 3 * 2 + i % 3) : -1;
        }
    };
    crew.each(span, [&](size_t i) { EXPECT(dest[i] == expected(i), round); });
}

} // namespace tests
