// Reductions and scans. Every path combines the members in team order, so each PE and each run gets the same bits.
//
// Small ones go by packets, and each PE combines everything. In large ones each PE combines one slice, reading every
// source and writing every dest; nobody else touches that slice, so `dest` may be `source`.
#ifndef OXSHMEM_DEVICE_REDUCE_H
#define OXSHMEM_DEVICE_REDUCE_H

#include "numbers.h"
#include "packets.h"

namespace oxshmem {

// Whose values PE p's result covers: all members', those of 0 to p, or those of 0 to p - 1.
enum class Fold { all, inclusive, exclusive };

// The elements that one access moves.
template <class T, size_t Bytes> struct Lanes {
    static constexpr unsigned count = Bytes / sizeof(T);
    T lane[count];
};

// The running result for one access's elements. Zero until PE 0's values come.
template <class Op, class T, size_t Bytes> struct Running {
    using Values = Lanes<T, Bytes>;
    Accumulator<T> lane[Values::count] = {};

    OXSHMEM_DEVICE void take(int pe, const Values &values) {
        OXSHMEM_UNROLL
        for (unsigned k = 0; k < Values::count; k++) {
            const auto value = Accumulator<T>(values.lane[k]);
            lane[k] = pe == 0 ? value : Op::apply(lane[k], value);
        }
    }

    OXSHMEM_DEVICE Values result() const {
        Values values;
        OXSHMEM_UNROLL
        for (unsigned k = 0; k < Values::count; k++) values.lane[k] = T(lane[k]);
        return values;
    }
};

template <class Op, class Group, class T>
OXSHMEM_DEVICE void fold_packets(Group group, const Collective &team, T *dest, const T *source, unsigned bytes,
                                 Fold fold) {
    const Round<Group> round(team, bytes);
    const int n_pes = team.ctx.n_pes;
    pipeline<2>(
        group, round.words, [&](unsigned i) { return read_word(reinterpret_cast<const char *>(source), bytes, i); },
        [&](unsigned i, uint64_t word) {
            OXSHMEM_NO_UNROLL
            for (int pe = 0; pe < n_pes; pe++) round.send(pe, i, word);
        });
    round.sent();

    const int covered = fold == Fold::all ? n_pes : team.ctx.my_pe + (fold == Fold::inclusive);
    OXSHMEM_NO_UNROLL
    for (unsigned i = group.rank(); i < round.words; i += group.size()) {
        Running<Op, T, 8> running;
        pipeline<4>(
            Thread(), unsigned(n_pes), [&](int pe) { return round.peek(pe, i); },
            [&](int pe, Vector packet) {
                const uint64_t word = round.receive(pe, i, packet);
                if (pe < covered) running.take(pe, bit_cast<Lanes<T, 8>>(word));
            });
        write_word(reinterpret_cast<char *>(dest), bytes, i, bit_cast<uint64_t>(running.result()));
    }
    round.finish();
}

// Folds `count` runs of `Bytes` bytes on behalf of all members: single elements, or vectors that are aligned in the
// source. A thread works on `Depth` runs at once.
template <class Op, size_t Bytes, unsigned Depth, class Group, class T>
OXSHMEM_DEVICE void fold_runs(Group group, const Collective &team, T *dest, const T *source, size_t count, Fold fold) {
    using Values = Lanes<T, Bytes>;
    constexpr bool vectors = Bytes > sizeof(T);
    const bool aligned = address(dest) % Bytes == 0;
    using Loaded = If<vectors, Vector, T>;

    in_batches<Depth>(group, count, [&](Batch<Depth, size_t> batch) {
        Running<Op, T, Bytes> running[Depth];
        const auto deliver = [&](int pe) {
            batch.each([&](unsigned k, size_t i) {
                T *to = mapped(team.ctx, dest, pe) + i * Values::count;
                const Values values = running[k].result();
                if constexpr (vectors) {
                    if (aligned) return write(to, bit_cast<Vector>(values));
                }
                OXSHMEM_UNROLL
                for (unsigned e = 0; e < Values::count; e++) write(to + e, values.lane[e]);
            });
        };

        OXSHMEM_NO_UNROLL
        for (int pe = 0; pe < team.ctx.n_pes; pe++) {
            const T *from = mapped(team.ctx, source, pe);
            Loaded loaded[Depth] = {};
            batch.each([&](unsigned k, size_t i) { loaded[k] = read<Loaded>(from + i * Values::count); });
            if (fold == Fold::exclusive) deliver(pe);
            batch.each([&](unsigned k, size_t) { running[k].take(pe, bit_cast<Values>(loaded[k])); });
            if (fold == Fold::inclusive) deliver(pe);
        }
        OXSHMEM_NO_UNROLL
        for (int pe = 0; fold == Fold::all && pe < team.ctx.n_pes; pe++) deliver(pe);
    });
}

template <class Op, class Group, class T>
OXSHMEM_DEVICE void fold_slice(Group group, const Collective &team, T *dest, const T *source, size_t count, Fold fold) {
    // A complex number can be aligned to half its size, and then never starts a vector.
    const bool whole = 16 % sizeof(T) == 0 && address(source) % sizeof(T) == 0;
    constexpr size_t width = 16 % sizeof(T) == 0 ? 16 / sizeof(T) : 1;
    const size_t head = whole ? lesser(count, (0 - address(source)) % 16 / sizeof(T)) : count;
    const size_t vectors = (count - head) / width, tail = head + vectors * width;

    // This PE's part of `total` things, in multiples of eight so that members rarely write to the same cache line.
    const auto share = [&](size_t total, size_t &begin) {
        const size_t each = (total + 8 * team.ctx.n_pes - 1) / (8 * team.ctx.n_pes) * 8;
        begin = lesser(total, team.ctx.my_pe * each);
        return lesser(each, total - begin);
    };

    size_t begin;
    const size_t mine = share(vectors, begin);
    // Narrow elements take a register each once unpacked.
    constexpr unsigned depth = sizeof(T) >= 4 ? 4 : sizeof(T);
    const size_t at = head + begin * width;
    fold_runs<Op, width * sizeof(T), depth>(group, team, dest + at, source + at, mine, fold);

    OXSHMEM_NO_UNROLL
    for (int side = 0; side < 2; side++) {
        const size_t elements = share(side ? count - tail : head, begin), start = begin + (side ? tail : 0);
        fold_runs<Op, sizeof(T), 1>(group, team, dest + start, source + start, elements, fold);
    }
}

template <class Op, class Group, class T>
OXSHMEM_DEVICE void reduce(Group group, const Collective &team, T *dest, const T *source, size_t count, Fold fold) {
    check_symmetric(team, "dest", dest, count);
    check_symmetric(team, "source", source, count);
    if (count == 0) return;
    if constexpr (8 % sizeof(T) == 0) {
        if (suits_packets(group, team, count * sizeof(T)))
            return fold_packets<Op>(group, team, dest, source, unsigned(count * sizeof(T)), fold);
    }
    enter(group, team);
    fold_slice<Op>(group, team, dest, source, count, fold);
    leave(group, team);
}

} // namespace oxshmem

#endif
