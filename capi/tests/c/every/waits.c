/* Checks waits and tests. */
#include <complex.h>

#include "../check.h"
#include "every.h"

enum { COUNT = 5, WANTED = 5 };

static int compares(long double a, int cmp, long double b)
{
    switch (cmp) {
    case SHMEM_CMP_EQ: return a == b;
    case SHMEM_CMP_NE: return a != b;
    case SHMEM_CMP_GT: return a > b;
    case SHMEM_CMP_GE: return a >= b;
    case SHMEM_CMP_LT: return a < b;
    default: return a <= b;
    }
}

/* Every comparison, with a negative value to tell signed types from unsigned ones. */
static void compare_one(const struct routine *r, struct call *c, int blocks)
{
    const int cmps[] = {SHMEM_CMP_NE, SHMEM_CMP_EQ, SHMEM_CMP_GT, SHMEM_CMP_GE, SHMEM_CMP_LT, SHMEM_CMP_LE};
    for (int i = 0; i < (takes(r, "cmp") ? 6 : 1); i++)
        for (int value = -1; value <= 2; value++) {
            int holds = compares(creall(converted(r, value)), c->cmp = cmps[i], 1);
            r->type->store(c->ivar, value);
            r->type->store(c->cmp_value, 1);
            if (holds || !blocks)
                r->call(c);
            CHECK_IN(r->name, blocks || c->returned == (size_t)holds);
        }
}

/* Whether the call's result names exactly the elements in the mask `hits`, out of those in `set`. */
static int reports(const struct routine *r, const struct call *c, unsigned set, unsigned hits)
{
    unsigned listed = 0;
    switch (r->variant) {
    case ANY: return hits ? c->returned < COUNT && (hits >> c->returned & 1) : c->returned == SIZE_MAX;
    case SOME:
        for (size_t i = 0; i < c->returned; i++)
            listed += 1u << c->indices[i];
        return listed == hits;
    default: return !r->returns || c->returned == (set == hits);
    }
}

/* Every mask over elements of which the even ones match. */
static void compare_many(const struct routine *r, struct call *c, int blocks)
{
    const unsigned matching = 0x15, everything = (1 << COUNT) - 1;
    int status[COUNT];
    for (size_t i = 0; i < COUNT; i++) {
        number wanted = takes(r, "cmp_values") ? WANTED + i : WANTED;
        r->type->store(element(r, c->cmp_values, i), wanted);
        r->type->store(element(r, c->ivars, i), matching >> i & 1 ? wanted : -wanted);
    }
    c->cmp = SHMEM_CMP_EQ;
    for (unsigned set = 0; set <= everything; set++) {
        unsigned hits = set & matching, seen = 0;
        if (blocks && set && (r->variant == ALL ? hits != set : !hits))
            continue;
        for (size_t i = 0; i < COUNT; i++)
            status[i] = set >> i & 1 ? 0 : -2;
        c->status = set == everything ? NULL : status;
        /* A series of calls to an "any" routine must come to every element that matches. */
        for (int round = 0; round == 0 || (r->variant == ANY && seen != hits); round++) {
            r->call(c);
            CHECK_IN(r->name, reports(r, c, set, hits) && round < 1000);
            seen |= c->returned < COUNT ? 1u << c->returned : 0;
        }
    }
    struct call empty = {.cmp = SHMEM_CMP_EQ, .cmp_value = c->cmp_value};
    r->call(&empty);
    CHECK_IN(r->name, reports(r, &empty, 0, 0));
}

static void check_comparisons(const struct routine *r, struct call *c, int blocks)
{
    number values[COUNT], wanted;
    size_t indices[COUNT];
    c->ivar = c->ivars = c->source, c->cmp_value = c->cmp_values = values, c->indices = indices, c->nelems = COUNT;
    (r->variant == ONE ? compare_one : compare_many)(r, c, blocks);

    /* Now the value comes from another PE, so it may not be there yet. */
    c->ivar = c->ivars = c->dest, c->nelems = 1, c->status = NULL, c->cmp = SHMEM_CMP_EQ;
    r->type->store(c->cmp_value, takes(r, "cmp") ? WANTED : UNTOUCHED);
    r->type->store(&wanted, WANTED);
    shmem_putmem(c->dest, &wanted, r->type->size, right);
    do
        r->call(c);
    while (!blocks && !reports(r, c, 1, 1));
    CHECK_IN(r->name, reports(r, c, 1, 1) && r->type->load(c->dest) == WANTED);
    expect(r, 0, WANTED);
}

void check_wait(const struct routine *r, struct call *c) { check_comparisons(r, c, 1); }
void check_test(const struct routine *r, struct call *c) { check_comparisons(r, c, 0); }
