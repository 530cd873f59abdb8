// A team that spans nodes, and its meetings in two levels: on each node, and among the nodes' first members.
//
// A node here is a run of consecutive members that map each other's heaps.
#ifndef OXSHMEM_DEVICE_LEVELS_H
#define OXSHMEM_DEVICE_LEVELS_H

#include <shmem_device/work.h>

namespace oxshmem {

OXSHMEM_DEVICE bool spans_nodes(const Collective &team) {
    const shmemx_device_ctx_t &ctx = team.ctx;
    if (!has_rings(ctx) || is_listed(ctx)) return false;
    return ctx.peers[ctx.start].node_first != ctx.peers[place(ctx, ctx.n_pes - 1)].node_first;
}

// The group that runs a collective across nodes for this one, and whether this thread is in it. stream.h has the forms
// for a grid.
template <class Group> OXSHMEM_DEVICE Group envoy(Group group) { return group; }
OXSHMEM_DEVICE WaryWarp envoy(Warp) { return {}; }
template <class Group> OXSHMEM_DEVICE bool in_envoy(Group) { return true; }

namespace across {

// The members from `first` up to `end`.
struct Node {
    int first, end;

    OXSHMEM_DEVICE int size() const { return end - first; }
    OXSHMEM_DEVICE bool has(int pe) const { return pe >= first && pe < end; }
};

// A team's flags stay in order only if they all take the same rings, and `shmemx_team_world` keeps those of any context.
OXSHMEM_DEVICE remote::Caller team_caller(const Collective &team) {
    const remote::Network *own = team.ctx.network;
    return {address(team.work) == address(team.ctx.world_work) ? *own->world : *own, team.routine};
}

// A Collective, for functions that are not inlined. PEs have their numbers in the team.
struct Span : remote::Caller {
    const oxshmem_device_peer *peers;
    Work *work;
    int my_pe, n_pes, start, stride;

    OXSHMEM_DEVICE Span(const Collective &team)
        : Caller(team_caller(team)), peers(team.ctx.peers), work(team.work), my_pe(team.ctx.my_pe),
          n_pes(team.ctx.n_pes), start(team.ctx.start), stride(team.ctx.stride) {}

    OXSHMEM_DEVICE remote::Link link(int pe) const { return {*this, start + pe * stride}; }
    OXSHMEM_DEVICE const oxshmem_device_peer &peer(int pe) const { return peers[start + pe * stride]; }
    OXSHMEM_DEVICE bool leads(int pe) const { return pe == 0 || peer(pe).node_first != peer(pe - 1).node_first; }

    template <class T> OXSHMEM_DEVICE T *mapped(T *local, int pe) const {
        return (T *)((const char *)local + peer(pe).distance);
    }

    OXSHMEM_DEVICE Node node_of(int pe) const {
        const unsigned world = start + pe * stride, step = stride < 0 ? -stride : stride;
        const int below = (world - peer(pe).node_first) / step, above = (peer(pe).node_last - world) / step;
        const int before = stride < 0 ? above : below, after = stride < 0 ? below : above;
        return {pe - lesser(pe, before), lesser(n_pes, pe + after + 1)};
    }

    // Calls `visit(number, node)` for each node in turn.
    template <class Visit> OXSHMEM_DEVICE void each_node(Visit visit) const {
        OXSHMEM_NO_UNROLL
        for (int number = 0, first = 0; first < n_pes; number++) {
            const Node node = node_of(first);
            visit(number, node);
            first = node.end;
        }
    }

    // Brings this PE's counter on `pe`, which is not mapped, up to `number`.
    OXSHMEM_DEVICE void tell(int pe, const uint32_t *counter, uint32_t number, mlx5::Flags flags = mlx5::none) const {
        // Pairs with the acquire in `await`, and covers the whole group's accesses through its barrier.
        fence(Order::release, SHMEMX_SCOPE_SYSTEM);
        remote::put_word(link(pe), counter, number, sizeof number, flags);
    }

