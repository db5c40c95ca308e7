// Counts with a mean of eʰ: an excess zero with chance π, and else a negative binomial of size r.
//
// The shapes are log r, and the log odds of π above `kFewZeros`.
#pragma once

#include <algorithm>

#include "families/family.hpp"
#include "kernels/special.hpp"

namespace elsewise::ELSEWISE_ISA {

class Count : public Family<Count> {
 public:
  static constexpr std::string_view kName = "Count";
  static constexpr bool kDiscrete = true, kConcave = false;
  static constexpr Index kRandomWords = 5;

  static bool accepts(const Support& support) { return support.count == 0 && support.tables == 0; }
  static Index shapes(const Support&) { return 2; }

  Count(const Support&, const double* shape)
      : size_(std::exp(shape[0])),
        log_odds_(shape[1] + kFewZeros),
        excess_(1 / (1 + std::exp(-log_odds_))),
        log_rest_(-std::log1p(std::exp(log_odds_))),
        shift_(-log_rest_ - shape[0]),
        digamma_(digamma(size_).get(0)),
        log_bases_([this](Vec x) { return log_ways(x); }),
        digammas_([this](Vec x) { return digamma(x + size_); }) {}

  template <bool Derivatives>
  Evaluation evaluate(Vec x, Vec h) const {
    Memo memo;
    const Vec most = negative_binomial(x, h, rarer_odds(h), memo), odds = weigh(x, memo);
    return evaluation(parts(x, memo), exp(h), most + log1p(odds));
  }

  // The default, in stages short enough for the processor to overlap several cells.
  [[gnu::flatten]] Vec log_likelihood(const CellRun run) const {
    Vec total(0.), *odds = run.scratch;
    for (Index t = 0; t < run.count; ++t) odds[t] = rarer_odds(run.predictor[t]);
    for (Index t = 0; t < run.count; ++t) {
      const Vec most = negative_binomial(run.x[t], run.predictor[t], odds[t], run.memos[t]);
      total = fma(run.active[t], most, total);
    }
    for (Index t = 0; t < run.count; ++t) odds[t] = weigh(run.x[t], run.memos[t]);
    for (Index first = 0; first < run.count; first += kMostFactors) {
      Vec product(1.);
      for (Index t = first, end = std::min(first + kMostFactors, run.count); t < end; ++t) {
        product = fma(product, run.active[t] * odds[t], product);
        run.keep(t, evaluation(parts(run.x[t], run.memos[t]), 0., 0.));
      }
      total += log(product);
    }
    return total;
  }

  // At a zero −ℓ'' is A − B, where B is due to not knowing which kind of zero it is. This is
  // A² / (A + B), which is the same to first order in B, and never negative.
  Softened softened(const EvaluatedCell& cell) const {
    const Parts p = parts(cell.x, cell.memo);
    return {p.weight * p.curvature * kept(p), soft_slope(p, p.score, -p.curvature, p.third)};
  }

  Vec log_base(Vec x) const { return Tabulated::covers(x) ? log_bases_.at(x) : log_ways(x); }

  template <class Use>
  void for_each_shape(const EvaluatedCell& cell, Use use) const {
    const Vec x = cell.x;
    const Parts p = parts(x, cell.memo);
    // From the derivatives of log π, and of the negative binomial's part, to those of the mixture.
    const auto mixed = [&](double of_excess, const ShapeDerivatives& of) {
      const Vec of_odds = of.log_density - of_excess;
      return ShapeDerivatives{p.weight * of.log_density + (1. - p.weight) * of_excess,
                              p.doubt * of_odds * p.score + p.weight * of.score,
                              soft_slope(p, of_odds, of.score, of.curvature)};
    };
    const Vec shifted = Tabulated::covers(x) ? digammas_.at(x) : digamma(x + size_);
    use(0, mixed(0, {size_ * (shifted - digamma_) + p.log_zero - p.score,
                     p.curvature - size_ * p.chance, size_ * p.variance - p.third}));
    use(1,
        mixed(1 - excess_, {excess_ * (p.score - 1.), -excess_ * p.curvature, excess_ * p.third}));
  }

