#include <memory>
#include <optional>
#include <utility>

#include "core/parallel.hpp"
#include "kernels/panel_intercept.hpp"
#include "kernels/panel_linearisation.hpp"

namespace elsewise {
namespace ELSEWISE_ISA {
namespace {

template <class Size>
struct Storage {
  using Vector = std::array<Vec, Size::value>;
  using Matrix = std::array<Vec, Size::value * Size::value>;
};

template <>
struct Storage<Index> {
  using Vector = Vectors;
  using Matrix = Vectors;
};

// One thread's work. The random effects are centre + root · z, so a singular prior does no harm.
// `Size` holds the number of random effects, and is a constant for the few that are common.
template <class Size>
class Integrator {
 public:
  Integrator(const PanelModel& model, const PanelData& data, const Integration& job,
             Size random_effects)
      : model_(model),
        job_(job),
        group_(model, data),
        d_(random_effects),
        f_(job.regressors.rows),
        regressors_(f_),
        scores_(model.parameters.size()),
        sums_(1 + scores_.size()) {
    for (Index e = 0; e < static_cast<Index>(model.equations.size()); ++e) {
      cells_.emplace_back(model, e, group_);
    }
    for (const Cells& cells : cells_) {
      if (!cells.gaussian()) others_.push_back(&cells);
    }
    if (others_.size() == 1 && InterceptSearch::suits(model, others_[0]->equation())) {
      intercept_search_.emplace(model, others_[0]->equation(), data.periods);
    }
    if (job.products) linearisation_.emplace(model, data.periods);
    if constexpr (std::is_same_v<Size, Index>) {
      for (Vectors* vector :
           {&centre_, &standardised_, &random_effects_, &mode_score_, &gaussian_score_, &step_,
            &ascent_, &offset_, &shift_, &skew_, &prior_score_}) {
        vector->resize(d_);
      }
      for (Vectors* matrix : {&information_, &gaussian_information_, &rooted_, &factor_, &inverse_,
                              &true_factor_, &half_, &covariance_}) {
        matrix->resize(d_ * d_);
      }
    }
  }

  void run(Index first, Index last) {
    clear(sums_);
    for (; first < last; first += kLanes) {
      read(first);
      Vec value = job_.known ? condition() : integrate();
      find_mean();
      value += dot(d_, step_.data(), ascent_.data());  // Cancels stopping short of the mode.
      if (job_.differentiated && !job_.rule) differentiate();
      for (Index j = 0; j < d_; ++j) standardised_[j] += skew_[j];
      write(job_.rule ? refine(value) : value);
    }
  }

  void add_sums() {
    if (linearisation_) linearisation_->flush(job_.products);
    for (std::size_t k = 0; k < sums_.size(); ++k) job_.sums[k] += xsimd::reduce_add(sums_[k]);
  }

 private:
  static constexpr int kMostSteps = 200;
  static constexpr double kTolerance = 1e-14;  // On the squared Newton decrement.

  using Vector = typename Storage<Size>::Vector;
  using Matrix = typename Storage<Size>::Matrix;

  template <class... Arrays>
  static void clear(Arrays&... arrays) {
    (std::fill(arrays.begin(), arrays.end(), Vec(0.)), ...);
  }
  Index stride() const { return f_ + d_; }
  const double* root(Index row, Index column) const {
    return model_.parameters.data() + row * stride() + f_ + column;
  }
  [[gnu::always_inline]] Vec root_times(Index row, const Vec* x) const {
    return dot(d_, root(row, 0), x);
  }
  [[gnu::always_inline]] Vec transposed_times(Index column, const Vec* x) const {
    return dot(d_, root(0, column), x, stride());
  }

  void read(Index first) {
    group_.read(first);
    group_.get_all(job_.regressors, regressors_.data());
    for (Cells& cells : cells_) cells.update();
    for (Index j = 0; j < d_; ++j) {
      centre_[j] = dot(f_, &model_.parameters[j * stride()], regressors_.data());
    }
  }

  void unstandardise() {
    for (Index j = 0; j < d_; ++j)
      random_effects_[j] = centre_[j] + root_times(j, standardised_.data());
  }

  // Evaluates the Gaussian equations, or the others, and adds their score and information.
  Vec evaluate(bool gaussian) {
    Vec value(0.);
    for (Cells& cells : cells_) {
      if (cells.gaussian() != gaussian) continue;
      value += cells.evaluate(random_effects_.data());
      cells.add_mode_score(mode_score_.data());
      cells.add_information(information_.data());
    }
    return value;
  }

