// Weighing a recorded number against the errors that might have produced it.
#pragma once

#include "core/posterior.hpp"
#include "families/registry.hpp"

namespace elsewise::ELSEWISE_ISA {

// The bins of some errors, one a lane.
class Bins {
 public:
  Bins() = default;
  explicit Bins(Vec error) {
    const Vec size = min(abs(error), Vec(1e9));
    const Vec folds = xsimd::copysign(log(size + sqrt(fma(size, size, Vec(1.)))), error);
    store(positions_,
          clamp(fma(folds, Vec(kBinsPerFold), Vec(kErrorBins / 2)), 0., kErrorBins - 1));
  }

  Vec read(const double* table) const {
    double values[kLanes];
    for (Index lane = 0; lane < kLanes; ++lane) values[lane] = table[bin(lane)];
    return load(values);
  }

  void add(Vec amounts, Index lanes, double* table) const {
    double values[kLanes];
    store(values, amounts);
    for (Index lane = 0; lane < lanes; ++lane) table[bin(lane)] += values[lane];
  }

 private:
  Index bin(Index lane) const {
    return positions_[lane] > 0 ? static_cast<Index>(positions_[lane]) : 0;
  }

  double positions_[kLanes];
};

// The density of a record that is right.
template <class Conditional>
Vec record_density(const Conditional& conditional, const double*, Vec value, Vec field) {
  return exp(conditional.template evaluate<false>(value, field).log_density +
             conditional.log_base(value));
}

inline Vec record_density(const Gaussian& conditional, const double* tails, Vec value, Vec field) {
  const GaussianNoise& noise = conditional.noise();
  const Vec kernel = noise.log_kernel(value - conditional.mean(field));
  Vec density(0.);
  for (Index k = 0; k < kStretchCount; ++k) {
    const double shrink = 1 / kStretches[k];
    density += tails[k] * shrink * exp(fma(kernel, Vec(shrink * shrink), noise.log_peak()));
  }
  return density;
}

// A draw, and the mean and chance of an error that it was drawn with.
struct Step {
  Vec value, mean, chance;
};

// Chooses among the record and a few draws from the plain conditional, each weighed by the
// density of the error it implies. With the present value among them whenever it is not the
// record, the posterior is left exactly invariant, whatever that density (Andrieu, Doucet and
// Holenstein, 2010).
class Candidates {
 public:
  static constexpr int kCount = 4;

  // `right` is the record's density times the prior odds that it is right.
  template <class Conditional>
  Candidates(const Conditional& conditional, Vec field, Vec first, Vec record, Vec right,
             const double* sizes, Random& random) {
    Vec values[kCount], wrong(0.);
    for (int i = 0; i < kCount; ++i) {
      values[i] = i ? conditional.draw(field, random) : first;
      bins_[i] = Bins(record - values[i]);
      chances_[i] = bins_[i].read(sizes) * (1. / kCount);
      wrong += chances_[i];
    }
    const Vec scale = 1. / (right + wrong);
    step_ = {record, right * scale * record, wrong * scale};
    Vec remaining = random.uniform() - right * scale;
    for (int i = 0; i < kCount; ++i) {
      chances_[i] *= scale;
      step_.value = select(remaining > Vec(0.), values[i], step_.value);
      step_.mean = fma(chances_[i], values[i], step_.mean);
      remaining -= chances_[i];
    }
  }

  const Step& step() const { return step_; }

  // Adds the chance of each size of error, in the first `lanes` lanes.
  void count(Vec weights, Index lanes, double* counts) const {
    for (int i = 0; i < kCount; ++i) bins_[i].add(chances_[i] * weights, lanes, counts);
  }

 private:
  Step step_;
  Vec chances_[kCount];
  Bins bins_[kCount];
};

}  // namespace elsewise::ELSEWISE_ISA
