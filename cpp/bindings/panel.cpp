#include "core/panel.hpp"

#include <algorithm>
#include <string>

#include "bindings/conditionals.hpp"

namespace elsewise::bindings {
namespace {

// Reads the Python classes `System`, `Inputs` and `Spans`, checking all that the kernels index.
struct HeldPanel {
  HeldSupports table;
  std::vector<Contiguous<>> columns;
  Contiguous<bool> active;
  OptionalContiguous precision;
  Contiguous<std::int32_t> spans;
  std::optional<Contiguous<std::int64_t>> order;
  PanelModel model;
  PanelData data;

  HeldPanel(const py::handle& system, const Contiguous<>& parameters, const py::handle& inputs,
            const py::handle& given_spans)
      : table(system.attr("supports")),
        columns(inputs.attr("columns").cast<std::vector<Contiguous<>>>()),
        active(inputs.attr("active")),
        precision(inputs.attr("precision").cast<OptionalContiguous>()),
        spans(given_spans.attr("ends")),
        order(given_spans.attr("order").cast<decltype(order)>()) {
    require(active.ndim() == 3 && active.shape(0) == static_cast<Index>(table.supports.size()),
            "expected a mask for each equation");
    data.periods = active.shape(1);
    data.units = active.shape(2);
    data.active = {active.data(), active.shape(0) * data.periods, data.units, data.units, 1};
    data.precision = input(precision, active.shape(0), data.units);
    read_spans();
    for (const auto& column : columns) {
      data.columns.push_back(input(OptionalContiguous(column), data.periods, data.units));
    }
    data.averaged = system.attr("averaged").cast<std::vector<bool>>();
    data.averaged.resize(columns.size());
    model.parameters = to_vector(parameters);
    model.random_effects = static_cast<Index>(py::len(system.attr("random_effects")));
    read_equations(Contiguous<std::int64_t>(system.attr("equation_table")),
                   Contiguous<>(system.attr("log_table")));
    read_terms(Contiguous<std::int64_t>(system.attr("term_table")));
  }

  bool has_parameters(Index first, Index count) const {
    return first >= 0 && first + count <= static_cast<Index>(model.parameters.size());
  }

  template <class T>
  static bool within(const Contiguous<T>& array, Index limit) {
    std::make_unsigned_t<T> largest = 0;
    const T* values = array.data();
    for (Index i = 0, size = array.size(); i < size; ++i) {
      largest = std::max<decltype(largest)>(largest, values[i]);
    }
    return array.size() == 0 || largest < static_cast<std::size_t>(limit);
  }

  void read_spans() {
    data.spans = input(std::optional(spans), 2, data.units);
    require(within(spans, data.periods + 1), "a span is out of range");
    require(!order || (order->size() == data.units && within(*order, data.units)),
            "the order names no such unit");
    data.order = order ? order->data() : nullptr;
  }

  void read_equations(const Contiguous<std::int64_t>& array, const Contiguous<>& log_array) {
    const auto rows = input(array);
    const auto logs = input(log_array);
    require(rows.rows == active.shape(0) && rows.columns == 4,
            "an equation is a target, shape, gate and logged column");
    require(logs.rows == rows.rows && logs.columns == 3, "expected a shift, centre and scale");
    const auto width = static_cast<Index>(columns.size());
    for (Index e = 0; e < rows.rows; ++e) {
      const LogColumn logged{rows(e, 3), logs(e, 0), logs(e, 1), logs(e, 2)};
      const Equation equation{table.supports[e], rows(e, 0), rows(e, 1), {}, rows(e, 2), logged};
      require(!equation.support.given() && equation.target >= 0 && equation.target < width &&
                  has_parameters(equation.shape, equation.support.shapes) &&
                  logged.column < width &&
                  (equation.gate < 0 || (equation.gate < rows.rows && rows(equation.gate, 2) < 0)),
              "an equation is out of range");
      model.equations.push_back(equation);
    }
  }

  void read_terms(const Contiguous<std::int64_t>& array) {
    const auto rows = input(array);
    require(rows.columns == 6,
            "a term is an equation, column, lag, parameter, step and random effect");
    for (Index k = 0; k < rows.rows; ++k) {
      const Term term{rows(k, 1), rows(k, 2), rows(k, 3), rows(k, 4), rows(k, 5)};
      require(rows(k, 0) >= 0 && rows(k, 0) < active.shape(0) && term.column >= -1 &&
                  term.column < static_cast<Index>(columns.size()) && term.lag >= 0 &&
                  (term.step == 0 || term.step == 1) &&
                  has_parameters(term.parameter, term.step ? data.periods : 1) &&
                  term.random_effect >= -1 && term.random_effect < model.random_effects,
              "a term is out of range");
      model.equations[rows(k, 0)].terms.push_back(term);
    }
  }

  // Adds an array with a last axis of units to `results`, and returns it as a matrix.
  Output allocate(py::dict& results, const std::string& name, std::vector<Index> shape,
                  bool zeroed = true) const {
    Index rows = 1;
    for (const Index length : shape) rows *= length;
    shape.push_back(data.units);
    Contiguous<> array = zeroed ? zeros(shape) : Contiguous<>(shape);
    results[name.c_str()] = array;
    return {array.mutable_data(), rows, data.units, data.units, 1};
  }

