// Panels: each unit is a run of periods, and has a Gaussian vector of random effects.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "core/isa.hpp"
#include "core/support.hpp"

namespace elsewise {

// One summand of a linear predictor at period t:
//
//   parameters[parameter + step · t] × column[t − lag] × random_effects[random_effect]
//
// A negative column or random effect stands for 1.
// A missing cell, or one before period 0, reads as 0.
struct Term {
  Index column, lag, parameter, step, random_effect;
};

// A column that holds (log(target + shift) − centre) / scale, and so must follow each draw.
struct LogColumn {
  Index column = -1;  // Negative if there is none.
  double shift = 0, centre = 0, scale = 1;
};

// The conditional of one column, whose terms sum to its family's linear predictor. That of a
// Gaussian is the mean, with the log precision for a shape.
struct Equation {
  Support support;
  Index target = 0;
  Index shape = 0;  // Where its `support.shapes` shape parameters start.
  std::vector<Term> terms;

  // The next two matter only in a rollout.
  Index gate = -1;  // A 0/1 equation that is drawn first, and where it is 0 makes this one 0.
  LogColumn logged;
};

// A unit's random effects are M · (r, z), where r holds its initial-condition regressors, and its
// standardised random effects z are standard normal. M is the first parameters, row by row.
struct PanelModel {
  std::vector<Equation> equations;
  std::vector<double> parameters;
  Index random_effects = 0;  // How many: d.

  // A family with no shape among the parameters reads a zero.
  const double* shape(const Equation& equation) const {
    static constexpr double kFlat = 0;
    return equation.support.shapes ? &parameters[equation.shape] : &kFlat;
  }

  // The last parameter is a constant, whose score is left at zero.
  Index fixed() const { return static_cast<Index>(parameters.size()) - 1; }
};

// Every matrix of a panel has a column for each unit.
struct PanelData {
  Index periods = 0;
  Index units = 0;
  std::vector<Input> columns;  // Each (periods, units), NaN where missing.
  std::vector<bool> averaged;  // Whether a column reads as the mean of its values so far.
  View<const bool> active;     // (equations × periods, units): the cells that are modelled.
  Input precision;  // Optional, (equations, units): scales a Gaussian equation's precision.

  // (2, units): each unit's first period and the one after its last. Outside those it has no active
  // cell, and before them no value in an averaged column. Work is done only within them.
  View<const std::int32_t> spans;
  const std::int64_t* order = nullptr;  // Optional: the units, with like spans side by side.
};

// The log-likelihood with each unit's random effects integrated out: exactly if every equation is
// Gaussian, and by Laplace's method otherwise. The gradient is exactly that of the value.
struct Integration {
  Input regressors;  // (regressors, units)
  Input weights;     // Optional, (1, units): multiplies a unit's share of the sums.
  Input known;       // Optional, (d, units): z, to condition on and not integrate over.

  // Optional, (nodes, 1 + d): weights, and points for a standard normal. With them the value and
  // the scores are by adaptive quadrature about Laplace's posterior.
  Input rule;
  // Optional, (d, units): the z from which each search for a mode starts, unless that is NaN. It is
  // left at the mode, which is close to that of the solver's next parameters.
  Output modes;

  // If not, the gradient, `scores`, `prior_score` and `residual` are void.
  bool differentiated = true;
  double* sums = nullptr;  // The value, then the gradient.
  // All optional and unweighted. They must hold zeros, which stay outside a unit's span.
  Output values;        // (1, units)
  Output scores;        // (parameters, units)
  Output standardised;  // (d, units): the posterior mean of z.
  Output covariance;    // (d², units): the posterior covariance of z.
  Output information;   // (d², units): what the unit's rows say about its random effects.
  Output prior_score;   // (d, units): the derivative in the random effects' prior mean.
  Output mode_score;    // The same, of the cells' log-density at the mode alone.
  Output curvature;     // Like `active`: minus the second derivative in the linear predictor.
  Output residual;      // Like `active`: the derivative in it, over a Gaussian's precision.
  Output means;         // Like `active`: each cell's conditional mean, at the mode.

  // Optional, all or none: the parts of Gauss-Newton's matrix. J and Z are the predictors'
  // derivatives in the parameters and the random effects, at the mode; W is `curvature`; HHᵀ is the
  // random effects' posterior covariance; and V = W − WZHHᵀZᵀW discounts what a unit's own random
  // effects could absorb.
  double* products = nullptr;  // Sums, at `product_places`, that with their transpose make JᵀWJ.
  Output absorbed;             // (parameters × d, units): JᵀWZH.
  Output net_cross;            // The same shape: JᵀVZ.
  Output net_information;      // (d², units): ZᵀVZ.
};

// A row and a column for each pair of an equation's terms, or one a period. They may repeat.
std::vector<std::array<Index, 2>> product_places(const PanelModel& model, Index periods);

template <Isa>
void integrate_panel(const PanelModel& model, const PanelData& data, const Integration& job);

// Steps through the periods, replacing each active cell by a draw, or else by its conditional mean.
struct Rollout {
  std::vector<Index> order;             // Of the equations within a period, without the gates.
  Input random_effects;                 // (d, units)
  const std::uint64_t* keys = nullptr;  // With the seed, they fix the draws. None: use means.
  std::uint64_t seed = 0;

  Output values;       // Like `active`.
  Output means;        // The conditional mean of an active cell, and the value of any other.
  Output log_density;  // Optional: that of each cell held within the spans, up to a constant.
  bool held = false;   // Whether `values` and `means` already have the cells outside the spans.
};

template <Isa>
void roll_panel(const PanelModel& model, const PanelData& data, const Rollout& job);

}  // namespace elsewise
