/* The test of every routine. The table makes a function that calls each one (calls.c), and names its check. */
#ifndef EVERY_H
#define EVERY_H

#include <shmemx.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Holds any value of any of the types. */
OXSHMEM_EXTENSION typedef long double _Complex number;

struct type {
    size_t size;
    void (*store)(void *element, number value);
    number (*load)(const void *element);
};

/* A routine's arguments, by the names of its parameters. Values of the routine's own type are behind pointers. */
struct call {
    shmem_ctx_t ctx;
    shmem_team_t team;
    void *dest, *source, *value, *cond, *ivar, *ivars, *cmp_value, *cmp_values, *pWrk;
    size_t nelems, bsize, nblocks, nreduce, *indices;
    ptrdiff_t dst, sst;
    int pe, sig_op, cmp, PE_root, PE_start, logPE_stride, PE_size, *status;
    uint64_t *sig_addr, signal;
    long *pSync;
    void *fetch;     /* also receives a result of the routine's own type */
    size_t returned; /* any other result */
};

enum variant { PLAIN, FETCH, SET, COMPARE_SWAP, INC, AND, OR, XOR, MAX, MIN, SUM, PROD, ONE, ALL, ANY, SOME };

struct routine {
    const char *name, *parameters;
    int returns;
    void (*call)(struct call *);
    const struct type *type;
    void (*check)(const struct routine *, struct call *);
    enum variant variant;
};

extern const struct routine routines[];
extern const size_t routine_count;

#define NUMBER(name, c_type) extern const struct type type_##name;
#define BYTES(name, size) extern const struct type type_##name;
#include "types.inc"
#undef NUMBER
#undef BYTES

typedef void check(const struct routine *, struct call *);
check check_put, check_get, check_atomic, check_wait, check_test;
check check_broadcast, check_collect, check_fcollect, check_alltoall, check_alltoalls;
check check_reduce, check_inscan, check_exscan;
void check_the_rest(void);

/* A check finds source filled with its PE's seeds and dest with UNTOUCHED, on every PE. It says what it expects in
 * dest, and the driver compares all of dest after a barrier. */
enum { PES = 5, ELEMENTS = 48, UNTOUCHED = 77 };
extern int me, left, right;
number seed(int pe, size_t index);
void expect(const struct routine *, size_t index, number value);

int takes(const struct routine *, const char *parameter);
void *element(const struct routine *, void *array, size_t index);
/* What value becomes in the routine's type. */
number converted(const struct routine *, number value);
number combine(const struct routine *, number a, number b);
/* Completes the call's operations. */
void complete(const struct routine *, const struct call *);

#ifdef __cplusplus
}
#endif

#endif
