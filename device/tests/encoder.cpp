// Posts requests to a ring that nothing consumes, and compares their bytes with known ones and with rdma-core's.
#include <infiniband/mlx5dv.h>

#include <cstdio>
#include <cstring>
#include <random>
#include <string>

#include <shmem_device.h>

namespace {

using namespace oxshmem;
using mlx5::Operation;
using remote::Errand;

std::string hex(const void *bytes, size_t count) {
    std::string text;
    for (size_t i = 0; i < count; i++) {
        const uint8_t byte = static_cast<const uint8_t *>(bytes)[i];
        if (i && i % 16 == 0) text += ' ';
        text += {"0123456789abcdef"[byte / 16], "0123456789abcdef"[byte % 16]};
    }
    return text;
}

void expect(const char *what, const std::string &made, const std::string &expected) {
    if (made == expected) return;
    std::printf("%s:\n  made     %s\n  expected %s\n", what, made.c_str(), expected.c_str()), exit(1);
}

struct Ring {
    Slot slots[4];
    Mark marks[4] = {};
    uint32_t record[2] = {};
    uint64_t doorbell = 0;

    // Posts `errand` as if `index` slots had been used, and returns what the ring holds from there on.
    std::string post(Errand errand, uint64_t index, uint32_t number) {
        Queue queue{};
        queue.ring = slots, queue.record = record, queue.doorbell = &doorbell, queue.depth = 4, queue.number = number;
        queue.marks = marks, queue.reserved = queue.published = queue.newest = queue.completed = index;
        std::memset(slots, 0xee, sizeof slots);
        const oxshmem_device_network network{};
        remote::submit({network, "test"}, queue, errand);
        const Slot both[2] = {slots[index % 4], slots[(index + 1) % 4]};
        return hex(both, 16 * errand.count);
    }
};

void known_requests() {
    const mlx5::Address target{0x1122334455667788, 0x99}, memory{0x1000, 0x77};
    Ring ring;
    Errand errand;
    errand.transfer(mlx5::rdma_write, target), errand.set_local(memory, 8);
    expect("write", ring.post(errand, 0x1234, 0xabcdef),
           "00123408abcdef030000000800000000 11223344556677880000009900000000 00000008000000770000000000001000");
    expect("record", hex(ring.record, 8), "0000000000001235");
    expect("doorbell", hex(&ring.doorbell, 8), "00123408abcdef03");

    errand.atomic(target, Operation::compare_swap, 8, 6, 5), errand.set_local(memory, 8);
    expect("compare and swap", ring.post(errand, 0x1235, 0xabcdef),
           "00123511abcdef040000000800000000 11223344556677880000009900000000 00000000000000060000000000000005 "
           "00000008000000770000000000001000");

    const char *inlined =
        "00123608abcdef030000000800000000 11223344556677880000009900000000 80000008010203040506070800000000";
    errand.write_inline(target, "\1\2\3\4\5\6\7\10", 8);
    expect("inline bytes", ring.post(errand, 0x1236, 0xabcdef), inlined);
    errand.write_word(target, 0x0807060504030201, 8);
    expect("inline word", ring.post(errand, 0x1236, 0xabcdef), inlined);
}

// A request made with rdma-core's types and helpers.
struct Reference {
    alignas(16) char bytes[128] = {};
    size_t length = sizeof(mlx5_wqe_ctrl_seg);
    uint8_t opcode = MLX5_OPCODE_RDMA_WRITE, modifier = 0;

    void add(const void *part, size_t size) { std::memcpy(bytes + length, part, size), length += size; }
    template <class T> void add(T part) { add(&part, sizeof part); }

    void add_data(mlx5::Address memory, uint32_t size) {
        mlx5_wqe_data_seg data;
        mlx5dv_set_data_seg(&data, size, memory.key, memory.address);
        add(data);
    }

    void add_inline(const void *data, uint32_t size) {
        add(mlx5_wqe_inl_data_seg{htobe32(size | MLX5_INLINE_SEG)}), add(data, size);
    }

    // rdma-core has the masked opcodes and not their operands, which are as UCX lays them out.
    void add_masked(uint8_t code, uint32_t width, std::initializer_list<uint64_t> operands) {
        opcode = code, modifier = width == 4 ? 8 : 9;
        for (const uint64_t operand : operands) width == 4 ? add(htobe32(operand)) : add(htobe64(operand));
        length = (length + 15) / 16 * 16;
    }

