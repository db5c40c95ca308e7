#include "core/patterns.hpp"

#include "bindings/arrays.hpp"

namespace elsewise::bindings {
namespace {

using PlaceArray = Contiguous<std::uint16_t>;

Places places_of(const PlaceArray& array, Index size) {
  const auto view = input(array);
  std::uint16_t largest = 0;
  for (Index i = 0, cells = array.size(); i < cells; ++i) largest = std::max(largest, view.data[i]);
  require(largest < size, "a place lies outside its table");
  return {view.data, view.rows, view.columns, size};
}

PlaceArray place(const Contiguous<std::uint8_t>& levels, const Contiguous<>& scores,
                 const Contiguous<>& fitted, const Contiguous<>& shares,
                 const Contiguous<>& precisions, const Contiguous<>& bins_per_unit,
                 Index level_count, Index bins) {
  const Index rows = input(levels).rows, columns = input(levels).columns;
  require(scores.size() == levels.size() && fitted.size() == levels.size() &&
              shares.size() == rows && precisions.size() == columns &&
              bins_per_unit.size() == columns && bins > 0,
          "an array has the wrong shape");
  const Predictions predictions{
      levels.data(),        scores.data(), fitted.data(), shares.data(), precisions.data(),
      bins_per_unit.data(), rows,          columns,       level_count,   bins};
  PlaceArray places({rows, columns});
  std::uint16_t* data = places.mutable_data();
  {
    const py::gil_scoped_release unlocked;
    place_cells(predictions, data);
  }
  return places;
}

Contiguous<> tally(const PlaceArray& array, const Contiguous<>& weights, Index size) {
  const Places places = places_of(array, size);
  const Input given = input(weights);
  require(given.rows == places.rows, "the matrices differ in their number of rows");
  Contiguous<> counts = zeros({given.columns, places.columns, size});
  double* data = counts.mutable_data();
  {
    const py::gil_scoped_release unlocked;
    tally_places(places, given.data, given.columns, data);
  }
  return counts;
}

Contiguous<> total(const PlaceArray& array, const Contiguous<>& tables) {
  require(tables.ndim() == 3, "expected tables by column, place and component");
  const Places places = places_of(array, tables.shape(1));
  require(tables.shape(0) == places.columns, "expected a table for each column");
  const Index components = tables.shape(2);
  Contiguous<> totals = zeros({places.rows, components});
  const double* entries = tables.data();
  double* data = totals.mutable_data();
  {
    const py::gil_scoped_release unlocked;
    total_places(places, entries, components, data);
  }
  return totals;
}

const Bindings patterns_bindings([](py::module_& module) {
  module.def("place_cells", place);
  module.def("tally_places", tally);
  module.def("total_places", total);
});

}  // namespace
}  // namespace elsewise::bindings
