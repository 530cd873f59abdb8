/* What the declarations in <shmem.h> need from the compiler and the language. Not for direct use. */
#ifndef OXSHMEM_BASE_H
#define OXSHMEM_BASE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __GNUC__
#define OXSHMEM_EXTENSION __extension__
#define OXSHMEM_NORETURN __attribute__((__noreturn__))
#else
#define OXSHMEM_EXTENSION
#define OXSHMEM_NORETURN
#endif

#ifdef __cplusplus
#define OXSHMEM_HANDLE(type, number) (reinterpret_cast<type>(number))
#else
#define OXSHMEM_HANDLE(type, number) ((type)number)
#endif

/* C++ has these types only as an extension. Their layout is std::complex's. */
OXSHMEM_EXTENSION typedef float _Complex oxshmem_complexf_t;
OXSHMEM_EXTENSION typedef double _Complex oxshmem_complexd_t;

/* Where one segment of symmetric memory of one PE is mapped. A PE has two in a row, the lower address first. */
struct oxshmem_route {
    char *base;    /* this PE's own segment */
    size_t len;    /* extent; or 0 for a heap in check mode, and once a GPU is started */
    char *mapped;  /* that PE's segment, in this process */
    size_t extent; /* how much is mapped, which grows with the heap */
};

/* A team's way into the table of routes. All zeros sends every call to the library. */
struct oxshmem_view {
    uint32_t n_pes;
    uint32_t n_atomic_pes; /* 0 when atomics must go through the network */
    uint32_t n_nbi_pes;    /* 0 when the library watches the sources of non-blocking puts */
    uint32_t all_mapped;   /* a fence concerns only the processor */
    uint32_t bare_quiet;   /* a quiet concerns only the processor */
    char *split; /* the base of this PE's higher segment */
    const char *routes;
    ptrdiff_t stride;
    const uint16_t *margins; /* in check mode: how far a live block reaches from each 64th byte of the heap */
};

struct oxshmem_ctx {
    struct oxshmem_view view;
    void *state;
};

/* Routines are inlined unless the optimizer is off, or the program asks not to. ThreadSanitizer does not model
 * fences, a GPU compiler would take the bodies for device code, and the last two only claim to be gcc. */
#if defined(__GNUC__) && defined(__OPTIMIZE__) && !defined(OXSHMEM_NO_INLINE) && !defined(__SANITIZE_THREAD__) && \
    !defined(__CUDACC__) && !defined(__HIP__) && !defined(__NVCOMPILER) && !defined(__INTEL_COMPILER)
#define OXSHMEM_INLINES 1
#endif

#endif
