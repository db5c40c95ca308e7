#include "core/projection.hpp"

#include <algorithm>

#include "bindings/arrays.hpp"

namespace elsewise::bindings {
namespace {

using Indices = Contiguous<std::int64_t>;

bool all_below(const Indices& indices, Index end) {
  return std::all_of(indices.data(), indices.data() + indices.size(),
                     [end](std::int64_t index) { return 0 <= index && index < end; });
}

// Calls `project(values, weights, out)` without the GIL, on an `out` that starts as a copy.
template <class Project>
Contiguous<> projected(const Contiguous<>& values, const Strided<>& weights, Project project) {
  const Input in = input(values);
  const Input metric = input(std::optional(weights), in.rows, in.columns);
  Contiguous<> result({in.rows, in.columns}, in.data);
  const Output out = output(result);
  {
    const py::gil_scoped_release released;
    project(in, metric, out);
  }
  return result;
}

Input basis_for(const Contiguous<>& fields, const Contiguous<>& basis) {
  require(input(basis).rows == input(fields).columns, "the basis has the wrong shape");
  return input(basis);
}

const Contiguous<>& square(const Contiguous<>& coupling) {
  require(input(coupling).rows == input(coupling).columns, "expected a square matrix");
  return coupling;
}

const Bindings projection_bindings([](py::module_& module) {
  module.def("project_on_box", [](const Contiguous<>& fields, double bound) {
    return projected(fields, fields,
                     [&](Input in, Input, Output out) { project_on_box(in, bound, out); });
  });

  module.def("project_on_span", [](const Contiguous<>& fields, const Strided<>& weights,
                                   const Contiguous<>& basis, const std::optional<Indices>& chosen,
                                   double bound) {
    const Input vectors = basis_for(fields, basis);
    const auto choice = input(chosen, fields.shape(0), chosen ? chosen->shape(1) : 0);
    require(!chosen || all_below(*chosen, vectors.columns), "a chosen vector is not in the basis");
    return projected(fields, weights, [&](Input in, Input metric, Output out) {
      project_on_span(in, metric, vectors, choice, bound, out);
    });
  });

  module.def("choose_vectors", [](const Contiguous<>& fields, const Strided<>& weights,
                                  const Contiguous<>& basis, Index count, double bound) {
    const Input in = input(fields), vectors = basis_for(fields, basis);
    const Input metric = input(std::optional(weights), in.rows, in.columns);
    require(0 < count && count <= vectors.columns, "the basis has too few vectors");
    Indices chosen({in.rows, count});
    const auto out = output(chosen);
    {
      const py::gil_scoped_release released;
      choose_vectors(in, metric, vectors, bound, out);
    }
    return chosen;
  });

  module.def("project_on_labels", [](const Contiguous<>& coupling, const Strided<>& weights,
                                     const Indices& labels, double bound) {
    const auto ties = input(std::optional(labels), coupling.shape(0), coupling.shape(1));
    require(all_below(labels, labels.size()), "a label is out of range");
    return projected(square(coupling), weights, [&](Input in, Input metric, Output out) {
      project_on_labels(in, metric, ties, bound, out);
    });
  });

  module.def("project_on_row_ball", [](const Contiguous<>& coupling, const Strided<>& weights,
                                       double radius, double bound) {
    return projected(square(coupling), weights, [&](Input in, Input metric, Output out) {
      project_on_row_ball(in, metric, radius, bound, out);
    });
  });

  module.def("project_on_max_degree", [](const Contiguous<>& coupling, const Strided<>& weights,
                                         Index degree, double bound) {
    require(degree >= 0, "the degree is negative");
    return projected(square(coupling), weights, [&](Input in, Input metric, Output out) {
      project_on_max_degree(in, metric, degree, bound, out);
    });
  });
});

}  // namespace
}  // namespace elsewise::bindings
