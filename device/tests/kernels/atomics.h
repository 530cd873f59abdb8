// Tests of atomic operations, waits and tests.
#include "harness.h"

namespace tests {

template <class T> OXSHMEM_DEVICE void exchange_between_sentinels(const Env &env, T *words) {
    const auto &ctx = env.world.ctx;
    const int pe = env.next();
    T *word = words + 1, fetched;
    for (int i = 0; i < 3; i++) shmem_atomic_set(ctx, words + i, i == 1 ? T(-5) : T(77), pe);
    EXPECT(shmem_atomic_fetch(ctx, word, pe) == T(-5), sizeof(T));
    EXPECT(shmem_atomic_swap(ctx, word, T(-6), pe) == T(-5), sizeof(T));
    EXPECT(shmem_atomic_fetch_add(ctx, word, T(-1), pe) == T(-6), sizeof(T));
    if constexpr (T(0.5) == 0) {
        EXPECT(shmem_atomic_compare_swap(ctx, word, T(7), T(1), pe) == T(-7), sizeof(T));
        EXPECT(shmem_atomic_compare_swap(ctx, word, T(-7), T(-1), pe) == T(-7), sizeof(T));
        // This one carries out of the word.
        EXPECT(shmem_atomic_fetch_inc(ctx, word, pe) == T(-1), sizeof(T));
        EXPECT(shmem_atomic_fetch_or(ctx, word, T(-4), pe) == 0, sizeof(T));
        EXPECT(shmem_atomic_fetch_and(ctx, word, T(-7), pe) == T(-4), sizeof(T));
        EXPECT(shmem_atomic_fetch_xor(ctx, word, T(1), pe) == T(-8), sizeof(T));
    }
    shmem_atomic_swap_nbi(ctx, &fetched, word, T(3), pe);
    shmem_quiet(ctx);
    EXPECT(fetched == T(-7), sizeof(T));
    EXPECT(shmem_g(ctx, words, pe) == T(77) && shmem_g(ctx, word, pe) == T(3) && shmem_g(ctx, words + 2, pe) == T(77),
           0);
}

TEST(atomics_return_the_old_value_with_its_sign_and_spare_the_neighbours) {
    exchange_between_sentinels(env, env.at<int>(0));
    exchange_between_sentinels(env, env.at<int>(132));
    exchange_between_sentinels(env, env.at<unsigned>(256));
    exchange_between_sentinels(env, env.at<long>(384));
    exchange_between_sentinels(env, env.at<unsigned long long>(512));
    exchange_between_sentinels(env, env.at<float>(640));
    exchange_between_sentinels(env, env.at<double>(768));
}

TEST(no_update_is_lost_when_every_thread_of_every_pe_hits_one_word) {
    const auto &ctx = env.world.ctx;
    struct Words {
        long tickets;
        double twice;
        float once;
        unsigned parity;
        oxshmem::Half halves[2];
        oxshmem::BFloat16 brains[2];
    } *words = env.at<Words>(0);
    int *taken = env.at<int>(1024);
    const int total = env.n_pes() * crew.size;

    const long ticket = shmem_long_atomic_fetch_inc(ctx, &words->tickets, 0);
    shmem_int_atomic_inc(ctx, taken + ticket, 0);
    shmem_float_atomic_add(ctx, &words->once, 1.0f, 0);
    shmem_double_atomic_add(ctx, &words->twice, 2.0, 0);
    shmem_uint_atomic_xor(ctx, &words->parity, mix(unsigned(ticket)), 0);
    // Few enough to count exactly, on both halves of a 32-bit word at once.
    if (ticket < 400) {
        shmem_half_atomic_add(ctx, words->halves + ticket % 2, oxshmem::Half(0.5f), 0);
        shmem_bfloat16_atomic_add(ctx, words->brains + ticket % 2, oxshmem::BFloat16(-1.0f), 0);
    }
    CALL(barrier_all, ctx);
    if (env.me() != 0 || crew.rank != 0) return;

    unsigned parity = 0;
    for (int i = 0; i < total; i++) EXPECT(taken[i] == 1, i), parity ^= mix(i);
    EXPECT(words->tickets == total && words->once == total && words->twice == 2 * total, words->tickets);
    EXPECT(words->parity == parity, 0);
    for (int side = 0; side < 2; side++) {
        const int adds = ((total < 400 ? total : 400) + 1 - side) / 2;
        EXPECT(float(words->halves[side]) == adds * 0.5f && float(words->brains[side]) == -adds, side);
    }
}

// The blocking compare-and-swap must order the get that follows it.
TEST(a_lock_made_of_compare_swap_guards_gets_and_puts) {
    const auto &ctx = env.world.ctx;
    int *lock = env.at<int>(0);
    long *counter = env.at<long>(256);
    for (int round = 0; round < env.effort; round++) {
        while (shmem_int_atomic_compare_swap(ctx, lock, 0, 1, 0) != 0) oxshmem::pause();
        long value;
        shmem_long_get(ctx, &value, counter, 1, 0);
        value++;
        shmem_long_put(ctx, counter, &value, 1, 0);
        shmem_fence(ctx);
        shmem_int_atomic_set(ctx, lock, 0, 0);
    }
    shmem_barrier_all(ctx);
    EXPECT(shmem_long_g(ctx, counter, 0) == env.effort * env.n_pes(), 0);
}

TEST(comparisons_respect_the_sign_of_the_type) {
    const auto &ctx = env.world.ctx;
    *env.at<short>(0) = -2;
    const int cmps[] = {SHMEM_CMP_EQ, SHMEM_CMP_NE, SHMEM_CMP_GT, SHMEM_CMP_GE, SHMEM_CMP_LT, SHMEM_CMP_LE};
    const int below[] = {0, 1, 0, 0, 1, 1}, equal[] = {1, 0, 0, 1, 0, 1}, above[] = {0, 1, 1, 1, 0, 0};
    for (int i = 0; i < 6; i++) {
        EXPECT(shmem_short_test(ctx, env.at<short>(0), cmps[i], 1) == below[i], i);
        EXPECT(shmem_short_test(ctx, env.at<short>(0), cmps[i], -2) == equal[i], i);
        EXPECT(shmem_ushort_test(ctx, env.at<unsigned short>(0), cmps[i], 1) == above[i], i);
    }
}

TEST(waits_on_empty_or_masked_sets_return_at_once) {
    const auto &ctx = env.world.ctx;
    const int masked[3] = {1, 1, 1}, ones[3] = {1, 1, 1};
    size_t indices[3];
    for (size_t count = 0; count <= 3; count += 3) {
        int *ivars = count ? env.at<int>(0) : nullptr;
        shmem_int_wait_until_all(ctx, ivars, count, masked, SHMEM_CMP_EQ, 1);
        shmem_int_wait_until_all_vector(ctx, ivars, count, masked, SHMEM_CMP_EQ, ones);
        EXPECT(shmem_int_wait_until_any(ctx, ivars, count, masked, SHMEM_CMP_EQ, 1) == ~size_t(0), count);
        EXPECT(shmem_int_wait_until_some(ctx, ivars, count, indices, masked, SHMEM_CMP_EQ, 1) == 0, count);
        EXPECT(shmem_int_test_all(ctx, ivars, count, masked, SHMEM_CMP_EQ, 1) == 1, count);
        EXPECT(shmem_int_test_any(ctx, ivars, count, masked, SHMEM_CMP_EQ, 0) == ~size_t(0), count);
        EXPECT(shmem_int_test_some(ctx, ivars, count, indices, masked, SHMEM_CMP_EQ, 0) == 0, count);
    }
}

TEST(waits_on_sets_find_each_variable_that_is_ready) {
    const auto &ctx = env.world.ctx;
    long *ivars = env.at<long>(0);
    const long wanted[5] = {10, 11, 12, 13, 14};
    int status[5] = {};
    size_t indices[5];
    for (int i = 0; i < 5; i += 2) shmem_long_atomic_set(ctx, ivars + i, wanted[i], env.next());

    for (int found = 0; found < 3; found++) {
        const size_t i = shmem_wait_until_any_vector(ctx, ivars, 5, status, SHMEM_CMP_EQ, wanted);
        EXPECT(i < 5 && i % 2 == 0 && !status[i], i);
        status[i % 5] = 1;
    }
    EXPECT(shmem_long_wait_until_some(ctx, ivars, 5, indices, nullptr, SHMEM_CMP_GT, 10) == 2, 0);
    EXPECT(indices[0] == 2 && indices[1] == 4, indices[0]);
    EXPECT(!shmem_long_test_all_vector(ctx, ivars, 5, nullptr, SHMEM_CMP_EQ, wanted), 0);
    EXPECT(shmem_long_test_all(ctx, ivars, 5, status, SHMEM_CMP_EQ, 0), 0);

    // Repeated calls must not starve a variable.
    unsigned seen = 0;
    for (int call = 0; call < 10000 && seen != 0b10101; call++)
        seen |= 1u << shmem_long_test_any(ctx, ivars, 5, nullptr, SHMEM_CMP_NE, 0) % 32;
    EXPECT(seen == 0b10101, seen);
}

TEST(a_group_waits_for_all_of_a_set) {
    const auto &ctx = env.world.ctx;
    const size_t count = 150;
    int *flags = env.at<int>(0), *data = env.at<int>(4096);
    crew.each(count, [&](size_t i) {
        shmem_int_p(ctx, data + i, int(i) + 1, env.next());
        shmem_fence(ctx);
        shmem_int_atomic_set(ctx, flags + i, 1, env.next());
    });
    CALL(int_wait_until_all, ctx, flags, count, nullptr, SHMEM_CMP_EQ, 1);
    for (size_t i = 0; i < count; i++) EXPECT(data[i] == int(i) + 1, i);
}

} // namespace tests
