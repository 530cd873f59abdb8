// The constants and integer types that every other header uses, without a system header under run-time compilers.
#ifndef OXSHMEM_DEVICE_BASE_H
#define OXSHMEM_DEVICE_BASE_H

#if !defined(__cplusplus) || __cplusplus < 201703L
#error "shmem_device.h needs C++17: compile with -std=c++17 or later"
#endif

// The same values as in shmem.h, which a kernel need not include.
#ifndef SHMEM_CMP_EQ
#define SHMEM_CMP_EQ 1
#define SHMEM_CMP_NE 2
#define SHMEM_CMP_GT 3
#define SHMEM_CMP_GE 4
#define SHMEM_CMP_LT 5
#define SHMEM_CMP_LE 6
#define SHMEM_SIGNAL_SET 0
#define SHMEM_SIGNAL_ADD 1
#endif

// The threads for which a fence, wait or collective orders memory: those of this block, of this GPU, or all.
enum shmemx_scope_t { SHMEMX_SCOPE_BLOCK, SHMEMX_SCOPE_DEVICE, SHMEMX_SCOPE_SYSTEM };

// The memory that a block barrier orders.
enum shmemx_memory_t { SHMEMX_MEMORY_SHARED, SHMEMX_MEMORY_GLOBAL, SHMEMX_MEMORY_BOTH };

namespace oxshmem {

// The types that <stdint.h> and <stddef.h> give on 64-bit Linux.
using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using int64_t = long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned long;
using size_t = unsigned long;
using ptrdiff_t = long;
static_assert(sizeof(long) == 8 && sizeof(void *) == 8, "shmem_device.h needs a 64-bit Linux target");

using Scope = shmemx_scope_t;

// What a fence orders: later accesses after earlier loads, earlier accesses before later stores, both, or everything.
enum class Order { acquire, release, acquire_release, sequential };

// The read-modify-write operations that a platform supplies besides compare-and-swap.
enum class Update { add, bit_and, bit_or, bit_xor, swap };

struct Extent {
    unsigned x, y, z;
};

// The widest access.
struct alignas(16) Vector {
    uint64_t low, high;
};

template <bool Condition, class Yes, class No> struct Choose {
    using Type = Yes;
};
template <class Yes, class No> struct Choose<false, Yes, No> {
    using Type = No;
};
template <bool Condition, class Yes, class No> using If = typename Choose<Condition, Yes, No>::Type;

template <class A, class B> inline constexpr bool same = false;
template <class A> inline constexpr bool same<A, A> = true;

// T, for a parameter that converts its argument and takes no part in deducing T.
template <class T> using Given = If<true, T, T>;

// The type that moves `Bytes` bytes in one access.
template <size_t Bytes>
using Word =
    If<Bytes == 1, uint8_t, If<Bytes == 2, uint16_t, If<Bytes == 4, uint32_t, If<Bytes == 8, uint64_t, Vector>>>>;

} // namespace oxshmem

#endif
