// Copies by a group, in 16-byte accesses whatever the alignment of either side.
#ifndef OXSHMEM_DEVICE_COPY_H
#define OXSHMEM_DEVICE_COPY_H

#include <shmem_device/group.h>

namespace oxshmem {

// The vectors that a thread has in flight.
inline constexpr unsigned copy_depth = 4;

// How a copy reads. `cached` suits any memory that this group wrote or acquired. `fresh` bypasses the caches that
// other PEs' stores do not reach, and suits global memory only.
enum class Source { cached, fresh };

template <Source From, class W> OXSHMEM_DEVICE W fetch(const char *from) {
    if constexpr (From == Source::fresh) return load(reinterpret_cast<const W *>(from));
    else return read<W>(from);
}

// The 16 bytes that start `shift` bytes into `first` and run on into `second`.
OXSHMEM_DEVICE Vector splice(Vector first, Vector second, unsigned shift) {
    const bool far = shift & 8;
    const uint64_t a = far ? first.high : first.low, b = far ? second.low : first.high;
    const uint64_t c = far ? second.high : second.low;
    const unsigned bits = shift % 8 * 8;
    // Shifting in two steps keeps the count under 64 when `bits` is 0.
    return {a >> bits | b << 1 << (63 - bits), b >> bits | c << 1 << (63 - bits)};
}

// A range cut into `head` bytes, `vectors` that are aligned in the destination, and the rest. The aligned vectors that
// hold their source lie wholly inside the range too.
struct Split {
    unsigned head;
    size_t vectors;

    OXSHMEM_DEVICE Split(const void *dest, const void *source, size_t bytes) {
        // A long range starts its vectors on a cache line, so that no warp's store splits one.
        const unsigned boundary = bytes < 4096 ? 16 : 128;
        head = (0 - address(dest)) & (boundary - 1);
        // With unequal alignment the vectors read reach `shift` bytes further back, and `slack` further on.
        const unsigned shift = (address(source) + head) % 16, slack = (16 - shift) % 16;
        if (head < shift) head += boundary;
        // The first test lets the compiler drop the vectors from a call with a small constant size.
        vectors = bytes < 16 || bytes < head + slack ? 0 : (bytes - head - slack) / 16;
    }
};

// Copies `count` vectors to an aligned `dest`. Reads the aligned vectors that hold the source, in full.
template <Source From, unsigned Depth, class Group>
OXSHMEM_DEVICE void copy_vectors(Group group, char *dest, const char *source, size_t count) {
    const unsigned shift = address(source) % 16;
    const char *aligned = source - shift;
    if (shift == 0) {
        pipeline<Depth>(
            group, count, [=](size_t i) { return fetch<From, Vector>(aligned + 16 * i); },
            [=](size_t i, Vector vector) { write(dest + 16 * i, vector); });
        return;
    }
    struct Pair {
        Vector first, second;
    };
    pipeline<Depth>(
        group, count,
        [=](size_t i) {
            return Pair{fetch<From, Vector>(aligned + 16 * i), fetch<From, Vector>(aligned + 16 * i + 16)};
        },
        [=](size_t i, Pair pair) { write(dest + 16 * i, splice(pair.first, pair.second, shift)); });
}

// Copies the `edges` bytes that lie before `head` and after `head + body`, in the widest words that fit them, so that
// no aligned element is torn. Every address and length is a multiple of `Align`.
template <Source From, size_t Align, size_t Width = 8, class Group>
OXSHMEM_DEVICE void copy_edges(Group group, char *dest, const char *source, unsigned edges, unsigned head,
                               size_t body) {
    if constexpr (Width > Align) {
        if ((address(dest) | address(source) | edges) % Width)
            return copy_edges<From, Align, Width / 2>(group, dest, source, edges, head, body);
    }
    OXSHMEM_NO_UNROLL
    for (unsigned at = group.rank() * Width; at < edges; at += group.size() * Width) {
        const size_t offset = at < head ? at : at + body;
        write(dest + offset, fetch<From, Word<Width>>(source + offset));
    }
}

// Touches no byte outside either range, and does not synchronize the group.
template <Source From, unsigned Depth = copy_depth, class Group, class T>
OXSHMEM_DEVICE void copy(Group group, T *to, const T *from, size_t count) {
    char *dest = reinterpret_cast<char *>(to);
    const char *source = reinterpret_cast<const char *>(from);
    const size_t bytes = count * sizeof(T);
    const auto [head, vectors] = Split(dest, source, bytes);
    if (vectors) copy_vectors<From, Depth>(group, dest + head, source + head, vectors);
    copy_edges<From, alignof(T)>(group, dest, source, unsigned(bytes - 16 * vectors), head, 16 * vectors);
}

// Copies `count` runs of `length` elements. Strides are in elements.
template <Source From, class Group, class T>
OXSHMEM_DEVICE void copy_strided(Group group, T *dest, const T *source, ptrdiff_t dest_stride, ptrdiff_t source_stride,
                                 size_t length, size_t count) {
    if (length * sizeof(T) >= 16 * size_t(group.size())) {
        for (ptrdiff_t run = 0; run < ptrdiff_t(count); run++)
            copy<From>(group, dest + run * dest_stride, source + run * source_stride, length);
        return;
    }
    // Short runs would leave most threads idle, so the group shares out the words of all runs.
    using W = Word<(alignof(T) < 8 ? alignof(T) : 8)>;
    const size_t words = length * (sizeof(T) / sizeof(W));
    const auto offset = [=](size_t i, ptrdiff_t stride) {
        const size_t run = words == 1 ? i : i / words;
        return ptrdiff_t(run) * stride * ptrdiff_t(sizeof(T)) + ptrdiff_t((i - run * words) * sizeof(W));
    };
    pipeline<4>(
        group, count * words,
        [=](size_t i) { return fetch<From, W>(reinterpret_cast<const char *>(source) + offset(i, source_stride)); },
        [=](size_t i, W word) { write(reinterpret_cast<char *>(dest) + offset(i, dest_stride), word); });
}

} // namespace oxshmem

#endif
