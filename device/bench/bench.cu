// Times communication in kernels and on streams, and checks the data that each row moved. Prints one line a row:
// name, value and unit, separated by tabs. compare.sh builds and runs it against both libraries.
//
//     bench [FILTER]      runs the rows whose names contain FILTER
#include "../examples/runtime.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "kernels.h"

constexpr size_t KiB = 1 << 10, MiB = 1 << 20;

// The libraries' collectives are fastest in blocks of different sizes, so each is given its best.
using Sizes = std::vector<int>;
const Sizes any_block = {64, 256, max_threads}, one_thread = {1}, full_block = {max_threads};

// `bytes` go to each PE. The offsets are from 256-byte boundaries.
struct Case {
    size_t bytes, dest_offset = 0, source_offset = 0;

    std::string name() const {
        std::string text = bytes % MiB == 0   ? std::to_string(bytes / MiB) + " MiB"
                           : bytes % KiB == 0 ? std::to_string(bytes / KiB) + " KiB"
                                              : std::to_string(bytes) + " B";
        if (dest_offset) text += ", dest +" + std::to_string(dest_offset);
        if (source_offset) text += ", source +" + std::to_string(source_offset);
        return text;
    }
};

struct Bench {
    const std::string filter;
    const World world = start();
    const int me = SHMEM(my_pe)(), n_pes = SHMEM(n_pes)();
    const size_t capacity = std::max<size_t>(256, 64 * n_pes) * MiB + KiB;
    char *const dests = allocated<char>(symmetric(capacity)), *const sources = allocated<char>(symmetric(capacity));
    unsigned *const wrong = allocated<unsigned>(symmetric(sizeof(unsigned)));
    const cudaStream_t stream = new_stream();
    Stopwatch stopwatch{stream};

    bool wanted(const std::string &name) const { return name.find(filter) != std::string::npos; }

    void settle() {
        CHECK(cudaStreamSynchronize(stream));
        SHMEM(barrier_all)();
    }

    // The median of five times of `work(threads)`, after one to warm up, at the best size. `reset` comes before each.
    template <class Reset, class Work> double best_median(const Sizes &sizes, Reset reset, Work work) {
        double best = HUGE_VAL, times[6];
        for (int threads : sizes) {
            for (double &time : times) {
                reset();
                settle();
                SHMEMX(barrier_all_on_stream)(stream);
                time = stopwatch.microseconds([&] { work(threads); });
                settle();
            }
            std::sort(times + 1, times + 6);
            best = std::min(best, times[3]);
        }
        return best;
    }

    void report(const std::string &name, bool right, double value, const char *unit) const {
        if (!right) std::fprintf(stderr, "%s: wrong data on PE %d\n", name.c_str(), me), std::exit(1);
        if (me == 0) std::printf("%s\t%.*f\t%s\n", name.c_str(), value < 20 ? 2 : 0, value, unit), std::fflush(stdout);
    }

    void latency(const std::string &name, void (*kernel)(World, int, long *, int), const Sizes &sizes, int trips) {
        if (!wanted(name)) return;
        const int rounds = 5000;
        long *word = reinterpret_cast<long *>(dests), last;
        const double time = best_median(
            sizes, [&] { CHECK(cudaMemsetAsync(dests, 0, KiB, stream)); },
            [&](int threads) { kernel<<<1, threads, 0, stream>>>(world, me, word, rounds); });
        copy_now(&last, word, sizeof last, stream);
        report(name, me != 1 || last == rounds, time / rounds / trips, "us");
    }

