/* Searches a random directed graph breadth first, and checks the tree that it finds.
 *
 *     oshcc -O2 examples/breadth_first.c -o breadth_first
 *     oshrun -np 4 ./breadth_first [VERTICES_PER_PE]
 *
 * Each PE owns some vertices and the edges that leave them. In each level it follows the edges of its frontier, by
 * putting each into a mailbox that it has on the owner of the far end. Then all read their mail, for the next frontier. */
#include "example.h"

#include <string.h>

enum { DEGREE = 8, UNREACHED = -1 };

struct vertex {
    uint32_t pe, index;
};

/* What the search finds for a vertex. */
struct visit {
    struct vertex parent;
    long depth;
};

/* An edge that has been followed, from an index of the sender to an index of the receiver. */
struct letter {
    uint32_t from, to;
};

/* Mailboxes are ranges of the receiver's `letters`. The other arrays have an element for each PE. */
struct post {
    struct letter *letters; /* symmetric */
    long *written;          /* symmetric: where that PE's letters to this one end */
    long *read;             /* symmetric: and how far this one has read them */
    long *next;             /* where this PE's next letter to that one goes */
};

/* Returns DEGREE edges for each vertex in turn. */
static struct vertex *random_edges(long vertices)
{
    const int me = shmem_my_pe(), n_pes = shmem_n_pes();
    struct vertex *edges = checked(calloc(vertices * DEGREE, sizeof *edges));
    for (long edge = 0; edge < vertices * DEGREE; edge++) {
        const uint64_t random = scramble((uint64_t)edge * n_pes + me);
        edges[edge] = (struct vertex){scaled(random >> 32, n_pes), scaled((uint32_t)random, vertices)};
    }
    return edges;
}

/* An edge is followed at most once, so a mailbox needs room for the edges between its two PEs. */
static struct post open_post(const struct vertex *edges, long vertices)
{
    static long reserved;
    const int me = shmem_my_pe(), n_pes = shmem_n_pes();
    struct post post;
    post.written = checked(shmem_calloc(n_pes, sizeof(long)));
    post.read = checked(shmem_calloc(n_pes, sizeof(long)));
    post.next = checked(calloc(n_pes, sizeof(long)));
    for (long edge = 0; edge < vertices * DEGREE; edge++)
        post.next[edges[edge].pe]++;
    for (int pe = 0; pe < n_pes; pe++) {
        post.next[pe] = shmem_long_atomic_fetch_add(&reserved, post.next[pe], pe);
        shmem_long_p(&post.read[me], post.next[pe], pe);
    }
    shmem_barrier_all();
    post.letters = checked(shmem_malloc(over_pes(shmem_long_max_to_all, reserved) * sizeof *post.letters));
    return post;
}

static void close_post(struct post post)
{
    shmem_free(post.letters);
    shmem_free(post.read);
    shmem_free(post.written);
    free(post.next);
}

/* Fills in `visits` from the first vertex of PE 0, and returns the number of levels. */
static long search(const struct vertex *edges, struct visit *visits, long vertices)
{
    const int me = shmem_my_pe(), n_pes = shmem_n_pes();
    const struct post post = open_post(edges, vertices);
    /* A mark for each vertex. Unlike a list, it has the edges read in the order in which they lie in memory. */
    char *frontier = checked(calloc(vertices, 1));
    for (long index = 0; index < vertices; index++)
        visits[index].depth = UNREACHED;
    long size = me == 0, depth = 0;
    if (me == 0) {
        frontier[0] = 1;
        visits[0].depth = 0;
    }

    while (over_pes(shmem_long_max_to_all, size) > 0) {
        depth++;
        for (char *mark = frontier; size > 0; size--) {
            mark = memchr(mark, 1, frontier + vertices - mark);
            *mark = 0;
            const long index = mark - frontier;
            for (const struct vertex *far = &edges[index * DEGREE]; far < &edges[(index + 1) * DEGREE]; far++) {
                const struct letter letter = {index, far->index};
                shmem_putmem(&post.letters[post.next[far->pe]++], &letter, sizeof letter, far->pe);
            }
        }
        for (int pe = 0; pe < n_pes; pe++)
            shmem_long_p(&post.written[me], post.next[pe], pe);
        shmem_barrier_all();

        for (int pe = 0; pe < n_pes; pe++)
            for (; post.read[pe] < post.written[pe]; post.read[pe]++) {
                const struct letter letter = post.letters[post.read[pe]];
                if (visits[letter.to].depth == UNREACHED) {
                    visits[letter.to] = (struct visit){{pe, letter.from}, depth};
                    frontier[letter.to] = 1;
                    size++;
                }
            }
    }
    free(frontier);
    close_post(post);
    return depth;
}

/* The depths are the shortest if no edge skips a level, and each vertex but the root has an edge from its parent, one
 * level up. Returns the number of vertices reached. */
static long check(const struct vertex *edges, const struct visit *visits, long vertices)
{
    enum { BATCH = 1024 };
    static struct visit ends[BATCH * DEGREE];
    const uint32_t me = shmem_my_pe();
    uint64_t unexplained = 0;
    long reached = 0;
    for (long index = 0; index < vertices; index++) {
        if (index % BATCH == 0) {
            for (long edge = index * DEGREE, i = 0; edge < vertices * DEGREE && i < BATCH * DEGREE; edge++, i++)
                shmem_getmem_nbi(&ends[i], &visits[edges[edge].index], sizeof *ends, edges[edge].pe);
            shmem_quiet();
        }
        const long depth = visits[index].depth;
        if (depth == UNREACHED)
            continue;
        reached++;
        unexplained += me != 0 || index != 0;
        const struct vertex *far = &edges[index * DEGREE];
        const struct visit *end = &ends[index % BATCH * DEGREE];
        for (int edge = 0; edge < DEGREE; edge++) {
            if (end[edge].depth == UNREACHED || end[edge].depth > depth + 1)
                fail("an edge leads to a vertex that was reached late, or never");
            int is_link = end[edge].depth == depth + 1 && end[edge].parent.pe == me && end[edge].parent.index == index;
            for (int twin = 0; twin < edge; twin++)
                is_link &= far[twin].pe != far[edge].pe || far[twin].index != far[edge].index;
            unexplained -= is_link;
        }
    }
    check_balance(unexplained, "a vertex has no edge from its parent");
    return over_pes(shmem_long_sum_to_all, reached);
}

int main(int argc, char **argv)
{
    shmem_init();
    const long vertices = size_argument(argc, argv, 1, 500000);
    struct vertex *edges = random_edges(vertices);
    struct visit *visits = checked(shmem_calloc(vertices, sizeof *visits));

    const double start = seconds();
    const long levels = search(edges, visits, vertices);
    const double elapsed = seconds() - start;

    const long reached = check(edges, visits, vertices);
    if (shmem_my_pe() == 0)
        printf("reached %ld of %ld vertices in %ld levels on %d PEs in %.6f s\n", reached, vertices * shmem_n_pes(),
               levels, shmem_n_pes(), elapsed);

    free(edges);
    shmem_free(visits);
    shmem_finalize();
    return 0;
}
