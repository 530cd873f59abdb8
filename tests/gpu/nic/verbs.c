// The stand-in's device, queues and regions.
#define _GNU_SOURCE
#include "nic.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#undef ibv_query_port

pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
struct qp *qps[MOST];
struct mr *mrs[MOST];

static struct ibv_device device = {.name = "mlx5_0"}, *devices[] = {&device, NULL};
static pthread_t thread;
static atomic_bool stop;
static int domains, children;

#define NEW(type, ...) memcpy(malloc(sizeof(type)), &(type){__VA_ARGS__}, sizeof(type))
#define MAY_FAIL(result) \
    if (is_asked(__func__)) return errno = EOPNOTSUPP, result

static void *pages(size_t len) { return mmap(0, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }

// Puts an object in the first free place after 0 of a table, and returns that place.
#define ENTER(table, object) \
    ({ \
        pthread_mutex_lock(&lock); \
        unsigned at = 1; \
        while (table[at]) assert(++at < MOST); \
        table[at] = object, children++; \
        pthread_mutex_unlock(&lock); \
        at; \
    })
#define LEAVE(table, at) (pthread_mutex_lock(&lock), table[at] = NULL, children--, pthread_mutex_unlock(&lock))

struct ibv_device **ibv_get_device_list(int *count) { return *count = 1, devices; }
void ibv_free_device_list(struct ibv_device **list) { assert(list == devices); }
bool mlx5dv_is_supported(struct ibv_device *asked) { return asked == &device; }

struct ibv_context *ibv_open_device(struct ibv_device *asked) {
    return NEW(struct ibv_context, .device = asked, .async_fd = eventfd(0, EFD_CLOEXEC));
}

int ibv_close_device(struct ibv_context *context) {
    assert(domains == 0);
    return close(context->async_fd), free(context), 0;
}

int ibv_query_device(struct ibv_context *, struct ibv_device_attr *found) {
    *found = (struct ibv_device_attr){
        .max_qp_rd_atom = 16, .max_qp_init_rd_atom = 16, .atomic_cap = IBV_ATOMIC_HCA, .phys_port_cnt = 1};
    return 0;
}

int ibv_query_port(struct ibv_context *, uint8_t, struct _compat_ibv_port_attr *found) {
    *(struct ibv_port_attr *)found = (struct ibv_port_attr){
        .state = IBV_PORT_ACTIVE, .active_mtu = IBV_MTU_4096, .gid_tbl_len = 4, .link_layer = IBV_LINK_LAYER_ETHERNET};
    return 0;
}

int _ibv_query_gid_ex(struct ibv_context *, uint32_t, uint32_t index, struct ibv_gid_entry *found, uint32_t, size_t) {
    *found = (struct ibv_gid_entry){.gid.global.interface_id = getpid(), .gid_type = IBV_GID_TYPE_ROCE_V2};
    return index == 2 ? 0 : ENODATA;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context) {
    assert(domains++ == 0);
    stop = false;
    pthread_create(&thread, NULL, engine, &stop);
    return NEW(struct ibv_pd, .context = context);
}

int ibv_dealloc_pd(struct ibv_pd *pd) {
    assert(children == 0);
    stop = true;
    domains--;
    return pthread_join(thread, NULL), free(pd), 0;
}

static struct ibv_mr *region(void *address, size_t len, uint64_t name, int fd) {
    const uint32_t rkey = fd < 0 ? 0 : fd << 16 | name / NAME_UNIT;
    struct mr *mr = NEW(struct mr, .verbs = {.addr = address, .length = len, .rkey = rkey}, .name = name, .fd = fd);
    mr->verbs.lkey = ENTER(mrs, mr);
    return &mr->verbs;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *, void *address, size_t len, uint64_t name, unsigned access) {
    assert(access == IBV_ACCESS_LOCAL_WRITE && ((uintptr_t)address - name) % getpagesize() == 0);
    return region(address, len, name, -1);
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *, uint64_t offset, size_t len, uint64_t name, int fd, int access) {
    MAY_FAIL(NULL);
    assert(offset == 0 && name % NAME_UNIT == 0 && lseek(fd, 0, SEEK_END) == (off_t)len);
    assert(access & IBV_ACCESS_REMOTE_ATOMIC && !(access & IBV_ACCESS_RELAXED_ORDERING));
    // Like a GPU's PCI window, the NIC reaches less than all of the GPU's memory.
    if (name + len > 768 << 20) return errno = ENOMEM, NULL;
    return region(mmap(0, len, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0), len, name, fcntl(fd, F_DUPFD_CLOEXEC, 0));
}

int ibv_dereg_mr(struct ibv_mr *verbs) {
    struct mr *mr = (struct mr *)verbs;
    LEAVE(mrs, verbs->lkey);
    if (mr->fd >= 0) munmap(verbs->addr, verbs->length), close(mr->fd);
    return free(mr), 0;
}

static unsigned power_of_two(unsigned least) { return 2u << (31 - __builtin_clz(least - 1)); }

struct ibv_cq_ex *mlx5dv_create_cq(struct ibv_context *, struct ibv_cq_init_attr_ex *cq,
                                   struct mlx5dv_cq_init_attr *dv) {
    assert(cq->comp_mask == IBV_CQ_INIT_ATTR_MASK_FLAGS && cq->flags == IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN);
    assert(dv->comp_mask == MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE && dv->cqe_size == sizeof(struct mlx5_cqe64));
    const unsigned count = power_of_two(cq->cqe + 1);
    struct cq *made = NEW(struct cq, .entries = pages(count * dv->cqe_size), .count = count);
    for (unsigned k = 0; k < count; k++) made->entries[k].op_own = MLX5_CQE_INVALID << 4;
    return (struct ibv_cq_ex *)made;
}

int ibv_destroy_cq(struct ibv_cq *verbs) {
    struct cq *cq = (struct cq *)verbs;
    for (int k = 0; k < MOST; k++) assert(!qps[k] || qps[k]->verbs.send_cq != verbs);
    return munmap(cq->entries, cq->count * sizeof *cq->entries), free(cq), 0;
}

struct ibv_qp *mlx5dv_create_qp(struct ibv_context *, struct ibv_qp_init_attr_ex *qp, struct mlx5dv_qp_init_attr *dv) {
    MAY_FAIL(NULL);
    assert(qp->qp_type == IBV_QPT_RC && qp->comp_mask == IBV_QP_INIT_ATTR_PD && qp->pd && qp->recv_cq);
    assert(dv->comp_mask == MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS);
    assert(dv->create_flags == MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE && qp->cap.max_inline_data == 88);
    // Records share pages, and so do doorbells. libmlx5 allows five slots for a request with that much inline.
    static char *records, *doorbells;
    if (!records) records = pages(MOST * 64), doorbells = pages(MOST * 2048);
    const unsigned depth = power_of_two(qp->cap.max_send_wr * 5);
    struct qp *made = NEW(struct qp, .verbs.send_cq = qp->send_cq, .ring = pages(depth * 64), .depth = depth);
    const unsigned number = made->verbs.qp_num = ENTER(qps, made);
    made->record = memset(records + 64 * number, 0, 8);
    made->doorbell = memset(doorbells + 2048 * number, 0, 8);
    return &made->verbs;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *wanted, int fields) {
    MAY_FAIL(EOPNOTSUPP);
    assert(fields & IBV_QP_STATE && wanted->qp_state == qp->state + 1 && wanted->ah_attr.grh.sgid_index == 2);
    pthread_mutex_lock(&lock);
    qp->state = wanted->qp_state;
    ((struct qp *)qp)->peer = wanted->ah_attr.grh.dgid.global.interface_id;
    return pthread_mutex_unlock(&lock);
}

int ibv_destroy_qp(struct ibv_qp *verbs) {
    struct qp *qp = (struct qp *)verbs;
    LEAVE(qps, verbs->qp_num);
    return munmap(qp->ring, qp->depth * MLX5_SEND_WQE_BB), free(qp), 0;
}

int(mlx5dv_init_obj)(struct mlx5dv_obj *objects, uint64_t kinds) {
    assert(kinds == (MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ) && objects->qp.out->comp_mask == 0);
    const struct qp *qp = (struct qp *)objects->qp.in;
    const struct cq *cq = (struct cq *)objects->cq.in;
    *objects->qp.out = (struct mlx5dv_qp){
        .dbrec = qp->record, .sq = {qp->ring, qp->depth, MLX5_SEND_WQE_BB}, .bf.reg = (void *)qp->doorbell};
    *objects->cq.out = (struct mlx5dv_cq){.buf = cq->entries, .cqe_cnt = cq->count, .cqe_size = sizeof *cq->entries};
    return 0;
}

// These are looked up, and have no part in what the stand-in is used for.
int ibv_get_async_event(struct ibv_context *, struct ibv_async_event *) { abort(); }
void ibv_ack_async_event(struct ibv_async_event *) { abort(); }
const char *ibv_event_type_str(enum ibv_event_type) { abort(); }
const char *ibv_wc_status_str(enum ibv_wc_status) { abort(); }
struct ibv_cq *ibv_create_cq(struct ibv_context *, int, void *, struct ibv_comp_channel *, int) { abort(); }
struct ibv_qp *ibv_create_qp(struct ibv_pd *, struct ibv_qp_init_attr *) { abort(); }
