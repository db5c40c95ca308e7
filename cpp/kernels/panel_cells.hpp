// One equation's cells for a group of units: their density, and its derivatives.
#pragma once

#include "kernels/conditional.hpp"
#include "kernels/panel_fields.hpp"

namespace elsewise::ELSEWISE_ISA {

// Below, h is the sum of a cell's terms and ℓ is its log-density.
class Cells {
 public:
  Cells(const PanelModel& model, Index index, UnitGroup& group)
      : model_(model),
        equation_(model.equations[index]),
        group_(group),
        index_(index),
        periods_(group.periods()),
        fields_(model, equation_, group),
        target_(group.column(equation_.target)),
        active_(group.active(index)),
        shared_precision_(real() ? precision_of(model, equation_) : 1),
        information_(fields_.width() * fields_.width()) {
    for (Vectors* buffer :
         {&sum_, &slope_, &curvature_, &skew_, &spread_, &shift_, &adjoint_, &scratch_}) {
      buffer->assign(periods_, Vec(0.));
    }
  }

  const Equation& equation() const { return equation_; }
  const Fields& fields() const { return fields_; }
  bool real() const { return equation_.real(); }

  // Each has a value a period.
  const Vec* target() const { return target_; }
  const Vec* active() const { return active_; }
  const Vec* curvature() const { return curvature_.data(); }

  // Call once the group has been read.
  void update() {
    fields_.update();
    if (!real()) return;
    const Vec precision = precision_ = shared_precision_ * group_.precision_scale(index_);
    const Vec* active = active_;
    Vec count(0.), *curvature = curvature_.data();
    for_periods(periods_, [=, &count](Index t) {
      curvature[t] = precision * active[t];
      count += active[t];
    });
    count_ = count;
    each_cell_ = log(precision * (1 / 0x1.921fb54442d18p2)) - precision * kLeastVariance;
  }

  // Returns Σ ℓ at the given traits, and keeps each cell's first three derivatives in h.
  Vec evaluate(const Vec* traits) {
    if (real()) return evaluate_real(traits);
    fields_.combine(fields_.offset(), traits, sum_.data());
    Vec value(0.);
    with_shape([&](const auto& conditional) { value = evaluate_with(conditional); });
    return value;
  }

  // Adds the gradient of Σ ℓ in the traits.
  void add_pull(Vec* pull) const { fields_.add_transposed(slope_.data(), pull); }

  // Adds minus its Hessian.
  void add_information(Vec* information) {
    const Index d = model_.traits, width = fields_.width();
    for (Index j = 0; j < width; ++j) {
      multiply(curvature_.data(), fields_.design(j), scratch_.data());
      for (Index k = 0; k <= j; ++k) {
        const Vec entry = dot(periods_, scratch_.data(), fields_.design(k));
        information_[j * width + k] = information_[k * width + j] = entry;
        information[fields_.trait(j) * d + fields_.trait(k)] += entry;
        if (k < j) information[fields_.trait(k) * d + fields_.trait(j)] += entry;
      }
    }
  }

  // Takes the traits' posterior covariance, and adds the gradient in the traits of Laplace's
  // log-determinant term, in which a real equation has no part.
  void add_skew_pull(const Vec* covariance, Vec* pull) {
    if (real()) return;
    Vec *spread = spread_.data(), *scratch = scratch_.data();
    for (Index j = 0; j < fields_.width(); ++j) {
      const Vec* column = fields_.design(j);
      fields_.combine(nullptr, covariance + fields_.trait(j) * model_.traits, scratch);
      for_periods(periods_, [=](Index t) {
        spread[t] = fma(scratch[t], column[t], j ? spread[t] : Vec(0.));
      });
    }
    const Vec* skew = skew_.data();
    Vec* bent = adjoint_.data();
    for_periods(periods_, [=](Index t) { bent[t] = -0.5 * skew[t] * spread[t]; });
    fields_.add_transposed(bent, pull);
  }

  // Call after `add_skew_pull`. Adds the derivatives of the marginal log-likelihood in this
  // equation's parameters to `scores`, and that in the traits' prior mean to `pull`. `shift` is the
  // traits' mean less their mode.
  void add_scores(const Vec* traits, const Vec* shift, const Vec* covariance, Vec* scores,
                  Vec* pull) {
    const Vec *slope = slope_.data(), *curvature = curvature_.data(), *moved = shift_.data();
    Vec *adjoint = adjoint_.data(), *scratch = scratch_.data();
    fields_.combine(nullptr, shift, shift_.data());
    for_periods(periods_, [=, skewed = !real()](Index t) {
      adjoint[t] = xsimd::fnma(curvature[t], moved[t], skewed ? slope[t] + adjoint[t] : slope[t]);
    });
    fields_.add_transposed(adjoint, pull);
    for (const Term term : equation_.terms) {
      if (term.parameter == model_.fixed()) continue;
      const Vec *source = group_.source(term), *cells = term.trait < 0 ? adjoint : scratch;
      if (term.trait >= 0) {
        const Vec trait = traits[term.trait], own_shift = shift[term.trait];
        fields_.combine(nullptr, covariance + term.trait * model_.traits, scratch);
        for_periods(periods_, [=](Index t) {
          scratch[t] = adjoint[t] * trait + slope[t] * own_shift - curvature[t] * scratch[t];
        });
      }
      Vec* score = scores + term.parameter;
      if (term.step == 0) *score += dot(periods_, cells, source);
      for_periods(periods_ * term.step,
                  [=](Index t) { score[t] = fma(cells[t], source[t], score[t]); });
    }
    if (real()) return add_precision_score(covariance, scores + equation_.shape);
    if (equation_.shapes() == 0) return;
    with_shape(
        [&](const auto& conditional) { add_shape_scores(conditional, scores + equation_.shape); });
  }

