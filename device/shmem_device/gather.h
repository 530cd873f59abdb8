// The collectives that only move data. Small ones go by packets; in large ones each PE reads its peers' sources.
#ifndef OXSHMEM_DEVICE_GATHER_H
#define OXSHMEM_DEVICE_GATHER_H

#include <shmem_device/gather_across.h>
#include <shmem_device/packets.h>

namespace oxshmem {

// Broadcast, fcollect and alltoall in one form: PE r's dest gets, in order, the `bytes` bytes at `source + r * step`
// of each of the `senders` PEs from `first` on.
struct Gather {
    char *dest;
    const char *source;
    size_t bytes, step;
    int first, senders;
};

template <class Group> OXSHMEM_DEVICE void gather_packets(Group group, const Collective &team, const Gather &plan) {
    const unsigned bytes = unsigned(plan.bytes), n_pes = team.ctx.n_pes;
    const Round<Group> round(team, bytes);
    const auto sends = [&](int pe) { return unsigned(pe - plan.first) < unsigned(plan.senders); };
    // An item is a member's number above a word's. Rounding the words up to a power of two saves dividing.
    const unsigned bits = bit_width(round.words - 1), mask = (1u << bits) - 1;
    const auto real = [&](unsigned item) { return (item & mask) < round.words; };

    if (sends(team.ctx.my_pe)) {
        pipeline<2>(
            group, n_pes << bits,
            [&](unsigned i) { return real(i) ? read_word(plan.source + (i >> bits) * plan.step, bytes, i & mask) : 0; },
            [&](unsigned i, uint64_t word) {
                if (real(i)) round.send(i >> bits, i & mask, word);
            });
    } else {
        // A member with no data still takes part in the round.
        OXSHMEM_NO_UNROLL
        for (unsigned pe = group.rank(); pe < n_pes; pe += group.size()) round.send(pe, 0, 0);
    }
    round.sent();

    pipeline<2>(
        group, unsigned(plan.senders) << bits,
        [&](unsigned i) { return real(i) ? round.peek(plan.first + (i >> bits), i & mask) : Vector{}; },
        [&](unsigned i, Vector packet) {
            if (!real(i)) return;
            const uint64_t word = round.receive(plan.first + (i >> bits), i & mask, packet);
            write_word(plan.dest + (i >> bits) * bytes, bytes, i & mask, word);
        });
    OXSHMEM_NO_UNROLL
    for (unsigned pe = group.rank(); pe < n_pes; pe += group.size())
        if (!sends(pe)) round.receive(pe, 0, Vector{});
    round.finish();
}

template <class Group> OXSHMEM_DEVICE void gather(Group group, const Collective &team, const Gather &plan) {
    if (plan.bytes == 0) return;
    if (spans_nodes(team)) {
        if (!in_envoy(group)) return;
        if (plan.step) return across::alltoall(envoy(group), team, plan.dest, plan.source, plan.bytes);
        const across::Node senders{plan.first, plan.first + plan.senders};
        return across::spread(envoy(group), team, plan.dest, plan.source, senders, plan.bytes);
    }
    if (suits_packets(group, team, plan.bytes)) return gather_packets(group, team, plan);
    enter(group, team);
    OXSHMEM_NO_UNROLL
    for (int turn = 0; turn < plan.senders; turn++) {
        // Members start at different senders, to spread the load over the links.
        const int sender = (turn + team.ctx.my_pe) % plan.senders;
        const char *from = mapped(team.ctx, plan.source + team.ctx.my_pe * plan.step, plan.first + sender);
        char *to = plan.dest + sender * plan.bytes;
        if (to != from) copy<Source::cached>(group, to, from, plan.bytes);
    }
    leave(group, team);
}

template <class Group, class T>
OXSHMEM_DEVICE void broadcast(Group group, const Collective &team, T *dest, const T *source, size_t count, int root) {
    check_pe(team, root);
    check_symmetric(team, "dest", dest, count);
    check_symmetric(team, "source", source, count);
    gather(group, team, {(char *)dest, (const char *)source, count * sizeof(T), 0, root, 1});
}

template <class Group, class T>
OXSHMEM_DEVICE void fcollect(Group group, const Collective &team, T *dest, const T *source, size_t count) {
    check_symmetric(team, "dest", dest, product(count, team.ctx.n_pes));
    check_symmetric(team, "source", source, count);
    gather(group, team, {(char *)dest, (const char *)source, count * sizeof(T), 0, 0, team.ctx.n_pes});
}

template <class Group, class T>
OXSHMEM_DEVICE void alltoall(Group group, const Collective &team, T *dest, const T *source, size_t count) {
    check_symmetric(team, "dest", dest, product(count, team.ctx.n_pes));
    check_symmetric(team, "source", source, product(count, team.ctx.n_pes));
    const size_t bytes = count * sizeof(T);
    gather(group, team, {(char *)dest, (const char *)source, bytes, bytes, 0, team.ctx.n_pes});
}

template <class Group, class T>
OXSHMEM_DEVICE void alltoalls(Group group, const Collective &team, T *dest, const T *source, ptrdiff_t dest_stride,
                              ptrdiff_t source_stride, size_t count) {
    check_symmetric(team, "dest", dest, dest_stride, 1, product(count, team.ctx.n_pes));
    check_symmetric(team, "source", source, source_stride, 1, product(count, team.ctx.n_pes));
    const T *mine = source + team.ctx.my_pe * ptrdiff_t(count) * source_stride;
    if (spans_nodes(team)) {
        if (in_envoy(group)) across::alltoalls(envoy(group), team, dest, mine, dest_stride, source_stride, count);
        return;
    }
    enter(group, team);
    OXSHMEM_NO_UNROLL
    for (int pe = 0; pe < team.ctx.n_pes; pe++) {
        T *to = dest + pe * ptrdiff_t(count) * dest_stride;
        copy_strided<Source::cached>(group, to, mapped(team.ctx, mine, pe), dest_stride, source_stride, 1, count);
    }
    leave(group, team);
}

// `count` may differ between members.
template <class Group, class T>
OXSHMEM_DEVICE void collect(Group group, const Collective &team, T *dest, const T *source, size_t count) {
    check_symmetric(team, "source", source, count);
    if (spans_nodes(team)) {
        if (in_envoy(group)) across::collect(envoy(group), team, dest, source, count);
        return;
    }
    // Another thread of the group may be the one that learnt that the team's last collective is over.
    group.sync();
    if (group.rank() == 0) store(&team.work->collect_bytes, count * sizeof(T));
    enter(group, team);
    OXSHMEM_NO_UNROLL
    for (int pe = 0; pe < team.ctx.n_pes; pe++) {
        const size_t theirs = load(mapped(team.ctx, &team.work->collect_bytes, pe)) / sizeof(T);
        check_symmetric(team, "dest", dest, theirs);
        check_symmetric(team, "source", source, theirs);
        copy<Source::cached>(group, dest, mapped(team.ctx, source, pe), theirs);
        dest += theirs;
    }
    leave(group, team);
}

} // namespace oxshmem

#endif
