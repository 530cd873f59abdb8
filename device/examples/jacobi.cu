// Jacobi iteration for heat flow on a plate, on GPUs. Each PE holds a band of rows, and its kernel sends the edge rows
// to the neighbours as soon as it has computed them. The result is compared with the same sweeps on the host.
#include "runtime.h"

#include <shmem.h>
#include <shmem_device.h>
#include <shmemx.h>

#include <algorithm>
#include <cmath>
#include <vector>

constexpr int width = 1000, height = 501, sweeps = 300;

// The plate is held at 0 all round, and starts out rough.
static float initial(int row, int column) {
    const bool inside = row > 0 && row <= height && column > 0 && column < width - 1;
    return inside ? float((row * 31 + column * 17) % 101) : 0;
}

__host__ __device__ float relaxed(const float *cell) { return (cell[-width] + cell[width] + cell[-1] + cell[1]) / 4; }

// A band has rows 1 to `rows`, between copies of the neighbours' edge rows.
static int rows_before(int pe, int n_pes) { return height * pe / n_pes; }
static int rows_of(int pe, int n_pes) { return rows_before(pe + 1, n_pes) - rows_before(pe, n_pes); }

// The number of edge rows that have come from each neighbour.
struct Arrivals {
    uint64_t from_above, from_below;
};

// One block computes one row. Only the blocks at the edges communicate, so the others' work hides the wait.
__global__ void sweep(shmemx_device_ctx_t ctx, float *next, const float *now, int rows_above, Arrivals *arrivals,
                      uint64_t done) {
    const int me = shmem_my_pe(ctx), row = blockIdx.x + 1;
    const bool top = row == 1 && me > 0, bottom = row == int(gridDim.x) && me + 1 < shmem_n_pes(ctx);
    if (top) shmemx_signal_wait_until_block(ctx, &arrivals->from_above, SHMEM_CMP_GE, done);
    if (bottom) shmemx_signal_wait_until_block(ctx, &arrivals->from_below, SHMEM_CMP_GE, done);

    float *mine = next + row * width;
    for (int column = 1 + threadIdx.x; column < width - 1; column += blockDim.x)
        mine[column] = relaxed(now + row * width + column);

    // The neighbour has finished with the row that this overwrites: it signalled after reading it.
    if (top)
        shmemx_float_put_signal_block(ctx, next + (rows_above + 1) * width, mine, width, &arrivals->from_below, 1,
                                      SHMEM_SIGNAL_ADD, me - 1);
    if (bottom)
        shmemx_float_put_signal_block(ctx, next, mine, width, &arrivals->from_above, 1, SHMEM_SIGNAL_ADD, me + 1);
}

__global__ void add_heat(double *heat, const float *band) {
    double sum = 0;
    for (int column = threadIdx.x; column < width; column += blockDim.x) sum += band[(blockIdx.x + 1) * width + column];
    atomicAdd(heat, sum);
}

static std::vector<float> solve_on_host(std::vector<float> now) {
    std::vector<float> next = now;
    for (int done = 0; done < sweeps; done++, now.swap(next))
        for (int row = 1; row <= height; row++)
            for (int at = row * width + 1; at < (row + 1) * width - 1; at++) next[at] = relaxed(&now[at]);
    return now;
}

int main() {
    shmem_init();
    const int me = shmem_my_pe(), n_pes = shmem_n_pes(), first = rows_before(me, n_pes), rows = rows_of(me, n_pes);
    if (n_pes > height) return std::fprintf(stderr, "jacobi: at most %d PEs\n", height), 1;

    std::vector<float> plate((height + 2) * width);
    for (int at = 0; at < int(plate.size()); at++) plate[at] = initial(at / width, at % width);

    // Symmetric allocations have one size, so every PE makes room for the tallest band.
    const size_t band_bytes = (height / n_pes + 3) * width * sizeof(float);
    float *now = allocated<float>(shmemx_gpu_malloc(band_bytes)),
          *next = allocated<float>(shmemx_gpu_malloc(band_bytes));
    auto *arrivals = allocated<Arrivals>(shmemx_gpu_calloc(1, sizeof(Arrivals)));
    auto *heat = allocated<double>(shmemx_gpu_calloc(1, sizeof(double)));
    shmemx_device_ctx_t ctx;
    shmemx_device_ctx(&ctx);

    cudaStream_t stream;
    CHECK(cudaStreamCreate(&stream));
    for (float *band : {now, next}) copy_now(band, &plate[first * width], (rows + 2) * width * sizeof(float), stream);
    shmem_barrier_all();

    const double time = Stopwatch(stream).microseconds([&] {
        for (int done = 0; done < sweeps; done++, std::swap(now, next))
            sweep<<<rows, 256, 0, stream>>>(ctx, next, now, rows_of(me - 1, n_pes), arrivals, done);
    });
    add_heat<<<rows, 256, 0, stream>>>(heat, now);
    shmemx_double_sum_reduce_on_stream(SHMEM_TEAM_WORLD, heat, heat, 1, stream);

    std::vector<float> band(rows * width);
    double total, expected_total = 0;
    copy_now(band.data(), now + width, band.size() * sizeof(float), stream);
    copy_now(&total, heat, sizeof total, stream);

    const std::vector<float> expected = solve_on_host(plate);
    for (float cell : expected) expected_total += cell;
    if (!std::equal(band.begin(), band.end(), expected.begin() + (first + 1) * width) ||
        !(std::abs(total - expected_total) <= 1e-9 * expected_total))
        return std::fprintf(stderr, "jacobi: PE %d differs from the host\n", me), 1;

    shmem_barrier_all();
    if (me == 0)
        std::printf("jacobi: %d PEs, %.1f us a sweep; heat %.1f and every cell as on the host\n", n_pes, time / sweeps,
                    total);
    shmem_finalize();
}
