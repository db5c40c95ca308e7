// Random numbers: one xoroshiro128++ stream a lane, so that a unit's draws depend on its key alone.
#pragma once

#include "kernels/simd.hpp"

namespace elsewise::ELSEWISE_ISA {

// SplitMix64's output function: a bijection in which every input bit reaches every output bit.
inline std::uint64_t mix(std::uint64_t value) {
  value += 0x9e3779b97f4a7c15;
  value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
  value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
  return value ^ (value >> 31);
}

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
  Vec uniform() { return from_bits((next() >> 12) | bits_of(1.)) - (1 - 0x1p-53); }

  Vec normal() {
    const Vec radius = sqrt(-2. * log(uniform()));
    return radius * xsimd::sin(0x1.921fb54442d18p1 * (uniform() - 0.5));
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
  template <int Count>
  static Bits rotate(Bits bits) {
    return (bits << Count) | (bits >> (64 - Count));
  }

  Bits next() {
    const Bits result = rotate<17>(first_ + second_) + first_;
    second_ ^= first_;
    first_ = rotate<49>(first_) ^ second_ ^ (second_ << 21);
    second_ = rotate<28>(second_);
    return result;
  }

  Bits first_, second_;
};

}  // namespace elsewise::ELSEWISE_ISA
