// The stand-in's thread: reads requests by mlx5dv.h's structures, checks their keys, and carries them out.
#define _GNU_SOURCE
#include "nic.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

// The peers' dmabufs that have been opened.
static struct window {
    pid_t peer;
    uint32_t key;
    char *memory;
    size_t len;
} windows[MOST];

static char *inside(char *memory, size_t size, uint64_t name, uint64_t address, size_t len) {
    return address - name < size && len <= size - (address - name) ? memory + (address - name) : NULL;
}

static char *remote(pid_t peer, const struct mlx5_wqe_raddr_seg *target, size_t len) {
    const uint32_t key = be32toh(target->rkey);
    struct window *window = windows;
    while (window->peer && (window->peer != peer || window->key != key)) assert(++window < windows + MOST);
    if (!window->peer) {
        char path[64];
        sprintf(path, "/proc/%d/fd/%d", peer, key >> 16);
        const int fd = key ? open(path, O_RDWR | O_CLOEXEC) : -1;
        if (fd < 0) return NULL;
        const size_t size = lseek(fd, 0, SEEK_END);
        *window = (struct window){peer, key, mmap(0, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0), size};
        close(fd);
    }
    return inside(window->memory, window->len, (uint64_t)(key & 0xffff) * NAME_UNIT, be64toh(target->raddr), len);
}

static char *local(const struct mlx5_wqe_data_seg *data) {
    const struct mr *mr = be32toh(data->lkey) < MOST ? mrs[be32toh(data->lkey)] : NULL;
    if (!mr) return NULL;
    return inside(mr->verbs.addr, mr->verbs.length, mr->name, be64toh(data->addr), be32toh(data->byte_count));
}

// An add that carries out of no bit that is set in `boundaries`.
static uint64_t add_fields(uint64_t a, uint64_t b, uint64_t boundaries) {
    return ((a & ~boundaries) + (b & ~boundaries)) ^ ((a ^ b) & boundaries);
}

// `len` is 4 or 8.
static void atomic(unsigned opcode, size_t len, const char *operands, char *word, char *reply) {
    uint64_t operand[4], old = 0, new;
    for (int k = 0; k < 4; k++)
        operand[k] = len == 8 ? be64toh(((__be64 *)operands)[k]) : be32toh(((__be32 *)operands)[k]);
    do {
        old = len == 8 ? *(_Atomic uint64_t *)word : *(_Atomic uint32_t *)word;
        switch (opcode) {
        case MLX5_OPCODE_ATOMIC_FA: new = old + operand[0]; break;
        case MLX5_OPCODE_ATOMIC_CS: new = old == operand[1] ? operand[0] : old; break;
        case MLX5_OPCODE_ATOMIC_MASKED_FA: new = add_fields(old, operand[0], operand[1]); break;
        case MLX5_OPCODE_ATOMIC_MASKED_CS:
            new = (old ^ operand[1]) & operand[3] ? old : (old & ~operand[2]) | (operand[0] & operand[2]);
            break;
        default: abort();
        }
    } while (!(len == 8 ? __sync_bool_compare_and_swap((uint64_t *)word, old, new)
                        : __sync_bool_compare_and_swap((uint32_t *)word, old, new)));
    // Only 64-bit replies follow the host's byte order.
    if (len == 8) *(uint64_t *)reply = old;
    else *(__be32 *)reply = htobe32(old);
}

