/* How the C11 macros in <oxshmem/generic.h> choose a routine. Not for direct use. */
#ifndef OXSHMEM_SELECT_H
#define OXSHMEM_SELECT_H

#define OXSHMEM_ARG1(first, ...) first
#define OXSHMEM_ARG2(first, second, ...) second
#define OXSHMEM_ARG5(first, second, third, fourth, fifth, ...) fifth

/* In these, `types` is a macro that picks prefix##TYPENAME##suffix by the type of an element. If a compiler says that
 * no association fits, the routine does not exist for the type that the first pointer points to. */

#define OXSHMEM_BY_FIRST(types, prefix, suffix, ...) types(prefix##_, suffix, *(OXSHMEM_ARG1(__VA_ARGS__, 0)))(__VA_ARGS__)
#define OXSHMEM_BY_SECOND(types, prefix, suffix, ...) types(prefix##_, suffix, *(OXSHMEM_ARG2(__VA_ARGS__, 0)))(__VA_ARGS__)

/* Both branches of a selection must compile, so both look at the pointer, wherever it is. */
#define OXSHMEM_POINTER(first, second, ...) _Generic((first), shmem_ctx_t: (second), default: (first))
#define OXSHMEM_BY_CTX_AND_POINTER(types, prefix, suffix, ...)                          \
    _Generic((OXSHMEM_ARG1(__VA_ARGS__, 0)),                                    \
        shmem_ctx_t: types(prefix##_ctx_, suffix, *OXSHMEM_POINTER(__VA_ARGS__, 0)), \
        default: types(prefix##_, suffix, *OXSHMEM_POINTER(__VA_ARGS__, 0)))(__VA_ARGS__)

#endif
