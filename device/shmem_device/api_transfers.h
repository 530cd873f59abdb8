// The names of puts and gets.
//
// A put to a mapped PE is made of stores, which the GPU does not wait for, so there put_nbi is put. A blocking get also
// orders later accesses after itself, which get_nbi leaves to the next quiet.
#ifndef OXSHMEM_DEVICE_API_TRANSFERS_H
#define OXSHMEM_DEVICE_API_TRANSFERS_H

#include <shmem_device/api_names.h>
#include <shmem_device/transfers.h>

// M is the part of the name that follows the verb: "mem", a number of bits, or nothing.
#define OXSHMEM_PUTS(S, G, group, HEAD, N, M, T, As, NBI, finish)                                                      \
    HEAD(As) void S##N##put##M##NBI##G(OXSHMEM_CTX, T *dest, const T *source, OXSHMEM_SIZE nelems, int pe) {           \
        oxshmem::put(group, OXSHMEM_CALL, (As *)dest, (const As *)source, nelems, pe, oxshmem::Finish::finish);        \
    }                                                                                                                  \
    HEAD(As) void S##N##put##M##_signal##NBI##G(OXSHMEM_CTX, T *dest, const T *source, OXSHMEM_SIZE nelems,            \
                                                oxshmem::Signal sig_addr, oxshmem::uint64_t signal, int sig_op,        \
                                                int pe, OXSHMEM_SCOPE) {                                               \
        OXSHMEM_AS_CALL(oxshmem::put_signal(group, call, (As *)dest, (const As *)source, nelems, sig_addr, signal,     \
                                            sig_op, pe, scope, oxshmem::Finish::finish))                               \
    }

#define OXSHMEM_CONTIGUOUS(S, G, group, HEAD, N, M, T, As)                                                             \
    OXSHMEM_PUTS(S, G, group, HEAD, N, M, T, As, , on_return)                                                          \
    OXSHMEM_PUTS(S, G, group, HEAD, N, M, T, As, _nbi, after_quiet)                                                    \
    HEAD(As) void S##N##get##M##G(OXSHMEM_CTX, T *dest, const T *source, OXSHMEM_SIZE nelems, int pe, OXSHMEM_SCOPE) { \
        oxshmem::get(group, OXSHMEM_CALL, (As *)dest, (const As *)source, nelems, pe, oxshmem::Finish::on_return);     \
        oxshmem::complete_fetch(group, scope);                                                                         \
    }                                                                                                                  \
    HEAD(As) void S##N##get##M##_nbi##G(OXSHMEM_CTX, T *dest, const T *source, OXSHMEM_SIZE nelems, int pe) {          \
        oxshmem::get(group, OXSHMEM_CALL, (As *)dest, (const As *)source, nelems, pe, oxshmem::Finish::after_quiet);   \
    }

#define OXSHMEM_STRIDED(S, G, group, HEAD, N, M, T, As)                                                                \
    HEAD(As) void S##N##iput##M##G(OXSHMEM_CTX, T *dest, const T *source, OXSHMEM_STRIDES, OXSHMEM_SIZE nelems,        \
                                   int pe) {                                                                           \
        oxshmem::put_strided(group, OXSHMEM_CALL, (As *)dest, (const As *)source, dst, sst, 1, nelems, pe);            \
    }                                                                                                                  \
    HEAD(As) void S##N##ibput##M##G(OXSHMEM_CTX, T *dest, const T *source, OXSHMEM_STRIDES, OXSHMEM_SIZE bsize,        \
                                    OXSHMEM_SIZE nblocks, int pe) {                                                    \
        oxshmem::put_strided(group, OXSHMEM_CALL, (As *)dest, (const As *)source, dst, sst, bsize, nblocks, pe);       \
    }                                                                                                                  \
    HEAD(As) void S##N##iget##M##G(OXSHMEM_CTX, T *dest, const T *source, OXSHMEM_STRIDES, OXSHMEM_SIZE nelems,        \
                                   int pe, OXSHMEM_SCOPE) {                                                            \
        oxshmem::get_strided(group, OXSHMEM_CALL, (As *)dest, (const As *)source, dst, sst, 1, nelems, pe);            \
        oxshmem::complete_fetch(group, scope);                                                                         \
    }                                                                                                                  \
    HEAD(As) void S##N##ibget##M##G(OXSHMEM_CTX, T *dest, const T *source, OXSHMEM_STRIDES, OXSHMEM_SIZE bsize,        \
                                    OXSHMEM_SIZE nblocks, int pe, OXSHMEM_SCOPE) {                                     \
        oxshmem::get_strided(group, OXSHMEM_CALL, (As *)dest, (const As *)source, dst, sst, bsize, nblocks, pe);       \
        oxshmem::complete_fetch(group, scope);                                                                         \
    }

#define OXSHMEM_TRANSFERS(HEAD, N, T, As)                                                                              \
    OXSHMEM_FOR_GROUPS(OXSHMEM_CONTIGUOUS, HEAD, N, , T, As)                                                           \
    OXSHMEM_FOR_GROUPS(OXSHMEM_STRIDED, HEAD, N, , T, As)                                                              \
    HEAD(As) void shmem_##N##p(OXSHMEM_CTX, T *dest, oxshmem::Given<T> value, int pe) {                                \
        OXSHMEM_AS_CALL(oxshmem::put_value(call, dest, value, pe))                                                     \
    }                                                                                                                  \
    HEAD(As) T shmem_##N##g(OXSHMEM_CTX, const T *source, int pe, OXSHMEM_SCOPE) {                                     \
        OXSHMEM_AS_CALL(return oxshmem::fetched(oxshmem::get_value(call, source, pe), scope))                          \
    }

#define OXSHMEM_SIZED_TRANSFERS(bits, As)                                                                              \
    OXSHMEM_FOR_GROUPS(OXSHMEM_CONTIGUOUS, OXSHMEM_HEAD_EXACT, , bits, void, As)                                       \
    OXSHMEM_FOR_GROUPS(OXSHMEM_STRIDED, OXSHMEM_HEAD_EXACT, , bits, void, As)

OXSHMEM_FOR_ANY(OXSHMEM_TRANSFERS)
OXSHMEM_FOR_RMA(OXSHMEM_TRANSFERS)
OXSHMEM_FOR_HALVES(OXSHMEM_TRANSFERS)
OXSHMEM_FOR_GROUPS(OXSHMEM_CONTIGUOUS, OXSHMEM_HEAD_EXACT, , mem, void, char)
OXSHMEM_SIZED_TRANSFERS(8, oxshmem::uint8_t)
OXSHMEM_SIZED_TRANSFERS(16, oxshmem::uint16_t)
OXSHMEM_SIZED_TRANSFERS(32, oxshmem::uint32_t)
OXSHMEM_SIZED_TRANSFERS(64, oxshmem::uint64_t)
OXSHMEM_SIZED_TRANSFERS(128, oxshmem::Complex<oxshmem::uint64_t>)

#endif
