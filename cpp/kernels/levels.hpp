// Conditionals on a finite set.
#pragma once

#include "core/support.hpp"
#include "kernels/moments.hpp"
#include "kernels/random.hpp"

namespace elsewise::ELSEWISE_ISA {

// Two levels: a logistic distribution.
class Binary {
 public:
  static constexpr int kCapacity = 2;

  Binary(const Support& support, const double* shape)
      : low_(support.low()), high_(support.high()), curvature_(shape[0]) {}

  static constexpr Index statistics() { return 2; }
  static Vec statistic(Index which, Vec x) { return which == 0 ? x : x * x; }

  template <bool Second>
  Moments<kCapacity> moments(Vec field) const {
    const Vec odds = rarer_odds(field);
    Moments<kCapacity> m = moments_but_logarithm<Second>(field, odds);
    m.log_normaliser += log1p(odds);
    return m;
  }

  // At most one. A loop that makes just these, and a second that uses them, outrun a single one.
  Vec rarer_odds(Vec field) const { return exp(-abs(log_odds(field))); }

  // The log-normaliser lacks log(1 + odds), which are the rarer level's.
  template <bool Second>
  Moments<kCapacity> moments_but_logarithm(Vec field, Vec odds) const {
    const double gap = high_ - low_, sum = high_ + low_;
    const Vec logit = log_odds(field);
    const Vec likelier = 1. / (1. + odds);
    const Vec chance = select(logit > Vec(0.), likelier, odds * likelier);
    Moments<kCapacity> m;
    m.log_normaliser = (field + curvature_ * low_) * low_ + max(logit, Vec(0.));
    m.mean[0] = fma(chance, Vec(gap), Vec(low_));
    m.mean[1] = fma(chance, Vec(gap * sum), Vec(low_ * low_));
    if constexpr (Second) {
      m.covariance[0][0] = odds * likelier * likelier * (gap * gap);
      m.covariance[1][0] = m.covariance[0][0] * sum;
      m.covariance[1][1] = m.covariance[1][0] * sum;
    }
    return m;
  }

  Vec draw(Vec field, Random& random) const {
    const Vec uniform = random.uniform();
    return select(fma(uniform, exp(-log_odds(field)), uniform) < Vec(1.), Vec(high_), Vec(low_));
  }

 private:
  Vec log_odds(Vec field) const { return (field + curvature_ * (high_ + low_)) * (high_ - low_); }

  double low_, high_, curvature_;
};

// The same with no curvature to learn, which spares a loss its derivatives in one.
struct FlatBinary : Binary {
  static constexpr Index statistics() { return 1; }
};

// Any number of levels.
class Levels {
 public:
  static constexpr int kCapacity = kMostStatistics;

  Levels(const Support& support, const double* shape)
      : support_(support), base_(support.count), masses_(support.count * kLanes) {
    for (Index level = 0; level < support.count; ++level) {
      for (Index which = 1; which < statistics(); ++which) {
        base_[level] += shape[which - 1] * at_level(which, level);
      }
    }
  }

  Index statistics() const { return 2 + support_.tables; }

  Vec statistic(Index which, Vec x) const {
    if (which < 2) return Binary::statistic(which, x);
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

  // The unnormalised log-probability of one level.
  Vec log_mass(Vec field, Index level) const {
    return fma(field, Vec(support_.values[level]), Vec(base_[level]));
  }

 private:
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