    // `run(dest, source, rounds, threads)` does the operation `rounds` times. Transfers of MiBs are given as rates.
    template <class Run> void moving(const std::string &what, Kind kind, Case size, const Sizes &sizes, Run run) {
        const std::string name = what + " " + size.name();
        if (!wanted(name)) return;
        char *dest = dests + size.dest_offset, *source = sources + size.source_offset;
        const int rounds = size.bytes < 100 * KiB ? 500 : size.bytes < 8 * MiB ? 30 : 4;
        const size_t span = std::min(capacity - KiB, size.bytes * n_pes);
        fill<<<256, 256, 0, stream>>>(kind, source, span, me);
        const double time = best_median(
                                sizes, [&] { CHECK(cudaMemsetAsync(dest, 0, span, stream)); },
                                [&](int threads) { run(dest, source, rounds, threads); }) /
                            rounds;

        unsigned count;
        CHECK(cudaMemsetAsync(wrong, 0, sizeof count, stream));
        verify<<<256, 256, 0, stream>>>(kind, dest, size.bytes, me, n_pes, wrong);
        copy_now(&count, wrong, sizeof count, stream);
        const bool rate = (kind == Kind::put || kind == Kind::get) && size.bytes > MiB;
        report(name, count == 0, rate ? size.bytes / time / 1000 : time, rate ? "GB/s" : "us");
    }

    static std::string by(int blocks) {
        return " by " + std::to_string(blocks) + (blocks > 1 ? " blocks," : " block,");
    }

    // A launch for each round: a block that repeated its own part would find it in the cache.
    void bare_transfer(int blocks, Case size) {
        moving("floor: copy" + by(blocks), Kind::put, size, full_block,
               [&](char *dest, char *source, int rounds, int threads) {
                   for (int i = 0; me == 0 && i < rounds; i++)
                       bare_copy<<<blocks, threads, 0, stream>>>(world, dest, source, size.bytes);
               });
    }

    template <Kind K> void kernel_transfer(const char *verb, int blocks, Case size) {
        moving("kernel: " + (verb + by(blocks)), K, size, full_block,
               [&](char *dest, char *source, int rounds, int threads) {
                   for (int i = 0; me == 0 && i < rounds; i++)
                       transfer<K><<<blocks, threads, 0, stream>>>(world, dest, source, size.bytes);
               });
    }

    template <Kind K> void kernel_collective(const std::string &name, Case size) {
        moving("kernel: block " + name, K, size, any_block, [&](char *dest, char *source, int rounds, int threads) {
            collective<K><<<1, threads, 0, stream>>>(world, dest, source, size.bytes, rounds);
        });
    }

    // Queues `rounds` calls. With `in_graph`, the first time captures them into `replay`, which leaves the host's cost
    // of a launch out of the later times.
    template <class Enqueue> void repeat(int rounds, bool in_graph, cudaGraphExec_t &replay, Enqueue enqueue) {
        if (!replay) {
            if (in_graph) CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
            for (int i = 0; i < rounds; i++) enqueue();
            if (!in_graph) return;
            cudaGraph_t graph;
            CHECK(cudaStreamEndCapture(stream, &graph));
            CHECK(cudaGraphInstantiateWithFlags(&replay, graph, 0));
        }
        CHECK(cudaGraphLaunch(replay, stream));
    }

    void stream_row(const std::string &name, Kind kind, Case size, bool in_graph = false) {
        const auto team = CONSTANT(TEAM_WORLD);
        const size_t n = size.bytes;
        cudaGraphExec_t replay = nullptr;
        const auto run = [&](char *dest, char *source, int rounds, int) {
            float *to = reinterpret_cast<float *>(dest), *from = reinterpret_cast<float *>(source);
            repeat(rounds, in_graph, replay, [&] {
                if (kind == Kind::put && me == 0) SHMEMX(putmem_on_stream)(dest, source, n, 1, stream);
                if (kind == Kind::reduce) SHMEMX(float_sum_reduce_on_stream)(team, to, from, n / 4, stream);
                if (kind == Kind::broadcast) SHMEMX(char_broadcast_on_stream)(team, dest, source, n, 0, stream);
                if (kind == Kind::fcollect) SHMEMX(char_fcollect_on_stream)(team, dest, source, n, stream);
                if (kind == Kind::alltoall) SHMEMX(char_alltoall_on_stream)(team, dest, source, n, stream);
            });
        };
        moving((in_graph ? "graph: " : "stream: ") + name, kind, size, one_thread, run);
    }

    // A row that moves no data.
    template <class Enqueue> void stream_latency(const std::string &name, bool in_graph, Enqueue enqueue) {
        if (!wanted(name)) return;
        const int rounds = 500;
        cudaGraphExec_t replay = nullptr;
        const auto run = [&](int) { repeat(rounds, in_graph, replay, enqueue); };
        report(name, true, best_median(one_thread, [] {}, run) / rounds, "us");
    }

