// The checks that OXSHMEM_DEVICE_CHECK compiles in, and how a failed one reaches the host.
#ifndef OXSHMEM_DEVICE_CHECK_H
#define OXSHMEM_DEVICE_CHECK_H

#include <shmem_device/platform.h>
#include <shmem_device/records.h>

namespace oxshmem {

#ifdef OXSHMEM_DEVICE_CHECK
inline constexpr bool checking = true;
#else
inline constexpr bool checking = false;
#endif

// A call in progress: its context, and the name by which the user knows it.
struct Call {
    const shmemx_device_ctx_t &ctx;
    const char *routine;
};

// Appends to an error record's text, and drops what does not fit.
struct Message {
    char *next, *end;

    OXSHMEM_DEVICE void put(char letter) {
        if (next < end) *next++ = letter;
    }

    OXSHMEM_DEVICE void put(const char *text) {
        while (*text) put(*text++);
    }

    // A constant base keeps a call to divide, and its registers, out of every kernel that may fail.
    template <unsigned Base> OXSHMEM_DEVICE void put(uint64_t number) {
        int digits = 1;
        OXSHMEM_NO_UNROLL
        for (uint64_t rest = number; rest >= Base; rest /= Base) digits++;
        OXSHMEM_NO_UNROLL
        for (int k = digits; k--; number /= Base)
            if (k < end - next) next[k] = "0123456789abcdef"[number % Base];
        next += lesser<ptrdiff_t>(end - next, digits);
    }
};

// Ends the kernel, leaving "routine: cause" for the host to print. In `cause`, the first %d (signed), %u, %x or %s
// stands for `a`, the second for `b` and the third for `c`.
[[noreturn]] OXSHMEM_COLD void fail(shmemx_device_error_t *error, const char *routine, const char *cause, uint64_t a,
                                    uint64_t b, uint64_t c) {
    if (!error) trap();
    if (compare_swap(&error->state, 0u, 1u) == 0) {
        Message message{error->text, error->text + sizeof error->text - 1};
        message.put(routine);
        message.put(": ");
        for (; *cause; cause++) {
            if (*cause != '%') {
                message.put(*cause);
                continue;
            }
            const char kind = *++cause;
            if (kind == 's') message.put(reinterpret_cast<const char *>(a));
            else if (kind == 'x') message.put("0x"), message.put<16>(a);
            else if (kind == 'd' && int64_t(a) < 0) message.put('-'), message.put<10>(0 - a);
            else message.put<10>(a);
            a = b, b = c;
        }
        *message.next = 0;
        // Pairs with the Acquire load in ErrorRecord::message on the host.
        fence(Order::release, SHMEMX_SCOPE_SYSTEM);
        store(&error->state, 2u);
    }
    // A trap stops the whole kernel, so it must wait for whichever thread is writing.
    while (load(&error->state) != 2) pause();
    fence(Order::sequential, SHMEMX_SCOPE_SYSTEM);
    trap();
}

// This and `spin` take a Call, or a remote::Caller.
template <class AnyCall>
OXSHMEM_DEVICE void require(const AnyCall &call, bool condition, const char *cause, uint64_t a = 0, uint64_t b = 0,
                            uint64_t c = 0) {
    if (checking && !condition) fail(call.ctx.error, call.routine, cause, a, b, c);
}

OXSHMEM_DEVICE bool in_team(const shmemx_device_ctx_t &ctx, int pe) { return unsigned(pe) < unsigned(ctx.n_pes); }

OXSHMEM_DEVICE bool in_heap(const shmemx_device_ctx_t &ctx, const void *start, size_t bytes) {
    const size_t offset = address(start) - address(ctx.heap), size = load(ctx.heap_size);
    return offset < size && bytes <= size - offset;
}

OXSHMEM_DEVICE void check_pe(Call call, int pe) {
    require(call, in_team(call.ctx, pe), "PE %d is out of range: the team has PEs 0 to %d", pe, call.ctx.n_pes - 1);
}

// `count` times `size`, or, where checks would otherwise miss an overflow, more than any heap holds.
OXSHMEM_DEVICE size_t product(size_t count, size_t size) {
    return checking && size && count > ~size_t(0) / size ? ~size_t(0) : count * size;
}

// An empty range may be anywhere, NULL included.
template <class T> OXSHMEM_DEVICE void check_symmetric(Call call, const char *argument, const T *start, size_t count) {
    if (!checking || count == 0) return;
    const size_t bytes = product(count, sizeof(T));
    require(call, in_heap(call.ctx, start, bytes),
            "%s %x (%u bytes) is not in the GPU symmetric heap. Allocate it with shmemx_gpu_malloc.", address(argument),
            address(start), bytes);
    require(call, address(start) % alignof(T) == 0, "%s %x is not aligned to %u bytes, as its type must be",
            address(argument), address(start), alignof(T));
}

// Checks the first and the last of `count` runs of `length` elements that start `stride` elements apart.
template <class T>
OXSHMEM_DEVICE void check_symmetric(Call call, const char *argument, const T *start, ptrdiff_t stride, size_t length,
                                    size_t count) {
    if (!checking || count == 0 || length == 0) return;
    const size_t reach = product(product(count - 1, stride < 0 ? 0 - size_t(stride) : stride), sizeof(T));
    check_symmetric(call, argument, start, length);
    require(call, reach < call.ctx.heap_stride, "%u strides of %d elements take %s out of the GPU symmetric heap",
            count - 1, stride, address(argument));
    check_symmetric(call, argument, start + ptrdiff_t(count - 1) * stride, length);
}

// Polls until `done()`. With checks, a wait past the context's time limit fails with `cause`, which takes the limit in
// milliseconds and then `detail`.
template <class AnyCall, class Done>
OXSHMEM_DEVICE void spin(const AnyCall &call, const char *cause, uint64_t detail, Done done) {
    const uint64_t limit = checking ? call.ctx.timeout_ns : 0, start = limit ? nanoseconds() : 0;
    while (!done()) {
        require(call, !limit || nanoseconds() - start < limit, cause, limit / 1000000, detail);
        pause();
    }
}

} // namespace oxshmem

#endif
