// The instruction set, chosen at run time.
#pragma once

#include <string>
#include <type_traits>
#include <vector>

namespace elsewise {

enum class Isa { baseline, avx2, avx512 };

// The names of the sets that this build and this processor can run, oldest first.
std::vector<std::string> available_isas();
// Throws std::invalid_argument unless `name` is available. The newest set is the default.
void select_isa(const std::string& name);
Isa selected_isa();

// Calls `kernel(isa)` with the selected set as a compile-time constant. A kernel is a function
// template over `Isa`, which its file in kernels/ specialises once a compilation.
template <class Kernel>
void dispatch(Kernel&& kernel) {
#ifdef ELSEWISE_X86
  if (selected_isa() == Isa::avx512) return kernel(std::integral_constant<Isa, Isa::avx512>{});
  if (selected_isa() == Isa::avx2) return kernel(std::integral_constant<Isa, Isa::avx2>{});
#endif
  kernel(std::integral_constant<Isa, Isa::baseline>{});
}

}  // namespace elsewise
