/* The fast paths that <oxshmem/inline.h> gives to the routines. Not for direct use.
 *
 * Each does its operation and returns 1 if the processor alone can do it. Otherwise it returns 0, having done
 * nothing, and the routine calls the library, which also reports every mistake. Sizes and operations are constants
 * where these are inlined, so one branch of each is left. */
#ifndef OXSHMEM_FAST_H
#define OXSHMEM_FAST_H
#pragma GCC system_header

/* A GNU extern inline body is only ever inlined: the symbol stays the library's, and a profiler may define it again. */
#define OXSHMEM_INLINE extern __inline__ __attribute__((__gnu_inline__, __always_inline__))

#ifdef __clang__
/* clang refuses that second definition in C++, and takes it for inline in C. So the body gets a name of its own, for
 * the same symbol. */
#define OXSHMEM_DEFINE(type, name, parameters)                    \
    OXSHMEM_INLINE type oxshmem_##name parameters __asm__(#name); \
    OXSHMEM_INLINE type oxshmem_##name parameters
#else
#define OXSHMEM_DEFINE(type, name, parameters) OXSHMEM_INLINE type name parameters
#endif

/* Hides a value from the optimizer. */
#define OXSHMEM_HIDE(variable) __asm__("" : "+r"(variable))

/* The library's (or a profiler's) definition of a routine. A plain call would look like recursion. */
#define OXSHMEM_EXPORTED(name)             \
    (__extension__({                       \
        __typeof__(&name) exported = name; \
        OXSHMEM_HIDE(exported);            \
        exported;                          \
    }))

#define OXSHMEM_LIKELY(condition) __builtin_expect(!!(condition), 1)

/* A longer copy goes to the library, which may know a better way than memmove. */
#define OXSHMEM_INLINE_BYTES 4096

/* Check mode closes the heap's routes, so only then does a mapped operand get this far. */
OXSHMEM_INLINE int oxshmem_within_block(shmem_ctx_t ctx, const struct oxshmem_route *route, size_t offset, size_t bytes)
{
    return ctx->view.margins && offset < route->extent && offset + bytes <= route->extent &&
           offset % 64 + bytes <= ctx->view.margins[offset / 64];
}

/* Finds on pe the elements from this PE's address to the one that starts `last` bytes later. Segments end on page
 * boundaries, so an aligned element is inside if its first byte is. */
OXSHMEM_INLINE int oxshmem_look_up(shmem_ctx_t ctx, const void *address, size_t last, size_t size, int pe, char **remote)
{
    const struct oxshmem_route *route = (const struct oxshmem_route *)(ctx->view.routes + pe * ctx->view.stride) +
                                        ((uintptr_t)address >= (uintptr_t)ctx->view.split);
    size_t offset = (uintptr_t)address - (uintptr_t)route->base;
    if (!OXSHMEM_LIKELY(offset < route->len && offset + last < route->len) &&
        !oxshmem_within_block(ctx, route, offset, last + size))
        return 0;
    *remote = route->mapped + offset;
    return 1;
}

OXSHMEM_INLINE int oxshmem_find(shmem_ctx_t ctx, const void *address, size_t count, size_t size, int pe, int is_nbi_put,
                                char **remote)
{
    /* A count of 0 wraps around, and is left to the library. */
    return OXSHMEM_LIKELY(ctx && (uint32_t)pe < (is_nbi_put ? ctx->view.n_nbi_pes : ctx->view.n_pes) &&
                          count - 1 < OXSHMEM_INLINE_BYTES / size) &&
           oxshmem_look_up(ctx, address, (count - 1) * size, size, pe, remote);
}

OXSHMEM_INLINE int oxshmem_find_word(shmem_ctx_t ctx, const void *address, size_t size, int pe, char **remote)
{
    return OXSHMEM_LIKELY(ctx && (uint32_t)pe < ctx->view.n_atomic_pes && (uintptr_t)address % size == 0) &&
           oxshmem_look_up(ctx, address, 0, size, pe, remote);
}

typedef uint8_t __attribute__((__may_alias__)) oxshmem_any8_t;
typedef uint16_t __attribute__((__may_alias__, __aligned__(1))) oxshmem_any16_t;
typedef uint32_t __attribute__((__may_alias__, __aligned__(1))) oxshmem_any32_t;
typedef uint64_t __attribute__((__may_alias__, __aligned__(1))) oxshmem_any64_t;

/* A word is copied by one load and one store. It may be a flag, and memmove may store it twice, the second time after
 * its reader has reset it. The remote side is volatile, so that a loop that polls it reads it each time. */
