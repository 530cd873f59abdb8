// One PE's walk through the list of test kernels, whatever runs them.
#include <cstdio>
#include <cstring>

#include "kernels/all.h"

namespace tests {

using Kernel = void (*)(Env);

// `machine` has clear(env), barrier(), run(kernel, blocks, shape, env) and report(env). Runs the tests whose names
// contain `filter` in blocks of `shape`, and returns how many failed on this PE.
template <class Machine> int run_suite(Machine &machine, Env env, oxshmem::Extent shape, const char *filter) {
    struct Test {
        const char *name;
        Kernel kernel;
        unsigned blocks;
        int launches;
    };
#define ENTRY(test, form, blocks, launches) {#test " (" #form ")", test##_##form, blocks, launches},
    static const Test list[] = {EVERY_TEST(ENTRY)};
#undef ENTRY

    const int me = env.world.ctx.my_pe;
    env.threads = shape.x * shape.y * shape.z;
    int ran = 0, failed = 0;
    for (const Test &test : list) {
        if (!std::strstr(test.name, filter)) continue;
        machine.clear(env);
        machine.barrier();
        for (env.step = 0; env.step < test.launches; env.step++) {
            machine.run(test.kernel, test.blocks, shape, env, test.name);
            if (!MEETS_BY_ITSELF(env.step)) machine.barrier();
        }
        const Report report = machine.report(env);
        ran++;
        failed += report.failures != 0;
        if (report.failures)
            std::printf("FAILED on PE %d: %s: %u checks, the first at line %u with %ld\n", me, test.name,
                        report.failures, report.line, report.detail);
        if (report.observed && me == 0)
            std::printf("%s: the control went wrong %u times\n", test.name, report.observed);
    }
    if (me == 0)
        std::printf("%d tests ran on %d PEs, in blocks of %ux%ux%u with warps of %u\n", ran, env.world.ctx.n_pes,
                    shape.x, shape.y, shape.z, env.warp_width);
    std::fflush(stdout);
    return ran ? failed : 1;
}

} // namespace tests
