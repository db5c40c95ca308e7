// Vectors of the instruction set being compiled, and the maths on them. Lanes run across rows.
//
// Everything here lives in a namespace named after the set, so that the linker cannot merge one
// set's inline functions with another's. Inlining is forced, since a large kernel uses up the
// compiler's allowance, and a call spills every vector register.
#pragma once

#include <cstdint>
#include <vector>

// GCC 12 warns about the deliberately undefined vectors in its own AVX-512 header.
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <xsimd/xsimd.hpp>
#pragma GCC diagnostic pop

#include "core/isa.hpp"
#include "core/matrix.hpp"

namespace elsewise::ELSEWISE_ISA {

using Vec = xsimd::batch<double>;
using Mask = Vec::batch_bool_type;
using Bits = xsimd::batch<std::uint64_t>;
using Buffer = std::vector<double, xsimd::aligned_allocator<double, sizeof(Vec)>>;

constexpr Isa kIsa = Isa::ELSEWISE_ISA;
constexpr Index kLanes = Vec::size;

using xsimd::abs;
using xsimd::fma;
using xsimd::max;
using xsimd::min;
using xsimd::select;
using xsimd::sqrt;

inline Vec load(const double* address) { return Vec::load_unaligned(address); }
inline void store(double* address, Vec value) { value.store_unaligned(address); }
inline Vec clamp(Vec value, Vec low, Vec high) { return min(max(value, low), high); }
inline Bits bits_of(Vec value) { return xsimd::bitwise_cast<std::uint64_t>(value); }
inline Vec from_bits(Bits bits) { return xsimd::bitwise_cast<double>(bits); }

// c[0] + c[1] x + ..., as two interleaved Horner chains to halve the latency. `Terms` may cut it
// short.
template <int Terms = 0, int Size>
[[gnu::always_inline]] inline Vec polynomial(Vec x, const double (&c)[Size]) {
  constexpr int N = Terms ? Terms : Size;
  static_assert(N % 2 == 0);
  const Vec square = x * x;
  Vec even(c[N - 2]), odd(c[N - 1]);
  for (int i = N - 4; i >= 0; i -= 2) {
    even = fma(even, square, Vec(c[i]));
    odd = fma(odd, square, Vec(c[i + 1]));
  }
  return fma(odd, x, even);
}

constexpr double kLog2High = 0x1.62e42fee00000p-1;  // Its low bits are zero: products are exact.
constexpr double kLog2Low = 0x1.a39ef35793c76p-33;

// e^x = scale (1 + fraction), with x held to [-708, 709] so that `scale` is a normal number.
struct Exponential {
  Vec scale, fraction;

  [[gnu::always_inline]] explicit Exponential(Vec x) {
    constexpr double kRounder = 0x1.8p52 + 1023;  // Leaves the biased exponent in the low bits.
    constexpr double kTaylor[] = {1. / 2,       1. / 6,        1. / 24,        1. / 120,
                                  1. / 720,     1. / 5040,     1. / 40320,     1. / 362880,
                                  1. / 3628800, 1. / 39916800, 1. / 479001600, 1. / 6227020800};
    x = clamp(x, -708., 709.);
    const Vec shifted = fma(x, Vec(0x1.71547652b82fep0), Vec(kRounder));
    const Vec exponent = shifted - kRounder;
    const Vec rest = fma(exponent, Vec(-kLog2Low), fma(exponent, Vec(-kLog2High), x));
    scale = from_bits(bits_of(shifted) << 52);
    fraction = fma(rest * rest, polynomial(rest, kTaylor), rest);
  }
};

// Within 2 ulp on [-708, 709], and constant beyond.
[[gnu::always_inline]] inline Vec exp(Vec x) {
  const Exponential e(x);
  return fma(e.scale, e.fraction, e.scale);
}

// Within 4 ulp up to 709.
[[gnu::always_inline]] inline Vec expm1(Vec x) {
  const Exponential e(x);
  return fma(e.scale, e.fraction, e.scale - 1.);
}

// log x = exponent log 2 + 2 atanh(ratio), for a normal x above zero.
struct Logarithm {
  Vec exponent, ratio;

  Logarithm() = default;
  [[gnu::always_inline]] explicit Logarithm(Vec x)
      : Logarithm(x, [](Vec, Vec mantissa) { return mantissa - 1.; }) {}

  // `less_one(exponent, mantissa)` is the mantissa less one, which a caller may know more exactly.
  template <class LessOne>
  [[gnu::always_inline]] Logarithm(Vec x, LessOne less_one) {
    constexpr std::uint64_t kRootHalf = 0x3fe6a09e667f3bcd, kOne = 0x3ff0000000000000;
    const Bits biased = (bits_of(x) + Bits(kOne - kRootHalf)) >> 52;
    exponent = from_bits(biased | bits_of(0x1p52)) - (0x1p52 + 1023);
    const Vec offset = less_one(exponent, from_bits(bits_of(x) + Bits(kOne) - (biased << 52)));
    ratio = offset / (offset + 2.);
  }

  // Within 4 ulp.
  [[gnu::always_inline]] Vec value() const {
    constexpr double kAtanh[] = {2. / 3,  2. / 5,  2. / 7,  2. / 9,  2. / 11,
                                 2. / 13, 2. / 15, 2. / 17, 2. / 19, 2. / 21};
    const Vec square = ratio * ratio;
    const Vec series = ratio * fma(square, polynomial(square, kAtanh), Vec(2.));
    return fma(exponent, Vec(kLog2High), fma(exponent, Vec(kLog2Low), series));
  }
};

[[gnu::always_inline]] inline Vec log(Vec x) { return Logarithm(x).value(); }

[[gnu::always_inline]] inline Vec log1p(Vec x) {
  const auto less_one = [x](Vec exponent, Vec mantissa) {
    return select(exponent == Vec(0.), x, mantissa - 1.);
  };
  return Logarithm(x + 1., less_one).value();
}

}  // namespace elsewise::ELSEWISE_ISA