#define OXSHMEM_COPY(to, to_qualifier, from, from_qualifier, bytes)                                 \
    do {                                                                                            \
        if (OXSHMEM_LIKELY(bytes == 8))                                                             \
            *(to_qualifier oxshmem_any64_t *)to = *(const from_qualifier oxshmem_any64_t *)from;    \
        else if (bytes == 4)                                                                        \
            *(to_qualifier oxshmem_any32_t *)to = *(const from_qualifier oxshmem_any32_t *)from;    \
        else if (bytes == 2)                                                                        \
            *(to_qualifier oxshmem_any16_t *)to = *(const from_qualifier oxshmem_any16_t *)from;    \
        else if (bytes == 1)                                                                        \
            *(to_qualifier oxshmem_any8_t *)to = *(const from_qualifier oxshmem_any8_t *)from;      \
        else {                                                                                      \
            __builtin_memmove(to, from, bytes);                                                     \
            __atomic_signal_fence(__ATOMIC_SEQ_CST); /* no loop may put the copy off or share it */ \
        }                                                                                           \
    } while (0)

OXSHMEM_INLINE int oxshmem_put(shmem_ctx_t ctx, void *dest, const void *source, size_t count, size_t size, int pe,
                               int is_nbi)
{
    char *remote;
    if (!oxshmem_find(ctx, dest, count, size, pe, is_nbi, &remote))
        return 0;
    /* gcc would warn about the words that are larger than the caller's variable. */
    if (!__builtin_constant_p(count))
        OXSHMEM_HIDE(source);
    OXSHMEM_COPY(remote, volatile, source, , count * size);
    return 1;
}

OXSHMEM_INLINE int oxshmem_get(shmem_ctx_t ctx, void *dest, const void *source, size_t count, size_t size, int pe)
{
    char *remote;
    if (!oxshmem_find(ctx, source, count, size, pe, 0, &remote))
        return 0;
    if (!__builtin_constant_p(count))
        OXSHMEM_HIDE(dest);
    OXSHMEM_COPY(dest, , remote, volatile, count * size);
    /* Pairs with the writer's fence: a get that blocks is complete before the next one starts. */
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    return 1;
}

enum oxshmem_op {
    OXSHMEM_FETCH,
    OXSHMEM_SET,
    OXSHMEM_SWAP,
    OXSHMEM_COMPARE_SWAP,
    OXSHMEM_INC,
    OXSHMEM_ADD,
    OXSHMEM_AND,
    OXSHMEM_OR,
    OXSHMEM_XOR
};

/* Updates release and acquire, and pair with each other and with waits, so that locks and signals that are made of
 * atomics carry the data that they guard. fetch, value and cond are NULL where op has no use for them. */
