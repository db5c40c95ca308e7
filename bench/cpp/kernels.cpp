// The loss with its gradient, and Gibbs sampling, on each support.
#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "core/gibbs.hpp"
#include "core/loss.hpp"
#include "harness.hpp"

namespace elsewise::bench {
namespace {

constexpr Index kUnits = 20'000, kColumns = 300, kChains = 1024, kSweeps = 50;

using Work = std::map<std::string, double>;  // Operations a cell.

struct Family {
  std::string name;
  std::string_view python_name;
  std::vector<double> values;
  double curvature;
  Work likelihood, draw;

  Support support() const { return make_support(python_name, values.size(), 0, values.data()); }
};

// A sum of logarithms is the logarithm of a product, so no likelihood counts one. A
// truncated normaliser needs the density at both ends; a truncated draw, a proposal and its test.
const Family kFamilies[] = {
    {"binary", "Levels", {-1, 1}, 0, {{"exp", 1}}, {{"exp", 1}, {"uniform", 1}}},
    {"five_levels",
     "Levels",
     {-1, -0.6, 0, 0.3, 1},
     -1,
     {{"exp", 4}},
     {{"exp", 4}, {"uniform", 1}}},
    {"interval", "Interval", {-1, 1}, -1, {{"exp", 2}}, {{"exp", 1}, {"uniform", 2}}},
    {"real", "Real", {}, -1, {}, {{"normal", 1}}},
};

// A shuffled ring, each column joined to `degree` others.
class Ring {
 public:
  Ring(const Family& family, Index degree) : starts_{0} {
    std::vector<Index> place(kColumns);
    std::iota(place.begin(), place.end(), 0);
    std::shuffle(place.begin(), place.end(), std::mt19937(0));
    for (Index t = 0; t < kColumns; ++t) {
      for (Index u = 0; u < kColumns; ++u) {
        const Index gap = std::abs(place[t] - place[u]), steps = std::min(gap, kColumns - gap);
        if (u != t && (2 * steps <= degree || (degree % 2 && 2 * steps == kColumns))) {
          add_slot(u, ((t + u) % 2 ? 0.4 : -0.4) / std::sqrt(degree));
        }
      }
      if (family.curvature != 0) add_slot(kColumns + 1, family.curvature);
      starts_.push_back(sources_.size());
    }
    support_ = family.support();
  }

  Conditionals model() const {
    return {std::vector(kColumns, support_), starts_.data(), sources_.data(), coefficients_.data(),
            Input{nullptr, kColumns}};
  }

 private:
  void add_slot(Index source, double coefficient) {
    sources_.push_back(source);
    coefficients_.push_back(coefficient);
  }

  Support support_;
  std::vector<std::int64_t> starts_, sources_;
  std::vector<double> coefficients_;
};

Matrix<> random_rows(const Family& family, Index rows) {
  Matrix<> x = random_matrix(rows, kColumns, 1);
  if (family.support().discrete) {
    for (double& cell : x.cells) cell = family.values[(cell + 1) / 2 * family.values.size()];
  }
  return x;
}

void count_work(benchmark::State& state, const Work& work, double cells) {
  for (const auto& [operation, count] : work) state.counters[operation] = count * cells;
  state.counters["cells"] = cells;
}

// As in a fit, the fields are shared. With `unit_fields`, they are read and their gradient written.
void time_loss(benchmark::State& state, Loss loss, const Family& family, Index degree,
               bool unit_fields) {
  const Ring ring(family, degree);
  const Conditionals model = ring.model();
  const Matrix<> x = random_rows(family, kUnits);
  const Matrix<> fields = random_matrix(unit_fields * kUnits, kColumns, 0.5);
  Matrix<> field_gradient(fields.rows, kColumns), gradient(1, model.slots());
  double value = 0;
  LossPass pass;
  pass.loss = loss;
  pass.x = x.input();
  pass.value = &value;
  pass.gradient = gradient.cells.data();
  if (unit_fields) {
    pass.offset = fields.input();
    pass.cell_gradient = field_gradient.output();
  }
  for (auto _ : state) dispatch([&](auto isa) { evaluate_loss<isa()>(model, pass); });
  if (!std::isfinite(value)) state.SkipWithError("the loss is not finite");

  Work work = loss == Loss::screening ? Work{{"exp", 1}} : family.likelihood;
  work["fma"] = 2 * degree;  // Each coupling is used once for a field and once for its gradient.
  work["read"] = 1;
  if (unit_fields) work["copy"] = 1;
  count_work(state, work, kUnits * kColumns);
}

void time_gibbs(benchmark::State& state, const Family& family, Index degree) {
  const Ring ring(family, degree);
  const Conditionals model = ring.model();
  const Matrix<> start = random_rows(family, kChains);
  const Matrix<> fields = random_matrix(kChains, kColumns, 0.5);
  Matrix<> end(kChains, kColumns);
  std::vector<std::uint64_t> keys(kChains);
  std::iota(keys.begin(), keys.end(), 0);
  Chains chains;
  chains.start = start.input();
  chains.offset = fields.input();
  chains.keys = keys.data();
  chains.sweeps = kSweeps;
  chains.state = end.output();
  for (auto _ : state) dispatch([&](auto isa) { run_chains<isa()>(model, chains); });

  Work work = family.draw;
  work["fma"] = degree;
  count_work(state, work, kChains * kColumns * kSweeps);
}

void add_losses(const std::string& name, Loss loss, const Family& family) {
  const auto add_case = [&](const std::string& shape, Index degree, bool unit_fields) {
    add(name + "/" + family.name + "/" + shape,
        [=](benchmark::State& state) { time_loss(state, loss, family, degree, unit_fields); });
  };
  add_case("sparse", 9, false);
  add_case("sparse_with_unit_fields", 9, true);
  add_case("dense", kColumns - 1, false);
}

const bool registered = [] {
  for (const Family& family : kFamilies) {
    add_losses("pseudolikelihood", Loss::pseudolikelihood, family);
    if (!family.support().gaussian) add_losses("screening", Loss::screening, family);
    add("gibbs/" + family.name, [&](benchmark::State& state) { time_gibbs(state, family, 4); });
  }
  return true;
}();

}  // namespace
}  // namespace elsewise::bench
