// The standard's sets of types, less long double, which GPUs lack. Generated from capi/table/types.txt by
// `UPDATE=1 cargo test -p oxshmem-device --test types`.
#ifndef OXSHMEM_DEVICE_TYPES_H
#define OXSHMEM_DEVICE_TYPES_H

#define OXSHMEM_FOR_RMA(F) \
    OXSHMEM_FOR_EXACT(F, float, float) OXSHMEM_FOR_EXACT(F, double, double) \
    OXSHMEM_FOR_EXACT(F, char, char) OXSHMEM_FOR_EXACT(F, schar, signed char) \
    OXSHMEM_FOR_EXACT(F, short, short) OXSHMEM_FOR_EXACT(F, int, int) \
    OXSHMEM_FOR_EXACT(F, long, long) OXSHMEM_FOR_EXACT(F, longlong, long long) \
    OXSHMEM_FOR_EXACT(F, uchar, unsigned char) OXSHMEM_FOR_EXACT(F, ushort, unsigned short) \
    OXSHMEM_FOR_EXACT(F, uint, unsigned int) OXSHMEM_FOR_EXACT(F, ulong, unsigned long) \
    OXSHMEM_FOR_EXACT(F, ulonglong, unsigned long long) OXSHMEM_FOR_EXACT(F, int8, oxshmem::int8_t) \
    OXSHMEM_FOR_EXACT(F, int16, oxshmem::int16_t) OXSHMEM_FOR_EXACT(F, int32, oxshmem::int32_t) \
    OXSHMEM_FOR_EXACT(F, int64, oxshmem::int64_t) OXSHMEM_FOR_EXACT(F, uint8, oxshmem::uint8_t) \
    OXSHMEM_FOR_EXACT(F, uint16, oxshmem::uint16_t) OXSHMEM_FOR_EXACT(F, uint32, oxshmem::uint32_t) \
    OXSHMEM_FOR_EXACT(F, uint64, oxshmem::uint64_t) OXSHMEM_FOR_EXACT(F, size, oxshmem::size_t) \
    OXSHMEM_FOR_EXACT(F, ptrdiff, oxshmem::ptrdiff_t)

#define OXSHMEM_FOR_AMO(F) \
    OXSHMEM_FOR_EXACT(F, int, int) OXSHMEM_FOR_EXACT(F, long, long) \
    OXSHMEM_FOR_EXACT(F, longlong, long long) OXSHMEM_FOR_EXACT(F, uint, unsigned int) \
    OXSHMEM_FOR_EXACT(F, ulong, unsigned long) OXSHMEM_FOR_EXACT(F, ulonglong, unsigned long long) \
    OXSHMEM_FOR_EXACT(F, int32, oxshmem::int32_t) OXSHMEM_FOR_EXACT(F, int64, oxshmem::int64_t) \
    OXSHMEM_FOR_EXACT(F, uint32, oxshmem::uint32_t) OXSHMEM_FOR_EXACT(F, uint64, oxshmem::uint64_t) \
    OXSHMEM_FOR_EXACT(F, size, oxshmem::size_t) OXSHMEM_FOR_EXACT(F, ptrdiff, oxshmem::ptrdiff_t)

#define OXSHMEM_FOR_EXTENDED_AMO(F) \
    OXSHMEM_FOR_EXACT(F, float, float) OXSHMEM_FOR_EXACT(F, double, double) \
    OXSHMEM_FOR_EXACT(F, int, int) OXSHMEM_FOR_EXACT(F, long, long) \
    OXSHMEM_FOR_EXACT(F, longlong, long long) OXSHMEM_FOR_EXACT(F, uint, unsigned int) \
    OXSHMEM_FOR_EXACT(F, ulong, unsigned long) OXSHMEM_FOR_EXACT(F, ulonglong, unsigned long long) \
    OXSHMEM_FOR_EXACT(F, int32, oxshmem::int32_t) OXSHMEM_FOR_EXACT(F, int64, oxshmem::int64_t) \
    OXSHMEM_FOR_EXACT(F, uint32, oxshmem::uint32_t) OXSHMEM_FOR_EXACT(F, uint64, oxshmem::uint64_t) \
    OXSHMEM_FOR_EXACT(F, size, oxshmem::size_t) OXSHMEM_FOR_EXACT(F, ptrdiff, oxshmem::ptrdiff_t)

#define OXSHMEM_FOR_BITWISE_AMO(F) \
    OXSHMEM_FOR_EXACT(F, uint, unsigned int) OXSHMEM_FOR_EXACT(F, ulong, unsigned long) \
    OXSHMEM_FOR_EXACT(F, ulonglong, unsigned long long) OXSHMEM_FOR_EXACT(F, int32, oxshmem::int32_t) \
    OXSHMEM_FOR_EXACT(F, int64, oxshmem::int64_t) OXSHMEM_FOR_EXACT(F, uint32, oxshmem::uint32_t) \
    OXSHMEM_FOR_EXACT(F, uint64, oxshmem::uint64_t)

