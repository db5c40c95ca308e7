// The list of families, and the one place where a support chooses among them.
#pragma once

#include <tuple>

#include "families/binary.hpp"
#include "families/gaussian.hpp"
#include "families/levels.hpp"
#include "families/truncated.hpp"

namespace elsewise::ELSEWISE_ISA {

using Families = std::tuple<Gaussian, Binary, Levels, Truncated>;

template <std::size_t Place>
using FamilyAt = std::tuple_element_t<Place, Families>;

// Calls `action` with a column's conditional in an undirected model. A given column has none.
template <std::size_t Place = 0, class Action>
[[gnu::always_inline]] inline void with_undirected(const Support& support, const double* shape,
                                                   Action&& action) {
  if constexpr (Place < std::tuple_size_v<Families>) {
    if constexpr (FamilyAt<Place>::kUndirected) {
      if (support.family == Place) return action(FamilyAt<Place>(support, shape));
    }
    with_undirected<Place + 1>(support, shape, action);
  }
}

// The same for a directed equation that is not Gaussian. One that is has `GaussianNoise`.
template <std::size_t Place = 0, class Action>
[[gnu::always_inline]] inline void with_directed(const Support& support, const double* shape,
                                                 Action&& action) {
  if constexpr (Place < std::tuple_size_v<Families>) {
    if constexpr (!FamilyAt<Place>::kGaussian) {
      if (support.family == Place) return action(FamilyAt<Place>(support, shape));
    }
    with_directed<Place + 1>(support, shape, action);
  }
}

}  // namespace elsewise::ELSEWISE_ISA
