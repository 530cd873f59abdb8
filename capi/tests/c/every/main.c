/* Runs every routine's check, on the heap and on statics. */
#include <complex.h>
#include <string.h>

#include "../check.h"
#include "every.h"

/* An integer type takes a value modulo its range; an untyped element has it in each byte. */
#define NUMBER(name, T)                                                         \
    static void store_##name(void *element, number value)                       \
    {                                                                           \
        *(T *)element = (T)0.5 != 0 ? (T)value : (T)(long long)creall(value);   \
    }                                                                           \
    static number load_##name(const void *element) { return *(const T *)element; } \
    const struct type type_##name = {sizeof(T), store_##name, load_##name};
#define BYTES(name, size)                                                                              \
    static void store_##name(void *element, number value) { memset(element, (int)creall(value), size); } \
    static number load_##name(const void *element)                                                     \
    {                                                                                                  \
        const signed char *bytes = element;                                                            \
        return memcmp(bytes, bytes + 1, size - 1) == 0 ? bytes[0] : 1000;                              \
    }                                                                                                  \
    const struct type type_##name = {size, store_##name, load_##name};
#include "types.inc"

int me, left, right;
static number expected[ELEMENTS];

/* Of both signs, never UNTOUCHED, and small enough that three have an exact product in a float. */
number seed(int pe, size_t index)
{
    int value = (int)((pe * 37 + index * 5) % 101) - 60;
    return value + (value % 3) * I;
}

void expect(const struct routine *r, size_t index, number value) { expected[index] = converted(r, value); }

int takes(const struct routine *r, const char *parameter)
{
    char word[32];
    snprintf(word, sizeof word, " %s ", parameter);
    return strstr(r->parameters, word) != NULL;
}

void *element(const struct routine *r, void *array, size_t index) { return (char *)array + index * r->type->size; }

number converted(const struct routine *r, number value)
{
    number room;
    r->type->store(&room, value);
    return r->type->load(&room);
}

number combine(const struct routine *r, number a, number b)
{
    long long x = (long long)creall(a), y = (long long)creall(b);
    int is_complex = converted(r, I) != 0, a_is_less = creall(converted(r, a)) < creall(converted(r, b));
    switch (r->variant) {
    case AND: return x & y;
    case OR: return x | y;
    case XOR: return x ^ y;
    case MAX: return a_is_less ? b : a;
    case MIN: return a_is_less ? a : b;
    case PROD: return is_complex ? a * b : x * y;
    default: return a + b;
    }
}

void complete(const struct routine *r, const struct call *c)
{
    shmem_ctx_quiet(takes(r, "ctx") ? c->ctx : SHMEM_CTX_DEFAULT);
}

struct memory {
    number source[ELEMENTS], dest[ELEMENTS], work[SHMEM_REDUCE_MIN_WRKDATA_SIZE];
    long sync[SHMEM_SYNC_SIZE];
    uint64_t signal;
};

static void run(const struct routine *r, struct memory *memory, shmem_ctx_t reversed, shmem_team_t team)
{
    number value, cond, fetch;
    struct call c = {.ctx = reversed, .team = team, .value = &value, .cond = &cond, .fetch = &fetch};
    c.dest = memory->dest, c.source = memory->source, c.pWrk = memory->work, c.pSync = memory->sync;
    c.sig_addr = &memory->signal;
    c.pe = takes(r, "ctx") ? PES - 1 - right : right;

    for (size_t i = 0; i < ELEMENTS; i++) {
        r->type->store(element(r, c.source, i), seed(me, i));
        r->type->store(element(r, c.dest, i), UNTOUCHED);
        expect(r, i, UNTOUCHED);
    }
    memory->signal = 100;
    shmem_barrier_all();
    r->check(r, &c);
    shmem_barrier_all();
    for (size_t i = 0; i < ELEMENTS; i++)
        CHECK_IN(r->name, r->type->load(element(r, memory->dest, i)) == expected[i]);
    for (size_t i = 0; i < SHMEM_SYNC_SIZE; i++)
        CHECK_IN(r->name, memory->sync[i] == SHMEM_SYNC_VALUE);
}

int main(void)
{
    static struct memory statics;
    shmem_team_t backwards, even;
    shmem_ctx_t reversed;

    shmem_init();
    CHECK(shmem_n_pes() == PES);
    me = shmem_my_pe(), left = (me + PES - 1) % PES, right = (me + 1) % PES;
    /* Both number the PEs unlike the world, so a routine that ignored its context or its team would fail. */
    CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, PES - 1, -1, PES, NULL, 0, &backwards) == 0);
    CHECK(shmem_team_create_ctx(backwards, 0, &reversed) == 0);
    CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, 4, -2, 3, NULL, 0, &even) == 0);
    struct memory *heap = shmem_calloc(1, sizeof *heap);

    for (size_t i = 0; i < routine_count; i++) {
        run(&routines[i], heap, reversed, even);
        run(&routines[i], &statics, reversed, even);
    }
    check_the_rest();
    shmem_finalize();
    return 0;
}
