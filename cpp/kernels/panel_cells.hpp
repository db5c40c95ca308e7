// One equation's cells for a group of units: their density, and its derivatives.
#pragma once

#include "kernels/conditional.hpp"
#include "kernels/small_matrices.hpp"
#include "kernels/unit_group.hpp"

namespace elsewise::ELSEWISE_ISA {

// The sum of a cell's terms is h = offset + design · traits. Below, ℓ is the cell's log-density.
class Cells {
 public:
  Cells(const PanelModel& model, Index index, Index periods)
      : model_(model), equation_(model.equations[index]), index_(index), periods_(periods) {
    for (const Term& term : equation_.terms) {
      const auto found = std::find(traits_.begin(), traits_.end(), term.trait);
      slots_.push_back(found - traits_.begin());
      if (term.trait >= 0 && found == traits_.end()) traits_.push_back(term.trait);
    }
    for (Vectors* buffer :
         {&offset_, &sum_, &slope_, &curvature_, &skew_, &spread_, &shift_, &adjoint_, &scratch_}) {
      buffer->assign(periods, Vec(0.));
    }
    design_.resize(width() * periods);
    covaried_.resize(width() * periods);
  }

  const Equation& equation() const { return equation_; }
  bool real() const { return equation_.real(); }
  Index width() const { return static_cast<Index>(traits_.size()); }
  Index trait(Index slot) const { return traits_[slot]; }

  // Each has a value a period.
  const Vec* target() const { return target_; }
  const Vec* active() const { return active_; }
  const Vec* offset() const { return offset_.data(); }
  const Vec* design(Index slot) const { return &design_[slot * periods_]; }
  const Vec* curvature() const { return curvature_.data(); }

  void read(UnitGroup& group) {
    target_ = group.column(equation_.target);
    active_ = group.active(index_);
    if (real()) precision_ = precision_of(model_, equation_) * group.precision_scale(index_);
    std::fill(offset_.begin(), offset_.end(), Vec(0.));
    std::fill(design_.begin(), design_.end(), Vec(0.));
    for (std::size_t k = 0; k < slots_.size(); ++k) {
      const Term term = equation_.terms[k];
      const Vec* source = group.source(term);
      const double* coefficient = &model_.parameters[term.parameter];
      Vec* total = term.trait < 0 ? offset_.data() : &design_[slots_[k] * periods_];
      for (Index t = 0, end = periods_; t < end; ++t) {
        total[t] = fma(Vec(coefficient[t * term.step]), source[t], total[t]);
      }
    }
  }

  // Returns Σ ℓ at the given traits, and keeps each cell's first three derivatives in h.
  Vec evaluate(const Vec* traits) {
    sum_ = offset_;
    add_design_times(traits, sum_.data());
    if (real()) return evaluate_real();
    Vec value(0.);
    with_shape([&](const auto& conditional) { value = evaluate_with(conditional); });
    return value;
  }

  // Adds the gradient of Σ ℓ in the traits.
  void add_pull(Vec* pull) { add_transposed(slope_.data(), pull); }

  // Adds minus its Hessian.
  void add_information(Vec* information) {
    const Index d = model_.traits;
    for (Index j = 0; j < width(); ++j) {
      for (Index t = 0; t < periods_; ++t) scratch_[t] = curvature_[t] * design(j)[t];
      for (Index k = 0; k <= j; ++k) {
        const Vec entry = dot(periods_, scratch_.data(), design(k));
        information[traits_[j] * d + traits_[k]] += entry;
        if (k < j) information[traits_[k] * d + traits_[j]] += entry;
      }
    }
  }