    // Waits until `pe` has brought its counter here up to `number`, and acquires what it did before.
    OXSHMEM_DEVICE void await(int pe, const uint32_t *counter, uint32_t number) const {
        await_member(*this, pe, [&] { return int32_t(load(counter) - number) >= 0; });
        // Pairs with the release before the counter's store or request.
        fence(Order::acquire, SHMEMX_SCOPE_SYSTEM);
    }
};

// Shares the PEs of `node` among the group, and calls `visit` for those that are `chosen`.
template <class Group, class Chosen, class Visit>
OXSHMEM_DEVICE void each_pe(Group group, Node node, Chosen chosen, Visit visit) {
    OXSHMEM_NO_UNROLL
    for (int pe = node.first + group.rank(); pe < node.end; pe += group.size())
        if (chosen(pe)) visit(pe);
}

// A meeting is in three calls, so that little is in registers during the one that goes deep into the rings.

// Tells the chosen members of this node that this PE has come as far as meeting `number`.
template <class Group, class Chosen>
OXSHMEM_DEVICE void announce(Group group, const Span &span, Node node, Chosen chosen, uint32_t number) {
    each_pe(group, node, chosen, [&](int pe) {
        // Pairs with the acquire in Span::await, and covers the whole group's accesses through its barrier.
        fence(Order::release, SHMEMX_SCOPE_SYSTEM);
        store(span.mapped(span.work->heard + span.my_pe, pe), number);
    });
}

// The node's first member waits for the others to come, and they wait for it to `dismiss` them.
template <class Group> OXSHMEM_COLD void assemble(Group group, const Span &span) {
    const Node node = span.node_of(span.my_pe);
    const auto partner = [&](int pe) { return (pe == node.first) != (span.my_pe == node.first); };
    group.sync();
    const uint32_t number = load(&span.work->node_meetings) + 1;
    if (span.my_pe != node.first) announce(group, span, node, partner, number);
    each_pe(group, node, partner, [&](int pe) { span.await(pe, span.work->heard + pe, number); });
    group.sync();
    if (group.rank() == 0) store(&span.work->node_meetings, number);
}

template <class Group> OXSHMEM_COLD void meet_leaders(Group group, const Span &span) {
    if (!span.leads(span.my_pe)) return;
    const auto other = [&](int pe) { return pe != span.my_pe && span.leads(pe); };
    const uint32_t number = load(&span.work->leader_meetings) + 1;
    each_pe(group, {0, span.n_pes}, other, [&](int pe) { span.tell(pe, span.work->heard + span.my_pe, number); });
    each_pe(group, {0, span.n_pes}, other, [&](int pe) { span.await(pe, span.work->heard + pe, number); });
    group.sync();
    if (group.rank() == 0) store(&span.work->leader_meetings, number);
}

template <class Group> OXSHMEM_COLD void dismiss(Group group, const Span &span) {
    const Node node = span.node_of(span.my_pe);
    if (span.my_pe != node.first) return;
    group.sync();
    announce(group, span, node, [&](int pe) { return pe != node.first; }, load(&span.work->node_meetings));
}

enum class Among { node, team };

// A barrier of this node's members, or of all. It completes no request.
template <class Group> OXSHMEM_DEVICE void meet(Group group, const Span &span, Among among) {
    assemble(group, span);
    if (among == Among::team) meet_leaders(group, span);
    dismiss(group, span);
    group.sync();
}

// How a team that spans nodes uses the inboxes, for it sends no packets.
struct Scratch {
    uint64_t shares[max_team_pes]; // of a collect
    char rounds[2][(sizeof(Work::inboxes) - sizeof shares) / 2];
};

OXSHMEM_DEVICE Scratch &scratch(const Span &span) { return *reinterpret_cast<Scratch *>(span.work->inboxes); }

// The part of `total` things that falls to `rank` of `size`, in multiples of 128 so that none shares a cache line.
struct Slice {
    size_t begin, end;

    OXSHMEM_DEVICE Slice(size_t total, unsigned rank, unsigned size) {
        const size_t each = ((total + 127) / 128 + size - 1) / size * 128;
        begin = lesser(total, rank * each), end = lesser(total, begin + each);
    }
};

} // namespace across

// A barrier of the team that also completes the requests of its context and of the default one.
template <class Group> OXSHMEM_DEVICE void barrier(Group group, const Collective &team) {
    if (has_rings(team.ctx)) {
        const remote::Network *own = team.ctx.network;
        group.sync();
        remote::drain({*own, team.routine}, group);
        if (own->world != own) remote::drain({*own->world, team.routine}, group);
        rejoin(group);
        if (spans_nodes(team)) return across::meet(envoy(group), across::Span(team), across::Among::team);
    }
    meet(group, team);
}

} // namespace oxshmem

#endif
