/* Checks collectives: on the team of PEs 4, 2 and 0, or on the active set of PEs 0, 2 and 4. */
#include "../check.h"
#include "every.h"

enum { MEMBERS = 3, COUNT = 4 };

static int member(const struct routine *r, int rank) { return takes(r, "team") ? 4 - 2 * rank : 2 * rank; }

static int my_rank(const struct routine *r) { return takes(r, "team") ? (4 - me) / 2 : me / 2; }

/* Calls the routine on the members, and returns whether this PE is one. The others have SHMEM_TEAM_INVALID. */
static int join(const struct routine *r, struct call *c, size_t count)
{
    int is_member = me % 2 == 0;
    c->PE_start = 0, c->logPE_stride = 1, c->PE_size = MEMBERS;
    if (is_member) {
        struct call empty = *c;
        empty.dest = empty.source = NULL;
        r->call(&empty);
        CHECK_IN(r->name, empty.returned == 0);
    }
    /* An active set's pSync may be used again only when every member is done with it. */
    shmem_barrier_all();
    c->nelems = c->nreduce = count;
    if (is_member || takes(r, "team"))
        r->call(c);
    CHECK_IN(r->name, (c->returned != 0) == (takes(r, "team") && !is_member));
    return is_member;
}

void check_broadcast(const struct routine *r, struct call *c)
{
    c->PE_root = 2;
    int root = member(r, c->PE_root);
    if (join(r, c, COUNT) && (takes(r, "team") || me != root))
        for (size_t i = 0; i < COUNT; i++)
            expect(r, i, seed(root, i));
}

static void check_joined(const struct routine *r, struct call *c, const size_t counts[MEMBERS])
{
    size_t next = 0;
    if (join(r, c, counts[my_rank(r)]))
        for (int rank = 0; rank < MEMBERS; rank++)
            for (size_t i = 0; i < counts[rank]; i++)
                expect(r, next++, seed(member(r, rank), i));
}

void check_collect(const struct routine *r, struct call *c) { check_joined(r, c, (size_t[]){3, 0, 5}); }
void check_fcollect(const struct routine *r, struct call *c) { check_joined(r, c, (size_t[]){COUNT, COUNT, COUNT}); }

static void check_exchanged(const struct routine *r, struct call *c, ptrdiff_t dst, ptrdiff_t sst)
{
    c->dst = dst, c->sst = sst;
    if (join(r, c, COUNT))
        for (int rank = 0; rank < MEMBERS; rank++)
            for (size_t i = 0; i < COUNT; i++)
                expect(r, (rank * COUNT + i) * dst, seed(member(r, rank), (my_rank(r) * COUNT + i) * sst));
}

void check_alltoall(const struct routine *r, struct call *c) { check_exchanged(r, c, 1, 1); }
void check_alltoalls(const struct routine *r, struct call *c) { check_exchanged(r, c, 3, 2); }

/* Expects the combination of the first `ranks` members' sources. */
static void check_combined(const struct routine *r, struct call *c, int ranks)
{
    const size_t count = 19;
    if (join(r, c, count))
        for (size_t i = 0; i < count; i++) {
            number result = ranks ? seed(member(r, 0), i) : 0;
            for (int rank = 1; rank < ranks; rank++)
                result = combine(r, result, seed(member(r, rank), i));
            expect(r, i, result);
        }
}

void check_reduce(const struct routine *r, struct call *c) { check_combined(r, c, MEMBERS); }
void check_inscan(const struct routine *r, struct call *c) { check_combined(r, c, my_rank(r) + 1); }
void check_exscan(const struct routine *r, struct call *c) { check_combined(r, c, my_rank(r)); }
