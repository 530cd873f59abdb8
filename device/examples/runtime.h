// The GPU runtime calls that these programs make, under CUDA's names, for nvcc and hipcc alike.
#ifndef EXAMPLES_RUNTIME_H
#define EXAMPLES_RUNTIME_H

#include <cstdio>
#include <cstdlib>

#ifdef __HIP__
#include <hip/hip_fp16.h>
#include <hip/hip_runtime.h>
#define cudaDeviceProp hipDeviceProp_t
#define cudaError_t hipError_t
#define cudaEventCreate hipEventCreate
#define cudaEventElapsedTime hipEventElapsedTime
#define cudaEventRecord hipEventRecord
#define cudaEvent_t hipEvent_t
#define cudaGetDevice hipGetDevice
#define cudaGetDeviceProperties hipGetDeviceProperties
#define cudaGetErrorString hipGetErrorString
#define cudaGetLastError hipGetLastError
#define cudaGraphExec_t hipGraphExec_t
#define cudaGraphInstantiateWithFlags hipGraphInstantiateWithFlags
#define cudaGraphLaunch hipGraphLaunch
#define cudaGraph_t hipGraph_t
#define cudaHostAlloc hipHostMalloc
#define cudaMalloc hipMalloc
#define cudaMemcpyAsync hipMemcpyAsync
#define cudaMemcpyDefault hipMemcpyDefault
#define cudaMemsetAsync hipMemsetAsync
#define cudaStreamBeginCapture hipStreamBeginCapture
#define cudaStreamCaptureModeRelaxed hipStreamCaptureModeRelaxed
#define cudaStreamCreate hipStreamCreate
#define cudaStreamEndCapture hipStreamEndCapture
#define cudaStreamSynchronize hipStreamSynchronize
#define cudaStream_t hipStream_t
#define cudaSuccess hipSuccess
#else
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#endif

// A PE that exits with a failure ends the whole job.
#define CHECK(call) check_runtime(call, #call, __FILE__, __LINE__)

inline void check_runtime(cudaError_t status, const char *call, const char *file, int line) {
    if (status == cudaSuccess) return;
    std::fprintf(stderr, "%s:%d: %s: %s\n", file, line, call, cudaGetErrorString(status));
    std::exit(1);
}

// `memory`, from an allocator that returns NULL when it has none.
template <class T> T *allocated(void *memory) {
    if (memory) return static_cast<T *>(memory);
    std::fputs("out of GPU memory\n", stderr);
    std::exit(1);
}

inline cudaStream_t new_stream() {
    cudaStream_t stream;
    CHECK(cudaStreamCreate(&stream));
    return stream;
}

// Waits for the stream, and for a copy at its end.
inline void copy_now(void *dest, const void *source, size_t bytes, cudaStream_t stream) {
    CHECK(cudaGetLastError());
    CHECK(cudaMemcpyAsync(dest, source, bytes, cudaMemcpyDefault, stream));
    CHECK(cudaStreamSynchronize(stream));
}

// Times the work that a function puts on a stream.
class Stopwatch {
    cudaStream_t stream;
    cudaEvent_t start, stop;

public:
    explicit Stopwatch(cudaStream_t on) : stream(on) {
        CHECK(cudaEventCreate(&start));
        CHECK(cudaEventCreate(&stop));
    }

    template <class Work> double microseconds(Work work) {
        CHECK(cudaEventRecord(start, stream));
        work();
        CHECK(cudaGetLastError());
        CHECK(cudaEventRecord(stop, stream));
        CHECK(cudaStreamSynchronize(stream));
        float milliseconds;
        CHECK(cudaEventElapsedTime(&milliseconds, start, stop));
        return 1000.0 * milliseconds;
    }
};

#endif
