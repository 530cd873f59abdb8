// A team's work area, and the meeting of its members on the flags there.
#ifndef OXSHMEM_DEVICE_WORK_H
#define OXSHMEM_DEVICE_WORK_H

#include <shmem_device/group.h>
#include <shmem_device/route.h>

namespace oxshmem {

inline constexpr int max_team_pes = 1024;

// Starts as zeroes. Every counter is here and none in a kernel's arguments, so a captured graph replays.
struct Work {
    uint32_t packet_rounds;                     // since the inboxes were last cleared
    uint32_t blocks_done;                       // in the grid collective now running
    uint32_t node_meetings, leader_meetings;    // held by a team that spans nodes (levels.h)
    uint32_t exchanges;                         // and the rounds of its reductions
    alignas(128) uint64_t collect_bytes;        // this PE's share of the collect now running
    alignas(4096) uint32_t heard[max_team_pes]; // [p]: the meetings that PE p has come to; written by p
    uint32_t held[max_team_pes]; // [p]: the meetings held with p; one each, so that threads share no counter
    char host[20 << 10];         // for stream memory operations
    Vector inboxes[2][7 << 10];  // for odd and even rounds, each divided among the senders
};

template <class AnyCall, class Done> OXSHMEM_DEVICE void await_member(const AnyCall &call, int pe, Done done) {
    spin(call,
         "gave up after %u ms (OXSHMEM_TIMEOUT) of waiting for the team's PE %d. Every member must make the same "
         "call, from kernels that run at the same time.",
         pe, done);
}

// A collective in progress.
struct Collective : Call {
    Work *work;
    Scope scope;

    OXSHMEM_DEVICE Collective(const shmemx_device_ctx_t &context, char *area, const char *name, Scope at)
        : Call{context, name}, work(reinterpret_cast<Work *>(area)), scope(at) {}

    OXSHMEM_DEVICE Collective(const shmemx_device_team_t &team, const char *name, Scope at = SHMEMX_SCOPE_SYSTEM)
        : Collective(team.ctx, team.work, name, at) {}

    template <class Done> OXSHMEM_DEVICE void await(int pe, Done done) const { await_member(*this, pe, done); }
};

// One meeting, as seen by one thread, which deals with the members whose numbers match its rank in the group.
template <class Group> struct Meeting {
    const Collective &team;
    uint32_t number;

    // The meeting `ahead` after the last one held. Only threads that `attend` may make one.
    OXSHMEM_DEVICE Meeting(const Collective &of, uint32_t ahead)
        : team(of), number(load(of.work->held + Group().rank()) + ahead) {}

    static OXSHMEM_DEVICE bool attends(const Collective &team) { return int(Group().rank()) < team.ctx.n_pes; }

    template <class Visit> OXSHMEM_DEVICE void each_member(Visit visit) const {
        OXSHMEM_NO_UNROLL
        for (int pe = Group().rank(); pe < team.ctx.n_pes; pe += Group().size()) visit(pe);
    }

    OXSHMEM_DEVICE void announce() const {
        // Pairs with the acquire in `await`, and covers the whole group's accesses through the caller's barrier.
        fence(Order::release, team.scope);
        each_member([&](int pe) { store(mapped(team.ctx, team.work->heard + team.ctx.my_pe, pe), number); });
    }

    OXSHMEM_DEVICE void record() const {
        each_member([&](int pe) { store(team.work->held + pe, number); });
    }

    OXSHMEM_DEVICE void await() const {
        each_member([&](int pe) {
            // A member can be one meeting further on, and the counters wrap.
            team.await(pe, [&] { return int32_t(load(team.work->heard + pe) - number) >= 0; });
        });
        // Pairs with the release in `announce`.
        fence(Order::acquire, team.scope);
    }
};

// A barrier of the team: what any member's group did before it, every member's group sees after it.
template <class Group> OXSHMEM_DEVICE void meet(Group group, const Collective &team, uint32_t ahead = 1) {
    group.sync();
    if (Meeting<Group>::attends(team)) {
        const Meeting<Group> meeting(team, ahead);
        meeting.announce();
        meeting.record();
        meeting.await();
    }
    group.sync();
}

// Between these two a collective may touch every member's buffers. stream.h has their forms for a grid.
template <class Group> OXSHMEM_DEVICE void enter(Group group, const Collective &team) { meet(group, team); }
template <class Group> OXSHMEM_DEVICE void leave(Group group, const Collective &team) { meet(group, team); }

} // namespace oxshmem

#endif