  Vec condition() {
    group_.get_all(job_.known, standardised_.data());
    unstandardise();
    clear(mode_score_, information_, inverse_, true_factor_, ascent_);
    const Vec value = evaluate(true) + evaluate(false);
    soften();
    return value;
  }

  bool soften() {
    bool softened = false;
    for (Cells& cells : cells_) softened |= cells.soften();
    return softened;
  }

  // Leaves the gradient in z in `ascent_`, and Newton's step in `step_`.
  Vec newton_step() {
    for (Index j = 0; j < d_; ++j) {
      for (Index k = 0; k < d_; ++k)
        rooted_[k * d_ + j] = transposed_times(k, &information_[j * d_]);
    }
    for (Index j = 0; j < d_; ++j) {
      for (Index k = 0; k <= j; ++k) factor_[j * d_ + k] = transposed_times(j, &rooted_[k * d_]);
      factor_[j * d_ + j] += 1.;
      step_[j] = ascent_[j] = transposed_times(j, mode_score_.data()) - standardised_[j];
    }
    factorise(d_, factor_.data());
    solve(d_, factor_.data(), step_.data());
    return dot(d_, step_.data(), ascent_.data());
  }

  // The log posterior at the current z, up to a constant. The Gaussian equations are quadratic
  // in the random effects, so their expansion about the centre stands in for their cells.
  Vec expand(Vec* others) {
    unstandardise();
    Vec value = -0.5 * dot(d_, standardised_.data(), standardised_.data());
    for (Index j = 0; j < d_; ++j) offset_[j] = random_effects_[j] - centre_[j];
    for (Index j = 0; j < d_; ++j) {
      mode_score_[j] = gaussian_score_[j] - dot(d_, &gaussian_information_[j * d_], offset_.data());
      value += 0.5 * (mode_score_[j] + gaussian_score_[j]) * offset_[j];
    }
    information_ = gaussian_information_;
    *others = evaluate(false);
    return value + *others;
  }

  // Damped Newton. A lane that has converged stays put, so a unit never feels its neighbours.
  // Returns the log-density of the equations that are not Gaussian. A `resumed` lane takes a step
  // however short, or a difference of gradients would not see its mode move.
  Vec find_mode(Mask resumed) {
    Vector &last = shift_, &direction = prior_score_;  // Both are free until the mode is found.
    last = standardised_;  // A lane whose first value is NaN must not go back to another unit's.
    clear(direction);
    Vec best(-INFINITY), length(1.), others;
    for (int count = 0; count < kMostSteps; ++count) {
      const Vec value = expand(&others), decrement = newton_step();
      const Mask better = value >= best - 1e-10 * (1. + abs(best));
      const Mask moving =
          ~better | (decrement > Vec(kTolerance)) | std::exchange(resumed, Mask(false));
      if (xsimd::none(moving & (value == value))) return others;
      best = select(better, value, best);
      length = select(better, Vec(1.), 0.5 * length);
      for (Index j = 0; j < d_; ++j) {
        last[j] = select(better, standardised_[j], last[j]);
        direction[j] = select(better, step_[j], direction[j]);
        standardised_[j] = select(moving, fma(length, direction[j], last[j]), standardised_[j]);
      }
    }
    return select(newton_step() > Vec(1e-6), Vec(-INFINITY), others);
  }

  // From the Gaussian posterior under the Gaussian equations, to the mode under the other one too.
  void start_at_intercept() {
    const Index intercept = others_[0]->predictor().random_effect(0);
    for (Index k = 0; k < d_; ++k) step_[k] = *root(intercept, k);
    solve(d_, factor_.data(), step_.data());
    const Vec score = intercept_search_->score_at_mode(
        *others_[0], centre_[intercept] + root_times(intercept, standardised_.data()),
        root_times(intercept, step_.data()));
    for (Index k = 0; k < d_; ++k) standardised_[k] = fma(score, step_[k], standardised_[k]);
  }

  // From the last modes. Says which lanes had one.
  Mask resume() {
    if (!job_.modes || intercept_search_) return Mask(false);
    const Output& modes = job_.modes;
    group_.get_all({modes.data, modes.rows, modes.columns, modes.row_stride, 1}, step_.data());
    const Mask resumed = xsimd::isfinite(dot(d_, step_.data(), step_.data()));
    for (Index j = 0; j < d_; ++j) standardised_[j] = select(resumed, step_[j], standardised_[j]);
    return resumed;
  }

