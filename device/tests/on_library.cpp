// Runs the test kernels with CPU threads as lanes, in a real job on the simulated GPU driver, where device memory is
// host memory. So PEs that are not mapped are reached through the library's own rings, consumer and transport.
//
//     oshrun -np PES --nodes K on_library LANES EFFORT [FILTER]      oshrun -np 2 --nodes 2 on_library misuse NUMBER
#include <string>

#include "library.h"
#include "on_threads.h"

int main(int, char **argv) {
    using namespace tests;
    shmem_init();
    Report report;
    Env env = library_env();
    env.report = &report, env.warp_width = 32;
    Threads machine{[] { shmem_barrier_all(); }};
    int failed = 0;
    if (argv[1] == std::string("misuse")) {
        env.step = std::stoi(argv[2]), env.threads = 1;
        machine.run(misuse_block, 1, {1, 1, 1}, env, "misuse");
    } else {
        env.effort = std::stoi(argv[2]);
        failed = run_suite(machine, env, {unsigned(std::stoul(argv[1])), 1, 1}, argv[3] ? argv[3] : "");
        if (const auto *network = env.world.ctx.network; network && shmem_my_pe() == 0)
            std::printf("%lu laps of the first ring\n", network->queues->published / network->queues->depth);
    }
    shmem_finalize();
    return failed != 0;
}
