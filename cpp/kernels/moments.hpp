// What a conditional knows of its sufficient statistics.
#pragma once

#include "kernels/simd.hpp"

namespace elsewise::ELSEWISE_ISA {

// Statistic 0 is x and statistic 1 is x². Only the lower triangle of `covariance` is filled, and
// only when second derivatives were asked for.
template <int Capacity>
struct Moments {
  Vec log_normaliser;
  Vec mean[Capacity];
  Vec covariance[Capacity][Capacity];
};

}  // namespace elsewise::ELSEWISE_ISA
