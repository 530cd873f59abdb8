// The collectives that only move data, for a team that spans nodes. PEs read their peers' sources between meetings.
#ifndef OXSHMEM_DEVICE_GATHER_ACROSS_H
#define OXSHMEM_DEVICE_GATHER_ACROSS_H

#include <shmem_device/copy.h>
#include <shmem_device/levels.h>

namespace oxshmem::across {

// Half the usual depth, since its registers add to its callers'.
template <class Group> OXSHMEM_COLD void copy_bytes(Group group, char *to, const char *from, size_t bytes) {
    if (to != from) copy<Source::cached, copy_depth / 2>(group, to, from, bytes);
}

// Starts to fetch `sender`'s bytes. Threads take turns to ask other nodes.
template <class Group>
OXSHMEM_DEVICE void pull(Group group, const Span &span, Node node, char *to, const char *from, size_t bytes,
                         int sender) {
    if (node.has(sender)) copy_bytes(group, to, span.mapped(from, sender), bytes);
    else if (sender % group.size() == group.rank())
        remote::get(span.link(sender), Thread(), to, from, bytes, Finish::after_quiet);
}

template <class Group> OXSHMEM_DEVICE void finish_pulls(Group group, const Span &span) {
    group.sync();
    remote::drain(span, group);
    group.sync();
}

// Gives every member the sources of `senders`, joined: `bytes` of each, or as many as `shares` says if there is one.
// Each byte enters a node once: a member assembles one slice of the result, and copies it to the rest of its node.
template <class Group>
OXSHMEM_COLD void spread(Group group, const Span &span, char *dest, const char *source, Node senders, size_t bytes,
                         const uint64_t *shares = nullptr) {
    const Node node = span.node_of(span.my_pe);
    size_t total = bytes * senders.size();
    OXSHMEM_NO_UNROLL
    for (int pe = senders.first; shares && pe < senders.end; pe++) total += shares[pe];
    const Slice mine(total, span.my_pe - node.first, node.size());

    meet(group, span, Among::team);
    size_t at = 0;
    OXSHMEM_NO_UNROLL
    for (int pe = senders.first; at < mine.end; pe++) {
        const size_t next = at + (shares ? shares[pe] : bytes);
        const size_t begin = at < mine.begin ? mine.begin : at, end = lesser(next, mine.end);
        if (begin < end) pull(group, span, node, dest + begin, source + (begin - at), end - begin, pe);
        at = next;
    }
    finish_pulls(group, span);
    OXSHMEM_NO_UNROLL
    for (int pe = node.first; pe < node.end; pe++)
        copy_bytes(group, span.mapped(dest, pe) + mine.begin, dest + mine.begin, mine.end - mine.begin);
    meet(group, span, Among::team);
}

// Every member's `bytes`, which may differ. Returns their total.
template <class Group> OXSHMEM_COLD size_t count_shares(Group group, const Span &span, size_t bytes) {
    uint64_t *mine = &span.work->collect_bytes, *shares = scratch(span).shares, total = 0;
    group.sync();
    if (group.rank() == 0) store(mine, bytes);
    spread(group, span, (char *)shares, (const char *)mine, {0, span.n_pes}, sizeof *mine);
    OXSHMEM_NO_UNROLL
    for (int pe = 0; checking && pe < span.n_pes; pe++) total += shares[pe];
    return total;
}

template <class Group, class T>
OXSHMEM_DEVICE void collect(Group group, const Collective &team, T *dest, const T *source, size_t count) {
    check_symmetric(team, "dest", dest, count_shares(group, team, count * sizeof(T)) / sizeof(T));
    spread(group, team, (char *)dest, (const char *)source, {0, team.ctx.n_pes}, 0, scratch(team).shares);
}

// Every piece has one reader, so there is nothing for a node to share.
template <class Group>
OXSHMEM_COLD void alltoall(Group group, const Span &span, char *dest, const char *source, size_t bytes) {
    const Node node = span.node_of(span.my_pe);
    meet(group, span, Among::team);
    // Starting past this node puts the network to work before the copies do, and spreads the load over the links.
    OXSHMEM_NO_UNROLL
    for (int turn = 0; turn < span.n_pes; turn++) {
        const int pe = (node.end + turn) % span.n_pes;
        pull(group, span, node, dest + pe * bytes, source + span.my_pe * bytes, bytes, pe);
    }
    finish_pulls(group, span);
    meet(group, span, Among::team);
}

// `mine` is this PE's piece of every source.
template <class Group, class T>
OXSHMEM_COLD void alltoalls(Group group, const Span &span, T *dest, const T *mine, ptrdiff_t dest_stride,
                            ptrdiff_t source_stride, size_t count) {
    const Node node = span.node_of(span.my_pe);
    meet(group, span, Among::team);
    OXSHMEM_NO_UNROLL
    for (int pe = 0; pe < span.n_pes; pe++) {
        T *to = dest + pe * ptrdiff_t(count) * dest_stride;
        if (node.has(pe))
            copy_strided<Source::cached>(group, to, span.mapped(mine, pe), dest_stride, source_stride, 1, count);
        else
            remote::strided(span.link(pe), group, mlx5::rdma_read, mine, to, source_stride, dest_stride, 1, count,
                            Finish::after_quiet);
    }
    finish_pulls(group, span);
    meet(group, span, Among::team);
}

} // namespace oxshmem::across

#endif
