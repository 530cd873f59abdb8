// Runs the test kernels with CPU threads as lanes and as PEs, standing in for the host library.
//
//     on_threads PES X Y Z WARP EFFORT [FILTER]      on_threads misuse NUMBER      on_threads layout
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstddef>
#include <string>

#include "suite.h"

namespace {

using namespace tests;

// More than 4 GiB, so that a distance between PEs that is cut to 32 bits goes astray.
constexpr size_t heap_stride = size_t(5) << 30;
constexpr unsigned long long heap_size = arena_bytes + (2 + spare_teams) * sizeof(oxshmem::Work);

shmemx_device_error_t error;

struct Threads {
    oxshmem::threads::Barrier all;

    void clear(const Env &env) { std::memset(env.arena, 0, arena_bytes), *env.report = {}; }
    void barrier() { all.wait(); }
    Report report(const Env &env) { return *env.report; }

    void run(Kernel kernel, unsigned blocks, oxshmem::Extent shape, const Env &env, const char *) {
        oxshmem::threads::launch(blocks, shape, env.warp_width, [&] { kernel(env); });
    }
};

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

void print_error_record(int) {
    if (error.state == 2) (void)!write(STDOUT_FILENO, error.text, std::strlen(error.text));
    _exit(3);
}

int print_layout() {
#define FIELD(record, field) std::printf(#field " %zu\n", offsetof(record, field));
#define CTX(field) FIELD(shmemx_device_ctx_t, field)
    CTX(heap) CTX(heap_stride) CTX(heap_size) CTX(error) CTX(world_work) CTX(timeout_ns) CTX(world_pe) CTX(world_size)
    CTX(my_pe) CTX(n_pes) CTX(start) CTX(stride) FIELD(shmemx_device_team_t, work)
    FIELD(oxshmem::Work, collect_bytes) FIELD(oxshmem::Work, host)
    std::printf("host_bytes %zu\nwork_bytes %zu\n", sizeof(oxshmem::Work::host), sizeof(oxshmem::Work));
    std::printf("team_bytes %zu\nerror_bytes %zu\n", sizeof(shmemx_device_team_t), sizeof error);
    std::printf("max_team_pes %d\nmax_threads %u\n", oxshmem::max_team_pes, oxshmem::stream::max_threads);
    return 0;
}

int make_mistake(int number) {
    char *window = reserve(2);
    make_env(window, 1, 2, 0);
    Env env = make_env(window, 0, 2, 50);
    env.step = number, env.threads = 3, env.warp_width = 32;
    oxshmem::threads::launch(1, {3, 1, 1}, 32, [&] { misuse_block(env); });
    return 0;
}

} // namespace

int main(int argc, char **argv) {
    std::signal(SIGABRT, print_error_record);
    const auto number = [&](int index) { return unsigned(std::stoul(argv[index])); };
    if (argc == 2 && argv[1] == std::string("layout")) return print_layout();
    if (argc == 3 && argv[1] == std::string("misuse")) return make_mistake(number(2));
    if (argc < 7) return std::puts("usage: on_threads PES X Y Z WARP EFFORT [FILTER]"), 2;

    const unsigned n_pes = number(1);
    char *window = reserve(n_pes);
    Threads machine{oxshmem::threads::Barrier(n_pes)};
    std::atomic<int> failed{0};
    std::vector<std::thread> pes;
    for (unsigned me = 0; me < n_pes; me++) {
        pes.emplace_back([&, me] {
            Report report;
            Env env = make_env(window, me, n_pes, 60000);
            env.report = &report, env.warp_width = number(5), env.effort = number(6);
            failed += run_suite(machine, env, {number(2), number(3), number(4)}, argc > 7 ? argv[7] : "");
        });
    }
    for (auto &pe : pes) pe.join();
    return failed != 0;
}
