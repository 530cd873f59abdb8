/* For the linker's --wrap: routines whose first call on each PE goes to the wrong PE. */
#include <pshmem.h>

static int misdirect(int pe)
{
    static int calls;
    return (pe + (calls++ == 0)) % pshmem_n_pes();
}

void __wrap_shmem_put32_nbi(void *dest, const void *source, size_t nelems, int pe)
{
    pshmem_put32_nbi(dest, source, nelems, misdirect(pe));
}

void __wrap_shmem_putmem(void *dest, const void *source, size_t nelems, int pe)
{
    pshmem_putmem(dest, source, nelems, misdirect(pe));
}

void __wrap_shmem_ulong_atomic_add(unsigned long *dest, unsigned long value, int pe)
{
    pshmem_ulong_atomic_add(dest, value, misdirect(pe));
}
