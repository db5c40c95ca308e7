#include "core/elementary.hpp"

#include "bindings/arrays.hpp"

namespace elsewise::bindings {
namespace {

const Bindings elementary_bindings([](py::module_& module) {
  for (const auto& entry : {std::pair{"exp", Elementary::exp},
                            {"expm1", Elementary::expm1},
                            {"log", Elementary::log},
                            {"log1p", Elementary::log1p}}) {
    module.def(entry.first, [function = entry.second](const Contiguous<>& x) {
      Contiguous<> out(x.size());
      dispatch([&](auto isa) {
        apply_elementary<isa()>(function, x.data(), x.size(), out.mutable_data());
      });
      return out;
    });
  }
});

}  // namespace
}  // namespace elsewise::bindings
