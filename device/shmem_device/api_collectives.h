// The names of the collectives that carry data. Each returns 0, as the host's do on success.
#ifndef OXSHMEM_DEVICE_API_COLLECTIVES_H
#define OXSHMEM_DEVICE_API_COLLECTIVES_H

#include <shmem_device/api_names.h>
#include <shmem_device/gather.h>
#include <shmem_device/reduce.h>

// `parameters` and `arguments` are what follows dest and source, in parentheses.
#define OXSHMEM_UNWRAP(...) __VA_ARGS__
#define OXSHMEM_COLLECTIVE_ROUTINE(group, HEAD, T, As, name, algorithm, parameters, arguments)                         \
    HEAD(As) int name(OXSHMEM_TEAM, T *dest, const T *source, OXSHMEM_UNWRAP parameters, OXSHMEM_SCOPE) {              \
        OXSHMEM_AS_COLLECTIVE(oxshmem::algorithm(group, call, (As *)dest, (const As *)source,                          \
                                                 OXSHMEM_UNWRAP arguments))                                            \
        return 0;                                                                                                      \
    }

// M is "mem" or nothing.
#define OXSHMEM_GROUP_GATHERS(S, G, group, HEAD, N, M, T, As)                                                          \
    OXSHMEM_COLLECTIVE_ROUTINE(group, HEAD, T, As, S##N##broadcast##M##G, broadcast,                                   \
                               (OXSHMEM_SIZE nelems, int pe_root), (nelems, pe_root))                                  \
    OXSHMEM_COLLECTIVE_ROUTINE(group, HEAD, T, As, S##N##collect##M##G, collect, (OXSHMEM_SIZE nelems), (nelems))      \
    OXSHMEM_COLLECTIVE_ROUTINE(group, HEAD, T, As, S##N##fcollect##M##G, fcollect, (OXSHMEM_SIZE nelems), (nelems))    \
    OXSHMEM_COLLECTIVE_ROUTINE(group, HEAD, T, As, S##N##alltoall##M##G, alltoall, (OXSHMEM_SIZE nelems), (nelems))    \
    OXSHMEM_COLLECTIVE_ROUTINE(group, HEAD, T, As, S##N##alltoalls##M##G, alltoalls,                                   \
                               (OXSHMEM_STRIDES, OXSHMEM_SIZE nelems), (dst, sst, nelems))

#define OXSHMEM_GATHERS(HEAD, N, T, As) OXSHMEM_FOR_GROUPS(OXSHMEM_GROUP_GATHERS, HEAD, N, , T, As)

OXSHMEM_FOR_ANY(OXSHMEM_GATHERS)
OXSHMEM_FOR_RMA(OXSHMEM_GATHERS)
OXSHMEM_FOR_HALVES(OXSHMEM_GATHERS)
OXSHMEM_FOR_GROUPS(OXSHMEM_GROUP_GATHERS, OXSHMEM_HEAD_EXACT, , mem, void, char)

#define OXSHMEM_GROUP_FOLD(S, G, group, HEAD, T, As, name, Op, fold)                                                   \
    OXSHMEM_COLLECTIVE_ROUTINE(group, HEAD, T, As, S##name##G, reduce<oxshmem::Op>, (OXSHMEM_SIZE nelems),             \
                               (nelems, oxshmem::Fold::fold))

#define OXSHMEM_FOLD(...) OXSHMEM_FOR_GROUPS(OXSHMEM_GROUP_FOLD, __VA_ARGS__)

#define OXSHMEM_BITWISE_FOLDS(HEAD, N, T, As)                                                                          \
    OXSHMEM_FOLD(HEAD, T, As, N##and_reduce, And, all)                                                                 \
    OXSHMEM_FOLD(HEAD, T, As, N##or_reduce, Or, all)                                                                   \
    OXSHMEM_FOLD(HEAD, T, As, N##xor_reduce, Xor, all)

#define OXSHMEM_ORDERED_FOLDS(HEAD, N, T, As)                                                                          \
    OXSHMEM_FOLD(HEAD, T, As, N##max_reduce, Max, all)                                                                 \
    OXSHMEM_FOLD(HEAD, T, As, N##min_reduce, Min, all)

#define OXSHMEM_ARITHMETIC_FOLDS(HEAD, N, T, As)                                                                       \
    OXSHMEM_FOLD(HEAD, T, As, N##sum_reduce, Sum, all)                                                                 \
    OXSHMEM_FOLD(HEAD, T, As, N##prod_reduce, Prod, all)                                                               \
    OXSHMEM_FOLD(HEAD, T, As, N##sum_inscan, Sum, inclusive)                                                           \
    OXSHMEM_FOLD(HEAD, T, As, N##sum_exscan, Sum, exclusive)

OXSHMEM_FOR_ANY(OXSHMEM_BITWISE_FOLDS)
OXSHMEM_FOR_BITWISE_REDUCE(OXSHMEM_BITWISE_FOLDS)
OXSHMEM_FOR_ANY(OXSHMEM_ORDERED_FOLDS)
OXSHMEM_FOR_ORDERED_REDUCE(OXSHMEM_ORDERED_FOLDS)
OXSHMEM_FOR_HALVES(OXSHMEM_ORDERED_FOLDS)
OXSHMEM_FOR_ANY(OXSHMEM_ARITHMETIC_FOLDS)
OXSHMEM_FOR_SUM_REDUCE(OXSHMEM_ARITHMETIC_FOLDS)
OXSHMEM_FOR_HALVES(OXSHMEM_ARITHMETIC_FOLDS)

#endif
