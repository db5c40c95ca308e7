#include "core/projection.hpp"

#include <memory>

#include "core/parallel.hpp"
#include "kernels/products.hpp"

namespace elsewise {

using namespace ELSEWISE_ISA;

template <>
void map_through_axes<kIsa>(Input fields, Input onto, Input back, double bound, Output out,
                            std::uint8_t* beyond) {
  struct Scratch {
    Tile cells, coordinates;
    Scratch(Index columns, Index axes) : cells(columns), coordinates(axes) {}
  };
  constexpr Index kRows = 16 * kTileRows;
  std::vector<std::unique_ptr<Scratch>> scratches(thread_count());
  parallel_for(ceil_divide(fields.rows, kRows), [&](Index task, const Worker& worker) {
    auto& scratch = scratches[worker.index()];
    if (!scratch) scratch = std::make_unique<Scratch>(fields.columns, onto.rows);
    Tile &cells = scratch->cells, &coordinates = scratch->coordinates;
    const Index end = std::min(fields.rows, (task + 1) * kRows);
    for (Index first = task * kRows; first < end; first += kTileRows) {
      cells.read(fields, first);
      combine_dense(cells.columns(), onto, nullptr, coordinates.columns());
      combine_dense(coordinates.columns(), back, nullptr, cells.columns());
      cells.write(out, first);
      for (Index row = 0; bound < INFINITY && row < std::min(kTileRows, end - first);
           row += kLanes) {
        Mask outside(false);
        for (Index t = 0; t < fields.columns; ++t)
          outside |= abs(load(cells[t] + row)) > Vec(bound);
        for (Index lane = 0; lane < std::min(kLanes, end - first - row); ++lane) {
          beyond[first + row + lane] = outside.mask() >> lane & 1;
        }
      }
    }
  });
}

}  // namespace elsewise
