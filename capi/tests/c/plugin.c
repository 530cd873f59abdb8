/* A shared library that uses OpenSHMEM, and with -DHOST a program that loads two of them late, as Python would. */
#include "check.h"

#ifndef HOST
#include <shmem.h>

long *plugin_start(void)
{
    shmem_init();
    return shmem_calloc(1, sizeof(long));
}

long plugin_stop(long *counter)
{
    shmem_long_atomic_inc(counter, 0);
    shmem_barrier_all();
    long count = shmem_long_g(counter, 0) / shmem_n_pes();
    shmem_finalize();
    return count;
}

#else
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

static void *idle(void *unused)
{
    pause();
    return unused;
}

int main(int argc, char **argv)
{
    long *(*start[2])(void), (*stop[2])(long *);
    void *plugins[2];
    pthread_t thread;
    CHECK(argc == 3 && pthread_create(&thread, NULL, idle, NULL) == 0);
    for (int i = 0; i < 2; i++) {
        CHECK((plugins[i] = dlopen(argv[1 + i], RTLD_NOW | RTLD_LOCAL)));
        *(void **)&start[i] = dlsym(plugins[i], "plugin_start");
        *(void **)&stop[i] = dlsym(plugins[i], "plugin_stop");
    }
    /* Each works on the other's allocation, which only one runtime for both allows. */
    long *first = start[0](), *second = start[1]();
    CHECK(first != second && stop[0](second) == 1 && dlclose(plugins[0]) == 0);
    CHECK(stop[1](first) == 1 && dlclose(plugins[1]) == 0);
    return 0;
}
#endif
