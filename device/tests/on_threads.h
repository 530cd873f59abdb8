// The machine for `run_suite` whose lanes are CPU threads.
#include "suite.h"

namespace tests {

struct Threads {
    std::function<void()> barrier;

    void clear(const Env &env) { std::memset(env.arena, 0, arena_bytes), *env.report = {}; }
    Report report(const Env &env) { return *env.report; }

    void run(Kernel kernel, unsigned blocks, oxshmem::Extent shape, const Env &env, const char *) {
        oxshmem::threads::launch(blocks, shape, env.warp_width, [&] { kernel(env); });
    }
};

} // namespace tests
