// The list of tests, and the kernel that runs each. Also what the compile checks compile.
#include "atomics.h"
#include "collectives.h"
#include "litmus.h"
#include "misuse.h"
#include "rings.h"
#include "stream.h"
#include "transfers.h"

// X(test, form, blocks, launches)
#define BY_A_THREAD(X, test) X(test, thread, 1, 1)
#define BY_A_BLOCK(X, test) X(test, block, 1, 1)
#define BY_EACH(X, test) X(test, thread, 1, 1) X(test, warp, 1, 1) X(test, block, 1, 1)

#define EVERY_TEST(X)                                                                                                  \
    BY_EACH(X, copies_move_the_bytes_named_and_no_others)                                                              \
    BY_A_BLOCK(X, the_vectors_that_a_copy_reads_lie_inside_its_source)                                                 \
    BY_EACH(X, empty_calls_accept_null)                                                                                \
    BY_EACH(X, typed_transfers_reach_the_pe_that_the_context_names)                                                    \
    BY_EACH(X, strided_transfers_leave_the_gaps_alone)                                                                 \
    BY_EACH(X, many_pes_add_to_one_signal_and_every_payload_is_visible)                                                \
    BY_EACH(X, a_signal_follows_a_short_put_of_any_size_and_alignment)                                                 \
    BY_EACH(X, a_bare_signal_is_ordered_by_fence)                                                                      \
    BY_A_THREAD(X, queries_answer_for_any_pe_and_address)                                                              \
    BY_A_THREAD(X, atomics_return_the_old_value_with_its_sign_and_spare_the_neighbours)                                \
    BY_A_BLOCK(X, no_update_is_lost_when_every_thread_of_every_pe_hits_one_word)                                       \
    BY_A_THREAD(X, a_lock_made_of_compare_swap_guards_gets_and_puts)                                                   \
    X(every_thread_can_flood_every_pe_with_mixed_requests, block, 3, 1)                                                \
    BY_A_THREAD(X, gets_reach_aligned_and_misaligned_local_memory)                                                     \
    BY_A_THREAD(X, long_transfers_work_from_and_to_local_memory)                                                       \
    BY_EACH(X, a_blocking_put_is_finished_with_its_source)                                                             \
    BY_A_THREAD(X, fence_orders_an_atomic_before_a_put)                                                                \
    BY_A_BLOCK(X, fence_orders_an_atomic_that_was_posted_beside_a_put)                                                 \
    BY_A_THREAD(X, a_teams_barrier_completes_the_default_contexts_atomics)                                             \
    BY_A_THREAD(X, world_barriers_may_be_called_on_any_context)                                                        \
    BY_A_THREAD(X, comparisons_respect_the_sign_of_the_type)                                                           \
    BY_A_THREAD(X, waits_on_empty_or_masked_sets_return_at_once)                                                       \
    BY_A_THREAD(X, waits_on_sets_find_each_variable_that_is_ready)                                                     \
    BY_EACH(X, a_group_waits_for_all_of_a_set)                                                                         \
    BY_EACH(X, a_barrier_completes_the_puts_of_every_thread)                                                           \
    BY_EACH(X, broadcast_fcollect_and_alltoall_deliver_any_size_at_any_offset)                                         \
    BY_EACH(X, collect_joins_unequal_blocks_in_team_order)                                                             \
    BY_EACH(X, alltoalls_follows_both_strides)                                                                         \
    BY_EACH(X, floating_reductions_combine_in_team_order)                                                              \
    X(half_reductions_round_once, warp, 1, 1)                                                                          \
    BY_A_BLOCK(X, integer_reductions_apply_their_operator)                                                             \
    X(complex_reductions_work_at_half_alignment, warp, 1, 1)                                                           \
    BY_A_BLOCK(X, scans_cover_the_pes_before)                                                                          \
    X(blocks_run_collectives_at_once_on_different_teams, block, tests::spare_teams, 1)                                 \
    BY_A_BLOCK(X, counters_wrap_without_harm)                                                                          \
    X(grids_run_every_collective_whether_or_not_they_may_wait, block, 3, 3 * tests::stream_cases)                      \
    BY_A_BLOCK(X, block_scope_passes_a_message_between_warps)                                                          \
    X(device_scope_passes_a_message_between_blocks, thread, 2, 1)                                                      \
    BY_A_THREAD(X, system_scope_passes_a_message_between_pes)                                                          \
    BY_A_THREAD(X, device_scope_passes_a_message_between_pes_of_one_gpu)                                               \
    BY_A_BLOCK(X, a_barrier_orders_ordinary_accesses_at_its_scope)                                                     \
    BY_A_THREAD(X, quiet_completes_a_put_before_a_later_get)                                                           \
    BY_A_BLOCK(X, a_block_barrier_orders_the_memory_named)

#define DEFINE_KERNEL(test, form, ...)                                                                                 \
    KERNEL test##_##form(const tests::Env env) {                                                                       \
        const tests::Crew<tests::Form::form> crew(env);                                                                \
        if (crew.rank < crew.size) tests::test(env, crew);                                                             \
    }

EVERY_TEST(DEFINE_KERNEL)
BY_A_BLOCK(DEFINE_KERNEL, misuse)
