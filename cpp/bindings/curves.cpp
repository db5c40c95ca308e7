#include "core/curves.hpp"

#include "bindings/arrays.hpp"

namespace elsewise::bindings {
namespace {

Contiguous<> curves_at(const Contiguous<>& knots, const Strided<>& array, const Contiguous<>& x) {
  const Input heights = input(array);
  require(heights.columns > 0 && heights.columns == knots.size(), "expected a height at each knot");
  std::vector<Index> shape{heights.rows};
  shape.insert(shape.end(), x.shape(), x.shape() + x.ndim());
  Contiguous<> values(shape);
  double* out = values.mutable_data();
  {
    const py::gil_scoped_release unlocked;
    dispatch([&](auto isa) { interpolate<isa()>(knots.data(), heights, x.data(), x.size(), out); });
  }
  return values;
}

const Bindings curves_bindings([](py::module_& module) { module.def("interpolate", curves_at); });

}  // namespace
}  // namespace elsewise::bindings
