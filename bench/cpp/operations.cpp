// Compiled once an instruction set, like a kernel.
#include "operations.hpp"

#include <cstring>

#include "kernels/random.hpp"

namespace elsewise {
namespace ELSEWISE_ISA {
namespace {

constexpr Index kCached = 1024;

// Makes the compiler finish its stores, and forget what it loaded.
void barrier() { asm volatile("" ::: "memory"); }

// Enough independent chains to hide the latency of a step, and few enough to stay in registers.
template <int Chains, class Step>
[[gnu::flatten]] void accumulate(double* out, Index count, Step step) {
  Vec sums[Chains];
  for (int chain = 0; chain < Chains; ++chain) sums[chain] = Vec(chain);
  for (Index i = 0; i + Chains * kLanes <= count; i += Chains * kLanes) {
#pragma GCC unroll 16
    for (int chain = 0; chain < Chains; ++chain)
      sums[chain] = step(sums[chain], i + chain * kLanes);
  }
  for (int chain = 0; chain < Chains; ++chain) store(out + chain * kLanes, sums[chain]);
}

template <class Function>
[[gnu::flatten]] void map(const double* in, double* out, Index count, Function function) {
  alignas(Vec) double from[kCached], to[kCached];
  std::memcpy(from, in, sizeof from);
  asm volatile("" ::"r"(from), "r"(to));
  Random streams[4];
  for (int i = 0; i < 4; ++i) streams[i] = Random(i, [](Index lane) { return lane; });
  for (Index done = 0; done < count; done += kCached, barrier()) {
    for (Index i = 0; i < kCached; i += 4 * kLanes) {
#pragma GCC unroll 4
      for (int j = 0; j < 4; ++j) {
        store(to + i + j * kLanes, function(load(from + i + j * kLanes), streams[j]));
      }
    }
  }
  std::memcpy(out, to, sizeof to);
}

}  // namespace
}  // namespace ELSEWISE_ISA

using namespace ELSEWISE_ISA;

template <>
void bench::perform<kIsa>(Operation operation, const double* in, double* out, Index count) {
  const Vec factor = load(in);
  switch (operation) {
    case Operation::read:
      return accumulate<8>(out, count, [=](Vec sum, Index i) { return sum + load(in + i); });
    case Operation::copy:
      for (Index i = 0; i < count; i += kLanes) store(out + i, factor * load(in + i));
      return;
    case Operation::fma:
      return accumulate<12>(out, count, [=](Vec sum, Index) { return fma(sum, factor, factor); });
    case Operation::exp:
      return map(in, out, count, [](Vec x, Random&) { return ELSEWISE_ISA::exp(x); });
    case Operation::log:
      return map(in, out, count, [](Vec x, Random&) { return ELSEWISE_ISA::log(x); });
    case Operation::uniform:
      return map(in, out, count, [](Vec, Random& random) { return random.uniform(); });
    case Operation::normal:
      return map(in, out, count, [](Vec, Random& random) { return random.normal(); });
  }
}

}  // namespace elsewise
