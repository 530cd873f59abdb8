// What the library's kernels share. kernels.rs appends the kernels themselves, one for each operation and type.
#include <shmem_device.h>
#include <shmem_device/stream.h>

namespace oxshmem {

// Every kernel's one parameter, of which each uses a few fields. Addresses on other PEs are already translated.
struct Arguments {
    shmemx_device_team_t team;
    char *dest;
    const char *source;
    size_t count, length;
    ptrdiff_t dest_stride, source_stride;
    char *word;
    uint64_t value, compare;
    int option, meet;
    long pe;
};

// Applies an AtomicOp to the word, and returns its old value.
template <class W> OXSHMEM_DEVICE W apply(int op, W *word, W value, W compare) {
    switch (op) {
    case OP_Fetch: return load(word);
    case OP_Set: return store(word, value), 0;
    case OP_Swap: return update<Update::swap>(word, value);
    case OP_CompareSwap: return compare_swap(word, compare, value);
    case OP_Add: return update<Update::add>(word, value);
    case OP_And: return update<Update::bit_and>(word, value);
    case OP_Or: return update<Update::bit_or>(word, value);
    default: return update<Update::bit_xor>(word, value);
    }
}

template <class W> OXSHMEM_DEVICE W apply(const Arguments &a) {
    return apply(a.option, reinterpret_cast<W *>(a.word), W(a.value), W(a.compare));
}

// One thread. `dest`, if there is one, gets the old value.
template <class W> OXSHMEM_DEVICE void atomic_kernel(const Arguments &a) {
    // Pairs with the acquire that ends a wait, and publishes all that came before on the stream.
    fence(Order::release, SHMEMX_SCOPE_SYSTEM);
    const W old = apply<W>(a);
    if (a.dest) write(a.dest, old);
}

// One block.
OXSHMEM_DEVICE void put_signal_kernel(const Arguments &a) {
    stream::copy(a.dest, a.source, a.count);
    Block().sync();
    if (Block().rank() != 0) return;
    // As above; it covers the whole block's stores, through the barrier.
    fence(Order::release, SHMEMX_SCOPE_SYSTEM);
    apply<uint64_t>(a);
}

} // namespace oxshmem

using namespace oxshmem;
