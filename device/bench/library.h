// One set of names for the library under test: oxshmem, or with -DNVSHMEM its peer.
//
// SHMEM(name) and SHMEMX(name) are host routines. In a kernel, DEVICE and DEVICEX call a routine that takes a context
// in oxshmem, and TEAMX a collective of all PEs.
#ifndef BENCH_LIBRARY_H
#define BENCH_LIBRARY_H

#ifdef NVSHMEM

#include <nvshmem.h>
#include <nvshmemx.h>

#define SHMEM(name) nvshmem_##name
#define SHMEMX(name) nvshmemx_##name
#define CONSTANT(name) NVSHMEM_##name
#define DEVICE(name, ...) nvshmem_##name(__VA_ARGS__)
#define DEVICEX(name, ...) nvshmemx_##name(__VA_ARGS__)
#define TEAMX(name, ...) nvshmemx_##name(NVSHMEM_TEAM_WORLD, ##__VA_ARGS__)

struct World {};

inline World start() {
    // The benchmark's PEs share the first GPU.
    CHECK(cudaSetDevice(0));
    nvshmem_init();
    return {};
}

inline void *symmetric(size_t bytes) { return nvshmem_malloc(bytes); }

#else

#include <shmem.h>
#include <shmem_device.h>
#include <shmemx.h>

#define SHMEM(name) shmem_##name
#define SHMEMX(name) shmemx_##name
#define CONSTANT(name) SHMEM_##name
#define DEVICE(name, ...) shmem_##name(world.ctx, ##__VA_ARGS__)
#define DEVICEX(name, ...) shmemx_##name(world.ctx, ##__VA_ARGS__)
#define TEAMX(name, ...) shmemx_##name(world, ##__VA_ARGS__)

using World = shmemx_device_team_t;

inline World start() {
    shmem_init();
    World world;
    shmemx_device_team(SHMEM_TEAM_WORLD, &world);
    return world;
}

inline void *symmetric(size_t bytes) { return shmemx_gpu_malloc(bytes); }

#endif
#endif
