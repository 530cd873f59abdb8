// Reductions and scans. Every path combines the members in team order, so each PE and each run gets the same bits.
//
// Small ones go by packets, and each PE combines everything. In large ones each PE combines one slice, reading every
// source and writing every dest; nobody else touches that slice, so `dest` may be `source`.
#ifndef OXSHMEM_DEVICE_REDUCE_H
#define OXSHMEM_DEVICE_REDUCE_H

#include <shmem_device/copy.h>
#include <shmem_device/numbers.h>
#include <shmem_device/packets.h>
#include <shmem_device/reduce_across.h>

namespace oxshmem {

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
        for (unsigned k = 0; k < Values::count; k++)
            lane[k] = join<Op>(pe == 0, lane[k], Accumulator<T>(values.lane[k]));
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

// One element, or the vector at `from`, which may straddle two aligned ones.
template <class Run> struct Operand {
    Run first, second;

    OXSHMEM_DEVICE void fetch(const char *from, unsigned shift) {
        first = read<Run>(from - shift);
        if (shift) second = read<Run>(from - shift + 16);
    }

    OXSHMEM_DEVICE Run value(unsigned shift) const {
        if constexpr (same<Run, Vector>) return shift ? splice(first, second, shift) : first;
        else return first;
    }
};

// Folds `count` runs on behalf of all members. A run is a T, or a Vector that is aligned in `dest`.
template <class Op, class Run, unsigned Depth, class Group, class T>
OXSHMEM_DEVICE void fold_runs(Group group, const Collective &team, T *dest, const T *source, size_t count, Fold fold) {
    const unsigned shift = same<Run, Vector> ? address(source) % 16 : 0;
    in_batches<Depth>(group, count, [&](Batch<Depth, size_t> batch) {
        Running<Op, T, sizeof(Run)> running[Depth];
        const auto deliver = [&](int pe) {
            char *to = reinterpret_cast<char *>(mapped(team.ctx, dest, pe));
            batch.each([&](unsigned k, size_t i) { write(to + i * sizeof(Run), bit_cast<Run>(running[k].result())); });
        };

        OXSHMEM_NO_UNROLL
        for (int pe = 0; pe < team.ctx.n_pes; pe++) {
            const char *from = reinterpret_cast<const char *>(mapped(team.ctx, source, pe));
            Operand<Run> operands[Depth] = {};
            batch.each([&](unsigned k, size_t i) { operands[k].fetch(from + i * sizeof(Run), shift); });
            if (fold == Fold::exclusive) deliver(pe);
            batch.each([&](unsigned k, size_t) {
                running[k].take(pe, bit_cast<Lanes<T, sizeof(Run)>>(operands[k].value(shift)));
            });
            if (fold == Fold::inclusive) deliver(pe);
        }
        OXSHMEM_NO_UNROLL
        for (int pe = 0; fold == Fold::all && pe < team.ctx.n_pes; pe++) deliver(pe);
    });
}

template <class Op, class Group, class T>
OXSHMEM_DEVICE void fold_slice(Group group, const Collective &team, T *dest, const T *source, size_t count, Fold fold) {
    static_assert(16 % sizeof(T) == 0, "a reduction needs elements of 1, 2, 4, 8 or 16 bytes");
    constexpr size_t width = 16 / sizeof(T);
    // A complex number can be aligned to half its size, and then never starts a vector.
    const Split split(dest, source, count * sizeof(T));
    const size_t vectors = address(dest) % sizeof(T) ? 0 : split.vectors;
    const size_t head = vectors ? split.head / sizeof(T) : count, tail = head + vectors * width;

    // This PE's part of `total` things, in multiples of eight so that members do not write to the same cache line.
    const auto share = [&](size_t total, size_t &begin) {
        const size_t each = (total + 8 * team.ctx.n_pes - 1) / (8 * team.ctx.n_pes) * 8;
        begin = lesser(total, team.ctx.my_pe * each);
        return lesser(each, total - begin);
    };

    size_t begin;
    const size_t mine = share(vectors, begin), at = head + begin * width;
    // Bytes take a register each once unpacked.
    fold_runs<Op, Vector, sizeof(T) == 1 ? 1 : 2>(group, team, dest + at, source + at, mine, fold);

    OXSHMEM_NO_UNROLL
    for (int side = 0; side < 2; side++) {
        const size_t elements = share(side ? count - tail : head, begin), start = begin + (side ? tail : 0);
        fold_runs<Op, T, 1>(group, team, dest + start, source + start, elements, fold);
    }
}

template <class Op, class Group, class T>
OXSHMEM_DEVICE void reduce(Group group, const Collective &team, T *dest, const T *source, size_t count, Fold fold) {
    check_symmetric(team, "dest", dest, count);
    check_symmetric(team, "source", source, count);
    if (count == 0) return;
    if (spans_nodes(team)) {
        if (in_envoy(group)) across::reduce<Op>(envoy(group), team, dest, source, count, fold);
        return;
    }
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
