/* The floor for libfabric: two processes that spin on a bare endpoint of tcp;ofi_rxm on loopback, with no lock. With
 * PROGRESS set, they also have what a progress thread needs: a descriptor to wait on, and a thread that wakes now and then.
 * Rows are named as in benches/host/bench.c. */

#include "floor.h"

#include <pthread.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>
#include <stdatomic.h>
#include <sys/mman.h>

static struct fid_ep *ep;
static struct fid_cq *cq;
static fi_addr_t peer;
static uint64_t source[MIB / 8], dest[MIB / 8];
/* How many loops the parent has finished. The child serves until then. */
static atomic_long *finished;

static int completed(void) {
    struct fi_cq_entry entry;
    ssize_t count = fi_cq_read(cq, &entry, 1);
    CHECK(count == 1 || count == -FI_EAGAIN);
    return count == 1;
}

#define LOOP(name, post)                                                                                               \
    static void name(long reps, __attribute__((unused)) size_t size) {                                                 \
        static long loops;                                                                                             \
        ssize_t result;                                                                                                \
        while (me == 0 && reps--) {                                                                                    \
            while ((result = post) == -FI_EAGAIN) completed();                                                         \
            CHECK(result == 0);                                                                                        \
            while (!completed()) {}                                                                                    \
        }                                                                                                              \
        if (me == 0) finished[__LINE__]++;                                                                             \
        for (loops++; finished[__LINE__] < loops;) completed();                                                        \
    }

LOOP(put, fi_write(ep, source, size, NULL, peer, 0, 0, NULL))
LOOP(get, fi_read(ep, source, size, NULL, peer, 0, 0, NULL))
LOOP(add, fi_fetch_atomic(ep, source, 1, NULL, source + 1, NULL, peer, 0, 0, FI_UINT64, FI_SUM, NULL))

static void exchange(long reps, size_t size) {
    ssize_t result;
    while (reps--) {
        CHECK(fi_recv(ep, dest, size, NULL, FI_ADDR_UNSPEC, NULL) == 0);
        int count = 0;
        while ((result = fi_send(ep, source, size, NULL, peer, NULL)) == -FI_EAGAIN) count += completed();
        CHECK(result == 0);
        while (count < 2) count += completed();
    }
}

static void *doze(void *nothing) {
    while (usleep(1000) == 0) {}
    return nothing;
}

int main(void) {
    struct fi_info *hints, *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_mr *mr;
    char mine[64], theirs[64];
    finished = mmap(NULL, __LINE__ * sizeof *finished, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    split();
    memset(source, 1, MIB);
    CHECK(!getenv("PROGRESS") || pthread_create(&(pthread_t){0}, NULL, doze, NULL) == 0);

    hints = fi_allocinfo();
    hints->caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC;
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->fabric_attr->prov_name = strdup("tcp;ofi_rxm");
    CHECK(fi_getinfo(FI_VERSION(1, 9), "127.0.0.1", NULL, FI_SOURCE, hints, &info) == 0);
    CHECK(fi_fabric(info->fabric_attr, &fabric, NULL) == 0 && fi_domain(fabric, info, &domain, NULL) == 0);
    CHECK(fi_av_open(domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &av, NULL) == 0);
    struct fi_cq_attr queue = {.format = FI_CQ_FORMAT_CONTEXT, .wait_obj = getenv("PROGRESS") ? FI_WAIT_FD : FI_WAIT_NONE};
    CHECK(fi_cq_open(domain, &queue, &cq, NULL) == 0);
    CHECK(fi_endpoint(domain, info, &ep, NULL) == 0 && fi_ep_bind(ep, &av->fid, 0) == 0);
    CHECK(fi_ep_bind(ep, &cq->fid, FI_SEND | FI_RECV) == 0 && fi_enable(ep) == 0);
    CHECK(fi_mr_reg(domain, dest, MIB, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 0, 0, &mr, NULL) == 0);
    CHECK(fi_getname(&ep->fid, mine, &(size_t){sizeof mine}) == 0);
    swap(mine, theirs, sizeof mine);
    CHECK(fi_av_insert(av, theirs, 1, &peer, 0, NULL) == 1);
    put(1, 8);

    measure("put 8 B + quiet", put, 8);
    measure("get 8 B", get, 8);
    measure("fetch-add", add, 8);
    measure("put 4 KiB + quiet", put, 4096);
    measure("put 1 MiB + quiet", put, MIB);
    measure("barrier", exchange, 8);
    CHECK(me == 0 || dest[MIB / 8 - 1] == source[MIB / 8 - 1]);
    wait(NULL);
}
