// The names of waits and tests.
#ifndef OXSHMEM_DEVICE_API_WAITS_H
#define OXSHMEM_DEVICE_API_WAITS_H

#include <shmem_device/api_names.h>
#include <shmem_device/atomics.h>
#include <shmem_device/waits.h>

#define OXSHMEM_WATCH_ONE oxshmem::watch(OXSHMEM_CALL, ivar, cmp, cmp_value, scope)
#define OXSHMEM_WATCH_SET(Operands) oxshmem::watch(OXSHMEM_CALL, ivars, nelems, status, cmp, Operands{operand}, scope)

// A routine on a set, and its _vector form. The trailing arguments are its parameters before `status`.
#define OXSHMEM_ON_SET(HEAD, T, Result, name, G, method, ...)                                                          \
    HEAD(T) Result name##G(OXSHMEM_CTX, const T *ivars, __VA_ARGS__, const int *status, int cmp,                       \
                           oxshmem::Given<T> operand, OXSHMEM_SCOPE) {                                                 \
        return OXSHMEM_WATCH_SET(oxshmem::Every<T>).method;                                                            \
    }                                                                                                                  \
    HEAD(T) Result name##_vector##G(OXSHMEM_CTX, const T *ivars, __VA_ARGS__, const int *status, int cmp,              \
                                    const T *operand, OXSHMEM_SCOPE) {                                                 \
        return OXSHMEM_WATCH_SET(oxshmem::Each<T>).method;                                                             \
    }

#define OXSHMEM_GROUP_WAITS(S, G, group, HEAD, N, T)                                                                   \
    HEAD(T) void S##N##wait_until##G(OXSHMEM_CTX, const T *ivar, int cmp, oxshmem::Given<T> cmp_value,                 \
                                     OXSHMEM_SCOPE) {                                                                  \
        OXSHMEM_WATCH_ONE.wait_all(group);                                                                             \
    }                                                                                                                  \
    OXSHMEM_ON_SET(HEAD, T, void, S##N##wait_until_all, G, wait_all(group), OXSHMEM_SIZE nelems)

#define OXSHMEM_WAITS(HEAD, N, T, As)                                                                                  \
    OXSHMEM_FOR_GROUPS(OXSHMEM_GROUP_WAITS, HEAD, N, T)                                                                \
    HEAD(T) int shmem_##N##test(OXSHMEM_CTX, const T *ivar, int cmp, oxshmem::Given<T> cmp_value, OXSHMEM_SCOPE) {     \
        return OXSHMEM_WATCH_ONE.test_all();                                                                           \
    }                                                                                                                  \
    OXSHMEM_ON_SET(HEAD, T, int, shmem_##N##test_all, , test_all(), OXSHMEM_SIZE nelems)                               \
    OXSHMEM_ON_SET(HEAD, T, OXSHMEM_SIZE, shmem_##N##test_any, , test_any(), OXSHMEM_SIZE nelems)                      \
    OXSHMEM_ON_SET(HEAD, T, OXSHMEM_SIZE, shmem_##N##wait_until_any, , wait_any(), OXSHMEM_SIZE nelems)                \
    OXSHMEM_ON_SET(HEAD, T, OXSHMEM_SIZE, shmem_##N##test_some, , test_some(indices), OXSHMEM_SIZE nelems,             \
                   OXSHMEM_SIZE *indices)                                                                              \
    OXSHMEM_ON_SET(HEAD, T, OXSHMEM_SIZE, shmem_##N##wait_until_some, , wait_some(indices), OXSHMEM_SIZE nelems,       \
                   OXSHMEM_SIZE *indices)

OXSHMEM_FOR_ANY(OXSHMEM_WAITS)
OXSHMEM_FOR_AMO(OXSHMEM_WAITS)
OXSHMEM_FOR_EXACT(OXSHMEM_WAITS, short, short)
OXSHMEM_FOR_EXACT(OXSHMEM_WAITS, ushort, unsigned short)

// Returns the value that met the condition.
OXSHMEM_DEVICE oxshmem::uint64_t shmem_signal_wait_until(OXSHMEM_CTX, oxshmem::Signal sig_addr, int cmp,
                                                         oxshmem::uint64_t cmp_value, OXSHMEM_SCOPE) {
    const oxshmem::uint64_t *ivar = sig_addr.word;
    return OXSHMEM_WATCH_ONE.wait_one();
}

#define OXSHMEM_GROUP_SIGNAL_WAIT(S, G, group, ...)                                                                    \
    OXSHMEM_DEVICE void S##signal_wait_until##G(OXSHMEM_CTX, oxshmem::Signal sig_addr, int cmp,                        \
                                                oxshmem::uint64_t cmp_value, OXSHMEM_SCOPE) {                          \
        const oxshmem::uint64_t *ivar = sig_addr.word;                                                                 \
        OXSHMEM_WATCH_ONE.wait_all(group);                                                                             \
    }

OXSHMEM_FOR_WARP_AND_BLOCK(OXSHMEM_GROUP_SIGNAL_WAIT, )

#endif
