#include "core/transpose.hpp"

#include "bindings/arrays.hpp"

namespace elsewise::bindings {
namespace {

const Bindings transpose_bindings([](py::module_& module) {
  module.def("column_major", [](const Strided<>& x) {
    const Input from = input(x);
    auto copy = aligned_matrix(from.rows, from.columns, true);
    const Output to = output(copy);
    {
      const py::gil_scoped_release unlocked;
      dispatch([&](auto isa) { copy_matrix<isa()>(from, to); });
    }
    return copy;
  });
});

}  // namespace
}  // namespace elsewise::bindings
