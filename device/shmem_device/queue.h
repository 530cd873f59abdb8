// Posting requests to a send ring, and waiting for their completion.
//
// The lanes of a warp that come to one ring together reserve their slots with one atomic, and fill them side by side.
// Then they wait for the warps that reserved earlier, and their last lane rings the doorbell once. Passing the turn on
// takes over a microsecond, so that lane also rings for the warps that are ready behind it.
//
// They do all their waiting in step. A lane that waited alone would not rejoin the others, and a loop of puts would
// soon be posting them one by one.
#ifndef OXSHMEM_DEVICE_QUEUE_H
#define OXSHMEM_DEVICE_QUEUE_H

#include <shmem_device/check.h>
#include <shmem_device/requests.h>
#include <shmem_device/rings.h>

namespace oxshmem::remote {

using Network = oxshmem_device_network;

// A call in progress, like Call. It does not refer to the kernel's context: if a function that is not inlined could
// see that, every kernel would start by copying it to the stack.
struct Caller {
    const Network &ctx;
    const char *routine;
};

// The lanes that `in_company` has brought together. The last of them leads.
struct Company {
    LaneMask lanes;

    OXSHMEM_DEVICE unsigned rank() const { return count_lanes(lanes & ((LaneMask(1) << lane_index()) - 1)); }
    OXSHMEM_DEVICE unsigned size() const { return count_lanes(lanes); }
    OXSHMEM_DEVICE bool leads() const { return lanes >> lane_index() == 1; }
    OXSHMEM_DEVICE void sync() const { sync_lanes(lanes); }
    OXSHMEM_DEVICE uint64_t from_leader(uint64_t value) const { return shuffle(lanes, value, last_lane(lanes)); }
};

// A copy of what a request needs of its Queue. Every acquire drops the cache, and each field read after that is a trip
// to memory; these are read together.
struct Ring {
    Slot *slots;
    uint32_t depth, number;

    OXSHMEM_DEVICE Ring(const Queue &queue) : slots(queue.ring), depth(queue.depth), number(queue.number) {}
    OXSHMEM_DEVICE uint32_t place(uint64_t index) const { return uint32_t(index) & (depth - 1); }

    OXSHMEM_DEVICE Vector *segment(uint64_t index, unsigned k) const {
        return slots[place(index + k / 4)].segments + k % 4;
    }

    // Most requests have three segments, and a loop would make each wait for the one before.
    OXSHMEM_DEVICE void fill(uint64_t index, const mlx5::Request &request, mlx5::Flags more) const {
        const unsigned count = request.count;
        const Vector second = request.segments[1], third = request.segments[2];
        Vector *first = segment(index, 0);
        store(first, request.control(index, number, more)), store(first + 1, second), store(first + 2, third);
        OXSHMEM_NO_UNROLL
        for (unsigned k = 3; k < count; k++) store(segment(index, k), request.segments[k]);
    }
};

OXSHMEM_DEVICE const char *explain(unsigned syndrome) {
    switch (syndrome) {
    case 0x04: return "the local buffer is out of the network's reach";
    case 0x05: return "an earlier one had failed";
    case 0x12: return "the target does not support it";
    case 0x13: return "the address is not in the target's GPU heap";
    case 0x15: return "the target does not answer. It may have died, or the link may be down";
    default: return "the network refused it";
    }
}

[[noreturn]] OXSHMEM_COLD void fail_request(const Caller &caller, const Queue &queue, const Completion &completion) {
    // Pairs with the consumer's release of the completion's last word.
    fence(Order::acquire, SHMEMX_SCOPE_SYSTEM);
    const unsigned syndrome = load(&completion.syndrome);
    // Only a NIC reports a failure in this way, and it has a ring for each PE.
    const uint64_t pe = &queue - caller.ctx.queues;
    fail(caller.ctx.error, caller.routine, "a request to PE %u failed: %s (mlx5 syndrome %x)", pe,
         address(explain(syndrome)), syndrome);
}

// The last ticket that the completions show, or `known` if they show none past it. They may be across the bus, where
// many readers would hold up the requests, so a thread leaves them alone while another is reading.
OXSHMEM_DEVICE uint64_t poll(const Caller &caller, Queue &queue, uint64_t known) {
    if (update<Update::swap>(&queue.polled, 1u)) return known;
    const unsigned most_looks = 8;
    uint32_t furthest = 0, k = queue.n_completions;
    OXSHMEM_NO_UNROLL
    for (unsigned look = 0; look < most_looks && furthest == 0 && k == queue.n_completions; look++, pause()) {
        OXSHMEM_NO_UNROLL
        for (k = 0; k < queue.n_completions; k++) {
            const mlx5::Outcome outcome{load(&queue.completions[k].word)};
            if (outcome.failed()) break;
            // No more than a ring's worth is ever outstanding, so an index further on than that is an old one.
            const uint32_t ahead = (outcome.index() + 1 - uint32_t(known)) & 0xffff;
            if (outcome.done() && ahead <= queue.depth && ahead > furthest) furthest = ahead;
        }
    }
    store(&queue.polled, 0u);
    if (k < queue.n_completions) fail_request(caller, queue, queue.completions[k]);
    return known + furthest;
}

// Sleeps for a fraction of the time that `slots` take to pass. Hundreds of warps that all polled the counters would
// slow down the one whose turn it is.
OXSHMEM_DEVICE void let_pass(uint64_t slots) {
    const unsigned near = 64, furthest = 1 << 12, nanoseconds_each = 12;
    if (slots > near) nap(unsigned(lesser<uint64_t>(slots - near, furthest)) * nanoseconds_each);
}

// Waits for every request up to `ticket`, and acquires what they fetched.
OXSHMEM_COLD void await(const Caller &caller, Queue &queue, uint64_t ticket) {
    spin(caller, "gave up after %u ms (OXSHMEM_TIMEOUT) of waiting for requests to other nodes to complete", 0, [&] {
        const uint64_t known = load(&queue.completed);
        if (known >= ticket) return true;
        const uint64_t seen = load(&queue.newest) < ticket ? known : poll(caller, queue, known);
        if (seen != known) {
            // The first pairs with the consumer's release of the completion; the second, with the acquire below.
            fence(Order::acquire, SHMEMX_SCOPE_SYSTEM);
            fence(Order::release, SHMEMX_SCOPE_DEVICE);
            compare_swap(&queue.completed, known, seen);
        }
        if (seen >= ticket) return true;
        let_pass(ticket - known);
        return false;
    });
    fence(Order::acquire, SHMEMX_SCOPE_SYSTEM);
}

// A request on its way. It lives on the stack, so that little is in registers while a lane waits: a kernel is given as
// many as its deepest call needs. For the same reason, what is cheap to find again is not kept through a wait.
struct Errand : mlx5::Request {
    // If there is a `reply`, the request fetches `bytes` into a landing cell, from which they are copied there.
    char *reply = nullptr;
    uint32_t bytes;
    // A put's signal, which has one slot, and shares its doorbell and so its message.
    Errand *signal = nullptr;