  Vec draw(Vec h, Random& random) const {
    const Vec mean = exp(h - log_rest_) * draw_gamma(size_, random.fork());
    const Mask excess = random.uniform() < Vec(excess_);
    return draw_poisson(select(excess, Vec(0.), mean), random.fork());
  }

 private:
  static constexpr double kFewZeros = -5;  // So that a prior about zero expects almost none.

  struct Parts {
    Vec chance, variance;  // c and c (1 − c), where c's odds are the negative binomial's mean over
                           // its size.
    Vec log_zero, score, curvature, third;  // Its log P(0), and its ℓ', −ℓ'' and −ℓ'''.
    Vec weight, doubt;  // The chance w that the value is no excess zero, and w (1 − w).
  };

  // log Γ(x + r) − log Γ(r) − log x!, with the two large terms taken together.
  [[gnu::noinline]] Vec log_ways(Vec x) const {
    const Vec larger = max(x + 1., Vec(size_)), steps = min(x + 1., Vec(size_)) - 1.;
    return log_rising(larger, steps) - log_rising(1., steps);
  }

  // A / (A + B).
  static Vec kept(const Parts& p) {
    const Vec curvature = p.curvature + 1e-300;
    return curvature / (curvature + (1. - p.weight) * p.score * p.score);
  }

  // The softened curvature's derivative, from those of the log odds of w, of ℓ' and of −ℓ''.
  static Vec soft_slope(const Parts& p, Vec of_odds, Vec of_score, Vec of_curvature) {
    const Vec moved = p.doubt * of_odds, share = kept(p);
    const Vec of_a = moved * p.curvature + p.weight * of_curvature;
    const Vec of_b = p.score * (moved * (1. - 2. * p.weight) * p.score + 2. * p.doubt * of_score);
    return share * (of_a * (2. - share) - share * of_b);
  }

  Vec rarer_odds(Vec h) const { return exp(-abs(h + shift_)); }

  // Notes c, 1 − c and log P(0). Returns ℓ, which at a zero counts only the likelier kind.
  Vec negative_binomial(Vec x, Vec h, Vec rarer, Memo& memo) const {
    auto& [chance, rest, log_zero, weight] = memo;
    const Vec log_odds = h + shift_, likelier = 1. / (1. + rarer), tail = log1p(rarer);
    chance = select(log_odds > Vec(0.), likelier, rarer * likelier);
    rest = select(log_odds > Vec(0.), rarer * likelier, likelier);
    log_zero = -size_ * (max(log_odds, Vec(0.)) + tail);
    return log_rest_ + select(x == Vec(0.), max(log_zero, Vec(log_odds_)),
                              log_zero - x * (max(-log_odds, Vec(0.)) + tail));
  }

  // Notes w. Returns the odds of the rarer kind of zero, whose log1p completes ℓ.
  Vec weigh(Vec x, Memo& memo) const {
    auto& [chance, rest, log_zero, weight] = memo;
    const Mask zero = x == Vec(0.);
    const Vec against = log_zero - log_odds_, rarer = select(zero, exp(-abs(against)), Vec(0.));
    weight = select(zero & (against <= Vec(0.)), rarer, Vec(1.)) / (1. + rarer);
    return rarer;
  }

  Parts parts(Vec x, const Memo& memo) const {
    const auto& [chance, rest, log_zero, weight] = memo;
    const Vec variance = chance * rest, curvature = (x + size_) * variance;
    const Vec score = x * rest - size_ * chance, third = curvature * (rest - chance);
    return {chance, variance, log_zero, score, curvature, third, weight, weight * (1. - weight)};
  }

  static Evaluation evaluation(const Parts& p, Vec mean, Vec log_density) {
    const Vec curvature = p.weight * p.curvature - p.doubt * p.score * p.score;
    return {mean, log_density, p.weight * p.score, curvature, 0.};
  }

  double size_, log_odds_, excess_;
  double log_rest_, shift_;  // log(1 − π), and what turns h into c's log odds.
  double digamma_;           // Of the size.
  Tabulated log_bases_, digammas_;
};

}  // namespace elsewise::ELSEWISE_ISA
