// The list of families, and the one place where a support chooses among them.
#pragma once

#include <tuple>
#include <variant>

#include "families/binary.hpp"
#include "families/count.hpp"
#include "families/gaussian.hpp"
#include "families/levels.hpp"
#include "families/non_negative.hpp"
#include "families/truncated.hpp"

namespace elsewise::ELSEWISE_ISA {

using Families = std::tuple<Gaussian, Binary, Levels, Truncated, Count, NonNegative>;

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

// A directed equation's family, built once. A Gaussian equation has `GaussianNoise` instead.
class Directed {
 public:
  Directed(const Support& support, const double* shape) { build(support, shape); }

  // Calls `action` with it.
  template <class Action>
  [[gnu::always_inline]] void visit(Action&& action) const {
    std::visit(
        [&]([[maybe_unused]] const auto& family) {
          using Each = std::decay_t<decltype(family)>;
          if constexpr (!std::is_same_v<Each, std::monostate>) {
            if constexpr (!Each::kGaussian) action(family);
          }
        },
        family_);
  }

 private:
  template <class... Each>
  static std::variant<std::monostate, Each...> any_of(std::tuple<Each...>);

  template <std::size_t Place = 0>
  void build(const Support& support, const double* shape) {
    if constexpr (Place < std::tuple_size_v<Families>) {
      if (support.family != Place) return build<Place + 1>(support, shape);
      family_.emplace<Place + 1>(support, shape);
    }
  }

  decltype(any_of(std::declval<Families>())) family_;
};

}  // namespace elsewise::ELSEWISE_ISA
