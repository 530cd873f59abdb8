/* What Rust cannot define: routines that are variadic or pass a long double by value, and arithmetic on that type. */
#define OXSHMEM_NO_INLINE
#include <pshmem.h>

_Static_assert(sizeof(long double) == 16 && _Alignof(long double) == 16, "long_double.rs assumes this layout");

/* In long_double.rs. */
void oxshmem_p_from(const char *routine, shmem_ctx_t ctx, long double *dest, const long double *value, int pe);
void oxshmem_g_into(const char *routine, shmem_ctx_t ctx, long double *value, const long double *source, int pe);

#define WEAK_NAME(name) __typeof__(p##name) name __attribute__((weak, alias("p" #name)))

void pshmem_pcontrol(int level, ...) { (void)level; }
WEAK_NAME(shmem_pcontrol);

void pshmem_longdouble_p(long double *dest, long double value, int pe)
{
    oxshmem_p_from("shmem_longdouble_p", SHMEM_CTX_DEFAULT, dest, &value, pe);
}
WEAK_NAME(shmem_longdouble_p);

void pshmem_ctx_longdouble_p(shmem_ctx_t ctx, long double *dest, long double value, int pe)
{
    oxshmem_p_from("shmem_ctx_longdouble_p", ctx, dest, &value, pe);
}
WEAK_NAME(shmem_ctx_longdouble_p);

static long double g(const char *routine, shmem_ctx_t ctx, const long double *source, int pe)
{
    long double value;
    oxshmem_g_into(routine, ctx, &value, source, pe);
    return value;
}

long double pshmem_longdouble_g(const long double *source, int pe)
{
    return g("shmem_longdouble_g", SHMEM_CTX_DEFAULT, source, pe);
}
WEAK_NAME(shmem_longdouble_g);

long double pshmem_ctx_longdouble_g(shmem_ctx_t ctx, const long double *source, int pe)
{
    return g("shmem_ctx_longdouble_g", ctx, source, pe);
}
WEAK_NAME(shmem_ctx_longdouble_g);

/* Operands that travel beside a flag are not aligned as the type asks. */
typedef long double __attribute__((aligned(1))) operand;

#define FOLD(name, result)                                                                      \
    void oxshmem_fold_##name(operand *dest, const operand *as, const operand *bs, size_t count) \
    {                                                                                           \
        for (size_t i = 0; i < count; i++) {                                                    \
            long double a = as[i], b = bs[i];                                                   \
            dest[i] = result;                                                                   \
        }                                                                                       \
    }

FOLD(max, b > a ? b : a)
FOLD(min, b < a ? b : a)
FOLD(sum, a + b)
FOLD(prod, a * b)
