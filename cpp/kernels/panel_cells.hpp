// One equation's cells for a group of units: their density, and its derivatives.
#pragma once

#include "families/registry.hpp"
#include "kernels/panel_predictor.hpp"

namespace elsewise::ELSEWISE_ISA {

// Below, h is a cell's linear predictor and ℓ is its log-density.
class Cells {
 public:
  Cells(const PanelModel& model, Index index, UnitGroup& group)
      : model_(model),
        equation_(model.equations[index]),
        group_(group),
        index_(index),
        predictor_(model, equation_, group),
        family_(equation_.support, model.shape(equation_)),
        target_(group.column(equation_.target)),
        active_(group.active(index)),
        information_(predictor_.width() * predictor_.width()),
        memos_(group.most_periods()) {
    for (Vectors* buffer :
         {&mode_, &score_, &curvature_, &third_, &variance_, &shift_, &adjoint_, &scratch_}) {
      buffer->assign(group.most_periods(), Vec(0.));
    }
  }

  const Equation& equation() const { return equation_; }
  const LinearPredictor& predictor() const { return predictor_; }
  bool gaussian() const { return equation_.support.gaussian; }

  // Each has a value for each of these.
  Index periods() const { return periods_; }
  const Vec* target() const { return target_; }
  const Vec* active() const { return active_; }
  const Vec* curvature() const { return curvature_.data(); }

  // Call once the group has been read.
  void update() {
    periods_ = group_.periods();
    predictor_.update(group_);
    if (!gaussian()) return update_base();
    noise_ = group_.noise(index_);
    const Vec precision = noise_.precision(), *active = active_;
    Vec count(0.), *curvature = curvature_.data();
    for_periods(periods_, [=, &count](Index t) {
      curvature[t] = precision * active[t];
      count += active[t];
    });
    count_ = count;
  }

  // Returns Σ ℓ at the given random effects, and keeps each cell's first three derivatives in h.
  Vec evaluate(const Vec* random_effects) {
    if (gaussian()) return evaluate_gaussian(random_effects);
    predictor_.combine(predictor_.offset(), random_effects, mode_.data());
    const CellRun run{periods_,      target_,         mode_.data(),
                      active_,       score_.data(),   curvature_.data(),
                      third_.data(), scratch_.data(), memos_.data()};
    Vec value(0.);
    family_.visit([&](const auto& family) { value = family.log_likelihood(run); });
    return base_ + value;
  }

  // Call at the mode. Replaces the curvature of a family that is not concave, and says if it did.
  [[gnu::flatten]] bool soften() {
    family_.visit([&](const auto& family) {
      if constexpr (!std::decay_t<decltype(family)>::kConcave) {
        true_curvature_.swap(curvature_);
        curvature_.resize(true_curvature_.size());
        for (Index t = 0; t < periods_; ++t) {
          const Softened cell = family.softened(evaluated(t));
          curvature_[t] = active_[t] * cell.curvature;
          third_[t] = active_[t] * cell.third;
        }
      }
    });
    return !true_curvature_.empty();
  }

  // Adds the gradient of Σ ℓ in the random effects.
  void add_mode_score(Vec* total) const { predictor_.add_transposed(score_.data(), total); }

  // Adds minus its Hessian.
  void add_information(Vec* information) {
    const Index d = model_.random_effects, width = predictor_.width();
    for (Index j = 0; j < width; ++j) {
      multiply(curvature_.data(), predictor_.design(j), scratch_.data());
      for (Index k = 0; k <= j; ++k) {
        const Vec entry = dot(periods_, scratch_.data(), predictor_.design(k));
        information_[j * width + k] = information_[k * width + j] = entry;
        const Index row = predictor_.random_effect(j), column = predictor_.random_effect(k);
        information[row * d + column] += entry;
        if (k < j) information[column * d + row] += entry;
      }
    }
  }

