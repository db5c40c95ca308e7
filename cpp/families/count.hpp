// Counts with a mean of eʰ: an excess zero with chance π, and else a negative binomial of size r.
//
// The shapes are log r, and the log odds of π above `kFewZeros`.
#pragma once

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
    const Parts p = parts(x, h);
    return {exp(h), p.log_density, p.weight * p.score,
            p.weight * p.curvature - p.doubt * p.score * p.score, 0.};
  }

  // At a zero −ℓ'' is A − B, where B is due to not knowing which kind of zero it is. This is
  // A² / (A + B), which is the same to first order in B, and never negative.
  Softened softened(Vec x, Vec h) const {
    const Parts p = parts(x, h);
    return {p.weight * p.curvature * kept(p), soft_slope(p, p.score, -p.curvature, p.third)};
  }

  Vec log_base(Vec x) const { return Tabulated::covers(x) ? log_bases_.at(x) : log_ways(x); }

  template <class Use>
  void for_each_shape(Vec x, Vec h, Use use) const {
    const Parts p = parts(x, h);
    // From the derivatives of log π, and of the negative binomial's part, to those of the mixture.
    const auto mixed = [&](double of_excess, const ShapeDerivatives& of) {
      const Vec of_odds = of.log_density - of_excess;
      return ShapeDerivatives{p.weight * of.log_density + (1. - p.weight) * of_excess,
                              p.doubt * of_odds * p.score + p.weight * of.score,
                              soft_slope(p, of_odds, of.score, of.curvature)};
    };
    const Vec shifted = Tabulated::covers(x) ? digammas_.at(x) : digamma(x + size_);
    use(0, mixed(0, {size_ * (shifted - digamma_) + p.log_zero - p.score,
                     p.curvature - size_ * p.odds.chance, size_ * p.odds.variance - p.third}));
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

  // Of log odds: the chance, one less it, their product, and log(1 + e^−|log odds|).
  struct Logistic {
    Vec chance, rest, variance, tail;

    explicit Logistic(Vec log_odds) {
      const Vec rarer = exp(-abs(log_odds)), likelier = 1. / (1. + rarer);
      chance = select(log_odds > Vec(0.), likelier, rarer * likelier);
      rest = select(log_odds > Vec(0.), rarer * likelier, likelier);
      variance = chance * rest;
      tail = log1p(rarer);
    }
  };

  struct Parts {
    Logistic odds;                          // The negative binomial's mean over its size.
    Vec log_zero, score, curvature, third;  // Its log P(0), and its ℓ', −ℓ'' and −ℓ'''.
    Vec log_density;                        // Of the mixture.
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

  Parts parts(Vec x, Vec h) const {
    const Vec log_odds = h + shift_;
    const Logistic odds(log_odds);
    const Vec log_zero = -size_ * (max(log_odds, Vec(0.)) + odds.tail);
    const Vec curvature = (x + size_) * odds.variance, against = log_zero - log_odds_;
    const Logistic counted(against);
    const Mask zero = x == Vec(0.);
    return {odds,
            log_zero,
            x * odds.rest - size_ * odds.chance,
            curvature,
            curvature * (odds.rest - odds.chance),
            log_rest_ + select(zero, max(log_zero, Vec(log_odds_)) + counted.tail,
                               log_zero - x * (max(-log_odds, Vec(0.)) + odds.tail)),
            select(zero, counted.chance, Vec(1.)),
            select(zero, counted.variance, Vec(0.))};
  }

  double size_, log_odds_, excess_;
  double log_rest_, shift_;  // log(1 − π), and what turns h into `Parts::odds`.
  double digamma_;           // Of the size.
  Tabulated log_bases_, digammas_;
};

}  // namespace elsewise::ELSEWISE_ISA
