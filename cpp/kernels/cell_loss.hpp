// One cell's loss, and its derivatives with respect to the natural parameters of its conditional.
#pragma once

#include "core/loss.hpp"
#include "families/registry.hpp"
#include "kernels/support_check.hpp"

namespace elsewise::ELSEWISE_ISA {

template <int Capacity>
struct CellLoss {
  Vec value;
  Vec first[Capacity];
  Vec second[Capacity][Capacity];  // The lower triangle.
};

template <class Conditional>
struct Pseudolikelihood {
  const Conditional& conditional;
  const double* shape;

  static constexpr bool off_support() { return false; }

  template <bool Second>
  CellLoss<Conditional::kCapacity> at(Vec x, Vec field) const {
    return from<Second>(conditional.template moments<Second>(field), x, field);
  }

  template <bool Second>
  CellLoss<Conditional::kCapacity> from(const Moments<Conditional::kCapacity>& moments, Vec x,
                                        Vec field) const {
    CellLoss<Conditional::kCapacity> cell;
    cell.value = moments.log_normaliser;
    for (Index a = 0; a < conditional.statistics(); ++a) {
      const Vec statistic = conditional.statistic(a, x);
      cell.value -= statistic * (a == 0 ? field : Vec(shape[a - 1]));
      cell.first[a] = moments.mean[a] - statistic;
      for (Index b = 0; Second && b <= a; ++b) cell.second[a][b] = moments.covariance[a][b];
    }
    return cell;
  }
};

// A row's logistic losses can share one logarithm, if they are weighted alike.
struct SharedLogarithm : Pseudolikelihood<FlatBinary> {
  template <bool Second>
  CellLoss<Binary::kCapacity> at(Vec x, Vec field, Vec odds, double* product) const {
    const auto moments = conditional.moments_but_logarithm<Second>(field, odds);
    store(product, load(product) * (1. + odds));
    return from<Second>(moments, x, field);
  }
};

template <class Conditional>
struct Screening {
  const Conditional& conditional;
  const double* shape;
  double centres[Conditional::kCapacity] = {};
  SupportCheck<std::is_same_v<Conditional, Levels>> check;

  Screening(const Conditional& family, const double* parameters, const Support& support)
      : conditional(family), shape(parameters), check(support) {
    const double share = support.count == 2 ? 0.5 : 1 / static_cast<double>(support.count);
    for (Index i = 0; i < support.count; ++i) {
      centres[0] += share * support.values[i];
      centres[1] += share * support.values[i] * support.values[i];
    }
    if (support.interval()) {
      centres[1] = (2 * centres[1] + support.low() * support.high()) / 3;
    }
  }

  bool off_support() const { return check.failed(); }

  template <bool Second>
  CellLoss<Conditional::kCapacity> at(Vec x, Vec field) {
    check.see(x, field);
    Vec shortfall[Conditional::kCapacity], exponent(0.);
    for (Index a = 0; a < conditional.statistics(); ++a) {
      shortfall[a] = centres[a] - conditional.statistic(a, x);
      exponent = fma(shortfall[a], a == 0 ? field : Vec(shape[a - 1]), exponent);
    }
    CellLoss<Conditional::kCapacity> cell;
    cell.value = exp(exponent);
    for (Index a = 0; a < conditional.statistics(); ++a) {
      cell.first[a] = cell.value * shortfall[a];
      for (Index b = 0; Second && b <= a; ++b) cell.second[a][b] = cell.first[a] * shortfall[b];
    }
    return cell;
  }
};

}  // namespace elsewise::ELSEWISE_ISA
