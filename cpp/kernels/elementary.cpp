#include "core/elementary.hpp"

#include "kernels/simd.hpp"

namespace elsewise {

using namespace ELSEWISE_ISA;

template <>
void apply_elementary<kIsa>(Elementary function, const double* x, Index count, double* out) {
  constexpr Vec (*kFunctions[])(Vec) = {exp, expm1, log, log1p};
  for (Index i = 0; i < count; ++i) out[i] = kFunctions[static_cast<int>(function)](x[i]).get(0);
}

}  // namespace elsewise
