#include "core/posterior.hpp"

#include "bindings/conditionals.hpp"

namespace elsewise::bindings {
namespace {

void check_variables(const Conditionals& model, const Records& records) {
  const std::int64_t* edges = records.edges;
  require(edges[0] == 0 && edges[records.variables] == model.columns() &&
              std::is_sorted(edges, edges + records.variables + 1, std::less_equal<>()),
          "the variables do not cover the columns");
  for (Index v = 0; v < records.variables; ++v) {
    require(records.rates[v] >= 0 && records.rates[v] < 1, "a rate is not a probability");
    for (Index t = edges[v]; edges[v + 1] > edges[v] + 1 && t < edges[v + 1]; ++t) {
      require(model.supports[t].binary, "a category's columns need two levels");
    }
  }
}

py::dict posterior(const py::handle& conditionals, const Strided<>& recorded,
                   const Strided<>& start, const Strided<>& suspect,
                   const Contiguous<std::uint64_t>& keys, std::uint64_t seed, Index sweeps,
                   Index averaged, const Contiguous<std::int64_t>& edges, const Contiguous<>& rates,
                   const Contiguous<>& sizes, const Contiguous<>& tails) {
  const HeldConditionals held(conditionals);
  const Index n = keys.size(), p = held.model.columns(), variables = rates.size();
  require(held.model.normalisable(), "a real column needs a negative curvature");
  require(averaged >= 0 && averaged <= sweeps, "more sweeps averaged than run");
  require(edges.size() == variables + 1 && sizes.size() == variables * kErrorBins &&
              tails.size() == variables * kStretchCount,
          "expected a rate, sizes and tails for each variable");
  Records records;
  records.recorded = input(std::optional(recorded), n, p);
  records.start = input(std::optional(start), n, p);
  records.suspect = input(std::optional(suspect), n, 1);
  records.keys = keys.data();
  records.seed = seed;
  records.sweeps = sweeps;
  records.averaged = averaged;
  records.variables = variables;
  records.edges = edges.data();
  records.rates = rates.data();
  records.sizes = sizes.data();
  records.tails = tails.data();
  check_variables(held.model, records);

  const Index summarised = averaged ? n : 0;
  auto state = aligned_matrix(n, p, true), mean = aligned_matrix(summarised, p, true);
  auto chance = aligned_matrix(summarised, variables, true);
  auto counts = zeros({averaged ? variables : 0, kErrorBins});
  records.state = output(state);
  records.mean = output(mean);
  records.chance = output(chance);
  records.counts = counts.mutable_data();
  {
    const py::gil_scoped_release unlocked;
    dispatch([&](auto isa) { sample_posterior<isa()>(held.model, records); });
  }
  return py::dict("state"_a = state, "mean"_a = mean, "chance"_a = chance, "counts"_a = counts);
}

const Bindings posterior_bindings([](py::module_& module) {
  module.def("posterior", posterior);
  module.attr("ERROR_BINS") = kErrorBins;
  module.attr("STRETCHES") = std::vector(kStretches, kStretches + kStretchCount);
  module.attr("BINS_PER_FOLD") = kBinsPerFold;
});

}  // namespace
}  // namespace elsewise::bindings
