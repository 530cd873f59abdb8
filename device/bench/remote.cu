// Times a kernel's puts to a PE on another node, beside the parts that they are made of, and checks what arrived.
// Prints one line a row, as bench.cu does.
//
//     oshrun -np 2 --nodes 2 remote
#include "../examples/runtime.h"

#include <algorithm>
#include <chrono>
#include <string>

#include "kernels.h"

constexpr size_t MiB = 1 << 20, capacity = 128 * MiB;

// Each thread's words lie `spacing` apart from its neighbour's.
__global__ void small_puts(World world, long *dest, size_t count, size_t spacing) {
    FOR_EACH(i, count) DEVICE(long_p, dest + i * spacing, datum(0, i), 1);
    DEVICEX(quiet_block);
}

__global__ void verify_small(const long *dest, size_t count, size_t spacing, unsigned *wrong) {
    FOR_EACH(i, count) if (dest[i * spacing] != datum(0, i)) atomicAdd(wrong, 1);
}

__global__ void large_puts(World world, char *dest, const char *source, size_t each) {
    for (size_t at = blockIdx.x * each; at < capacity; at += gridDim.x * each)
        DEVICEX(putmem_nbi_block, dest + at, source + at, each, 1);
    DEVICEX(quiet_block);
}

__global__ void bare_ping_pong(World world, int me, long *word, int rounds) {
    for (long i = 1; i <= rounds; i++) {
        if (me == 1) DEVICE(long_wait_until, word, SHMEM_CMP_GE, i);
        DEVICE(long_p, word, i, 1 - me);
        if (me == 0) DEVICE(long_wait_until, word, SHMEM_CMP_GE, i);
    }
}