#define OXSHMEM_FOR_BITWISE_REDUCE(F) \
    OXSHMEM_FOR_EXACT(F, uchar, unsigned char) OXSHMEM_FOR_EXACT(F, ushort, unsigned short) \
    OXSHMEM_FOR_EXACT(F, uint, unsigned int) OXSHMEM_FOR_EXACT(F, ulong, unsigned long) \
    OXSHMEM_FOR_EXACT(F, ulonglong, unsigned long long) OXSHMEM_FOR_EXACT(F, int8, oxshmem::int8_t) \
    OXSHMEM_FOR_EXACT(F, int16, oxshmem::int16_t) OXSHMEM_FOR_EXACT(F, int32, oxshmem::int32_t) \
    OXSHMEM_FOR_EXACT(F, int64, oxshmem::int64_t) OXSHMEM_FOR_EXACT(F, uint8, oxshmem::uint8_t) \
    OXSHMEM_FOR_EXACT(F, uint16, oxshmem::uint16_t) OXSHMEM_FOR_EXACT(F, uint32, oxshmem::uint32_t) \
    OXSHMEM_FOR_EXACT(F, uint64, oxshmem::uint64_t) OXSHMEM_FOR_EXACT(F, size, oxshmem::size_t)

#define OXSHMEM_FOR_ORDERED_REDUCE(F) \
    OXSHMEM_FOR_EXACT(F, float, float) OXSHMEM_FOR_EXACT(F, double, double) \
    OXSHMEM_FOR_EXACT(F, char, char) OXSHMEM_FOR_EXACT(F, schar, signed char) \
    OXSHMEM_FOR_EXACT(F, short, short) OXSHMEM_FOR_EXACT(F, int, int) \
    OXSHMEM_FOR_EXACT(F, long, long) OXSHMEM_FOR_EXACT(F, longlong, long long) \
    OXSHMEM_FOR_EXACT(F, uchar, unsigned char) OXSHMEM_FOR_EXACT(F, ushort, unsigned short) \
    OXSHMEM_FOR_EXACT(F, uint, unsigned int) OXSHMEM_FOR_EXACT(F, ulong, unsigned long) \
    OXSHMEM_FOR_EXACT(F, ulonglong, unsigned long long) OXSHMEM_FOR_EXACT(F, int8, oxshmem::int8_t) \
    OXSHMEM_FOR_EXACT(F, int16, oxshmem::int16_t) OXSHMEM_FOR_EXACT(F, int32, oxshmem::int32_t) \
    OXSHMEM_FOR_EXACT(F, int64, oxshmem::int64_t) OXSHMEM_FOR_EXACT(F, uint8, oxshmem::uint8_t) \
    OXSHMEM_FOR_EXACT(F, uint16, oxshmem::uint16_t) OXSHMEM_FOR_EXACT(F, uint32, oxshmem::uint32_t) \
    OXSHMEM_FOR_EXACT(F, uint64, oxshmem::uint64_t) OXSHMEM_FOR_EXACT(F, size, oxshmem::size_t) \
    OXSHMEM_FOR_EXACT(F, ptrdiff, oxshmem::ptrdiff_t)

#define OXSHMEM_FOR_SUM_REDUCE(F) \
    OXSHMEM_FOR_EXACT(F, float, float) OXSHMEM_FOR_EXACT(F, double, double) \
    OXSHMEM_FOR_EXACT(F, char, char) OXSHMEM_FOR_EXACT(F, schar, signed char) \
    OXSHMEM_FOR_EXACT(F, short, short) OXSHMEM_FOR_EXACT(F, int, int) \
    OXSHMEM_FOR_EXACT(F, long, long) OXSHMEM_FOR_EXACT(F, longlong, long long) \
    OXSHMEM_FOR_EXACT(F, uchar, unsigned char) OXSHMEM_FOR_EXACT(F, ushort, unsigned short) \
    OXSHMEM_FOR_EXACT(F, uint, unsigned int) OXSHMEM_FOR_EXACT(F, ulong, unsigned long) \
    OXSHMEM_FOR_EXACT(F, ulonglong, unsigned long long) OXSHMEM_FOR_EXACT(F, int8, oxshmem::int8_t) \
    OXSHMEM_FOR_EXACT(F, int16, oxshmem::int16_t) OXSHMEM_FOR_EXACT(F, int32, oxshmem::int32_t) \
    OXSHMEM_FOR_EXACT(F, int64, oxshmem::int64_t) OXSHMEM_FOR_EXACT(F, uint8, oxshmem::uint8_t) \
    OXSHMEM_FOR_EXACT(F, uint16, oxshmem::uint16_t) OXSHMEM_FOR_EXACT(F, uint32, oxshmem::uint32_t) \
    OXSHMEM_FOR_EXACT(F, uint64, oxshmem::uint64_t) OXSHMEM_FOR_EXACT(F, size, oxshmem::size_t) \
    OXSHMEM_FOR_EXACT(F, ptrdiff, oxshmem::ptrdiff_t) OXSHMEM_FOR_LIKE(F, complexf, oxshmem::Complex<float>) \
    OXSHMEM_FOR_LIKE(F, complexd, oxshmem::Complex<double>)

#endif
