// The number types that need no vendor header, and the operators of reductions.
#ifndef OXSHMEM_DEVICE_NUMBERS_H
#define OXSHMEM_DEVICE_NUMBERS_H

#include <shmem_device/platform.h>

struct __half;
struct __nv_bfloat16;
struct __hip_bfloat16;
struct hip_bfloat16;

namespace oxshmem {

struct Half {
    uint16_t bits;
    Half() = default;
    OXSHMEM_DEVICE explicit Half(float value) : bits(float_to_half(value)) {}
    OXSHMEM_DEVICE explicit operator float() const { return half_to_float(bits); }
};

struct BFloat16 {
    uint16_t bits;
    BFloat16() = default;

    // Rounds to nearest, ties to even. Rounding a NaN could carry it into infinity or zero.
    OXSHMEM_DEVICE explicit BFloat16(float value) {
        const auto wide = bit_cast<uint32_t>(value);
        bits = uint16_t(value != value ? 0x7fff : (wide + 0x7fff + (wide >> 16 & 1)) >> 16);
    }

    OXSHMEM_DEVICE explicit operator float() const { return bit_cast<float>(uint32_t(bits) << 16); }
};

template <class Real> struct Complex {
    Real re, im;
    OXSHMEM_DEVICE Complex operator+(Complex b) const { return {re + b.re, im + b.im}; }
    OXSHMEM_DEVICE Complex operator*(Complex b) const { return {re * b.re - im * b.im, re * b.im + im * b.re}; }
};

// The type in which this header handles a user's T.
template <class T>
using Number = If<same<T, __half>, Half,
                  If<same<T, __nv_bfloat16> || same<T, __hip_bfloat16> || same<T, hip_bfloat16>, BFloat16, T>>;

// Whether a routine named for `As` takes a T. Every vendor and library has a complex class of its own.
template <class T, class As> inline constexpr bool stands_for = same<Number<T>, As>;
template <class T, class Real>
inline constexpr bool stands_for<T, Complex<Real>> = __is_class(T) && sizeof(T) == sizeof(Complex<Real>);

// 16-bit floats are combined as floats and rounded once.
template <class T> using Accumulator = If<same<T, Half> || same<T, BFloat16>, float, T>;

#define OXSHMEM_OPERATOR(Name, expression)                                                                             \
    struct Name {                                                                                                      \
        template <class T> static OXSHMEM_DEVICE T apply(T a, T b) { return T(expression); }                           \
    };

OXSHMEM_OPERATOR(Sum, a + b)
OXSHMEM_OPERATOR(Prod, (a * b))
OXSHMEM_OPERATOR(Min, b < a ? b : a)
OXSHMEM_OPERATOR(Max, a < b ? b : a)
OXSHMEM_OPERATOR(And, (a & b))
OXSHMEM_OPERATOR(Or, a | b)
OXSHMEM_OPERATOR(Xor, a ^ b)

#undef OXSHMEM_OPERATOR

// Whose values PE p's result covers: all members', those of 0 to p, or those of 0 to p - 1.
enum class Fold { all, inclusive, exclusive };

// One step of a fold. Not every operator has an identity to start from.
template <class Op, class T> OXSHMEM_DEVICE T join(bool first, T sum, T value) {
    return first ? value : Op::apply(sum, value);
}

} // namespace oxshmem

#endif
