#include "core/columns.hpp"

#include "bindings/arrays.hpp"

namespace elsewise::bindings {
namespace {

TableColumns table_of(const std::vector<Contiguous<>>& columns, Index rows) {
  TableColumns table{{}, rows};
  for (const auto& column : columns) {
    require(column.ndim() == 1 && column.size() == rows, "a column has the wrong length");
    table.columns.push_back(column.data());
  }
  return table;
}

py::list profile(const std::vector<Contiguous<>>& columns, Index rows) {
  const TableColumns table = table_of(columns, rows);
  std::vector<ColumnProfile> profiles(columns.size());
  {
    const py::gil_scoped_release unlocked;
    dispatch([&](auto isa) { profile_columns<isa()>(table, profiles.data()); });
  }
  py::list results;
  for (const auto& [count, mean, squares, low, high, has_middle] : profiles) {
    results.append(py::make_tuple(count, mean, squares, low, high, has_middle));
  }
  return results;
}

py::tuple standardise(const std::vector<Contiguous<>>& columns, Index rows,
                      const Strided<>& array) {
  const TableColumns table = table_of(columns, rows);
  const Input given = input(array);
  require(given.rows == static_cast<Index>(columns.size()) && given.columns == 5,
          "a column's scale is a centre, a scale, two ends, and whether only they are values");
  std::vector<ColumnScale> scales;
  for (Index c = 0; c < given.rows; ++c) {
    scales.push_back({given(c, 0), given(c, 1), given(c, 2), given(c, 3), given(c, 4) != 0});
  }
  auto x = aligned_matrix(rows, given.rows, true);
  Contiguous<bool> flagged(given.rows);
  double* out = x.mutable_data();
  bool* marks = flagged.mutable_data();
  {
    const py::gil_scoped_release unlocked;
    dispatch([&](auto isa) { standardise_columns<isa()>(table, scales.data(), out, marks); });
  }
  return py::make_tuple(x, flagged);
}

const Bindings columns_bindings([](py::module_& module) {
  module.def("profile_columns", profile);
  module.def("standardise_columns", standardise);
});

}  // namespace
}  // namespace elsewise::bindings