    OXSHMEM_DEVICE unsigned all_slots() const { return slots() + bool(signal); }
};

// Reserves slots for every lane's errand, and returns this lane's first once the consumer has finished with it. The
// caller must then acquire.
OXSHMEM_DEVICE uint64_t reserve(const Caller &caller, Queue &queue, Ring &ring, Company company, const Errand &errand) {
    const uint64_t count = company.size() * errand.all_slots(), completed = load(&queue.completed);
    uint64_t first = 0;
    if (company.leads()) first = update<Update::add>(&queue.reserved, count);
    first = company.from_leader(first);
    if (first + count > completed + ring.depth) await(caller, queue, first + count - ring.depth), ring = Ring(queue);
    return first + company.rank() * errand.all_slots();
}

// The slots that a company has filled, and its last request, in one word. An opcode leaves its middle bytes free.
struct Filled {
    uint64_t word;

    static OXSHMEM_DEVICE Filled of(uint64_t first, unsigned slots, const mlx5::Request &last) {
        return {first << 32 | last.opcode | last.count << 8 | slots << 16};
    }

    OXSHMEM_DEVICE bool starts_at(uint64_t index) const { return word && word >> 32 == uint32_t(index); }
    OXSHMEM_DEVICE unsigned slots() const { return uint8_t(word >> 16); }
    OXSHMEM_DEVICE unsigned n_segments() const { return uint8_t(word >> 8); }
    OXSHMEM_DEVICE uint32_t opcode() const { return word & 0xff0000ff; }
};

// Publishes the slots from `end` on, whose turn it is: those of `last`, and of the companies that are ready behind it.
OXSHMEM_DEVICE void take_turn(Queue &queue, uint64_t end, Filled last) {
    // Each is a trip to memory, for which all the earlier ones wait.
    const unsigned most_followers = 32;
    uint64_t ticket;
    unsigned followers = 0;
    OXSHMEM_NO_UNROLL
    for (;; followers++) {
        const Filled next{load(&queue.marks[Ring(queue).place(end += last.slots())].filled)};
        ticket = end - mlx5::slots_for(last.n_segments()) + 1;
        if (mlx5::is_atomic(last.opcode())) store(&queue.newest_atomic, ticket);
        if (last.opcode() == mlx5::nop) store(&queue.newest_nop, ticket);
        if (!next.starts_at(end) || followers == most_followers) break;
        last = next;
    }
    uint32_t *record = queue.record + 1;
    uint64_t *doorbell = queue.doorbell;
    // Pairs with the release before each mark, and passes it on to the consumer.
    if (followers) fence(Order::acquire_release, SHMEMX_SCOPE_SYSTEM);
    store(record, mlx5::record(end));
    if (doorbell) {
        // The NIC reads the record when the doorbell rings.
        fence(Order::release, SHMEMX_SCOPE_SYSTEM);
        store(doorbell, mlx5::heading(last.opcode(), last.n_segments(), ticket - 1, queue.number));
    }
    store(&queue.newest, ticket);
    fence(Order::release, SHMEMX_SCOPE_DEVICE);
    store(&queue.published, end);
}

// Hands the company's requests to the consumer. Each lane has `slots`, and this one's last `request` is at `index`.
OXSHMEM_COLD void publish(Queue &queue, Company company, unsigned slots, uint64_t index, const mlx5::Request &request) {
    company.sync();
    // Pairs with the consumer's read of the record. It covers the requests and the memory that they name, and no more:
    // a host thread takes those that name none as soon as it sees them.
    fence(Order::release, SHMEMX_SCOPE_SYSTEM);
    const uint64_t first = index + request.slots() - (company.rank() + 1) * slots;
    const Filled filled = Filled::of(first, company.size() * slots, request);
    uint64_t published = load(&queue.published);
    if (published < first) {
        uint64_t *mark = &queue.marks[Ring(queue).place(first)].filled;
        if (company.leads()) store(mark, filled.word);
        // The warps ahead wait for completions at most, and that wait has the time limit and sees failures.
        do let_pass(first - published), pause();
        while ((published = load(&queue.published)) < first);
        // If this wipes out the mark of a company a lap on, that one merely takes its own turn.
        if (company.leads()) store(mark, uint64_t(0));
    }
    // Pairs with the release that ended the last turn, so that neither the record nor a ticket ever goes back.
    fence(Order::acquire, SHMEMX_SCOPE_DEVICE);
    if (company.leads() && published == first) take_turn(queue, first, filled);
    company.sync();
}

OXSHMEM_DEVICE const char *landing_cell(const Queue &queue, uint32_t number) {
    return queue.landing + size_t(number) * queue.landing_bytes;
}

// Each load from a cell may be a trip across the bus, so these are as wide as the cache fetches.
OXSHMEM_COLD void empty_cell(char *dest, const char *cell, uint32_t bytes) {
    struct Sector {
        Vector vectors[2];
    };
    uint32_t at = 0;
    OXSHMEM_NO_UNROLL
    for (; (address(dest) | address(cell)) % 16 == 0 && at + sizeof(Sector) <= bytes; at += sizeof(Sector))
        write(dest + at, read<Sector>(cell + at));
    copy_small(dest + at, cell + at, bytes - at);
}

// Posts a request, and waits for its reply if it has one.
OXSHMEM_COLD void submit(const Caller &caller, Queue &queue, Errand &errand) {
    // A company waits for its replies as one, and a fence knows of its atomics only from its leader. So lanes that have
    // no reply keep apart, and so do those that have no atomic.
    const bool has_atomic = mlx5::is_atomic((errand.signal ? *errand.signal : errand).opcode);
    in_company(address(&queue) + 4 * errand.all_slots() + 2 * has_atomic + !errand.reply, [&](LaneMask lanes) {
        const Company company{lanes};
        Ring ring(queue);
        uint64_t index = reserve(caller, queue, ring, company, errand);
        const char *cell = landing_cell(queue, ring.place(index));
        uint64_t *claim = &queue.marks[ring.place(index)].claimed;
        if (errand.reply) {
            // The request that had the cell a lap ago is complete, but its lane may not have read it yet.
            while (load(claim)) pause();
            errand.set_local({address(cell), queue.landing_key}, errand.bytes);
        }
        // Pairs with the releases in `await`, and below, before which a lane has its cell's bytes.
        fence(Order::acquire, SHMEMX_SCOPE_SYSTEM);
        if (errand.reply) store(claim, uint64_t(1));
        Errand *last = &errand;
        OXSHMEM_NO_UNROLL
        for (;; index += last->slots(), last = last->signal) {
            // Requests complete in order, so the last one's completion speaks for the company.
            const bool ends = company.leads() && !last->signal;
            ring.fill(index, *last, ends ? mlx5::signalled : mlx5::none);
            if (!last->signal) break;
        }
        publish(queue, company, errand.all_slots(), index, *last);
        if (!errand.reply) return;
        await(caller, queue, company.from_leader(index) + 1);
        const uint32_t place = Ring(queue).place(index);
        empty_cell(errand.reply, landing_cell(queue, place), errand.bytes);
        fence(Order::release, SHMEMX_SCOPE_DEVICE);
        store(&queue.marks[place].claimed, uint64_t(0));
    });
}

} // namespace oxshmem::remote

#endif
