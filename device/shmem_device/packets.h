// Small collectives' transport: data and flag travel in one store, so a round takes one trip and no fence.
//
// In each round every member hears from every other. So none is ever more than one round ahead, and two inboxes in
// turn are enough.
#ifndef OXSHMEM_DEVICE_PACKETS_H
#define OXSHMEM_DEVICE_PACKETS_H

#include <shmem_device/work.h>

namespace oxshmem {

inline constexpr unsigned inbox_packets = sizeof(Work::inboxes[0]) / sizeof(Vector);

// Round numbers are the flags. The inboxes are cleared after this many, before an old flag could pass for a new one.
inline constexpr uint32_t last_packet_round = 0xfffffffe;

// Whether a round in which each member sends `bytes` to each should go by packets.
template <class Group> OXSHMEM_DEVICE bool suits_packets(Group, const Collective &team, size_t bytes) {
    static_assert(Group::packet_bytes / 8 + max_team_pes <= inbox_packets);
    return bytes <= Group::packet_bytes && bytes * team.ctx.n_pes <= Group::packet_bytes;
}

// Word `index` of `bytes` bytes at any alignment, padded with zeroes.
OXSHMEM_DEVICE uint64_t read_word(const char *data, unsigned bytes, unsigned index) {
    const char *from = data + 8 * index;
    const unsigned length = lesser(8u, bytes - 8 * index);
    if ((address(from) | length) % 4 == 0)
        return read<uint32_t>(from) | (length == 8 ? uint64_t(read<uint32_t>(from + 4)) << 32 : 0);
    uint64_t word = 0;
    OXSHMEM_UNROLL
    for (unsigned k = 0; k < 8; k++)
        if (k < length) word |= uint64_t(read<uint8_t>(from + k)) << 8 * k;
    return word;
}

OXSHMEM_DEVICE void write_word(char *data, unsigned bytes, unsigned index, uint64_t word) {
    char *to = data + 8 * index;
    const unsigned length = lesser(8u, bytes - 8 * index);
    if ((address(to) | length) % 4 == 0) {
        write(to, uint32_t(word));
        if (length == 8) write(to + 4, uint32_t(word >> 32));
        return;
    }
    OXSHMEM_NO_UNROLL
    for (unsigned k = 0; k < length; k++) write(to + k, uint8_t(word >> 8 * k));
}

// One round. The group makes it, sends, calls `sent`, receives, and calls `finish`.
template <class Group> struct Round {
    const Collective &team;
    unsigned words; // from each member to each
    uint32_t number;

    OXSHMEM_DEVICE Round(const Collective &of, unsigned bytes) : team(of), words((bytes + 7) / 8) {
        Group().sync();
        number = load(&team.work->packet_rounds) + 1;
    }

    OXSHMEM_DEVICE Vector *slot(int sender, unsigned index) const {
        return team.work->inboxes[number % 2] + sender * words + index;
    }

    // Only 8 bytes are sure to arrive together, so each half of the word carries the flag.
    OXSHMEM_DEVICE void send(int pe, unsigned index, uint64_t word) const {
        const uint64_t flag = uint64_t(number) << 32;
        store(mapped(team.ctx, slot(team.ctx.my_pe, index), pe), Vector{flag | uint32_t(word), flag | word >> 32});
    }

    OXSHMEM_DEVICE void sent() const {
        // Past this barrier every thread has read the counter, and the source may be overwritten.
        Group().sync();
        if (Group().rank() == 0) store(&team.work->packet_rounds, number == last_packet_round ? 0 : number);
    }

    // A first look, which a thread can take at several slots before it waits on any.
    OXSHMEM_DEVICE Vector peek(int sender, unsigned index) const { return load(slot(sender, index)); }

    OXSHMEM_DEVICE uint64_t receive(int sender, unsigned index, Vector packet) const {
        team.await(sender, [&] {
            if (packet.low >> 32 == number && packet.high >> 32 == number) return true;
            packet = peek(sender, index);
            return false;
        });
        return uint32_t(packet.low) | packet.high << 32;
    }

    OXSHMEM_DEVICE void finish() const {
        Group().sync();
        if (number != last_packet_round) return;
        // Every packet sent here has arrived, and the meeting holds back the next ones.
        OXSHMEM_NO_UNROLL
        for (unsigned i = Group().rank(); i < 2 * inbox_packets; i += Group().size())
            store(&team.work->inboxes[i / inbox_packets][i % inbox_packets], Vector{});
        meet(Group(), team);
    }
};

} // namespace oxshmem

#endif