  std::vector<Index> cell_shape() const { return {active.shape(0), data.periods}; }
};

py::dict integrate(const py::handle& system, const Contiguous<>& parameters,
                   const py::handle& inputs, const py::handle& spans,
                   const OptionalContiguous& known, const std::vector<std::string>& wanted,
                   const OptionalContiguous& rule) {
  const HeldPanel held(system, parameters, inputs, spans);
  const Contiguous<> regressors(inputs.attr("regressors"));
  const auto weights = inputs.attr("weights").cast<OptionalContiguous>();
  const Index d = held.model.random_effects, n = held.data.units, count = parameters.size();
  Integration job;
  job.regressors = input(regressors);
  require(job.regressors.columns == n && held.has_parameters(0, d * (job.regressors.rows + d)),
          "the regressors do not match the units or the parameters");
  require(!weights || weights->size() == n, "expected a weight for each unit");
  if (weights) job.weights = {weights->data(), 1, n, n, 1};
  job.known = input(known, d, n);
  job.rule = input(rule, rule ? rule->shape(0) : 0, 1 + d);
  auto modes = inputs.attr("modes").cast<OptionalContiguous>();
  if (input(modes, d, n) && modes->writeable()) job.modes = output(*modes);

  py::dict results;
  const auto asked = [&](const std::string& name) {
    return std::find(wanted.begin(), wanted.end(), name) != wanted.end();
  };
  const auto offer = [&](const std::string& name, const std::vector<Index>& shape) {
    return asked(name) ? held.allocate(results, name, shape) : Output{};
  };
  job.values = offer("values", {});
  job.scores = offer("scores", {count});
  job.standardised = offer("standardised", {d});
  job.covariance = offer("covariance", {d, d});
  job.information = offer("information", {d, d});
  job.prior_score = offer("prior_score", {d});
  job.mode_score = offer("mode_score", {d});
  job.curvature = offer("curvature", held.cell_shape());
  job.residual = offer("residual", held.cell_shape());
  job.means = offer("means", held.cell_shape());
  job.differentiated = asked("gradient") || job.scores || job.prior_score || job.residual;
  if (asked("linearisation")) {
    require(!known && !rule, "a linearisation is at the mode, and nowhere else");
    const auto places = product_places(held.model, held.data.periods);
    const auto length = static_cast<Index>(places.size());
    Contiguous<> products = zeros({length});
    results["places"] = Contiguous<Index>({length, Index{2}}, length ? places[0].data() : nullptr);
    results["products"] = products;
    job.products = products.mutable_data();
    job.absorbed = held.allocate(results, "absorbed", {count, d});
    job.net_cross = held.allocate(results, "net_cross", {count, d});
    job.net_information = held.allocate(results, "net_information", {d, d});
  }
  std::vector<double> sums(1 + count);
  job.sums = sums.data();
  {
    const py::gil_scoped_release unlocked;
    dispatch([&](auto isa) { integrate_panel<isa()>(held.model, held.data, job); });
  }
  results["value"] = sums[0];
  if (job.differentiated) results["gradient"] = Contiguous<>(count, sums.data() + 1);
  return results;
}

py::dict roll(const py::handle& system, const Contiguous<>& parameters, const py::handle& inputs,
              const py::handle& spans, const Contiguous<>& random_effects,
              const std::optional<Contiguous<std::uint64_t>>& keys, std::uint64_t seed,
              bool densities, const py::dict& earlier) {
  const HeldPanel held(system, parameters, inputs, spans);
  require(!keys || keys->size() == held.data.units, "expected a key for each unit");
  Rollout job;
  job.order = system.attr("rolling_order").cast<std::vector<Index>>();
  for (const Index e : job.order) {
    require(e >= 0 && e < held.active.shape(0), "the order names no such equation");
  }
  job.random_effects =
      input(OptionalContiguous(random_effects), held.model.random_effects, held.data.units);
  job.keys = keys ? keys->data() : nullptr;
  job.seed = seed;
  py::dict results;
  job.held = !earlier.empty();
  const auto output = [&](const char* name) {
    if (!job.held) return held.allocate(results, name, held.cell_shape(), false);
    auto cells = earlier[name].cast<Contiguous<>>();
    const Index rows = held.data.active.rows, units = held.data.units;
    require(cells.size() == rows * units, "expected the paths of these inputs");
    results[name] = cells;
    return Output{cells.mutable_data(), rows, units, units, 1};
  };
  job.values = output("values");
  job.means = output("means");
  if (densities) job.log_density = held.allocate(results, "log_density", held.cell_shape());
  {
    const py::gil_scoped_release unlocked;
    dispatch([&](auto isa) { roll_panel<isa()>(held.model, held.data, job); });
  }
  return results;
}

const Bindings panel_bindings([](py::module_& module) {
  module.def("integrate_panel", integrate, "system"_a, "parameters"_a, "inputs"_a, "spans"_a,
             "known"_a, "wanted"_a, "rule"_a = py::none());
  module.def("roll_panel", roll, "system"_a, "parameters"_a, "inputs"_a, "spans"_a,
             "random_effects"_a, "keys"_a, "seed"_a, "densities"_a, "earlier"_a = py::dict());
});

}  // namespace
}  // namespace elsewise::bindings
