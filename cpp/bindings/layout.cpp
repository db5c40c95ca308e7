#include "core/layout.hpp"

#include "bindings/arrays.hpp"

namespace elsewise::bindings {
namespace {

using Integers = Contiguous<std::int64_t>;

Codes codes(const Integers& array) { return {array.data(), 1, array.size(), 0, 1}; }

py::tuple rank(const Integers& values, std::int64_t low, Index span) {
  require(span >= 0, "the span is negative");
  Integers places(values.size());
  std::int64_t* out = places.mutable_data();
  std::vector<std::int64_t> examples;
  {
    const py::gil_scoped_release unlocked;
    examples = rank_integers(codes(values), low, span, out);
  }
  return py::make_tuple(places, Integers(examples.size(), examples.data()));
}

py::tuple arrange(const Integers& units, const Integers& times, const Integers& periods,
                  Index length, Index width) {
  require(units.size() == times.size(), "expected a unit and a time for each row");
  Integers rows({length, width});
  const auto out = output(rows);
  Index repeated;
  {
    const py::gil_scoped_release unlocked;
    repeated = arrange_rows(codes(units), codes(times), codes(periods), out);
  }
  return py::make_tuple(rows, repeated);
}

Contiguous<> gather(const Strided<>& columns, const Strided<std::int64_t>& rows) {
  const Input values = input(columns);
  const auto places = input(rows);
  Contiguous<> cells({values.rows, places.rows, places.columns});
  double* out = cells.mutable_data();
  {
    const py::gil_scoped_release unlocked;
    gather_cells(values, places, out);
  }
  return cells;
}

Contiguous<> fill(const Contiguous<>& values, bool backward) {
  const Index axes = values.ndim();
  require(axes >= 2, "expected axes of periods and units");
  const Index periods = values.shape(axes - 2), units = values.shape(axes - 1);
  Contiguous<> filled(std::vector<Index>(values.shape(), values.shape() + axes));
  double* out = filled.mutable_data();
  {
    const py::gil_scoped_release unlocked;
    for (Index first = 0; first < values.size(); first += periods * units) {
      fill_gaps(values.data() + first, periods, units, backward, out + first);
    }
  }
  return filled;
}

const Bindings layout_bindings([](py::module_& module) {
  module.def("rank_integers", rank);
  module.def("arrange_rows", arrange);
  module.def("gather_cells", gather);
  module.def("fill_gaps", fill, "values"_a, "backward"_a);
});

}  // namespace
}  // namespace elsewise::bindings
