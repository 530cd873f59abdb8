// Runs the test kernels with CPU threads as lanes and as PEs, standing in for the host library.
//
//     on_threads PES X Y Z WARP EFFORT [FILTER]      on_threads misuse NUMBER [PES]      on_threads layout
//
// PES is a number, or the sizes of several nodes, as in 2+1, which a model of their NICs then joins. Warps of up to
// 4 lanes post in companies.
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstddef>
#include <optional>
#include <sstream>
#include <string>

#include "on_threads.h"

#if __has_include(<infiniband/mlx5dv.h>)
#include "nic_model.h"
#define HAS_NIC_MODEL
#endif

namespace {

using namespace tests;

// More than 4 GiB, so that a distance between PEs that is cut to 32 bits goes astray.
constexpr size_t heap_stride = size_t(5) << 30;
constexpr unsigned long long heap_size = arena_bytes + (2 + spare_teams) * sizeof(oxshmem::Work);

shmemx_device_error_t error;

Env make_env(char *window, int me, int n_pes, unsigned long long timeout_ms) {
    char *heap = window + me * heap_stride, *work = heap + arena_bytes;
    if (mprotect(heap, heap_size, PROT_READ | PROT_WRITE) != 0) std::perror("mprotect"), std::exit(2);
    const shmemx_device_ctx_t ctx{heap, heap_stride, &heap_size, &error, work, timeout_ms * 1000000,
                                  me,   n_pes,       me,         n_pes,  0,    1,
                                  nullptr, nullptr};
    Env env{};
    env.world = {ctx, work};
    env.alternate = {ctx, work += sizeof(oxshmem::Work)};
    auto &half = env.alternate.ctx;
    half.my_pe = me / 2, half.n_pes = (n_pes + 1 - me % 2) / 2, half.start = me % 2, half.stride = 2;
    for (auto &team : env.spares) team = {ctx, work += sizeof(oxshmem::Work)};
    env.arena = heap;
    env.one_gpu = true;
    return env;
}

char *reserve(int n_pes) {
    void *window = mmap(nullptr, n_pes * heap_stride, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (window == MAP_FAILED) std::perror("mmap"), std::exit(2);
    return static_cast<char *>(window);
}

struct Job {
    std::vector<Env> pes;
#ifdef HAS_NIC_MODEL
    std::deque<std::vector<oxshmem_device_peer>> peers;
    std::optional<NicModel> nics;
#endif

    Job(const char *sizes, unsigned long long timeout_ms) {
        std::vector<oxshmem_device_peer> nodes;
        uint64_t node_starts = 0;
        std::istringstream text(sizes);
        for (int size, first = 0; text >> size; first += size) {
            nodes.insert(nodes.end(), size, {oxshmem::unmapped, first, first + size - 1});
            node_starts |= uint64_t(first != 0) << first;
        }
        char *window = reserve(nodes.size());
        for (size_t me = 0; me < nodes.size(); me++) pes.push_back(make_env(window, me, nodes.size(), timeout_ms));
        if (node_starts) join(nodes, node_starts);
    }

    void join([[maybe_unused]] const std::vector<oxshmem_device_peer> &nodes, [[maybe_unused]] uint64_t node_starts) {
#ifdef HAS_NIC_MODEL
        std::vector<char *> heaps;
        for (const Env &env : pes) heaps.push_back(env.arena);
        // The chunks end inside the tests' buffers, and the rings are as small as the companies allow.
        const uint32_t depth = oxshmem::threads::lanes_gather ? 16 : 4;
        nics.emplace(heaps, std::vector<uint64_t>{1200, (1 << 20) + 256, (2 << 20) + 512, heap_size}, depth);
        for (Env &env : pes) {
            auto &table = peers.emplace_back(nodes);
            for (int pe = nodes[env.me()].node_first; pe <= nodes[env.me()].node_last; pe++)
                table[pe].distance = heaps[pe] - env.arena;
            env.node_starts = node_starts, env.one_gpu = false;
            for (auto *team : {&env.world, &env.alternate, env.spares, env.spares + 1, env.spares + 2})
                team->ctx.peers = table.data(), nics->connect(team->ctx, env.world.ctx.network);
        }
        nics->start();
#else
        std::puts("built without mlx5dv.h"), std::exit(2);
#endif
    }
};

// A trap on a GPU stops every thread at once. Here several may get this far, and the first speaks for all.
void print_error_record(int) {
    static std::atomic_flag taken = ATOMIC_FLAG_INIT;
    while (taken.test_and_set()) ::pause();
    if (error.state == 2) (void)!write(STDOUT_FILENO, error.text, std::strlen(error.text));
    _exit(3);
}

int print_layout() {
#define FIELD(record, field) std::printf(#field " %zu\n", offsetof(record, field));
#define CTX(field) FIELD(shmemx_device_ctx_t, field)
    CTX(heap) CTX(heap_stride) CTX(heap_size) CTX(error) CTX(world_work) CTX(timeout_ns) CTX(world_pe) CTX(world_size)
    CTX(my_pe) CTX(n_pes) CTX(start) CTX(stride) CTX(peers) CTX(network)
    FIELD(shmemx_device_team_t, work)
    FIELD(oxshmem::Work, collect_bytes) FIELD(oxshmem::Work, host)
    std::printf("host_bytes %zu\nwork_bytes %zu\n", sizeof(oxshmem::Work::host), sizeof(oxshmem::Work));
    std::printf("team_bytes %zu\nerror_bytes %zu\n", sizeof(shmemx_device_team_t), sizeof error);
    std::printf("max_team_pes %d\nmax_threads %u\n", oxshmem::max_team_pes, oxshmem::stream::max_threads);
#define NETWORK(field) FIELD(oxshmem_device_network, field)
    NETWORK(queues) NETWORK(chunks) NETWORK(world) NETWORK(heap) NETWORK(heap_stride) NETWORK(error) NETWORK(timeout_ns)
    NETWORK(n_queues) NETWORK(global_key) NETWORK(inline_bytes) NETWORK(big_endian_replies)
#define QUEUE(field) FIELD(oxshmem::Queue, field)
    QUEUE(ring) QUEUE(record) QUEUE(doorbell) QUEUE(completions) QUEUE(landing) QUEUE(marks) QUEUE(depth) QUEUE(number)
    QUEUE(n_completions) QUEUE(landing_key) QUEUE(landing_bytes)
    FIELD(oxshmem_device_peer, distance) FIELD(oxshmem_device_peer, node_first) FIELD(oxshmem_device_peer, node_last)
    FIELD(oxshmem::Chunk, end) FIELD(oxshmem::Chunk, rkeys) FIELD(oxshmem::Chunk, lkey)
    FIELD(oxshmem::Completion, syndrome) FIELD(oxshmem::Completion, word)
    std::printf("queue_bytes %zu\nchunk_bytes %zu\n", sizeof(oxshmem::Queue), sizeof(oxshmem::Chunk));
    std::printf("unmapped %ld\nmax_inline %u\n", oxshmem::unmapped, oxshmem::mlx5::max_inline);
    return 0;
}

int make_mistake(int number, const char *pes) {
    // A request's failure must not race with the time limit, which only the mistakes on one node are meant to reach.
    Job job(pes, std::strchr(pes, '+') ? 60000 : 50);
#ifdef HAS_NIC_MODEL
    if (job.nics) job.nics->refusing = 1;
#endif
    Env env = job.pes[0];
    env.step = number, env.threads = 3, env.warp_width = 32;
    oxshmem::threads::launch(1, {3, 1, 1}, 32, [&] { misuse_block(env); });
    return 0;
}

} // namespace

int main(int argc, char **argv) {
    std::signal(SIGABRT, print_error_record);
    const auto number = [&](int index) { return unsigned(std::stoul(argv[index])); };
    if (argc == 2 && argv[1] == std::string("layout")) return print_layout();
    if (argc >= 3 && argv[1] == std::string("misuse")) return make_mistake(number(2), argc > 3 ? argv[3] : "2");
    if (argc < 7) return std::puts("usage: on_threads PES X Y Z WARP EFFORT [FILTER]"), 2;

    oxshmem::threads::lanes_gather = number(5) <= 4;
    const Job job(argv[1], 60000);
    oxshmem::threads::Barrier all(job.pes.size());
    Threads machine{[&] { all.wait(); }};
    std::atomic<int> failed{0};
    std::vector<std::thread> pes;
    for (Env env : job.pes) {
        pes.emplace_back([&, env]() mutable {
            Report report;
            env.report = &report, env.warp_width = number(5), env.effort = number(6);
            failed += run_suite(machine, env, {number(2), number(3), number(4)}, argc > 7 ? argv[7] : "");
        });
    }
    for (auto &pe : pes) pe.join();
    return failed != 0;
}