#define OXSHMEM_DEFINE_APPLY(bits)                                                                                \
    OXSHMEM_INLINE void oxshmem_apply##bits(enum oxshmem_op op, void *fetch, char *remote, const void *value,     \
                                            const void *cond)                                                     \
    {                                                                                                             \
        uint##bits##_t *word = (uint##bits##_t *)(void *)remote;                                                  \
        uint##bits##_t operand = value ? *(const oxshmem_any##bits##_t *)value : 1;                               \
        uint##bits##_t old = cond ? *(const oxshmem_any##bits##_t *)cond : 0;                                     \
        if (op == OXSHMEM_FETCH)                                                                                  \
            old = __atomic_load_n(word, __ATOMIC_ACQUIRE);                                                        \
        else if (op == OXSHMEM_SET)                                                                               \
            __atomic_store_n(word, operand, __ATOMIC_RELEASE);                                                    \
        else if (op == OXSHMEM_SWAP)                                                                              \
            old = __atomic_exchange_n(word, operand, __ATOMIC_ACQ_REL);                                           \
        else if (op == OXSHMEM_COMPARE_SWAP)                                                                      \
            __atomic_compare_exchange_n(word, &old, operand, 0, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);              \
        else if (op == OXSHMEM_INC || op == OXSHMEM_ADD)                                                          \
            old = __atomic_fetch_add(word, operand, __ATOMIC_ACQ_REL);                                            \
        else if (op == OXSHMEM_AND)                                                                               \
            old = __atomic_fetch_and(word, operand, __ATOMIC_ACQ_REL);                                            \
        else if (op == OXSHMEM_OR)                                                                                \
            old = __atomic_fetch_or(word, operand, __ATOMIC_ACQ_REL);                                             \
        else                                                                                                      \
            old = __atomic_fetch_xor(word, operand, __ATOMIC_ACQ_REL);                                            \
        if (fetch)                                                                                                \
            *(oxshmem_any##bits##_t *)fetch = old;                                                                \
    }
OXSHMEM_DEFINE_APPLY(32)
OXSHMEM_DEFINE_APPLY(64)

OXSHMEM_INLINE int oxshmem_atomic(shmem_ctx_t ctx, enum oxshmem_op op, void *fetch, const void *dest, const void *value,
                                  const void *cond, size_t size, int pe)
{
    char *remote;
    if (!oxshmem_find_word(ctx, dest, size, pe, &remote))
        return 0;
    if (size == 4)
        oxshmem_apply32(op, fetch, remote, value, cond);
    else
        oxshmem_apply64(op, fetch, remote, value, cond);
    return 1;
}

OXSHMEM_INLINE int oxshmem_put_signal(shmem_ctx_t ctx, void *dest, const void *source, size_t count, size_t size,
                                      uint64_t *sig_addr, uint64_t signal, int sig_op, int pe, int is_nbi)
{
    char *remote;
    if (!OXSHMEM_LIKELY(sig_op == SHMEM_SIGNAL_SET || sig_op == SHMEM_SIGNAL_ADD) ||
        !oxshmem_find_word(ctx, sig_addr, 8, pe, &remote) || !oxshmem_put(ctx, dest, source, count, size, pe, is_nbi))
        return 0;
    oxshmem_apply64(sig_op == SHMEM_SIGNAL_SET ? OXSHMEM_SET : OXSHMEM_ADD, NULL, remote, &signal, NULL);
    return 1;
}

/* Whether this PE may simply load its own variable, which could be on a GPU. Any mapped PE's record tells. */
OXSHMEM_INLINE int oxshmem_can_peek(const void *ivar, size_t size)
{
    char *remote;
    return oxshmem_find_word(SHMEM_CTX_DEFAULT, ivar, size, 0, &remote);
}

/* Acquire: pairs with an atomic update, or with the fence before a put. */
#define OXSHMEM_PEEK(ivar) __atomic_load_n(ivar, __ATOMIC_ACQUIRE)

/* False for a bad cmp, which the library reports. `left` is evaluated at most once. */
#define OXSHMEM_COMPARE(left, cmp, right)                                           \
    (cmp == SHMEM_CMP_EQ   ? (left) == right : cmp == SHMEM_CMP_NE ? (left) != right \
     : cmp == SHMEM_CMP_GT ? (left) > right  : cmp == SHMEM_CMP_GE ? (left) >= right \
     : cmp == SHMEM_CMP_LT ? (left) < right  : cmp == SHMEM_CMP_LE && (left) <= right)

/* Whether a wait is over before it starts. */
#define OXSHMEM_HOLDS(ivar, cmp, value) \
    (oxshmem_can_peek(ivar, sizeof *ivar) && OXSHMEM_COMPARE(OXSHMEM_PEEK(ivar), cmp, value))

OXSHMEM_INLINE int oxshmem_signal_holds(uint64_t *result, const uint64_t *sig_addr, int cmp, uint64_t value)
{
    return oxshmem_can_peek(sig_addr, 8) && OXSHMEM_COMPARE(*result = OXSHMEM_PEEK(sig_addr), cmp, value);
}

/* With a network, a loop that polls a signal must give the library its turn. */
OXSHMEM_INLINE int oxshmem_signal_fetch(uint64_t *result, const uint64_t *sig_addr)
{
    if (!(oxshmem_ctx_default.view.all_mapped && oxshmem_can_peek(sig_addr, 8)))
        return 0;
    *result = OXSHMEM_PEEK(sig_addr);
    return 1;
}

OXSHMEM_INLINE int oxshmem_fence(shmem_ctx_t ctx)
{
    if (!(ctx && ctx->view.all_mapped))
        return 0;
    /* Pairs with the acquire of the wait, fetch or get that sees a later store. */
    __atomic_thread_fence(__ATOMIC_RELEASE);
    return 1;
}

OXSHMEM_INLINE int oxshmem_quiet(shmem_ctx_t ctx)
{
    if (!(ctx && ctx->view.bare_quiet))
        return 0;
#ifdef __x86_64__
    /* A locked no-op drains the store buffer in a fraction of mfence's time. It lies below the stack pointer so that
     * it delays no load of a live slot. */
    __asm__ __volatile__("{lock orl $0, -64(%%rsp)|lock or dword ptr [rsp - 64], 0}" : : : "memory", "cc");
#else
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
#endif
    return 1;
}

#endif
