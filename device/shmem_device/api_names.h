// How a family of routines gets its names: once for each type, and once for each group of threads.
//
// A family is a macro that takes (HEAD, N, T, As): the head of each definition, the type's part of the name, the type
// that the user passes, and the type that the algorithm sees. Every routine is a template, so that one which a program
// does not call costs it no more than parsing.
#ifndef OXSHMEM_DEVICE_API_NAMES_H
#define OXSHMEM_DEVICE_API_NAMES_H

#include <shmem_device/numbers.h>
#include <shmem_device/route.h>
#include <shmem_device/types.h>

namespace oxshmem {
template <bool> struct Only {};
template <> struct Only<true> { using Type = void; };
} // namespace oxshmem

#define OXSHMEM_HEAD_EXACT(As) template <class = void> OXSHMEM_DEVICE
#define OXSHMEM_HEAD_GENERIC(As) template <class T> OXSHMEM_DEVICE
#define OXSHMEM_HEAD_LIKE(As)                                                                                          \
    template <class T, class = typename oxshmem::Only<oxshmem::stands_for<T, As>>::Type> OXSHMEM_DEVICE

// What the lists in types.h expand to.
#define OXSHMEM_FOR_EXACT(FAMILY, name, T) FAMILY(OXSHMEM_HEAD_EXACT, name##_, T, T)
#define OXSHMEM_FOR_LIKE(FAMILY, name, As) FAMILY(OXSHMEM_HEAD_LIKE, name##_, T, As)

#define OXSHMEM_FOR_HALVES(FAMILY)                                                                                     \
    OXSHMEM_FOR_LIKE(FAMILY, half, oxshmem::Half) OXSHMEM_FOR_LIKE(FAMILY, bfloat16, oxshmem::BFloat16)

// The name without a type, such as shmem_put, which takes any.
#define OXSHMEM_FOR_ANY(FAMILY) FAMILY(OXSHMEM_HEAD_GENERIC, , T, oxshmem::Number<T>)

// Calls ROUTINES(start of the name, end of the name, group, ...) for a thread, a warp and a block.
#define OXSHMEM_FOR_GROUPS(ROUTINES, ...)                                                                              \
    ROUTINES(shmem_, , oxshmem::Thread(), __VA_ARGS__)                                                                 \
    OXSHMEM_FOR_WARP_AND_BLOCK(ROUTINES, __VA_ARGS__)

#define OXSHMEM_FOR_WARP_AND_BLOCK(ROUTINES, ...)                                                                      \
    ROUTINES(shmemx_, _warp, oxshmem::Warp(), __VA_ARGS__)                                                             \
    ROUTINES(shmemx_, _block, oxshmem::Block(), __VA_ARGS__)

// Parameters, and the call that they make.
#define OXSHMEM_CTX const shmemx_device_ctx_t &ctx
#define OXSHMEM_TEAM const shmemx_device_team_t &team
#define OXSHMEM_SCOPE shmemx_scope_t scope = SHMEMX_SCOPE_SYSTEM
#define OXSHMEM_SIZE oxshmem::size_t
#define OXSHMEM_STRIDES oxshmem::ptrdiff_t dst, oxshmem::ptrdiff_t sst
#define OXSHMEM_CALL (oxshmem::Call{ctx, __func__})

// Runs a statement that uses `call`, as one copy for a job with rings and one for a job without. Asking at each step
// instead made a put with signal 0.1 us slower, and a large reduction half as slow again.
#define OXSHMEM_BY_ROUTE(context, make_call, ...)                                                                      \
    if (__builtin_expect(oxshmem::has_rings(context), 0)) {                                                            \
        const shmemx_device_ctx_t &chosen = context;                                                                   \
        const auto call = make_call;                                                                                   \
        __VA_ARGS__;                                                                                                   \
    } else {                                                                                                           \
        const shmemx_device_ctx_t chosen = oxshmem::without_rings(context);                                            \
        const auto call = make_call;                                                                                   \
        __VA_ARGS__;                                                                                                   \
    }

#define OXSHMEM_AS_CALL(...) OXSHMEM_BY_ROUTE(ctx, (oxshmem::Call{chosen, __func__}), __VA_ARGS__)
#define OXSHMEM_AS_COLLECTIVE(...)                                                                                     \
    OXSHMEM_BY_ROUTE(team.ctx, oxshmem::Collective(chosen, team.work, __func__, scope), __VA_ARGS__)

#endif
