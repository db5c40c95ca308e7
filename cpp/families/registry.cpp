// Compiled once, for the baseline: what it reads of a family is the same on every instruction set.
#include "families/registry.hpp"

#include <stdexcept>
#include <string>
#include <type_traits>

namespace elsewise {
namespace {

using namespace ELSEWISE_ISA;

template <std::size_t Place = 0>
Support classify(std::string_view name, Support support) {
  if constexpr (Place == std::tuple_size_v<Families>) {
    throw std::invalid_argument("no family '" + std::string(name) + "' takes " +
                                std::to_string(support.count) + " knots and " +
                                std::to_string(support.tables) + " tables");
  } else {
    using Each = FamilyAt<Place>;
    if (name != Each::kName || !Each::accepts(support)) return classify<Place + 1>(name, support);
    support.family = Place;
    support.shapes = Each::shapes(support);
    support.gaussian = Each::kGaussian;
    support.binary = std::is_same_v<Each, Binary>;
    support.discrete = Each::kDiscrete;
    support.undirected = Each::kUndirected;
    return support;
  }
}

}  // namespace

Support make_support(std::string_view family, Index count, Index tables, const double* values) {
  return classify(family, {count, tables, values});
}

}  // namespace elsewise
