// The posterior mode of a yes/no equation's random intercept, where that is its only random effect.
//
// The intercept multiplies every period's odds alike. So after one exponential a cell, each step of
// the search costs a division a cell, and no matrix. The general search has only to confirm it.
#pragma once

#include "kernels/panel_cells.hpp"

namespace elsewise::ELSEWISE_ISA {

class InterceptSearch {
 public:
  static bool suits(const PanelModel& model, const Equation& equation) {
    const auto is_random = [](const Term& term) { return term.random_effect >= 0; };
    const auto& terms = equation.terms;
    const auto intercept = std::find_if(terms.begin(), terms.end(), is_random);
    return equation.support.binary && std::count_if(intercept, terms.end(), is_random) == 1 &&
           intercept->column < 0 && intercept->step == 0 &&
           model.parameters[intercept->parameter] == 1;
  }

  InterceptSearch(const PanelModel& model, const Equation& equation, Index periods)
      : family_(equation.support, model.shape(equation)), against_(periods) {}

  // The mode is the Gaussian prior's mean, plus its variance times the result.
  [[gnu::flatten]] Vec score_at_mode(const Cells& cells, Vec mean, Vec variance) {
    const Support& support = cells.equation().support;
    const Binary family = family_;
    const double gap = family.gap();
    const Index periods = cells.periods();
    const Vec *active = cells.active(), *target = cells.target(),
              *offset = cells.predictor().offset();
    Vec seen(0.), *odds = against_.data();
    for_periods(periods, [=, &seen, low = support.low()](Index t) {
      odds[t] = select(active[t] > Vec(0.), family.odds_against(offset[t] + mean), Vec(INFINITY));
      seen += active[t] * (target[t] - low);
    });
    // Halley's method on: successes − Σ chances = surplus, with log odds raised by gain · surplus.
    const Vec successes = seen / gap, gain = variance * (gap * gap), longest = kLongest / gain;
    Vec surplus(0.);
    Mask moving(true);
    for (int count = 0; count < kMostSteps && xsimd::any(moving); ++count) {
      const Vec lowered = count ? exp(-gain * surplus) : Vec(1.);
      Vec chances(0.), variances(0.), mixed(0.);
      for (Index t = 0; t < periods; ++t) {
        const Vec chance = 1. / fma(odds[t], lowered, Vec(1.));
        const Vec each = xsimd::fnma(chance, chance, chance);
        chances += chance;
        variances += each;
        mixed = fma(each, chance, mixed);
      }
      const Vec residual = successes - chances - surplus, slope = fma(gain, variances, Vec(1.));
      const Vec second = gain * gain * fma(Vec(-2.), mixed, variances), square = slope * slope;
      const Vec step = residual * slope / max(fma(0.5 * residual, second, square), 0.5 * square);
      surplus = select(moving, surplus + clamp(step, -longest, longest), surplus);
      moving &= abs(step) * gain > Vec(kLast);
    }
    return surplus * gap;
  }

 private:
  // In log odds. A step leaves an error of about a twentieth of its cube.
  static constexpr double kLongest = 3, kLast = 4e-3;
  static constexpr int kMostSteps = 10;

  Binary family_;
  Vectors against_;  // Each period's odds against, at the prior mean.
};

}  // namespace elsewise::ELSEWISE_ISA
