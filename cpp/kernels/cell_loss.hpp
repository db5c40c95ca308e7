// One cell's loss, and its derivatives with respect to the natural parameters of its conditional.
#pragma once

#include "core/loss.hpp"
#include "kernels/conditional.hpp"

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

// The logarithm is half the cost of a logistic loss. A row's cells can share one, by multiplying
// their arguments together, if they are weighted alike.
struct SharedLogarithm : Pseudolikelihood<FlatBinary> {
  static constexpr Index kMostFactors = 1000;  // Each is at most 2, so the product stays finite.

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

  Screening(const Conditional& family, const double* parameters, const Support& support)
      : conditional(family), shape(parameters) {
    for (Index i = 0; i < support.count; ++i) {
      centres[0] += support.values[i] / static_cast<double>(support.count);
      centres[1] += support.values[i] * support.values[i] / static_cast<double>(support.count);
    }
    if (support.kind == Support::Kind::interval) {
      centres[1] = (2 * centres[1] + support.low() * support.high()) / 3;
    }
  }

  template <bool Second>
  CellLoss<Conditional::kCapacity> at(Vec x, Vec field) const {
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