  // Takes the traits' posterior covariance, and adds the gradient in the traits of Laplace's
  // log-determinant term.
  void add_skew_pull(const Vec* covariance, Vec* pull) {
    std::fill(covaried_.begin(), covaried_.end(), Vec(0.));
    std::fill(spread_.begin(), spread_.end(), Vec(0.));
    for (Index j = 0; j < width(); ++j) {
      Vec* covaried = &covaried_[j * periods_];
      add_design_times(covariance + traits_[j] * model_.traits, covaried);
      for (Index t = 0; t < periods_; ++t) spread_[t] = fma(covaried[t], design(j)[t], spread_[t]);
    }
    if (real()) return;
    for (Index t = 0; t < periods_; ++t) scratch_[t] = -0.5 * skew_[t] * spread_[t];
    add_transposed(scratch_.data(), pull);
  }

  // Adds the derivatives of the marginal log-likelihood in this equation's parameters to `scores`,
  // and that in the traits' prior mean to `pull`. `shift` is the traits' mean less their mode.
  void add_scores(UnitGroup& group, const Vec* traits, const Vec* shift, Vec* scores, Vec* pull) {
    std::fill(shift_.begin(), shift_.end(), Vec(0.));
    add_design_times(shift, shift_.data());
    for (Index t = 0; t < periods_; ++t) {
      adjoint_[t] = slope_[t] - 0.5 * skew_[t] * spread_[t] - curvature_[t] * shift_[t];
    }
    add_transposed(adjoint_.data(), pull);
    for (std::size_t k = 0; k < slots_.size(); ++k) {
      const Term term = equation_.terms[k];
      const Vec *source = group.source(term), *adjoint = adjoint_.data();
      if (term.trait >= 0) {
        const Vec* covaried = &covaried_[slots_[k] * periods_];
        for (Index t = 0; t < periods_; ++t) {
          scratch_[t] = adjoint_[t] * traits[term.trait] + slope_[t] * shift[term.trait] -
                        curvature_[t] * covaried[t];
        }
        adjoint = scratch_.data();
      }
      Vec* score = scores + term.parameter;
      if (term.step == 0) *score += dot(periods_, adjoint, source);
      for (Index t = 0; t < periods_ * term.step; ++t) score[t] += adjoint[t] * source[t];
    }
    if (real()) return add_precision_score(scores + equation_.shape);
    if (equation_.shapes() == 0) return;
    with_shape(
        [&](const auto& conditional) { add_shape_scores(conditional, scores + equation_.shape); });
  }

  // Call after `add_scores`.
  void write(const UnitGroup& group, const Integration& job) const {
    for (Index t = 0; job.curvature && t < periods_; ++t) {
      group.put(job.curvature, index_ * periods_ + t, curvature_[t]);
    }
    for (Index t = 0; job.residual && t < periods_; ++t) {
      group.put(job.residual, index_ * periods_ + t, adjoint_[t] / precision_);
    }
  }

 private:
  // Added to each squared residual, so that a column with no noise has a finite precision.
  static constexpr double kLeastVariance = 1e-8;

  template <class Action>
  void with_shape(Action&& action) const {
    const double flat = 0;
    const double* shape = equation_.shapes() ? &model_.parameters[equation_.shape] : &flat;
    with_conditional(equation_.support, shape, action);
  }

  void add_design_times(const Vec* traits, Vec* total) {
    for (Index j = 0; j < width(); ++j) {
      const Vec trait = traits[traits_[j]], *column = design(j);
      for (Index t = 0, end = periods_; t < end; ++t) total[t] = fma(column[t], trait, total[t]);
    }
  }

  void add_transposed(const Vec* cells, Vec* total) {
    for (Index j = 0; j < width(); ++j) total[traits_[j]] += dot(periods_, cells, design(j));
  }

  Vec evaluate_real() {
    const Vec precision = precision_;
    Vec count(0.), squares(0.);
    for (Index t = 0, end = periods_; t < end; ++t) {
      const Vec residual = active_[t] * (target_[t] - sum_[t]);
      count += active_[t];
      squares = fma(residual, residual, squares);
      slope_[t] = precision * residual;
      curvature_[t] = precision * active_[t];
    }
    const Vec each = log(precision / 0x1.921fb54442d18p2) - precision * kLeastVariance;
    return 0.5 * (count * each - precision * squares);
  }

