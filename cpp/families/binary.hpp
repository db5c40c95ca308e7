// The family on two levels, whose log odds are linear in the field.
#pragma once

#include <algorithm>

#include "families/exponential_family.hpp"

namespace elsewise::ELSEWISE_ISA {

class Binary : public ExponentialFamily<Binary> {
 public:
  static constexpr std::string_view kName = "Levels";
  static constexpr bool kDiscrete = true;
  static constexpr Index kRandomWords = 1;

  static bool accepts(const Support& support) { return support.count == 2 && support.tables == 0; }
  // On two levels x² is linear in x, so a curvature would repeat an equation's intercept.
  static Index shapes(const Support&) { return 0; }

  Binary(const Support& support, const double* shape)
      : ExponentialFamily(shape),
        low_(support.low()),
        high_(support.high()),
        curvature_(shape[0]),
        intercept_(curvature_ * (high_ + low_) * gap()) {}

  double gap() const { return high_ - low_; }
  Vec log_odds(Vec field) const { return fma(field, Vec(gap()), Vec(intercept_)); }
  Vec odds_against(Vec field) const { return exp(-log_odds(field)); }

  // At most one. A loop that makes just these, and a second that uses them, outrun a single one.
  Vec rarer_odds(Vec field) const { return exp(-abs(log_odds(field))); }

  template <bool Second>
  Moments<kCapacity> moments(Vec field) const {
    const Vec odds = rarer_odds(field);
    Moments<kCapacity> m = moments_but_logarithm<Second>(field, odds);
    m.log_normaliser += log1p(odds);
    return m;
  }

  // The log-normaliser lacks log(1 + odds), which are the rarer level's.
  template <bool Second>
  Moments<kCapacity> moments_but_logarithm(Vec field, Vec odds) const {
    const double sum = high_ + low_;
    const Vec logit = log_odds(field);
    const Vec likelier = 1. / (1. + odds);
    const Vec chance = select(logit > Vec(0.), likelier, odds * likelier);
    Moments<kCapacity> m;
    m.log_normaliser = fma(field, Vec(low_), Vec(curvature_ * low_ * low_)) + max(logit, Vec(0.));
    m.mean[0] = fma(chance, Vec(gap()), Vec(low_));
    m.mean[1] = fma(chance, Vec(gap() * sum), Vec(low_ * low_));
    if constexpr (Second) {
      m.covariance[0][0] = odds * likelier * likelier * (gap() * gap());
      m.covariance[1][0] = m.covariance[0][0] * sum;
      m.covariance[1][1] = m.covariance[1][0] * sum;
    }
    return m;
  }

  // The default, with shared logarithms.
  [[gnu::flatten]] Vec log_likelihood(const CellRun run) const {
    const Binary local = *this;  // A store of a vector could alias the members.
    Vec total(0.), *odds = run.scratch;
#pragma GCC unroll 2
    for (Index t = 0; t < run.count; ++t) odds[t] = local.rarer_odds(run.predictor[t]);
    for (Index first = 0; first < run.count; first += kMostFactors) {
      Vec product(1.);
      for (Index t = first, end = std::min(first + kMostFactors, run.count); t < end; ++t) {
        const Vec field = run.predictor[t];
        const Evaluation cell = evaluation_from<true>(
            local.moments_but_logarithm<true>(field, odds[t]), run.x[t], field);
        total = fma(run.active[t], cell.log_density, total);
        product = fma(product, run.active[t] * odds[t], product);
        run.keep(t, cell);
      }
      total -= log(product);
    }
    return total;
  }

  Vec draw(Vec field, Random& random) const { return pick(odds_against(field), random); }

  // The default, in two loops.
  template <Index Most>
  [[gnu::flatten]] void draw_many(Random* streams, Index count, double* values) const {
    const Binary local = *this;
    Vec odds[Most];
#pragma GCC unroll 2
    for (Index i = 0; i < count; ++i) odds[i] = local.odds_against(load(values + i * kLanes));
    for (Index i = 0; i < count; ++i) store(values + i * kLanes, local.pick(odds[i], streams[i]));
  }

 private:
  Vec pick(Vec odds_against, Random& random) const {
    const Vec uniform = random.uniform();
    return select(fma(uniform, odds_against, uniform) < Vec(1.), Vec(high_), Vec(low_));
  }

  double low_, high_, curvature_;
  double intercept_;  // The log odds at a field of zero.
};

// The same with no curvature to learn, which spares a loss its derivatives in one.
struct FlatBinary : Binary {
  static constexpr Index statistics() { return 1; }
};

}  // namespace elsewise::ELSEWISE_ISA
