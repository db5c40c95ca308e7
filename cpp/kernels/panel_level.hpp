// The posterior mode of a yes/no equation's level, where that is its only trait.
//
// The level multiplies every period's odds alike. So after one exponential a cell, each step of the
// search costs a division a cell, and no matrix. The general search then has only to confirm it.
#pragma once

#include "kernels/panel_cells.hpp"

namespace elsewise::ELSEWISE_ISA {

class LevelSearch {
 public:
  static bool suits(const PanelModel& model, const Equation& equation) {
    const auto has_trait = [](const Term& term) { return term.trait >= 0; };
    const auto& terms = equation.terms;
    const auto level = std::find_if(terms.begin(), terms.end(), has_trait);
    return equation.support.two_levels() && std::count_if(level, terms.end(), has_trait) == 1 &&
           level->column < 0 && level->step == 0 && model.parameters[level->parameter] == 1;
  }

  explicit LevelSearch(Index periods) : against_(periods) {}

  // With a Gaussian prior on the level, the mode is its mean plus its variance times the result.
  [[gnu::flatten]] Vec pull_at_mode(const Cells& cells, Vec mean, Vec variance) {
    const Support& support = cells.equation().support;
    const double gap = support.high() - support.low();
    const Vec *active = cells.active(), *target = cells.target(), *offset = cells.fields().offset();
    Vec seen(0.), *odds = against_.data();
    for_periods(against_.size(), [=, &seen, low = support.low()](Index t) {
      odds[t] = select(active[t] > Vec(0.), exp(-gap * (offset[t] + mean)), Vec(INFINITY));
      seen += active[t] * (target[t] - low);
    });
    // Halley's method on: successes − Σ chances = surplus, with log odds raised by reach · surplus.
    const Vec successes = seen / gap, reach = variance * (gap * gap), longest = kLongest / reach;
    Vec surplus(0.);
    Mask moving(true);
    for (int count = 0; count < kMostSteps && xsimd::any(moving); ++count) {
      const Vec lowered = count ? exp(-reach * surplus) : Vec(1.);
      Vec chances(0.), variances(0.), mixed(0.);
      for (const Vec against : against_) {
        const Vec chance = 1. / fma(against, lowered, Vec(1.));
        const Vec spread = xsimd::fnma(chance, chance, chance);
        chances += chance;
        variances += spread;
        mixed = fma(spread, chance, mixed);
      }
      const Vec misfit = successes - chances - surplus, slope = fma(reach, variances, Vec(1.));
      const Vec bend = reach * reach * fma(Vec(-2.), mixed, variances), square = slope * slope;
      const Vec step = misfit * slope / max(fma(0.5 * misfit, bend, square), 0.5 * square);
      surplus = select(moving, surplus + clamp(step, -longest, longest), surplus);
      moving &= abs(step) * reach > Vec(kLast);
    }
    return surplus * gap;
  }

 private:
  // In log odds. A step leaves an error of about a twentieth of its cube.
  static constexpr double kLongest = 3, kLast = 4e-3;
  static constexpr int kMostSteps = 10;

  Vectors against_;  // Each period's odds against, at the prior mean.
};

}  // namespace elsewise::ELSEWISE_ISA