  // Takes the random effects' posterior covariance, and adds the gradient in the random effects of
  // Laplace's log-determinant term, in which a Gaussian equation has no part.
  void add_determinant_score(const Vec* covariance, Vec* total) {
    if (gaussian()) return;
    Vec *variance = variance_.data(), *scratch = scratch_.data();
    for (Index j = 0; j < predictor_.width(); ++j) {
      const Vec* column = predictor_.design(j);
      predictor_.combine(nullptr, covariance + predictor_.random_effect(j) * model_.random_effects,
                         scratch);
      for_periods(periods_, [=](Index t) {
        variance[t] = fma(scratch[t], column[t], j ? variance[t] : Vec(0.));
      });
    }
    const Vec* third = third_.data();
    Vec* adjoint = adjoint_.data();
    for_periods(periods_, [=](Index t) { adjoint[t] = -0.5 * third[t] * variance[t]; });
    predictor_.add_transposed(adjoint, total);
  }

  // Call after `add_determinant_score`. Adds the derivatives of the marginal log-likelihood in this
  // equation's parameters to `scores`, and that in the random effects' prior mean to `prior_score`.
  // `shift` is the random effects' mean less their mode.
  void add_parameter_scores(const Vec* random_effects, const Vec* shift, const Vec* covariance,
                            Vec* scores, Vec* prior_score) {
    const Vec *score = score_.data(), *curvature = curvature_.data(), *moved = shift_.data();
    Vec *adjoint = adjoint_.data(), *scratch = scratch_.data();
    const Vec* exact = true_curvature_.empty() ? curvature : true_curvature_.data();
    predictor_.combine(nullptr, shift, shift_.data());
    for_periods(periods_, [=, approximate = !gaussian()](Index t) {
      adjoint[t] = xsimd::fnma(exact[t], moved[t], approximate ? score[t] + adjoint[t] : score[t]);
    });
    predictor_.add_transposed(adjoint, prior_score);
    for (const Term term : equation_.terms) {
      if (term.parameter == model_.fixed()) continue;
      const Vec* cells = term.random_effect < 0 ? adjoint : scratch;
      if (term.random_effect >= 0) {
        const Index j = term.random_effect;
        const Vec mode = random_effects[j], own_shift = shift[j];
        predictor_.combine(nullptr, covariance + j * model_.random_effects, scratch);
        for_periods(periods_, [=](Index t) {
          scratch[t] = adjoint[t] * mode + score[t] * own_shift - curvature[t] * scratch[t];
        });
      }
      add_term_score(term, cells, scores);
    }
    if (gaussian()) return add_precision_score(covariance, scores + equation_.shape);
    for_each_shape([=, shapes = scores + equation_.shape](Index t, Index a, const auto& of) {
      shapes[a] +=
          active_[t] * (of.log_density + shift_[t] * of.score - 0.5 * variance_[t] * of.curvature);
    });
  }

  // A quadrature's scores are linear in each cell's, so those are summed over the nodes first.
  void clear_nodes() { node_scores_.assign((1 + model_.random_effects) * periods_, Vec(0.)); }

  // Call after `evaluate` at a node. Adds the shape parameters' scores at once.
  void add_node(Vec weight, const Vec* random_effects, Vec* scores) {
    for (Index slot = -1; slot < predictor_.width(); ++slot) {
      const Index j = slot < 0 ? -1 : predictor_.random_effect(slot);
      const Vec scale = slot < 0 ? weight : weight * random_effects[j];
      for_periods(periods_, [=, total = node_scores(j), score = score_.data()](Index t) {
        total[t] = fma(scale, score[t], total[t]);
      });
    }
    Vec* shapes = scores + equation_.shape;
    if (gaussian()) *shapes += weight * GaussianNoise::log_precision_score(count_, squares_);
    for_each_shape([=](Index t, Index a, const ShapeDerivatives& of) {
      shapes[a] += weight * active_[t] * of.log_density;
    });
  }

  void add_node_scores(Vec* scores) {
    for (const Term term : equation_.terms) {
      if (term.parameter == model_.fixed()) continue;
      add_term_score(term, node_scores(term.random_effect), scores);
    }
  }

  // Call after `add_parameter_scores`.
  void write(const Integration& job) const {
    for (Index t = 0; job.curvature && t < periods_; ++t) {
      group_.put_cell(job.curvature, index_, t, curvature_[t]);
    }
    for (Index t = 0; job.residual && t < periods_; ++t) {
      group_.put_cell(job.residual, index_, t, adjoint_[t] / noise_.precision());
    }
    for (Index t = 0; job.means && t < periods_; ++t) {
      Vec mean = target_[t] - score_[t] / noise_.precision();
      family_.visit([&](const auto& family) {
        mean = family.template evaluate<false>(target_[t], mode_[t]).mean;
      });
      group_.put_cell(job.means, index_, t, mean);
    }
  }

