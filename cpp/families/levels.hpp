// The family on three or more levels.
#pragma once

#include "families/exponential_family.hpp"

namespace elsewise::ELSEWISE_ISA {

class Levels : public ExponentialFamily<Levels, kMostStatistics> {
 public:
  static constexpr std::string_view kName = "Levels";
  static constexpr bool kDiscrete = true;
  static constexpr Index kRandomWords = 1;

  static bool accepts(const Support& support) {
    return support.count > 2 && support.tables >= 0 && support.tables <= kCapacity - 2;
  }
  static Index shapes(const Support& support) { return 1 + support.tables; }

  Levels(const Support& support, const double* shape)
      : ExponentialFamily(shape),
        support_(support),
        base_(support.count),
        masses_(support.count * kLanes) {
    for (Index level = 0; level < support.count; ++level) {
      for (Index which = 1; which < statistics(); ++which) {
        base_[level] += shape[which - 1] * at_level(which, level);
      }
    }
  }

  Index statistics() const { return 2 + support_.tables; }

  Vec statistic(Index which, Vec x) const {
    if (which < 2) return ExponentialFamily::statistic(which, x);
    Vec value(at_level(which, 0));
    for (Index level = 1; level < support_.count; ++level) {
      const double boundary = (support_.values[level - 1] + support_.values[level]) / 2;
      value = select(x > Vec(boundary), Vec(at_level(which, level)), value);
    }
    return value;
  }

  template <bool Second>
  Moments<kCapacity> moments(Vec field) const {
    const Vec top = highest(field), total = weigh(field, top), inverse = 1. / total;
    Moments<kCapacity> m;
    m.log_normaliser = top + log(total);
    for (Index a = 0; a < statistics(); ++a) {
      Vec sum(0.);
      for (Index level = 0; level < support_.count; ++level) {
        sum = fma(mass(level), Vec(at_level(a, level)), sum);
      }
      m.mean[a] = sum * inverse;
      // About the means, so that a nearly certain level cannot give a negative variance.
      for (Index b = 0; Second && b <= a; ++b) {
        sum = 0.;
        for (Index level = 0; level < support_.count; ++level) {
          sum = fma(mass(level) * (at_level(a, level) - m.mean[a]), at_level(b, level) - m.mean[b],
                    sum);
        }
        m.covariance[a][b] = sum * inverse;
      }
    }
    return m;
  }

  Vec draw(Vec field, Random& random) const {
    Vec remaining = random.uniform() * weigh(field, highest(field)), x(support_.low());
    for (Index level = 1; level < support_.count; ++level) {
      remaining -= mass(level - 1);
      x = select(remaining > Vec(0.), Vec(support_.values[level]), x);
    }
    return x;
  }

 private:
  // The unnormalised log-probability of one level.
  Vec log_mass(Vec field, Index level) const {
    return fma(field, Vec(support_.values[level]), Vec(base_[level]));
  }

  double at_level(Index which, Index level) const {
    const double x = support_.values[level];
    return which == 0 ? x : which == 1 ? x * x : support_.tabulated(which - 2, level);
  }

  Vec highest(Vec field) const {
    Vec top = log_mass(field, 0);
    for (Index level = 1; level < support_.count; ++level) top = max(top, log_mass(field, level));
    return top;
  }

  // Keeps each level's mass, relative to e to the `top`, and returns their total.
  Vec weigh(Vec field, Vec top) const {
    Vec total(0.);
    for (Index level = 0; level < support_.count; ++level) {
      const Vec each = exp(log_mass(field, level) - top);
      store(masses_.data() + level * kLanes, each);
      total += each;
    }
    return total;
  }
  Vec mass(Index level) const { return load(masses_.data() + level * kLanes); }

  Support support_;
  Buffer base_;
  mutable Buffer masses_;  // Scratch, so threads must not share one of these.
};

}  // namespace elsewise::ELSEWISE_ISA