  Vec integrate() {
    clear(standardised_, mode_score_, information_);
    random_effects_ = centre_;
    evaluate(true);
    gaussian_score_ = mode_score_;
    gaussian_information_ = information_;
    newton_step();
    standardised_ = step_;
    if (intercept_search_) start_at_intercept();
    Vec value(0.);
    if (others_.empty()) {
      expand(&value);
      clear(ascent_);
    } else {
      value = find_mode(resume());
      if (!intercept_search_) group_.put_all(job_.modes, standardised_.data());
    }
    true_factor_ = factor_;
    if (soften()) {
      information_ = gaussian_information_;
      for (Cells& cells : cells_) {
        if (!cells.gaussian()) cells.add_information(information_.data());
      }
      newton_step();
    }
    for (Cells& cells : cells_) {
      if (cells.gaussian()) value += cells.evaluate(random_effects_.data());
    }
    Vec determinant(1.);  // Of the factor's inverse, a few pivots at a time.
    for (Index j = 0; j < d_; ++j) {
      determinant *= factor_[j * d_ + j];
      if (j % 4 == 3 || j + 1 == d_) value += log(std::exchange(determinant, 1.));
    }
    value -= 0.5 * dot(d_, standardised_.data(), standardised_.data());
    invert(d_, factor_.data(), inverse_.data());
    return value;
  }

  // The mode moves with the parameters, and the log-determinant with the mode. That dependence
  // enters through one solve, whose result is `skew_` if no curvature was softened.
  void find_mean() {
    for (Index j = 0; j < d_; ++j) {
      for (Index k = 0; k < d_; ++k) half_[j * d_ + k] = root_times(j, &inverse_[k * d_]);
      for (Index k = 0; k < d_; ++k) covariance_[j * d_ + k] = root_times(k, &half_[j * d_]);
    }
    clear(prior_score_);
    for (Cells& cells : cells_)
      cells.add_determinant_score(covariance_.data(), prior_score_.data());
    for (Index j = 0; j < d_; ++j) {
      skew_[j] = dot(d_, &half_[j], prior_score_.data(), d_);
      step_[j] = transposed_times(j, prior_score_.data());
    }
    solve(d_, true_factor_.data(), step_.data());
  }

  void differentiate() {
    for (Index j = 0; j < d_; ++j) shift_[j] = root_times(j, step_.data());
    clear(prior_score_);
    clear_scores();
    for (Cells& cells : cells_) {
      cells.add_parameter_scores(random_effects_.data(), shift_.data(), covariance_.data(),
                                 scores_.data(), prior_score_.data());
    }
    for (Index j = 0; j < d_; ++j) {
      Vec* row = &scores_[j * stride()];
      for (Index k = 0; k < f_; ++k) row[k] = prior_score_[j] * regressors_[k];
      for (Index k = 0; k < d_; ++k) {
        row[f_ + k] = prior_score_[j] * standardised_[k] + mode_score_[j] * step_[k] -
                      dot(d_, &information_[j * d_], &half_[k], 1, d_);
      }
    }
  }

  void clear_scores() {
    group_.for_parameters([scores = scores_.data()](Index k) { scores[k] = 0.; });
  }

  // The value and the scores by the rule, about z's posterior mean. `laplace` sets the scale.
  Vec refine(Vec laplace) {
    const Vector mean = standardised_;
    Vec base = -laplace, total(0.);
    for (Index j = 0; j < d_; ++j) base += log(factor_[j * d_ + j]);
    clear_scores();
    for (Cells& cells : cells_) cells.clear_nodes();
    for (Index node = 0; node < job_.rule.rows; ++node) {
      for (Index j = 0; j < d_; ++j) step_[j] = job_.rule(node, 1 + j);
      Vec log_ratio = base + 0.5 * dot(d_, step_.data(), step_.data());
      solve_upper(d_, factor_.data(), step_.data());
      for (Index j = 0; j < d_; ++j) standardised_[j] = mean[j] + step_[j];
      unstandardise();
      log_ratio -= 0.5 * dot(d_, standardised_.data(), standardised_.data());
      for (Cells& cells : cells_) log_ratio += cells.evaluate(random_effects_.data());
      const Vec weight = job_.rule(node, 0) * exp(clamp(log_ratio, -300., 300.));
      total += weight;
      add_node(weight);
    }
    for (Cells& cells : cells_) cells.add_node_scores(scores_.data());
    group_.for_parameters([&, share = 1. / total](Index k) { scores_[k] *= share; });
    standardised_ = mean;
    return laplace + log(total);
  }

