#include "core/submatrices.hpp"

#include "bindings/arrays.hpp"

namespace elsewise::bindings {
namespace {

py::tuple submatrix_solutions(const Contiguous<>& matrix, const Contiguous<bool>& chosen,
                              const Contiguous<>& weights, const Contiguous<>& values,
                              const Contiguous<std::int64_t>& order) {
  require(values.ndim() == 3, "expected values by unit, column and cell");
  const Index units = values.shape(0), columns = values.shape(1), cells = values.shape(2);
  require(
      matrix.size() == cells * cells && chosen.size() == units * cells && weights.size() == units,
      "a matrix has the wrong shape");
  require(std::all_of(order.data(), order.data() + order.size(),
                      [&](std::int64_t unit) { return 0 <= unit && unit < units; }),
          "the order names a unit that is not there");
  const Submatrices problem{matrix.data(), chosen.data(), weights.data(), values.data(),
                            order.data(),  order.size(),  columns,        cells};
  Contiguous<> solutions = zeros({units, columns, cells}), inverses = zeros({cells, cells});
  double *solution_data = solutions.mutable_data(), *inverse_data = inverses.mutable_data();
  {
    const py::gil_scoped_release unlocked;
    dispatch([&](auto isa) { solve_submatrices<isa()>(problem, solution_data, inverse_data); });
  }
  return py::make_tuple(solutions, inverses);
}

const Bindings submatrix_bindings([](py::module_& module) {
  module.def("solve_submatrices", submatrix_solutions);
});

}  // namespace
}  // namespace elsewise::bindings