// Returns a syndrome, or 0.
static int execute(const struct qp *qp, const char *request, unsigned segments) {
    const uint32_t head = be32toh(((struct mlx5_wqe_ctrl_seg *)request)->opmod_idx_opcode), opcode = head & 0xff;
    const char *body = request + sizeof(struct mlx5_wqe_ctrl_seg) + sizeof(struct mlx5_wqe_raddr_seg);
    const uint32_t first = be32toh(((struct mlx5_wqe_inl_data_seg *)body)->byte_count);
    const bool is_inline = opcode == MLX5_OPCODE_RDMA_WRITE && first & MLX5_INLINE_SEG;
    const struct mlx5_wqe_data_seg *data = (struct mlx5_wqe_data_seg *)request + segments - 1;
    const size_t len = is_inline ? first & ~MLX5_INLINE_SEG : be32toh(data->byte_count);
    char *here = is_inline ? (char *)body + 4 : local(data), *there = remote(qp->peer, (void *)(request + 16), len);
    assert(!is_inline || segments == 2 + (4 + len + 15) / 16);
    if (!here) return MLX5_CQE_SYNDROME_LOCAL_PROT_ERR;
    if (!there) return MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR;
    if (opcode == MLX5_OPCODE_RDMA_WRITE) memmove(there, here, len);
    else if (opcode == MLX5_OPCODE_RDMA_READ) memmove(here, there, len);
    else {
        assert(len == (head >> 24 == 0x08 ? 4 : 8) && (uintptr_t)there % len == 0);
        atomic(opcode, len, body, there, here);
    }
    atomic_thread_fence(memory_order_seq_cst);
    return 0;
}

static void complete(const struct qp *qp, int syndrome) {
    struct cq *cq = (struct cq *)qp->verbs.send_cq;
    struct mlx5_err_cqe made = {.syndrome = syndrome, .wqe_counter = htobe16(qp->next)};
    made.op_own = (syndrome ? MLX5_CQE_REQ_ERR : MLX5_CQE_REQ) << 4 | (cq->written / cq->count & MLX5_CQE_OWNER_MASK);
    uint32_t words[16];
    memcpy(words, &made, sizeof made);
    _Atomic uint32_t *entry = (void *)&cq->entries[cq->written++ % cq->count];
    for (int k = 0; k < 16; k++) atomic_store_explicit(entry + k, words[k], memory_order_release);
}

// Carries out the requests up to the doorbell record, if the doorbell has rung.
static bool serve(struct qp *qp) {
    const uint64_t rung = be64toh(atomic_exchange(qp->doorbell, 0));
    if (!rung) return false;
    assert((uint32_t)rung >> 8 == qp->verbs.qp_num);
    const uint16_t end = be32toh(*(_Atomic uint32_t *)&qp->record[MLX5_SND_DBR]);
    assert((uint16_t)(end - qp->next) <= qp->depth);
    while (qp->next != end) {
        _Alignas(16) char request[2 * MLX5_SEND_WQE_BB];
        for (int k = 0; k < 2; k++) memcpy(request + 64 * k, qp->ring + 64 * ((qp->next + k) % qp->depth), 64);
        const struct mlx5_wqe_ctrl_seg *control = (void *)request;
        const unsigned segments = be32toh(control->qpn_ds) & 0x3f;
        assert((uint16_t)(be32toh(control->opmod_idx_opcode) >> 8) == qp->next && segments >= 3 && segments <= 8);
        assert(be32toh(control->qpn_ds) >> 8 == qp->verbs.qp_num);
        if (segments > 4 && is_asked("slow")) usleep(100000);
        const bool broken = qp->verbs.state != IBV_QPS_RTS;
        const int syndrome = broken ? MLX5_CQE_SYNDROME_WR_FLUSH_ERR : execute(qp, request, segments);
        if (syndrome) qp->verbs.state = IBV_QPS_ERR;
        if (syndrome || control->fm_ce_se & MLX5_WQE_CTRL_CQ_UPDATE) complete(qp, syndrome);
        qp->next += (segments + 3) / 4;
    }
    return true;
}

void *engine(void *stop) {
    while (!*(atomic_bool *)stop) {
        bool busy = false;
        pthread_mutex_lock(&lock);
        for (int k = 0; k < MOST; k++) busy |= qps[k] && qps[k]->verbs.state >= IBV_QPS_RTS && serve(qps[k]);
        pthread_mutex_unlock(&lock);
        if (!busy) usleep(50);
    }
    for (struct window *window = windows; window->peer; window++)
        munmap(window->memory, window->len), window->peer = 0;
    return NULL;
}
