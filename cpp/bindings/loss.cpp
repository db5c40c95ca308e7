#include "core/loss.hpp"

#include "bindings/conditionals.hpp"

namespace elsewise::bindings {
namespace {

py::dict loss(const py::handle& conditionals, const Strided<>& x, const OptionalStrided& offset,
              const OptionalStrided& weights, bool screening, Index learned,
              const std::vector<std::string>& wanted) {
  const HeldConditionals held(conditionals);
  const Conditionals& model = held.model;
  LossPass pass;
  pass.loss = screening ? Loss::screening : Loss::pseudolikelihood;
  pass.x = input(x);
  const Index n = pass.x.rows, p = model.columns();
  require(pass.x.columns == p, "x has the wrong number of columns");
  require(learned >= 0 && learned <= model.basis.columns,
          "more learned columns than the basis has");
  pass.offset = input(offset, n, p);
  pass.weights = input(weights, n, p);
  pass.learned = learned;

  const LossSizes sizes(model, learned);
  py::dict results;
  const auto sums = [&](const char* name, const std::vector<Index>& shape) {
    Contiguous<> array = zeros(shape);
    results[name] = array;
    return array.mutable_data();
  };
  const auto cells = [&](const char* name) {
    // Laid out like x, so that neither needs transposing when the two are multiplied.
    auto array = aligned_matrix(n, p, pass.x.row_stride == 1);
    results[name] = array;
    return output(array);
  };
  double value = 0;
  Index off_support = 0;
  pass.value = &value;
  pass.gradient = sums("gradient", {sizes.gradient});
  for (const std::string& name : wanted) {
    if (name == "blocks") {
      pass.blocks = sums("blocks", {sizes.blocks});
    } else if (name == "basis_curvature") {
      pass.mixed = sums("mixed", {model.slots(), p});
      pass.outer = sums("outer", {learned * (learned + 1) / 2, p, p});
    } else if (name == "cell_gradient") {
      pass.cell_gradient = cells("cell_gradient");
    } else if (name == "cell_curvature") {
      pass.cell_curvature = cells("cell_curvature");
    } else if (name == "off_support") {
      pass.off_support = &off_support;
    } else if (name == "row_value") {
      pass.row_value = sums("row_value", {n});
    } else {
      require(name == "row_gradient", "unknown result");
      Contiguous<> transposed = zeros({sizes.gradient, n});
      results["row_gradient"] = transposed.attr("T");
      pass.row_gradient = {transposed.mutable_data(), n, sizes.gradient, 1, n};
    }
  }
  require(pass.blocks || !pass.mixed, "the basis's curvature comes only with the blocks");
  {
    const py::gil_scoped_release unlocked;
    dispatch([&](auto isa) { evaluate_loss<isa()>(model, pass); });
  }
  results["value"] = value;
  results["off_support"] = off_support;
  return results;
}

const Bindings loss_bindings([](py::module_& module) {
  module.def("loss", loss, "conditionals"_a, "x"_a, "offset"_a, "weights"_a, "screening"_a,
             "learned"_a, "wanted"_a);
});

}  // namespace
}  // namespace elsewise::bindings
