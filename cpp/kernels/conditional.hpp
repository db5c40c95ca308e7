// A column's distribution given its field. Losses, samplers and predictions all start here.
//
// Each family has `statistics()`, `statistic(which, x)`, `moments<Second>(field)` and
// `draw(field, random)`.
#pragma once

#include "kernels/gaussian.hpp"
#include "kernels/levels.hpp"
#include "kernels/truncated.hpp"

namespace elsewise::ELSEWISE_ISA {

// Replaces `count` vectors of fields, at most Most, with draws, each from its own stream.
template <Index Most, class Conditional>
[[gnu::flatten]] void draw_many(const Conditional& conditional, Random* streams, Index count,
                                double* values) {
  for (Index i = 0; i < count; ++i, values += kLanes) {
    store(values, conditional.draw(load(values), streams[i]));
  }
}

template <Index Most>
void draw_many(const Truncated& conditional, Random* streams, Index count, double* values) {
  conditional.draw_many<Most>(streams, count, values);
}

// Calls `action` with the family that `support` names; does nothing for a given column.
template <class Action>
void with_conditional(const Support& support, const double* shape, Action&& action) {
  switch (support.kind) {
    case Support::Kind::levels:
      if (support.two_levels()) return action(Binary(support, shape));
      return action(Levels(support, shape));
    case Support::Kind::interval:
      return action(Truncated(support, shape));
    case Support::Kind::real:
      return action(Gaussian(support, shape));
    case Support::Kind::given:
      return;
  }
}

}  // namespace elsewise::ELSEWISE_ISA
