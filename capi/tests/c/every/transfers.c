/* Checks puts, gets and atomics. Each PE aims at its right neighbour. */
#include "../check.h"
#include "every.h"

/* Chooses the shape that the routine can express, and expects those blocks of pe's source in dest. */
static void shape(const struct routine *r, struct call *c, size_t length, int pe)
{
    size_t block = length, blocks = 1;
    c->nelems = length;
    if (takes(r, "dst")) {
        c->dst = 5, c->sst = 4;
        block = c->bsize = takes(r, "bsize") ? 3 : 1;
        blocks = c->nblocks = length;
    } else if (!takes(r, "nelems")) {
        block = 1;
    }
    for (size_t i = 0; i < blocks; i++)
        for (size_t j = 0; j < block; j++)
            expect(r, i * c->dst + j, seed(pe, i * c->sst + j));
}

/* No element, with no buffers; one, which is copied as a word; and several. */
static void call_with_each_length(const struct routine *r, struct call *c, int owner)
{
    c->dst = c->sst = c->bsize = 1;
    struct call none = *c, one = *c;
    none.dest = none.source = NULL;
    if (takes(r, "nelems") || takes(r, "nblocks"))
        r->call(&none);
    one.dest = one.fetch = element(r, c->dest, ELEMENTS - 2);
    one.nelems = one.nblocks = 1;
    r->call(&one);
    expect(r, ELEMENTS - 2, seed(owner, 0));
    shape(r, c, 7, owner);
    r->call(c);
}

void check_put(const struct routine *r, struct call *c)
{
    r->type->store(c->value, seed(me, 0));
    c->sig_op = SHMEM_SIGNAL_ADD, c->signal = 1;
    call_with_each_length(r, c, left);
    if (takes(r, "sig_addr")) {
        /* The signal alone says that the data has come. */
        CHECK_IN(r->name, shmem_signal_wait_until(c->sig_addr, SHMEM_CMP_GE, 103) == 103);
        CHECK_IN(r->name, r->type->load(element(r, c->dest, 6)) == converted(r, seed(left, 6)));
        complete(r, c);
        shmem_barrier_all();
        c->sig_op = SHMEM_SIGNAL_SET, c->signal = UINT64_MAX;
        r->call(c);
        shmem_signal_wait_until(c->sig_addr, SHMEM_CMP_EQ, UINT64_MAX);
    }
    complete(r, c);
}

void check_get(const struct routine *r, struct call *c)
{
    c->fetch = c->dest;
    call_with_each_length(r, c, right);
    complete(r, c);
}

/* The word is element 1 of dest, between two that must stay as they are. */
void check_atomic(const struct routine *r, struct call *c)
{
    const number mine = -5 - 16 * me, theirs = -5 - 16 * right, operand = -42;
    const int fetches = r->returns || takes(r, "fetch");
    c->dest = c->source = element(r, c->dest, 1);
    r->type->store(c->dest, mine);
    shmem_barrier_all();

    /* A compare-swap that does not match comes first, and must change nothing. */
    for (int matches = r->variant != COMPARE_SWAP; matches < 2; matches++) {
        r->type->store(c->value, operand);
        r->type->store(c->cond, matches ? theirs : 3);
        r->type->store(c->fetch, UNTOUCHED);
        r->call(c);
        if (!r->returns)
            complete(r, c);
        CHECK_IN(r->name, r->type->load(c->fetch) == converted(r, fetches ? theirs : UNTOUCHED));
    }
    switch (r->variant) {
    case FETCH: expect(r, 1, mine); break;
    case SET:
    case COMPARE_SWAP: expect(r, 1, operand); break;
    default: expect(r, 1, combine(r, mine, r->variant == INC ? 1 : operand));
    }
}