  // Call after `add_scores`.
  void write(const Integration& job) const {
    for (Index t = 0; job.curvature && t < periods_; ++t) {
      group_.put(job.curvature, index_ * periods_ + t, curvature_[t]);
    }
    for (Index t = 0; job.residual && t < periods_; ++t) {
      group_.put(job.residual, index_ * periods_ + t, adjoint_[t] / precision_);
    }
  }

 private:
  // Added to each squared residual, so that a column with no noise has a finite precision.
  static constexpr double kLeastVariance = 1e-8;

  template <class Action>
  void with_shape(Action&& action) const {
    with_conditional(equation_.support, model_.shape(equation_), action);
  }

  void multiply(const Vec* a, const Vec* b, Vec* out) const {
    for_periods(periods_, [=](Index t) { out[t] = a[t] * b[t]; });
  }

  Vec evaluate_real(const Vec* traits) {
    const Vec *target = target_, *curvature = curvature_.data();
    Vec squares(0.), *slope = slope_.data();
    fields_.combine(fields_.offset(), traits, slope);
    for_periods(periods_, [=, &squares](Index t) {
      const Vec residual = target[t] - slope[t];
      slope[t] = curvature[t] * residual;
      squares += slope[t] * residual;
    });
    squares_ = squares;
    return 0.5 * (count_ * each_cell_ - squares);
  }

  // Returns what keeps a cell's derivatives, given its moments.
  auto derivative_keeper() {
    return [target = target_, active = active_, slope = slope_.data(), skew = skew_.data(),
            curvature = curvature_.data()](Index t, const auto& m) {
      slope[t] = active[t] * (target[t] - m.mean[0]);
      curvature[t] = active[t] * m.covariance[0][0];
      skew[t] = active[t] * fma(-2. * m.mean[0], m.covariance[0][0], m.covariance[1][0]);
    };
  }

  // One logarithm serves a run of cells, whose factors are each at most two.
  [[gnu::flatten]] Vec evaluate_with(const Binary conditional) {
    constexpr Index kRun = 512;
    const Vec *sum = sum_.data(), *target = target_, *active = active_;
    const auto keep = derivative_keeper();
    Vec value(0.), *odds = scratch_.data();
    for_periods(periods_, [=](Index t) { odds[t] = conditional.rarer_odds(sum[t]); });
    for (Index first = 0; first < periods_; first += kRun) {
      Vec product(1.);
      for (Index t = first, end = std::min(first + kRun, periods_); t < end; ++t) {
        const auto m = conditional.moments_but_logarithm<true>(sum[t], odds[t]);
        value = fma(active[t], fma(sum[t], target[t], -m.log_normaliser), value);
        product = fma(product, active[t] * odds[t], product);
        keep(t, m);
      }
      value -= log(product);
    }
    return value;
  }

  template <class Conditional>
  [[gnu::flatten]] Vec evaluate_with(const Conditional& conditional) {
    const auto keep = derivative_keeper();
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
      keep(t, m);
    }
    return value;
  }

  void add_precision_score(const Vec* covariance, Vec* score) const {
    const Index width = fields_.width();
    Vec spent = squares_ + count_ * precision_ * kLeastVariance;
    for (Index j = 0; j < width; ++j) {
      const Vec* row = covariance + fields_.trait(j) * model_.traits;
      for (Index k = 0; k < width; ++k)
        spent += row[fields_.trait(k)] * information_[j * width + k];
    }
    *score += 0.5 * (count_ - spent) + dot(periods_, slope_.data(), shift_.data());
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
  UnitGroup& group_;
  const Index index_, periods_;
  Fields fields_;
  const Vec *const target_, *const active_;

  // Of a real equation. `squares_` is the precision times the sum of squared residuals.
  const double shared_precision_;
  Vec precision_ = 1., count_ = 0., each_cell_ = 0., squares_ = 0.;

  Vectors information_;               // The part last added, by slot.
  Vectors sum_, shift_, spread_;      // h at the mode; its mean less that; and its variance.
  Vectors slope_, curvature_, skew_;  // ℓ', −ℓ'' and −ℓ'''.
  Vectors adjoint_;                   // The marginal log-likelihood's derivative in h.
  Vectors scratch_;
};

}  // namespace elsewise::ELSEWISE_ISA
