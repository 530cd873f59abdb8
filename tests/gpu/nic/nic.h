// A stand-in for libibverbs and libmlx5, with one device whose thread carries out the requests in its send rings.
//
// It is built against rdma-core's headers, and keeps the rules of its mlx5 provider as far as they are modelled here.
// It checks the library's logic, and says nothing about a real NIC. The simulated GPU's dmabufs are shared files, which
// a peer opens through /proc: a port's GID is its process's id. SIMULATED_NIC may name a function, which then fails;
// or be `slow`, which delays each request of two slots.
#include <assert.h>
#include <infiniband/mlx5dv.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { MOST = 256, NAME_UNIT = 2 << 20 };

static inline bool is_asked(const char *what) { return !strcmp(getenv("SIMULATED_NIC") ?: "", what); }

struct cq {
    struct ibv_cq verbs;
    struct mlx5_cqe64 *entries;
    unsigned count, written;
};

struct qp {
    struct ibv_qp verbs;
    char *ring;
    unsigned depth;
    __be32 *record;
    _Atomic uint64_t *doorbell;
    uint16_t next;
    pid_t peer;
};

// Memory that requests call `name`. A dmabuf's remote key is its descriptor, and its name in NAME_UNITs.
struct mr {
    struct ibv_mr verbs;
    uint64_t name;
    int fd;
};

// Guards the tables, in which a queue pair's number and a region's local key are its place.
extern pthread_mutex_t lock;
extern struct qp *qps[MOST];
extern struct mr *mrs[MOST];

// Serves the queue pairs until `*stop`, an atomic_bool, is set.
void *engine(void *stop);