    void add_atomic(Operation what, uint32_t width, uint64_t operand, uint64_t compare) {
        const uint8_t adds = MLX5_OPCODE_ATOMIC_MASKED_FA, swaps = MLX5_OPCODE_ATOMIC_MASKED_CS;
        const uint64_t all = ~uint64_t(0);
        switch (what) {
        case Operation::bit_and: return add_masked(swaps, width, {0, 0, ~operand, 0});
        case Operation::bit_or: return add_masked(swaps, width, {operand, 0, operand, 0});
        case Operation::bit_xor: return add_masked(adds, width, {operand, all});
        case Operation::swap: return add_masked(swaps, width, {operand, 0, all, 0});
        case Operation::add:
            if (width == 4) return add_masked(adds, width, {operand, 0});
            return opcode = MLX5_OPCODE_ATOMIC_FA, add(mlx5_wqe_atomic_seg{htobe64(operand), 0});
        case Operation::compare_swap:
            if (width == 4) return add_masked(swaps, width, {operand, compare, all, all});
            return opcode = MLX5_OPCODE_ATOMIC_CS, add(mlx5_wqe_atomic_seg{htobe64(operand), htobe64(compare)});
        }
    }
};

void random_request(std::mt19937_64 &random) {
    const mlx5::Address target{random(), uint32_t(random())}, memory{random(), uint32_t(random())};
    // Half of the indices are about to wrap.
    const uint64_t index = random() >> 20 | (random() % 2 ? 0xfffc : 0), operand = random(), compare = random();
    const uint32_t number = random() % (1 << 24), kind = random() % 5, fenced = random() % 2;
    Errand errand;
    std::memset(errand.segments, 0xdd, sizeof errand.segments);
    errand.flags = fenced ? mlx5::fenced : mlx5::none;
    Reference reference;
    reference.add(mlx5_wqe_raddr_seg{htobe64(target.address), htobe32(target.key), 0});
    if (kind < 2) {
        const uint32_t bytes = 1 + random() % mlx5::max_message;
        errand.transfer(kind ? mlx5::rdma_read : mlx5::rdma_write, target), errand.set_local(memory, bytes);
        reference.opcode = kind ? MLX5_OPCODE_RDMA_READ : MLX5_OPCODE_RDMA_WRITE, reference.add_data(memory, bytes);
    } else if (kind == 2) {
        char data[mlx5::max_inline + 8], *source = data + random() % 8;
        for (char &byte : data) byte = char(random());
        const uint32_t bytes = 1 + random() % mlx5::max_inline;
        errand.write_inline(target, source, bytes), reference.add_inline(source, bytes);
    } else if (kind == 3) {
        const uint32_t bytes = 1 << random() % 4;
        const uint64_t value = operand >> (64 - 8 * bytes);
        errand.write_word(target, value, bytes), reference.add_inline(&value, bytes);
    } else {
        const auto what = Operation(random() % 6);
        const uint32_t width = 4 << random() % 2;
        errand.atomic(target, what, width, operand, compare), errand.set_local(memory, width);
        reference.add_atomic(what, width, operand, compare), reference.add_data(memory, width);
    }
    const uint8_t segments = (reference.length + 15) / 16;
    const uint8_t flags = MLX5_WQE_CTRL_CQ_UPDATE | (fenced ? MLX5_WQE_CTRL_INITIATOR_SMALL_FENCE : 0);
    mlx5dv_set_ctrl_seg(reinterpret_cast<mlx5_wqe_ctrl_seg *>(reference.bytes), uint16_t(index), reference.opcode,
                        reference.modifier, number, flags, segments, 0, 0);

    Ring ring;
    expect("request", ring.post(errand, index, number), hex(reference.bytes, 16 * segments));
    expect("doorbell", hex(&ring.doorbell, 8), hex(reference.bytes, 8));
    const uint32_t next = htobe32((index + (16 * segments + MLX5_SEND_WQE_BB - 1) / MLX5_SEND_WQE_BB) & 0xffff);
    expect("record", hex(ring.record + MLX5_SND_DBR, 4), hex(&next, 4));
}

static_assert(sizeof(Completion) == sizeof(mlx5_cqe64) && sizeof(Slot) == MLX5_SEND_WQE_BB);
static_assert(offsetof(Completion, word) == offsetof(mlx5_cqe64, wqe_counter));
static_assert(offsetof(Completion, syndrome) == offsetof(mlx5_err_cqe, syndrome));

} // namespace

int main() {
    known_requests();
    std::mt19937_64 random(1);
    for (int i = 0; i < 20000; i++) random_request(random);
}
