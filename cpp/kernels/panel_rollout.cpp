#include <memory>

#include "core/parallel.hpp"
#include "families/registry.hpp"
#include "kernels/unit_group.hpp"

namespace elsewise {
namespace ELSEWISE_ISA {
namespace {

// One thread's work.
class Roller {
 public:
  Roller(const PanelModel& model, const PanelData& data, const Rollout& job)
      : model_(model),
        job_(job),
        group_(model, data),
        random_effects_(model.random_effects + 1, Vec(1.)),
        noise_(model.equations.size()) {
    for (const Equation& equation : model.equations) {
      families_.emplace_back(equation.support, model.shape(equation));
    }
    for (const Index e : job.order) {
      const Index gate = model.equations[e].gate;
      words_ += random_words(e) + (gate < 0 ? 0 : random_words(gate));
    }
  }

  void run(Index first) {
    group_.read(first);
    group_.get_all(job_.random_effects, random_effects_.data() + 1);
    if (job_.keys) {
      random_ = Random(job_.seed, [&](Index lane) { return job_.keys[group_.unit(lane)]; });
      random_.skip(words_ * group_.begin());
      for (Index e = 0; e < static_cast<Index>(noise_.size()); ++e) {
        if (model_.equations[e].support.gaussian) noise_[e] = group_.noise(e);
      }
    }
    for (Index t = 0; t < group_.periods(); ++t) {
      for (const Index e : job_.order) {
        const Index gate = model_.equations[e].gate;
        advance(e, t, gate < 0 ? Cell{1., 1., 0.} : advance(gate, t, {1., 1., 0.}));
      }
    }
  }

 private:
  struct Cell {
    Vec mean, value, log_density;
  };

  Index random_words(Index e) const {
    Index words = Gaussian::kRandomWords;
    families_[e].visit([&](const auto& family) { words = family.kRandomWords; });
    return words;
  }

  // Held cells use up random numbers too, so that two plans with one seed share their noise.
  [[gnu::always_inline]] Cell advance(Index e, Index t, const Cell& gate) {
    const Equation& equation = model_.equations[e];
    Vec predictor(0.);
    for (const Term& term : equation.terms) {
      const Vec weight = random_effects_[term.random_effect + 1] *
                         model_.parameters[term.parameter + term.step * (group_.begin() + t)];
      predictor = fma(weight, group_.source(term)[t], predictor);
    }
    Vec& x = group_.column(equation.target)[t];
    const Cell cell =
        equation.support.gaussian ? gaussian_cell(e, predictor, x) : other_cell(e, predictor, x);
    const Mask active = group_.active(e)[t] != Vec(0.);
    group_.put_cell(job_.means, e, t, select(active, gate.mean * cell.mean, x));
    x = select(active, gate.value * cell.value, x);
    group_.put_cell(job_.values, e, t, x);
    if (const LogColumn& logged = equation.logged; logged.column >= 0) {
      Vec& follower = group_.column(logged.column)[t];
      follower = select(active, (log(x + logged.shift) - logged.centre) / logged.scale, follower);
    }
    if (job_.log_density) {
      group_.put_cell(job_.log_density, e, t,
                      select(active, Vec(0.), gate.value * cell.log_density));
    }
    return {cell.mean, x, 0.};
  }

  Cell gaussian_cell(Index e, Vec mean, Vec x) {
    if (!job_.keys) return {mean, mean, 0.};
    return {mean, noise_[e].draw(mean, random_), noise_[e].log_kernel(x - mean)};
  }

  template <class Conditional>
  [[gnu::noinline]] static Vec log_density(const Conditional& conditional, Vec x, Vec predictor) {
    return conditional.template evaluate<false>(x, predictor).log_density;
  }

  [[gnu::flatten]] Cell other_cell(Index e, Vec predictor, Vec x) {
    Cell cell{0., 0., 0.};
    families_[e].visit([&](const auto& conditional) {
      // Taken apart, so that the compiler drops what only the density needs.
      cell.mean = conditional.template evaluate<false>(x, predictor).mean;
      cell.value = job_.keys ? conditional.draw(predictor, random_) : cell.mean;
      if (job_.log_density) cell.log_density = log_density(conditional, x, predictor);
    });
    return cell;
  }

  const PanelModel& model_;
  const Rollout& job_;
  UnitGroup group_;
  Vectors random_effects_;  // A leading 1 serves the terms that have no random effect.
  std::vector<Directed> families_;
  std::vector<GaussianNoise> noise_;  // By equation, and set only for the Gaussian ones.
  Random random_;
  Index words_ = 0;  // How far a period moves a stream on.
};

// Copies in the cells of each period that some unit's span leaves out.
void hold_cells(const PanelModel& model, const PanelData& data, const Rollout& job) {
  Index begin = 0, end = data.periods;
  for (Index unit = 0; unit < data.units; ++unit) {
    begin = std::max<Index>(begin, data.spans(0, unit));
    end = std::min<Index>(end, data.spans(1, unit));
  }
  for (Index row = 0; row < data.active.rows && data.units; ++row) {
    const Index t = row % data.periods;
    if (begin <= t && t < end) continue;
    const double* cells = &data.columns[model.equations[row / data.periods].target](t, 0);
    std::transform(cells, cells + data.units, &job.values(row, 0),
                   [](double value) { return value == value ? value : 0; });
    std::copy_n(&job.values(row, 0), data.units, &job.means(row, 0));
  }
}

}  // namespace
}  // namespace ELSEWISE_ISA

using namespace ELSEWISE_ISA;

template <>
void roll_panel<kIsa>(const PanelModel& model, const PanelData& data, const Rollout& job) {
  if (!job.held) hold_cells(model, data, job);
  std::vector<std::unique_ptr<Roller>> rollers(thread_count());
  const Index step = units_per_task(data);
  parallel_for(ceil_divide(data.units, step), [&](Index task, const Worker& worker) {
    auto& roller = rollers[worker.index()];
    if (!roller) roller = std::make_unique<Roller>(model, data, job);
    const Index last = std::min((task + 1) * step, data.units);
    for (Index first = task * step; first < last; first += kLanes) roller->run(first);
  });
}

}  // namespace elsewise