    void latencies() {
        latency("floor: store + fence", bare_store_and_fence, one_thread, 1);
        latency("kernel: p + quiet", p_and_quiet<>, one_thread, 1);
        latency("kernel: put with signal, one way", ping_pong<>, one_thread, 2);
        latency("kernel: fetch-add", fetch_add, one_thread, 1);
        latency("kernel: block barrier", barriers<>, any_block, 1);
#ifndef NVSHMEM
        constexpr auto scope = SHMEMX_SCOPE_DEVICE;
        latency("kernel: p + quiet, device scope", p_and_quiet<scope>, one_thread, 1);
        latency("kernel: put with signal, one way, device scope", ping_pong<scope>, one_thread, 2);
        latency("kernel: block barrier, device scope", barriers<scope>, any_block, 1);
#endif
    }

    void in_kernels() {
        for (Case size : {Case{4}, {4 * KiB}, {5004, 4, 12}, {64 * KiB}, {MiB}, {1000004, 4, 12}})
            kernel_collective<Kind::reduce>("sum reduce", size);
        for (Case size : {Case{4 * KiB}, {100003, 1, 2}}) {
            kernel_collective<Kind::broadcast>("broadcast", size);
            kernel_collective<Kind::fcollect>("fcollect", size);
            kernel_collective<Kind::alltoall>("alltoall", size);
        }
        for (int blocks : {1, 8, 128})
            bare_transfer(blocks, {blocks == 1 ? 16 * MiB : blocks == 8 ? 64 * MiB : 256 * MiB});
        kernel_transfer<Kind::put>("put", 1, {16 * MiB});
        kernel_transfer<Kind::put>("put", 128, {256 * MiB});
        for (Case size : {Case{64 * MiB}, {64 * MiB, 4}, {64 * MiB, 1}, {50000017, 3, 9}})
            kernel_transfer<Kind::put>("put", 8, size);
        for (Case size : {Case{64 * MiB}, {64 * MiB, 1}}) kernel_transfer<Kind::get>("get", 8, size);
    }

    void on_streams() {
        stream_latency("floor: empty kernel", false, [&] { nothing<<<1, 32, 0, stream>>>(); });
        stream_latency("stream: barrier", false, [&] { SHMEMX(barrier_all_on_stream)(stream); });
        moving("floor: driver's copy,", Kind::put, {256 * MiB}, one_thread,
               [&](char *dest, char *source, int rounds, int) {
                   for (int i = 0; me == 0 && i < rounds; i++)
                       CHECK(cudaMemcpyAsync(SHMEM(ptr)(dest, 1), source, 256 * MiB, cudaMemcpyDefault, stream));
               });
        for (Case size : {Case{8}, {256 * MiB}, {200000033, 1, 6}}) stream_row("put", Kind::put, size);
        for (Case size : {Case{4 * KiB}, {70004, 4, 12}, {MiB}, {64 * MiB}, {50000020, 4, 12}})
            stream_row("sum reduce", Kind::reduce, size);
        for (Case size : {Case{4 * KiB}, {MiB}, {1000003, 1, 2}, {64 * MiB}})
            stream_row("alltoall", Kind::alltoall, size);
        stream_row("broadcast", Kind::broadcast, {MiB});
        stream_row("fcollect", Kind::fcollect, {MiB});
    }

    void in_graphs() {
        stream_latency("graph: barrier", true, [&] { SHMEMX(barrier_all_on_stream)(stream); });
        stream_row("sum reduce", Kind::reduce, {4 * KiB}, true);
        stream_row("alltoall", Kind::alltoall, {4 * KiB}, true);
    }
};

int main(int argc, char **argv) {
    Bench bench{argc > 1 ? argv[1] : ""};
    if (bench.n_pes < 2) return std::fputs("bench: needs at least 2 PEs\n", stderr), 1;
    bench.latencies();
    bench.in_kernels();
    bench.on_streams();
    bench.in_graphs();
    SHMEM(finalize)();
}