// Before each put, the network is idle for long enough that no kernel is left to serve it. `spent` is in nanoseconds.
__global__ void after_pauses(World world, long *word, int rounds, long *spent) {
    *spent = 0;
    for (long i = 1; i <= rounds; i++) {
        for (const auto since = oxshmem::nanoseconds(); oxshmem::nanoseconds() - since < 500'000;) {}
        const auto start = oxshmem::nanoseconds();
        DEVICE(long_p, word, i, 1);
        DEVICE(quiet);
        *spent += oxshmem::nanoseconds() - start;
    }
}

// Answers each number that the host writes to `in`.
__global__ void echo(const volatile long *in, volatile long *out, int rounds) {
    for (int i = 1; i <= rounds; i++) {
        while (*in != i) {}
        *out = i;
    }
}

// The median of five times of `work`, in microseconds, after one to warm up. `reset` comes before each.
template <class Reset, class Work> double median(Reset reset, Work work) {
    double times[6];
    for (double &time : times) {
        reset();
        shmem_barrier_all();
        const auto start = std::chrono::steady_clock::now();
        work();
        time = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
        shmem_barrier_all();
    }
    std::sort(times + 1, times + 6);
    return times[3];
}

struct Bench {
    static constexpr int rounds = 1000;
    const World world = start();
    const int me = shmem_my_pe();
    char *const dest = allocated<char>(symmetric(capacity)), *const source = allocated<char>(symmetric(capacity));
    unsigned *const wrong = allocated<unsigned>(shmemx_gpu_calloc(1, sizeof(unsigned)));
    long *const words = reinterpret_cast<long *>(dest);
    const cudaStream_t stream = new_stream(), copies = new_stream();

    void finish() const { CHECK(cudaGetLastError()), CHECK(cudaStreamSynchronize(stream)); }
    void clear() const { CHECK(cudaMemsetAsync(dest, 0, capacity, stream)), finish(); }

    template <class Launch> double time(Launch launch) const {
        return median([&] { clear(); }, [&] { launch(), finish(); });
    }

    double report(const std::string &name, double value, const char *unit) const {
        unsigned count;
        copy_now(&count, wrong, sizeof count, stream);
        if (count) std::fprintf(stderr, "%s: wrong data on PE %d\n", name.c_str(), me), std::exit(1);
        if (me == 0) std::printf("%s\t%.2f\t%s\n", name.c_str(), value, unit), std::fflush(stdout);
        return value;
    }

    void rate(int blocks, int threads, size_t spacing) const {
        const size_t count = std::min<size_t>(MiB, 4096 * blocks * threads);
        const double took = time([&] {
            if (me == 0) small_puts<<<blocks, threads, 0, stream>>>(world, words, count, spacing);
        });
        if (me == 1) verify_small<<<256, 256, 0, stream>>>(words, count, spacing, wrong);
        report("kernel: 8-byte puts " + std::to_string(8 * spacing) + " bytes apart, by " + std::to_string(blocks) +
                   " x " + std::to_string(threads) + " threads",
               count / took, "M/s");
    }

    double latency(const char *name, void (*kernel)(World, int, long *, int)) const {
        const double took = time([&] { kernel<<<1, 1, 0, stream>>>(world, me, words, rounds); });
        return expect(rounds), report(name, took / rounds, "us");
    }

    void expect(long last) const {
        long found;
        copy_now(&found, words, sizeof found, stream);
        if (me == 1 && found != last) CHECK(cudaMemsetAsync(wrong, 1, 1, stream));
    }

    void latency_after_a_pause() const {
        const int few = 100;
        long spent;
        time([&] {
            if (me == 0) after_pauses<<<1, 1, 0, stream>>>(world, words, few, words + 1);
        });
        copy_now(&spent, words + 1, sizeof spent, stream);
        expect(few), report("kernel: p + quiet after 500 us of silence", spent / 1000.0 / few, "us");
    }

    // A trip between two hosts and back.
    double host_round_trip() const {
        static uint64_t signal;
        static long payload;
        const auto work = [&] {
            for (long i = 1; i <= rounds; i++) {
                if (me == 1) shmem_signal_wait_until(&signal, SHMEM_CMP_GE, i);
                shmem_long_put_signal(&payload, &i, 1, &signal, i, SHMEM_SIGNAL_SET, 1 - me);
                if (me == 0) shmem_signal_wait_until(&signal, SHMEM_CMP_GE, i);
            }
        };
        return report("part: host to host and back", median([&] { signal = 0; }, work) / rounds, "us");
    }

    // The host writes GPU memory with the driver's copy, and a kernel answers in pinned memory.
    double bus_round_trip() const {
        long *pinned;
        CHECK(cudaHostAlloc(&pinned, 256, 0));
        volatile long *answer = pinned + 16;
        const auto work = [&] {
            if (me != 0) return;
            echo<<<1, 1, 0, stream>>>(words, answer, rounds);
            for (*pinned = 1; *pinned <= rounds; ++*pinned) {
                CHECK(cudaMemcpyAsync(words, pinned, sizeof(long), cudaMemcpyDefault, copies));
                while (*answer != *pinned) {}
            }
            finish();
        };
        return report("part: host to GPU and back", median([&] { clear(), *answer = 0; }, work) / rounds, "us");
    }

    void bandwidth(size_t each) const {
        static char *const host = allocated<char>(shmem_calloc(2, capacity));
        const auto from_host = [&] {
            for (size_t at = 0; me == 0 && at < capacity; at += each)
                shmem_putmem_nbi(host + at, host + capacity + at, each, 1);
            shmem_quiet();
        };
        const std::string size = std::to_string(each >> 10) + " KiB";
        report("part: host's puts of " + size, capacity / median([] {}, from_host) / 1000, "GB/s");

        fill<<<256, 256, 0, stream>>>(Kind::put, source, capacity, me);
        const double took = time([&] {
            if (me == 0) large_puts<<<8, 256, 0, stream>>>(world, dest, source, each);
        });
        verify<<<256, 256, 0, stream>>>(Kind::put, dest, capacity, me, 2, wrong);
        report("kernel: puts of " + size, capacity / took / 1000, "GB/s");
    }
};

int main() {
    const Bench bench;
    if (shmem_n_pes() != 2) return std::fputs("remote: needs 2 PEs\n", stderr), 1;
    bench.latency("kernel: p + quiet", p_and_quiet<>);
    bench.latency_after_a_pause();
    bench.latency("kernel: fetch-add", fetch_add);
    if (shmemx_gpu_kernels_overlap()) {
        bench.latency("kernel: put with signal, and back", ping_pong<>);
        bench.latency("kernel: p, and back", bare_ping_pong);
    }
    const double network = bench.host_round_trip();
    bench.report("sum of its parts", network + 2 * bench.bus_round_trip(), "us");
    for (const int blocks : {4, 64})
        for (const size_t spacing : {1, 16}) bench.rate(blocks, 256, spacing);
    for (const int blocks : {1, 64, 1000}) bench.rate(blocks, 1, 16);
    for (const size_t each : {MiB / 256, MiB / 16, MiB, 64 * MiB}) bench.bandwidth(each);
    shmem_finalize();
}