 private:
  // Added to each squared residual, so that a column with no noise has a finite precision.
  static constexpr double kLeastVariance = 1e-8;

  void update_base() {
    if (equation_.support.shapes == 0) return;
    base_ = 0.;
    family_.visit([&](const auto& family) {
      for (Index t = 0; t < periods_; ++t)
        base_ = fma(active_[t], family.log_base(target_[t]), base_);
    });
  }

  EvaluatedCell evaluated(Index t) const { return {target_[t], mode_[t], memos_[t]}; }

  void multiply(const Vec* a, const Vec* b, Vec* out) const {
    for_periods(periods_, [=](Index t) { out[t] = a[t] * b[t]; });
  }

  Vec evaluate_gaussian(const Vec* random_effects) {
    const Vec *target = target_, *curvature = curvature_.data();
    Vec squares(0.), *score = score_.data();
    predictor_.combine(predictor_.offset(), random_effects, score);
    for_periods(periods_, [=, &squares](Index t) {
      const Vec residual = target[t] - score[t];
      score[t] = curvature[t] * residual;
      squares += score[t] * residual;
    });
    squares_ = fma(count_, noise_.precision() * kLeastVariance, squares);
    return noise_.log_likelihood(count_, squares_);
  }

  void add_precision_score(const Vec* covariance, Vec* total) const {
    const Index width = predictor_.width();
    Vec expected = squares_;  // Their mean under the posterior.
    for (Index j = 0; j < width; ++j) {
      const Vec* row = covariance + predictor_.random_effect(j) * model_.random_effects;
      for (Index k = 0; k < width; ++k) {
        expected += row[predictor_.random_effect(k)] * information_[j * width + k];
      }
    }
    *total += GaussianNoise::log_precision_score(count_, expected) +
              dot(periods_, score_.data(), shift_.data());
  }

  // `cells` are the derivatives in h, times the term's random effect.
  void add_term_score(const Term& term, const Vec* cells, Vec* scores) const {
    const Vec* source = group_.source(term);
    Vec* total = scores + term.parameter + term.step * group_.begin();
    if (term.step == 0) *total += dot(periods_, cells, source);
    for_periods(periods_ * term.step,
                [=](Index t) { total[t] = fma(cells[t], source[t], total[t]); });
  }

  Vec* node_scores(Index random_effect) {
    return node_scores_.data() + (1 + random_effect) * periods_;
  }

  // Calls `use(t, a, derivatives)` for each cell and shape parameter, unless it is Gaussian.
  template <class Use>
  [[gnu::flatten]] void for_each_shape(Use use) const {
    if (equation_.support.shapes == 0) return;
    family_.visit([&](const auto& family) {
      for (Index t = 0; t < periods_; ++t) {
        if (xsimd::all(active_[t] == Vec(0.))) continue;
        family.for_each_shape(evaluated(t),
                              [&](Index a, const ShapeDerivatives& of) { use(t, a, of); });
      }
    });
  }

  const PanelModel& model_;
  const Equation& equation_;
  UnitGroup& group_;
  const Index index_;
  Index periods_ = 0;
  LinearPredictor predictor_;
  Directed family_;
  const Vec *const target_, *const active_;

  // Of a Gaussian equation. `squares_` is the precision times the sum of squared residuals.
  GaussianNoise noise_{1.};
  Vec count_ = 0., squares_ = 0.;
  Vec base_ = 0.;  // Of any other: the part of Σ ℓ that is free of h.

  Vectors information_;                // The part last added, by slot.
  Vectors node_scores_;                // Σ weight · ℓ', and the same times each random effect.
  Vectors mode_, shift_, variance_;    // h at the mode; its mean less that; and its variance.
  Vectors score_, curvature_, third_;  // ℓ', −ℓ'' and −ℓ'''.
  Vectors adjoint_;                    // The marginal log-likelihood's derivative in h.
  Vectors true_curvature_;             // Empty unless `curvature_` has been softened.
  Vectors scratch_;
  std::vector<Memo> memos_;
};

}  // namespace elsewise::ELSEWISE_ISA
