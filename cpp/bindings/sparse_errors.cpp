#include "core/sparse_errors.hpp"

#include "bindings/arrays.hpp"

namespace elsewise::bindings {
namespace {

Contiguous<> sparse_errors(const Contiguous<>& terms, const Contiguous<>& slopes,
                           const Contiguous<>& coupling, const Contiguous<>& bounds, Index most) {
  const Input values = input(terms);
  const Input slope_view = input(std::optional(slopes), values.rows, values.columns);
  const Input coupling_view = input(std::optional(coupling), values.columns, bounds.size());
  require(most >= 1 && most <= bounds.size(), "expected no more errors than entries");
  auto errors = zeros({values.rows, bounds.size()});
  const Output found = output(errors);
  {
    const py::gil_scoped_release unlocked;
    find_sparse_errors(values, slope_view, coupling_view, bounds.data(), most, found);
  }
  return errors;
}

const Bindings sparse_errors_bindings([](py::module_& module) {
  module.def("sparse_errors", sparse_errors);
});

}  // namespace
}  // namespace elsewise::bindings
