// Families whose log-density is field · x + Σ shape[a − 1] · statistic(a, x) − log-normaliser.
// Such conditionals fit together into one joint density, so undirected models can use them.
//
// Each has `moments<Second>(field)`, and may hide `statistics` and `statistic` to add more.
#pragma once

#include "families/family.hpp"

namespace elsewise::ELSEWISE_ISA {

// Of the sufficient statistics. Only the lower triangle of `covariance` is filled, and only when
// second derivatives were asked for.
template <int Capacity>
struct Moments {
  Vec log_normaliser;
  Vec mean[Capacity];
  Vec covariance[Capacity][Capacity];
};

template <class Derived, int Capacity = 2>
class ExponentialFamily : public Family<Derived> {
 public:
  static constexpr bool kUndirected = true;
  static constexpr int kCapacity = Capacity;  // The most statistics that it can have.

  explicit ExponentialFamily(const double* shape) : shape_(shape) {}

  static constexpr Index statistics() { return 2; }
  static Vec statistic(Index which, Vec x) { return which == 0 ? x : x * x; }

  template <bool Derivatives>
  Evaluation evaluate(Vec x, Vec field) const {
    return evaluation_from<Derivatives>(self().template moments<Derivatives>(field), x, field);
  }

  Vec log_base(Vec x) const {
    Vec total(0.);
    for (Index a = 1; a < self().statistics(); ++a) total += shape_[a - 1] * self().statistic(a, x);
    return total;
  }

  // The variance's derivative in a shape parameter is a third cumulant that no family keeps. It
  // equals a kept covariance's derivative in the field, which a central difference supplies.
  template <class Use>
  void for_each_shape(const EvaluatedCell& cell, Use use) const {
    const Vec x = cell.x, field = cell.h;
    constexpr double kStep = 1e-4;
    const auto m = self().template moments<true>(field);
    const auto up = self().template moments<true>(field + kStep);
    const auto down = self().template moments<true>(field - kStep);
    for (Index a = 1; a < self().statistics(); ++a) {
      use(a - 1, ShapeDerivatives{self().statistic(a, x) - m.mean[a], -m.covariance[a][0],
                                  (up.covariance[a][0] - down.covariance[a][0]) / (2 * kStep)});
    }
  }

 protected:
  using Family<Derived>::self;

  template <bool Derivatives>
  static Evaluation evaluation_from(const Moments<Capacity>& m, Vec x, Vec field) {
    Evaluation cell{m.mean[0], fma(field, x, -m.log_normaliser), 0., 0., 0.};
    if constexpr (Derivatives) {
      cell.score = x - m.mean[0];
      cell.curvature = m.covariance[0][0];
      cell.third = fma(-2. * m.mean[0], m.covariance[0][0], m.covariance[1][0]);
    }
    return cell;
  }

 private:
  const double* shape_;
};

}  // namespace elsewise::ELSEWISE_ISA
