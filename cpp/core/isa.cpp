#include "core/isa.hpp"

#include <algorithm>
#include <stdexcept>

namespace elsewise {
namespace {

Isa& selection() {
  static Isa isa = static_cast<Isa>(available_isas().size() - 1);
  return isa;
}

}  // namespace

std::vector<std::string> available_isas() {
  std::vector<std::string> names{"baseline"};
#ifdef ELSEWISE_X86
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return names;
  names.emplace_back("avx2");
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512cd") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw")) {
    names.emplace_back("avx512");
  }
#endif
  return names;
}

void select_isa(const std::string& name) {
  const auto names = available_isas();
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) {
    std::string choices;
    for (const auto& choice : names) choices += (choices.empty() ? "" : ", ") + choice;
    throw std::invalid_argument("ELSEWISE_ISA is '" + name + "', but this machine runs only " +
                                choices + ". Set it to one of those, or unset it.");
  }
  selection() = static_cast<Isa>(found - names.begin());
}

Isa selected_isa() { return selection(); }

}  // namespace elsewise
