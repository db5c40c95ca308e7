#include <memory>

#include "core/parallel.hpp"
#include "kernels/conditional.hpp"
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
        periods_(data.periods),
        group_(model, data),
        traits_(model.traits + 1, Vec(1.)) {}

  void run(Index first) {
    group_.read(first);
    group_.get_all(job_.traits, traits_.data() + 1);
    if (job_.keys) {
      random_ = Random(job_.seed, [&](Index lane) {
        return job_.keys[first + std::min(lane, group_.count() - 1)];
      });
    }
    for (Index t = 0; t < periods_; ++t) {
      for (Index e = 0; e < static_cast<Index>(model_.equations.size()); ++e) advance(e, t);
    }
  }

 private:
  struct Cell {
    Vec mean, value, log_density;
  };

  // Held cells use up random numbers too, so that two plans with one seed share their noise.
  void advance(Index e, Index t) {
    const Equation& equation = model_.equations[e];
    Vec sum(0.);
    for (const Term& term : equation.terms) {
      const Vec weight =
          traits_[term.trait + 1] * model_.parameters[term.parameter + term.step * t];
      sum = fma(weight, group_.source(term)[t], sum);
    }
    Vec& x = group_.column(equation.target)[t];
    const Cell cell = equation.real() ? real_cell(e, sum, x) : other_cell(equation, sum, x);
    const Mask active = group_.active(e)[t] != Vec(0.);
    const Index row = e * periods_ + t;
    group_.put(job_.means, row, select(active, cell.mean, x));
    x = select(active, cell.value, x);
    group_.put(job_.values, row, x);
    if (job_.log_density)
      group_.put(job_.log_density, row, select(active, Vec(0.), cell.log_density));
  }

  Cell real_cell(Index e, Vec mean, Vec x) {
    if (!job_.keys) return {mean, mean, 0.};
    const Vec precision = precision_of(model_, model_.equations[e]) * group_.precision_scale(e);
    return {mean, mean + random_.normal() / sqrt(precision),
            -0.5 * precision * (x - mean) * (x - mean)};
  }

  Cell other_cell(const Equation& equation, Vec field, Vec x) {
    Cell cell{0., 0., 0.};
    with_conditional(equation.support, model_.shape(equation), [&](const auto& conditional) {
      const auto m = conditional.template moments<false>(field);
      cell = {m.mean[0], job_.keys ? conditional.draw(field, random_) : m.mean[0],
              field * x - m.log_normaliser};
    });
    return cell;
  }

  const PanelModel& model_;
  const Rollout& job_;
  const Index periods_;
  UnitGroup group_;
  Vectors traits_;  // A leading 1 serves the terms that have no trait.
  Random random_;
};

}  // namespace
}  // namespace ELSEWISE_ISA

using namespace ELSEWISE_ISA;

template <>
void roll_panel<kIsa>(const PanelModel& model, const PanelData& data, const Rollout& job) {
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
