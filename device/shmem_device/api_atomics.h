// The names of atomic operations and bare signals.
#ifndef OXSHMEM_DEVICE_API_ATOMICS_H
#define OXSHMEM_DEVICE_API_ATOMICS_H

#include <shmem_device/api_names.h>
#include <shmem_device/atomics.h>

// A fetching routine and its _nbi form, which leaves out the ordering. The trailing arguments are its parameters.
#define OXSHMEM_FETCHING(HEAD, T, As, name, operation, ...)                                                            \
    HEAD(As) T name(OXSHMEM_CTX, __VA_ARGS__, int pe, OXSHMEM_SCOPE) { return oxshmem::fetched(operation, scope); }    \
    HEAD(As) void name##_nbi(OXSHMEM_CTX, T *fetch, __VA_ARGS__, int pe) { *fetch = operation; }

#define OXSHMEM_APPLY(how, operand, fetch) oxshmem::atomic<oxshmem::Update::how>(OXSHMEM_CALL, dest, operand, fetch, pe)
#define OXSHMEM_UPDATE(how, operand) OXSHMEM_APPLY(how, operand, true)

#define OXSHMEM_UPDATING(HEAD, T, As, plain, fetching, how)                                                            \
    HEAD(As) void plain(OXSHMEM_CTX, T *dest, oxshmem::Given<T> value, int pe) { OXSHMEM_APPLY(how, value, false); }   \
    OXSHMEM_FETCHING(HEAD, T, As, fetching, OXSHMEM_UPDATE(how, value), T *dest, oxshmem::Given<T> value)

#define OXSHMEM_EXCHANGES(HEAD, N, T, As)                                                                              \
    HEAD(As) void shmem_##N##atomic_set(OXSHMEM_CTX, T *dest, oxshmem::Given<T> value, int pe) {                       \
        oxshmem::atomic_set(OXSHMEM_CALL, dest, value, pe);                                                            \
    }                                                                                                                  \
    OXSHMEM_FETCHING(HEAD, T, As, shmem_##N##atomic_fetch, oxshmem::atomic_fetch(OXSHMEM_CALL, source, pe),            \
                     const T *source)                                                                                  \
    OXSHMEM_FETCHING(HEAD, T, As, shmem_##N##atomic_swap, OXSHMEM_UPDATE(swap, value), T *dest,                        \
                     oxshmem::Given<T> value)

#define OXSHMEM_ADDS(HEAD, N, T, As)                                                                                   \
    OXSHMEM_UPDATING(HEAD, T, As, shmem_##N##atomic_add, shmem_##N##atomic_fetch_add, add)

#define OXSHMEM_COUNTERS(HEAD, N, T, As)                                                                               \
    HEAD(As) void shmem_##N##atomic_inc(OXSHMEM_CTX, T *dest, int pe) { OXSHMEM_APPLY(add, (T)1, false); }             \
    OXSHMEM_FETCHING(HEAD, T, As, shmem_##N##atomic_fetch_inc, OXSHMEM_UPDATE(add, (T)1), T *dest)                     \
    OXSHMEM_FETCHING(HEAD, T, As, shmem_##N##atomic_compare_swap,                                                      \
                     oxshmem::atomic_compare_swap(OXSHMEM_CALL, dest, cond, value, pe), T *dest,                       \
                     oxshmem::Given<T> cond, oxshmem::Given<T> value)

#define OXSHMEM_BITWISE(HEAD, N, T, As)                                                                                \
    OXSHMEM_UPDATING(HEAD, T, As, shmem_##N##atomic_and, shmem_##N##atomic_fetch_and, bit_and)                         \
    OXSHMEM_UPDATING(HEAD, T, As, shmem_##N##atomic_or, shmem_##N##atomic_fetch_or, bit_or)                            \
    OXSHMEM_UPDATING(HEAD, T, As, shmem_##N##atomic_xor, shmem_##N##atomic_fetch_xor, bit_xor)

OXSHMEM_FOR_ANY(OXSHMEM_EXCHANGES)
OXSHMEM_FOR_EXTENDED_AMO(OXSHMEM_EXCHANGES)
OXSHMEM_FOR_ANY(OXSHMEM_ADDS)
OXSHMEM_FOR_EXTENDED_AMO(OXSHMEM_ADDS)
OXSHMEM_FOR_HALVES(OXSHMEM_ADDS)
OXSHMEM_FOR_ANY(OXSHMEM_COUNTERS)
OXSHMEM_FOR_AMO(OXSHMEM_COUNTERS)
OXSHMEM_FOR_ANY(OXSHMEM_BITWISE)
OXSHMEM_FOR_BITWISE_AMO(OXSHMEM_BITWISE)

OXSHMEM_DEVICE void shmemx_signal_op(OXSHMEM_CTX, oxshmem::Signal sig_addr, oxshmem::uint64_t signal, int sig_op,
                                     int pe) {
    OXSHMEM_AS_CALL(oxshmem::send_signal(call, sig_addr, signal, sig_op, pe))
}

OXSHMEM_DEVICE void shmem_signal_set(OXSHMEM_CTX, oxshmem::Signal sig_addr, oxshmem::uint64_t signal, int pe) {
    OXSHMEM_AS_CALL(oxshmem::send_signal(call, sig_addr, signal, SHMEM_SIGNAL_SET, pe))
}

OXSHMEM_DEVICE void shmem_signal_add(OXSHMEM_CTX, oxshmem::Signal sig_addr, oxshmem::uint64_t signal, int pe) {
    OXSHMEM_AS_CALL(oxshmem::send_signal(call, sig_addr, signal, SHMEM_SIGNAL_ADD, pe))
}

OXSHMEM_DEVICE oxshmem::uint64_t shmem_signal_fetch(OXSHMEM_CTX, oxshmem::Signal sig_addr, OXSHMEM_SCOPE) {
    oxshmem::check_symmetric(OXSHMEM_CALL, "sig_addr", sig_addr.word, 1);
    return oxshmem::fetched(oxshmem::load(sig_addr.word), scope);
}

#endif
