// Reductions and scans for a team that spans nodes.
//
// The members of each node are combined in team order, and then the nodes in team order, so each PE and each run gets
// the same bits. The k-th member of every node looks after the k-th slice: it combines its node's sources, exchanges
// the result with its counterparts, and writes its node's dests. Nobody else touches that slice, so `dest` may be
// `source`.
#ifndef OXSHMEM_DEVICE_REDUCE_ACROSS_H
#define OXSHMEM_DEVICE_REDUCE_ACROSS_H

#include <shmem_device/levels.h>

namespace oxshmem::across {

// One round of the exchange. Each node has a box in each counterpart's scratch, which starts with a counter.
//
// In each round every counterpart hears from every other. So none is ever more than one round ahead, and two sets of
// boxes in turn are enough.
struct Exchange {
    Node node;                             // this PE's
    unsigned nodes, my_node, counterparts; // the last is the size of the smallest node
    uint32_t box_bytes, number;

    OXSHMEM_DEVICE explicit Exchange(const Span &span)
        : node{}, nodes(0), my_node(0), counterparts(span.n_pes), number(0) {
        span.each_node([&](int k, Node each) {
            nodes++, counterparts = lesser<unsigned>(counterparts, each.size());
            if (each.has(span.my_pe)) my_node = k, node = each;
        });
        box_bytes = sizeof(Scratch::rounds[0]) / nodes / 16 * 16;
    }

    OXSHMEM_DEVICE uint32_t *counter(const Span &span, unsigned from) const {
        return reinterpret_cast<uint32_t *>(scratch(span).rounds[number % 2] + from * box_bytes);
    }

    template <class A> OXSHMEM_DEVICE A *box(const Span &span, unsigned from) const {
        return reinterpret_cast<A *>(counter(span, from) + 4);
    }

    template <class A> OXSHMEM_DEVICE unsigned capacity() const { return (box_bytes - 16) / sizeof(A); }
};

// Calls `visit(k, pe, my_turn)` for the counterpart on each other node k. It is one thread's turn for each.
template <class Group, class Visit>
OXSHMEM_DEVICE void each_counterpart(Group group, const Span &span, const Exchange &round, Visit visit) {
    span.each_node([&](unsigned k, Node node) {
        if (k != round.my_node) visit(k, node.first + span.my_pe - round.node.first, k % group.size() == group.rank());
    });
}

// Sends the first `bytes` of this node's box to every counterpart, and waits for theirs.
template <class Group> OXSHMEM_COLD void trade(Group group, const Span &span, const Exchange &round, uint32_t bytes) {
    group.sync();
    // The box is next written two rounds on, when every counterpart has answered this one.
    each_counterpart(group, span, round, [&](unsigned, int pe, bool) {
        const char *mine = round.box<char>(span, round.my_node);
        remote::put(span.link(pe), group, mine, mine, bytes, Finish::after_quiet);
    });
    group.sync();
    each_counterpart(group, span, round, [&](unsigned, int pe, bool my_turn) {
        if (my_turn) span.tell(pe, round.counter(span, round.my_node), round.number, mlx5::fenced);
    });
    each_counterpart(group, span, round, [&](unsigned k, int pe, bool my_turn) {
        if (my_turn) span.await(pe, round.counter(span, k), round.number);
    });
    group.sync();
}

// The elements of one round. Each step is a call of its own, so that its registers do not add to the rings'.
template <class T> struct Portion {
    static constexpr unsigned depth = sizeof(Accumulator<T>) > 4 ? 2 : 4;
    T *dest;
    const T *source;
    size_t left; // in this PE's slice, these included
    unsigned length;
    Fold fold;
};

template <class Op, class Group, class T>
OXSHMEM_COLD void fold_node(Group group, const Span &span, const Exchange &round, const Portion<T> &portion) {
    using A = Accumulator<T>;
    constexpr unsigned depth = Portion<T>::depth;
    const Node node = round.node;
    A *box = round.box<A>(span, round.my_node);
    in_batches<depth>(group, portion.length, [&](Batch<depth, unsigned> items) {
        A sums[depth] = {};
        OXSHMEM_NO_UNROLL
        for (int pe = node.first; pe < node.end; pe++) {
            const T *from = span.mapped(portion.source, pe);
            items.each([&](unsigned k, unsigned i) { sums[k] = join<Op>(pe == node.first, sums[k], A(from[i])); });
        }
        items.each([&](unsigned k, unsigned i) { box[i] = sums[k]; });
    });
}

// A scan takes the nodes before this one whole, and goes on member by member.
template <class Op, class Group, class T>
OXSHMEM_COLD void fold_boxes(Group group, const Span &span, const Exchange &round, const Portion<T> &portion) {
    using A = Accumulator<T>;
    constexpr unsigned depth = Portion<T>::depth;
    const Fold fold = portion.fold;
    in_batches<depth>(group, portion.length, [&](Batch<depth, unsigned> items) {
        A sums[depth] = {};
        OXSHMEM_NO_UNROLL
        for (unsigned from = 0; from < (fold == Fold::all ? round.nodes : round.my_node); from++) {
            const A *box = round.box<A>(span, from);
            items.each([&](unsigned k, unsigned i) { sums[k] = join<Op>(from == 0, sums[k], box[i]); });
        }
        OXSHMEM_NO_UNROLL
        for (int pe = round.node.first; pe < round.node.end; pe++) {
            const T *from = span.mapped(portion.source, pe);
            T *to = span.mapped(portion.dest, pe);
            items.each([&](unsigned k, unsigned i) {
                const A before = sums[k];
                if (fold != Fold::all) sums[k] = join<Op>(pe == 0, before, A(from[i]));
                to[i] = T(fold == Fold::exclusive ? before : sums[k]);
            });
        }
    });
}

template <class Op, class Group, class T>
OXSHMEM_COLD void reduce(Group group, const Span &span, T *dest, const T *source, size_t count, Fold fold) {
    Exchange round(span);
    const Slice mine(count, span.my_pe - round.node.first, round.counterparts);
    Portion<T> portion{dest + mine.begin, source + mine.begin, mine.end - mine.begin, 0, fold};

    meet(group, span, Among::node);
    round.number = load(&span.work->exchanges);
    OXSHMEM_NO_UNROLL
    while (portion.left) {
        portion.length = unsigned(lesser<size_t>(round.capacity<Accumulator<T>>(), portion.left));
        round.number++;
        fold_node<Op>(group, span, round, portion);
        trade(group, span, round, portion.length * sizeof(Accumulator<T>));
        fold_boxes<Op>(group, span, round, portion);
        portion.dest += portion.length, portion.source += portion.length, portion.left -= portion.length;
    }
    if (group.rank() == 0) store(&span.work->exchanges, round.number);
    meet(group, span, Among::node);
}

} // namespace oxshmem::across

#endif
