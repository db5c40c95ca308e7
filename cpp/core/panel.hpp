// Panels: each unit is a run of periods, and has a Gaussian vector of hidden traits.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "core/isa.hpp"
#include "core/support.hpp"

namespace elsewise {

// One summand of a field at period t:
//
//   parameters[parameter + step · t] × column[t − lag] × traits[trait]
//
// A negative column or trait stands for 1. A missing cell, or one before period 0, reads as 0.
struct Term {
  Index column, lag, parameter, step, trait;
};

// The conditional of one column. For a real column the terms sum to the mean, and the shape is the
// log precision; for the others they sum to the field, and the shape is that of `Support`.
struct Equation {
  Support support;
  Index target = 0;
  Index shape = 0;  // Where the shape starts among the parameters. Two levels have none.
  std::vector<Term> terms;

  bool real() const { return support.kind == Support::Kind::real; }
  Index shapes() const {
    if (support.kind != Support::Kind::levels) return 1;
    return support.count > 2 ? 1 + support.tables : 0;
  }
};

// A unit's traits are M · (its features, its position), and its position is standard normal.
// M is the first traits × (features + traits) parameters, row by row.
struct PanelModel {
  std::vector<Equation> equations;
  std::vector<double> parameters;
  Index traits = 0;

  // Two levels have no shape among the parameters, and read as flat.
  const double* shape(const Equation& equation) const {
    static constexpr double kFlat = 0;
    return equation.shapes() ? &parameters[equation.shape] : &kFlat;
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
  Input precision;             // Optional, (equations, units): scales a real equation's precision.
};

// The log-likelihood with each unit's position integrated out: exactly if every equation is real,
// and by Laplace's method otherwise. The gradient is exactly that of the value.
struct Integration {
  Input features;  // (features, units)
  Input weights;   // Optional, (1, units): multiplies a unit's share of the sums.
  Input known;     // Optional, (traits, units): positions to condition on and not integrate over.

  bool differentiated = true;  // If not, the gradient, `scores`, `pull` and `residual` are void.
  double* sums = nullptr;      // The value, then the gradient.
  // All optional, and unweighted.
  Output values;       // (1, units)
  Output scores;       // (parameters, units)
  Output position;     // (traits, units): the posterior mean.
  Output covariance;   // (traits², units): the posterior covariance of the position.
  Output information;  // (traits², units): what the unit's rows say about its traits.
  Output pull;         // (traits, units): the derivative in the traits' prior mean.
  Output mode_pull;    // The same, of the cells' log-density at the mode alone.
  Output curvature;    // Like `active`: minus the second derivative in the sum of the terms.
  Output residual;     // Like `active`: the value less its conditional mean.

  // Optional, all or none: the parts of Gauss-Newton's matrix. J and Z are the fields' derivatives
  // in the parameters and the traits, at the mode; W is `curvature`; HHᵀ is the traits' posterior
  // covariance; and V = W − WZHHᵀZᵀW discounts what a unit's own traits could absorb.
  double* products = nullptr;  // Sums, at `product_places`, that with their transpose make JᵀWJ.
  Output absorbed;             // (parameters × traits, units): JᵀWZH.
  Output net_cross;            // The same shape: JᵀVZ.
  Output net_information;      // (traits², units): ZᵀVZ.
};

// A row and a column for each pair of an equation's terms, or one a period. They may repeat.
std::vector<std::array<Index, 2>> product_places(const PanelModel& model, Index periods);

template <Isa>
void integrate_panel(const PanelModel& model, const PanelData& data, const Integration& job);

// Steps through the periods, replacing each active cell by a draw, or else by its conditional mean.
struct Rollout {
  Input traits;                         // (traits, units)
  const std::uint64_t* keys = nullptr;  // With the seed, they fix the draws. None: use means.
  std::uint64_t seed = 0;

  Output values;       // Like `active`.
  Output means;        // The conditional mean of an active cell, and the value of any other.
  Output log_density;  // Optional: that of each cell that was held, up to a constant.
};

template <Isa>
void roll_panel(const PanelModel& model, const PanelData& data, const Rollout& job);

}  // namespace elsewise