  void add_node(Vec weight) {
    clear(mode_score_);
    for (Cells& cells : cells_) {
      cells.add_mode_score(mode_score_.data());
      cells.add_node(weight, random_effects_.data(), scores_.data());
    }
    for (Index j = 0; j < d_; ++j) {
      Vec *row = &scores_[j * stride()], score = weight * mode_score_[j];
      for (Index k = 0; k < f_; ++k) row[k] += score * regressors_[k];
      for (Index k = 0; k < d_; ++k) row[f_ + k] += score * standardised_[k];
    }
  }

  void write(Vec value) {
    const Vec weight = job_.weights ? group_.get(job_.weights, 0) : Vec(1.);
    sums_[0] += select(weight != Vec(0.), weight * value, Vec(0.));
    if (job_.differentiated) {
      group_.for_parameters([weight, scores = scores_.data(), sums = sums_.data() + 1](Index k) {
        sums[k] = fma(weight, scores[k], sums[k]);
      });
    }
    if (job_.scores)
      group_.for_parameters([&](Index k) { group_.put(job_.scores, k, scores_[k]); });
    group_.put_all(job_.values, &value);
    group_.put_all(job_.standardised, standardised_.data());
    group_.put_all(job_.covariance, inverse_.data());
    group_.put_all(job_.information, information_.data());
    group_.put_all(job_.prior_score, prior_score_.data());
    group_.put_all(job_.mode_score, mode_score_.data());
    for (const Cells& cells : cells_) cells.write(job_);
    if (!linearisation_) return;
    linearisation_->add(group_, cells_, random_effects_.data(), weight);
    linearisation_->write(group_, {root(0, 0), d_, d_, stride(), 1}, factor_.data(),
                          information_.data(), job_);
  }

  const PanelModel& model_;
  const Integration& job_;
  UnitGroup group_;
  const Size d_;
  const Index f_;
  std::vector<Cells> cells_;
  std::vector<const Cells*> others_;  // Those that are not Gaussian.
  std::optional<InterceptSearch> intercept_search_;
  std::optional<Linearisation> linearisation_;
  Vectors regressors_, scores_, sums_;
  Vector centre_, standardised_, random_effects_, offset_, shift_, step_, ascent_;
  Vector skew_;         // The posterior mean of z, less its mode.
  Matrix true_factor_;  // `factor_` before any curvature is softened: it moves the mode.
  Vector mode_score_, gaussian_score_, prior_score_;  // Gradients in the random effects.
  Matrix information_, gaussian_information_;         // Minus Hessians in the random effects.
  Matrix rooted_, factor_, inverse_;                  // Towards z's posterior covariance.
  Matrix half_, covariance_;  // The random effects' covariance with z, and their own.
};

template <class Size>
void integrate_units(const PanelModel& model, const PanelData& data, const Integration& job,
                     Size random_effects) {
  std::vector<std::unique_ptr<Integrator<Size>>> integrators(thread_count());
  const Index step = units_per_task(data);
  parallel_for(
      ceil_divide(data.units, step),
      [&](Index task, const Worker& worker) {
        auto& integrator = integrators[worker.index()];
        if (!integrator)
          integrator = std::make_unique<Integrator<Size>>(model, data, job, random_effects);
        integrator->run(task * step, std::min((task + 1) * step, data.units));
      },
      [&](Index, const Worker& worker) { integrators[worker.index()]->add_sums(); });
}

}  // namespace
}  // namespace ELSEWISE_ISA

using namespace ELSEWISE_ISA;

template <>
void integrate_panel<kIsa>(const PanelModel& model, const PanelData& data, const Integration& job) {
  const auto with_size = [&](auto random_effects) {
    integrate_units(model, data, job, random_effects);
  };
  switch (model.random_effects) {
    case 1:
      return with_size(std::integral_constant<Index, 1>{});
    case 2:
      return with_size(std::integral_constant<Index, 2>{});
    case 3:
      return with_size(std::integral_constant<Index, 3>{});
    default:
      return with_size(model.random_effects);
  }
}

}  // namespace elsewise
