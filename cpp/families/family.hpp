// A family is a column's distribution given a linear predictor h and some shape parameters. Below,
// ℓ is its log-density. Each is a class that derives from `Family`, is listed in registry.hpp, and
// has these members, which are all that a directed equation needs:
//
//   kName                        that of its Python class
//   kDiscrete                    whether values have probabilities, and not a density
//   accepts(support)             whether it takes that many knots and tables
//   shapes(support)              how many shape parameters a directed equation has
//   Class(support, shape)        from those parameters, which must outlive it
//   evaluate<Derivatives>(x, h)  an `Evaluation`
//   log_base(x)                  the part of ℓ that `evaluate` leaves out, which is free of h
//   for_each_shape(cell, use)    calls `use(a, ShapeDerivatives)` for each shape parameter a
//   draw(h, random)              moves the stream on by `kRandomWords`, whatever h is
//
// If ℓ is not concave in h, Laplace's method would reward a unit whose mode is about to vanish.
// Such a family clears `kConcave`, and has `softened(cell)`: a positive stand-in for −ℓ'' in
// Laplace's determinant, which is then also the curvature that `for_each_shape` differentiates.
//
// One that derives from `ExponentialFamily` gets three of these from its moments, and serves in
// undirected models too.
#pragma once

#include <array>
#include <string_view>

#include "core/support.hpp"
#include "kernels/random.hpp"

namespace elsewise::ELSEWISE_ISA {

struct Evaluation {
  Vec mean, log_density;
  Vec score, curvature, third;  // ℓ', −ℓ'' and −ℓ''' in h, if derivatives were asked for.
};

struct Softened {
  Vec curvature, third;  // The second is the first's derivative in h.
};

// Of ℓ, ℓ' and −ℓ'', in one shape parameter.
struct ShapeDerivatives {
  Vec log_density, score, curvature;
};

// What a family's own `log_likelihood` may leave, to spare later calls its exponentials.
using Memo = std::array<Vec, 4>;

// A cell that `log_likelihood` has seen.
struct EvaluatedCell {
  const Vec &x, &h;
  const Memo& memo;
};

// A logarithm is half the cost of a log-density. This many cells can share one, by multiplying
// their arguments together: each is at most 2, so the product stays finite.
constexpr Index kMostFactors = 1000;

// A run of cells, and where their derivatives go. Each array has `count` entries.
struct CellRun {
  Index count;
  const Vec *x, *predictor;
  const Vec* active;  // 1, or 0 for a cell that must add nothing.
  Vec *score, *curvature, *third, *scratch;
  Memo* memos;

  void keep(Index t, const Evaluation& cell) const {
    const Vec weight = active[t];
    score[t] = weight * cell.score;
    curvature[t] = weight * cell.curvature;
    third[t] = weight * cell.third;
  }
};

// Defaults, which a family may hide with its own.
template <class Derived>
class Family {
 public:
  static constexpr bool kGaussian = false, kUndirected = false, kConcave = true;

  // Returns Σ ℓ over the active cells, less `log_base`, and keeps their derivatives.
  [[gnu::flatten]] Vec log_likelihood(const CellRun run) const {
    Vec total(0.);
    for (Index t = 0; t < run.count; ++t) {
      const Vec active = run.active[t], x = run.x[t];
      if (xsimd::all(active == Vec(0.))) {
        run.score[t] = run.curvature[t] = run.third[t] = 0.;
        continue;
      }
      const Evaluation cell = self().template evaluate<true>(x, run.predictor[t]);
      total = fma(active, cell.log_density, total);
      run.keep(t, cell);
    }
    return total;
  }

  // Replaces `count` vectors of predictors, at most Most, with draws, each from its own stream.
  template <Index Most>
  [[gnu::flatten]] void draw_many(Random* streams, Index count, double* values) const {
    for (Index i = 0; i < count; ++i, values += kLanes) {
      store(values, self().draw(load(values), streams[i]));
    }
  }

 protected:
  const Derived& self() const { return static_cast<const Derived&>(*this); }
};

}  // namespace elsewise::ELSEWISE_ISA
