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
    Vec odds;
    Moments<kCapacity> m = moments_but_logarithm<Second>(field, odds);
    m.log_normaliser += log1p(odds);
    return m;
  }

  // The log-normaliser lacks log(1 + odds), where `odds`, at most one, are the rarer level's.
  template <bool Second>
  Moments<kCapacity> moments_but_logarithm(Vec field, Vec& odds) const {
    const double gap = high_ - low_, sum = high_ + low_;
    const Vec logit = log_odds(field);
    odds = exp(-abs(logit));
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

// Any number of levels.
class Levels {
 public:
  static constexpr int kCapacity = kMostStatistics;

  Levels(const Support& support, const double* shape) : support_(support), base_(support.count) {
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
    const Vec top = highest(field);
    Moments<kCapacity> m;
    Vec total(0.);
    for (Index a = 0; a < statistics(); ++a) m.mean[a] = 0.;
    for (Index level = 0; level < support_.count; ++level) {
      const Vec mass = exp(log_mass(field, level) - top);
      total += mass;
      for (Index a = 0; a < statistics(); ++a) m.mean[a] += mass * at_level(a, level);
    }
    m.log_normaliser = top + log(total);
    for (Index a = 0; a < statistics(); ++a) m.mean[a] /= total;
    if constexpr (Second) add_covariance(field, m);
    return m;
  }

  Vec draw(Vec field, Random& random) const {
    const Vec top = highest(field);
    Vec total(0.);
    for (Index level = 0; level < support_.count; ++level) {
      total += exp(log_mass(field, level) - top);
    }
    Vec remaining = random.uniform() * total, x(support_.low());
    for (Index level = 1; level < support_.count; ++level) {
      remaining -= exp(log_mass(field, level - 1) - top);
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

  // A second pass, about the mean, so that a nearly certain level cannot give a negative variance.
  void add_covariance(Vec field, Moments<kCapacity>& m) const {
    for (Index a = 0; a < statistics(); ++a) {
      for (Index b = 0; b <= a; ++b) m.covariance[a][b] = 0.;
    }
    for (Index level = 0; level < support_.count; ++level) {
      const Vec chance = exp(log_mass(field, level) - m.log_normaliser);
      for (Index a = 0; a < statistics(); ++a) {
        const Vec weighted = chance * (at_level(a, level) - m.mean[a]);
        for (Index b = 0; b <= a; ++b) {
          m.covariance[a][b] += weighted * (at_level(b, level) - m.mean[b]);
        }
      }
    }
  }

  Support support_;
  Buffer base_;
};

}  // namespace elsewise::ELSEWISE_ISA
