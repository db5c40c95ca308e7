// Random numbers: one xoroshiro128++ stream a lane, so that a unit's draws depend on its key alone.
#pragma once

#include <array>

#include "kernels/simd.hpp"

namespace elsewise::ELSEWISE_ISA {

// SplitMix64's output function: a bijection in which every input bit reaches every output bit.
inline std::uint64_t mix(std::uint64_t value) {
  value += 0x9e3779b97f4a7c15;
  value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
  value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
  return value ^ (value >> 31);
}

// The coefficients (-1)ᵏ / (2k + first)!. Twelve reach an ulp on (-π/2, π/2), and eight reach 1e-15
// on half of that.
struct AlternatingSeries {
  double terms[12] = {1};
  constexpr explicit AlternatingSeries(int first) {
    for (int k = 1; k < 12; ++k) terms[k] = -terms[k - 1] / ((2 * k + first - 1) * (2 * k + first));
  }
};

class Random {
 public:
  Random() = default;

  // `key_of(lane)` names each lane's stream.
  template <class KeyOf>
  Random(std::uint64_t seed, KeyOf key_of) {
    std::uint64_t first[kLanes], second[kLanes];
    for (Index lane = 0; lane < kLanes; ++lane) {
      first[lane] = mix(mix(seed) ^ mix(key_of(lane)) * 3);
      second[lane] = mix(first[lane]);
    }
    first_ = Bits::load_unaligned(first);
    second_ = Bits::load_unaligned(second);
  }

  // On (0, 1), at the midpoints of 2⁵² equal cells.
  Vec uniform() { return uniform_of(next()); }

  // By Box and Muller's transform. Half the angle is drawn, so that its sine needs no reduction.
  Vec normal() {
    const Vec radius = sqrt(-2. * log(uniform())), angle = 2 * kQuarterTurn * (uniform() - 0.5);
    const Vec sine = angle * polynomial(angle * angle, kSine.terms);
    return radius - 2. * radius * sine * sine;
  }

  // A fresh fork's state is two random words, which serve once as they are: the first as a uniform
  // number, and the second as a point on the circle.
  Vec first_uniform() const { return uniform_of(first_); }

  // An angle within a quarter needs no reduction, and two spare bits pick the quarter.
  std::array<Vec, 2> second_direction() const {
    const Bits bits = second_;
    const Vec angle = kQuarterTurn * (uniform_of(bits) - 0.5), square = angle * angle;
    const Vec sine = angle * polynomial<8>(square, kSine.terms);
    const Vec cosine = polynomial<8>(square, kCosine.terms) ^ from_bits(bits << 63);
    const Mask swapped = xsimd::batch_bool_cast<double>((bits & Bits(2)) == Bits(2));
    return {select(swapped, cosine, sine), select(swapped, sine, cosine)};
  }

  // A uniform number takes one word, and a normal number or a fork two.
  void skip(Index words) {
    while (words-- > 0) next();
  }

  // A stream for a rejection loop. However long the loop runs for the sake of other lanes, this
  // stream moves on by the same amount, which also keeps chains that share a key in step.
  Random fork() {
    Random child;
    child.first_ = next();
    child.second_ = next();
    return child;
  }

 private:
  static constexpr AlternatingSeries kCosine{0}, kSine{1};
  static constexpr double kQuarterTurn = 0x1.921fb54442d18p0;

  static Vec uniform_of(Bits bits) { return from_bits((bits >> 12) | bits_of(1.)) - (1 - 0x1p-53); }

  [[gnu::always_inline]] Bits next() {
    const Bits result = xsimd::rotl<17>(first_ + second_) + first_;
    second_ ^= first_;
    first_ = xsimd::rotl<49>(first_) ^ second_ ^ (second_ << 21);
    second_ = xsimd::rotl<28>(second_);
    return result;
  }

  Bits first_, second_;
};

}  // namespace elsewise::ELSEWISE_ISA