  void keep_derivatives(Index t, Vec mean, Vec variance, Vec with_square) {
    slope_[t] = active_[t] * (target_[t] - mean);
    curvature_[t] = active_[t] * variance;
    skew_[t] = active_[t] * fma(-2. * mean, variance, with_square);
  }

  // One logarithm serves a run of cells, whose factors are each at most two.
  [[gnu::flatten]] Vec evaluate_with(const Binary& conditional) {
    constexpr Index kRun = 512;
    for (Index t = 0, end = periods_; t < end; ++t) scratch_[t] = conditional.rarer_odds(sum_[t]);
    Vec value(0.);
    for (Index first = 0; first < periods_; first += kRun) {
      Vec product(1.);
      for (Index t = first, end = std::min(first + kRun, periods_); t < end; ++t) {
        const Vec odds = scratch_[t];
        const auto m = conditional.moments_but_logarithm<true>(sum_[t], odds);
        value = fma(active_[t], fma(sum_[t], target_[t], -m.log_normaliser), value);
        product = fma(product, active_[t] * odds, product);
        keep_derivatives(t, m.mean[0], m.covariance[0][0], m.covariance[1][0]);
      }
      value -= log(product);
    }
    return value;
  }

  template <class Conditional>
  [[gnu::flatten]] Vec evaluate_with(const Conditional& conditional) {
    Vec value(0.);
    for (Index t = 0, end = periods_, shapes = equation_.shapes(); t < end; ++t) {
      const Vec active = active_[t], x = target_[t];
      if (xsimd::all(active == Vec(0.))) {
        slope_[t] = curvature_[t] = skew_[t] = 0.;
        continue;
      }
      const auto m = conditional.template moments<true>(sum_[t]);
      Vec density = fma(sum_[t], x, -m.log_normaliser);
      for (Index a = 0; a < shapes; ++a) {
        density += model_.parameters[equation_.shape + a] * conditional.statistic(a + 1, x);
      }
      value = fma(active, density, value);
      keep_derivatives(t, m.mean[0], m.covariance[0][0], m.covariance[1][0]);
    }
    return value;
  }

  void add_precision_score(Vec* score) const {
    for (Index t = 0; t < periods_; ++t) {
      *score += 0.5 * (active_[t] - curvature_[t] * (spread_[t] + kLeastVariance)) +
                slope_[t] * (shift_[t] - 0.5 * (target_[t] - sum_[t]));
    }
  }

  // The variance's derivative in a shape parameter is a third cumulant that no conditional keeps.
  // It equals a kept covariance's derivative in the field, which a central difference supplies.
  template <class Conditional>
  void add_shape_scores(const Conditional& conditional, Vec* scores) const {
    constexpr double kStep = 1e-4;
    for (Index t = 0; t < periods_; ++t) {
      const auto m = conditional.template moments<true>(sum_[t]);
      const auto up = conditional.template moments<true>(sum_[t] + kStep);
      const auto down = conditional.template moments<true>(sum_[t] - kStep);
      for (Index a = 1; a < conditional.statistics() && a <= equation_.shapes(); ++a) {
        const Vec third = (up.covariance[a][0] - down.covariance[a][0]) / (2 * kStep);
        scores[a - 1] += active_[t] * (conditional.statistic(a, target_[t]) - m.mean[a] -
                                       shift_[t] * m.covariance[a][0] - 0.5 * spread_[t] * third);
      }
    }
  }

  const PanelModel& model_;
  const Equation& equation_;
  const Index index_, periods_;
  std::vector<Index> traits_, slots_;  // The traits in use, and each term's place among them.
  const Vec *target_ = nullptr, *active_ = nullptr;
  Vec precision_ = 1.;
  Vectors offset_, design_, sum_;
  Vectors slope_, curvature_, skew_;  // ℓ', −ℓ'' and −ℓ'''.
  Vectors covaried_, spread_;         // Cov(trait, h) and Var(h) under the posterior.
  Vectors shift_, adjoint_, scratch_;
};

}  // namespace elsewise::ELSEWISE_ISA
