/* Uses the headers in the ways that provoke compilers. It is compiled, as C and as C++, and not run. */

#ifdef __cplusplus
extern "C" {
#endif
#include <mpp/shmem.h>
#ifdef __cplusplus
}
#endif
#include <mpp/pshmem.h>
#include <mpp/pshmemx.h>
#include <mpp/shmemx.h>

shmem_team_t teams[] = {SHMEM_TEAM_WORLD, SHMEM_TEAM_SHARED, SHMEM_TEAM_INVALID};
shmem_ctx_t contexts[] = {SHMEM_CTX_DEFAULT, SHMEM_CTX_INVALID};
long sync_array[_SHMEM_REDUCE_SYNC_SIZE] = {_SHMEM_SYNC_VALUE};
char vendor[_SHMEM_MAX_NAME_LEN] = _SHMEM_VENDOR_STRING;

#if SHMEM_MAJOR_VERSION != 1 || _SHMEM_MINOR_VERSION != 6 || _SHMEM_CMP_EQ == _SHMEM_CMP_NE
#error "the constants must work in the preprocessor"
#endif

/* A count that the compiler does not know, with variables smaller than a word. */
char small_buffers(size_t count, int pe)
{
    static char symmetric;
    char sent = 1, received = 0;
    shmem_putmem(&symmetric, &sent, count, pe);
    shmem_ctx_char_get(SHMEM_CTX_DEFAULT, &received, &symmetric, count, pe);
    shmem_putmem(NULL, NULL, 0, pe);
    shmem_getmem(NULL, NULL, 0, pe);
    shmem_ctx_quiet(SHMEM_CTX_INVALID);
    return received;
}

int does_not_return(void) { shmem_global_exit(1); }

#if defined(__cplusplus) || __STDC_VERSION__ >= 201112L
long generic_forms(const shmem_ctx_t ctx, const long *constant, float *real)
{
    static long array[4];
    static uint64_t flag;
    shmem_put(array, constant, 4, 0);
    shmem_put(ctx, array + 1, constant, 1, 0);
    shmem_p(real, 1, 0);
    shmem_signal_set(&flag, 1, 0);
    shmem_signal_add(ctx, &flag, 1, 0);
    shmem_wait_until(array, SHMEM_CMP_EQ, 1);
    shmem_sync(0, 0, 1, sync_array);
#ifdef WRONG_TYPE
    shmem_atomic_add(real, 1, 0);
#endif
    return shmem_g(ctx, constant, shmem_sync(SHMEM_TEAM_WORLD)) + shmem_atomic_fetch(constant, 0);
}
#endif
