// The bodies of the kernels that far.rs queues. Symmetric addresses are this PE's own.

namespace oxshmem {

// A signal or an atomic publishes the stream's earlier stores, as it does on a node. A kernel's requests need a quiet.
OXSHMEM_DEVICE void release_stream() { fence(Order::release, SHMEMX_SCOPE_SYSTEM); }

// One block. A put with a `word` ends with a signal.
OXSHMEM_DEVICE void far_put_kernel(const Arguments &a) {
    const shmemx_device_ctx_t &ctx = a.team.ctx;
    const int update = a.option == OP_Add ? SHMEM_SIGNAL_ADD : SHMEM_SIGNAL_SET;
    if (a.word && Block().rank() == 0) release_stream();
    if (a.word) shmemx_putmem_signal_nbi_block(ctx, a.dest, a.source, a.length, (uint64_t *)a.word, a.value, update, a.pe);
    else if (a.count == 1) shmemx_putmem_nbi_block(ctx, a.dest, a.source, a.length, a.pe);
    else shmemx_ibput8_block(ctx, a.dest, a.source, a.dest_stride, a.source_stride, a.length, a.count, a.pe);
    shmemx_quiet_block(ctx);
}

// One block. A short blocking get would store to `dest` itself, which kernels may be unable to do if it is the host's.
OXSHMEM_DEVICE void far_get_kernel(const Arguments &a) {
    const shmemx_device_ctx_t &ctx = a.team.ctx;
    if (a.count == 1 && !ctx.network->global_key) shmemx_getmem_block(ctx, a.dest, a.source, a.length, a.pe);
    else shmemx_ibget8_block(ctx, a.dest, a.source, a.dest_stride, a.source_stride, a.length, a.count, a.pe);
}

// One thread. It stores the low `length` bytes of the value.
OXSHMEM_DEVICE void far_store_kernel(const Arguments &a) {
    const uint64_t value = a.value;
    release_stream();
    shmem_putmem(a.team.ctx, a.word, &value, a.length, a.pe);
    shmem_quiet(a.team.ctx);
}

template <class W> OXSHMEM_DEVICE W apply_far(const Arguments &a) {
    const shmemx_device_ctx_t &ctx = a.team.ctx;
    W *word = reinterpret_cast<W *>(a.word), value = W(a.value);
    switch (a.option) {
    case OP_Fetch: return shmem_atomic_fetch(ctx, word, a.pe);
    case OP_CompareSwap: return shmem_atomic_compare_swap(ctx, word, W(a.compare), value, a.pe);
    case OP_Add: return shmem_atomic_fetch_add(ctx, word, value, a.pe);
    case OP_And: return shmem_atomic_fetch_and(ctx, word, value, a.pe);
    case OP_Or: return shmem_atomic_fetch_or(ctx, word, value, a.pe);
    case OP_Xor: return shmem_atomic_fetch_xor(ctx, word, value, a.pe);
    default: return shmem_atomic_swap(ctx, word, value, a.pe);
    }
}

// One thread. `dest`, if there is one, gets the old value. Fetching it makes the operation complete.
template <class W> OXSHMEM_DEVICE void far_atomic_kernel(const Arguments &a) {
    release_stream();
    const W old = apply_far<W>(a);
    if (a.dest) write(a.dest, old);
}

// One block. The `count` contexts' records are in a row, and its threads share out all of their rings.
OXSHMEM_DEVICE void quiet_kernel(const Arguments &a) {
    const remote::Network *contexts = a.team.ctx.network;
    const unsigned each = contexts->n_queues;
    for (unsigned ring = Block().rank(); ring < a.count * each; ring += Block().size())
        remote::settle({{contexts[ring / each], "quiet on a stream"}, int(ring % each)});
    shmemx_quiet_block(a.team.ctx);
}

} // namespace oxshmem
