// One equation's linear predictor, for a group of units: h = offset + design · random effects.
#pragma once

#include "kernels/small_matrices.hpp"
#include "kernels/unit_group.hpp"

namespace elsewise::ELSEWISE_ISA {

// Loops over periods work on local copies of their bounds and pointers. A store of a vector may
// alias anything, so the compiler would otherwise reload those at every turn.
template <class Action>
[[gnu::always_inline]] inline void for_periods(const Index periods, const Action action) {
#pragma GCC unroll 2
  for (Index t = 0; t < periods; ++t) action(t);
}

class LinearPredictor {
 public:
  LinearPredictor(const PanelModel& model, const Equation& equation, UnitGroup& group) : sums_(1) {
    for (const Term& term : equation.terms) {
      const auto slot =
          std::find(random_effects_.begin(), random_effects_.end(), term.random_effect) -
          random_effects_.begin();
      if (term.random_effect >= 0 && slot == width()) random_effects_.push_back(term.random_effect);
      sums_.resize(1 + width());
      sums_[term.random_effect < 0 ? 0 : 1 + slot].summands.push_back(
          {group.source(term), &model.parameters[term.parameter], term.step});
    }
    for (Sum& sum : sums_) {
      const Summand* only = sum.summands.size() == 1 ? &sum.summands[0] : nullptr;
      const bool plain = only && only->step == 0 && *only->coefficient == 1;
      if (!plain) sum.cells.resize(group.most_periods());
      sum.values = plain ? only->source : sum.cells.data();
    }
  }

  // A copy's sums would point into the original's cells.
  LinearPredictor(LinearPredictor&&) = default;

  // The number of random effects in use, each of which has a slot.
  Index width() const { return static_cast<Index>(random_effects_.size()); }
  Index random_effect(Index slot) const { return random_effects_[slot]; }
  const Vec* offset() const { return sums_[0].values; }
  const Vec* design(Index slot) const { return sums_[1 + slot].values; }

  // Call once the group has been read.
  void update(const UnitGroup& group) {
    begin_ = group.begin();
    periods_ = group.periods();
    for (Sum& sum : sums_) {
      if (sum.cells.empty()) continue;
      Index t = 0;
      for (; t + kRun <= periods_; t += kRun) add_up<kRun>(sum, t);
      for (; t < periods_; ++t) add_up<1>(sum, t);
    }
  }

  // out = start + design · random effects, where no start stands for zero.
  void combine(const Vec* start, const Vec* random_effects, Vec* out) const {
    if (width() == 0) for_periods(periods_, [=](Index t) { out[t] = start ? start[t] : Vec(0.); });
    for (Index j = 0; j < width(); ++j, start = out) {
      const Vec random_effect = random_effects[random_effects_[j]], *column = design(j);
      if (start) {
        for_periods(periods_, [=](Index t) { out[t] = fma(column[t], random_effect, start[t]); });
      } else {
        for_periods(periods_, [=](Index t) { out[t] = column[t] * random_effect; });
      }
    }
  }

  // total += designᵀ · cells
  void add_transposed(const Vec* cells, Vec* total) const {
    for (Index j = 0; j < width(); ++j)
      total[random_effects_[j]] += dot(periods_, cells, design(j));
  }

 private:
  static constexpr int kRun = 4;

  struct Summand {
    const Vec* source;
    const double* coefficient;
    Index step;
  };
  struct Sum {
    std::vector<Summand> summands;
    Vectors cells;  // Empty where the values are just a column of the group.
    const Vec* values = nullptr;
  };

  template <int Run>
  void add_up(Sum& sum, Index first) const {
    Vec totals[Run];
    for (Vec& total : totals) total = 0.;
    for (const Summand& each : sum.summands) {
      const double* coefficient = each.coefficient + (begin_ + first) * each.step;
      for (int i = 0; i < Run; ++i) {
        totals[i] = fma(Vec(coefficient[i * each.step]), each.source[first + i], totals[i]);
      }
    }
    Vec* const out = sum.cells.data() + first;
    for (int i = 0; i < Run; ++i) out[i] = totals[i];
  }

  Index begin_ = 0, periods_ = 0;
  std::vector<Index> random_effects_;
  std::vector<Sum> sums_;  // The offset, and then each slot's column of the design.
};

}  // namespace elsewise::ELSEWISE_ISA
