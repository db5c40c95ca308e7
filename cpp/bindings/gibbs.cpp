#include "core/gibbs.hpp"

#include "bindings/conditionals.hpp"

namespace elsewise::bindings {
namespace {

// Returns the means of the last `averaged` sweeps, or the final states if that is zero.
Strided<> gibbs(const py::handle& conditionals, const Strided<>& start,
                const OptionalStrided& offset, const OptionalStrided& free,
                const Contiguous<std::uint64_t>& keys, std::uint64_t seed, Index sweeps,
                Index averaged) {
  const HeldConditionals held(conditionals);
  Chains chains;
  chains.start = input(start);
  const Index n = chains.start.rows, p = held.model.columns();
  require(chains.start.columns == p && keys.size() == n, "expected a key and a start for each row");
  require(held.model.basis.columns == 0, "the sampler takes no scores");
  require(held.model.normalisable(), "a real column needs a negative curvature");
  require(averaged >= 0 && averaged <= sweeps, "more sweeps averaged than run");
  chains.offset = input(offset, n, p);
  chains.free = input(free, n, p);
  chains.keys = keys.data();
  chains.seed = seed;
  chains.sweeps = sweeps;
  chains.averaged = averaged;
  Strided<> result({n, p});
  (averaged ? chains.mean : chains.state) = output(result);
  {
    const py::gil_scoped_release unlocked;
    dispatch([&](auto isa) { run_chains<isa()>(held.model, chains); });
  }
  return result;
}

const Bindings gibbs_bindings([](py::module_& module) {
  module.def("gibbs", gibbs, "conditionals"_a, "start"_a, "offset"_a, "free"_a, "keys"_a, "seed"_a,
             "sweeps"_a, "averaged"_a);
});

}  // namespace
}  // namespace elsewise::bindings
