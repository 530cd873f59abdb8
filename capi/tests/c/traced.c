/* A few calls, inlined ones among them, whose trace is known. */
#include <shmem.h>

static long value;
static long double wide;

int main(void)
{
    shmem_init();
    if (shmem_my_pe() == 0) {
        shmem_ctx_t ctx;
        shmem_p(&value, -7L, 1);
        shmem_longdouble_p(&wide, 1.5L, 1);
        shmem_ctx_create(0, &ctx);
        shmem_ctx_long_atomic_add(ctx, &value, 9, 1);
        shmem_ctx_quiet(ctx);
    }
    shmem_team_sync(SHMEM_TEAM_WORLD);
    shmem_finalize();
    return 0;
}
