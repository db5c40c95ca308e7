// Each projection, under equal weights. Most have one compilation, so all run under one set.
#include <limits>

#include "core/projection.hpp"
#include "harness.hpp"

namespace elsewise::bench {
namespace {

constexpr Index kUnits = 50'000, kColumns = 100, kVectors = 8, kNodes = 1000;
constexpr double kUnbounded = std::numeric_limits<double>::infinity(), kOne = 1;

Input equal_weights(const Matrix<>& like) { return {&kOne, like.rows, like.columns, 0, 0}; }

// A projection must read and write each cell, and do `products` multiply-adds a cell.
template <class Project>
void add_projection(const std::string& name, Matrix<> (*make)(), double products, Project project) {
  const auto run = [=](benchmark::State& state) {
    const Matrix<> in = make();
    Matrix<> out(in.rows, in.columns);
    for (auto _ : state) project(in.input(), equal_weights(in), out.output());
    state.counters["cells"] = state.counters["copy"] = in.cells.size();
    if (products > 0) state.counters["fma"] = products * in.cells.size();
  };
  add("projection/" + name, run, {available_isas().back()});
}

Matrix<> fields() { return random_matrix(kUnits, kColumns, 1); }

Matrix<> coupling() {
  Matrix<> matrix = random_matrix(kNodes, kNodes, 0.1);
  for (Index t = 0; t < kNodes; ++t) {
    for (Index u = 0; u < t; ++u) matrix(t, u) = matrix(u, t);
  }
  return matrix;
}

Matrix<std::int64_t> labels_by_distance() {
  Matrix<std::int64_t> labels(kNodes, kNodes);
  for (Index t = 0; t < kNodes; ++t) {
    for (Index u = 0; u < kNodes; ++u) labels(t, u) = std::abs(t - u) % 10;
  }
  return labels;
}

const bool registered = [] {
  static const Matrix<> basis = random_matrix(kColumns, kVectors, 1);
  static const auto labels = labels_by_distance();

  add_projection("box", fields, 0,
                 [](Input in, Input, Output out) { project_on_box(in, 0.5, out); });
  for (const double bound : {kUnbounded, 0.4}) {
    add_projection(bound == kUnbounded ? "subspace" : "bounded_subspace", fields, 2 * kVectors,
                   [=](Input in, Input weights, Output out) {
                     project_on_span(in, weights, basis.input(), {}, bound, out);
                   });
  }
  add_projection("sparse_combination", fields, kVectors + 2,
                 [](Input in, Input weights, Output out) {
                   Matrix<std::int64_t> chosen(in.rows, 2);
                   choose_vectors(in, weights, basis.input(), kUnbounded, chosen.output());
                   project_on_span(in, weights, basis.input(), chosen.input(), kUnbounded, out);
                 });
  add_projection("tied", coupling, 0, [](Input in, Input weights, Output out) {
    project_on_labels(in, weights, labels.input(), kUnbounded, out);
  });
  add_projection("row_ball", coupling, 0, [](Input in, Input weights, Output out) {
    project_on_row_ball(in, weights, 1, kUnbounded, out);
  });
  add_projection("max_degree", coupling, 0, [](Input in, Input weights, Output out) {
    project_on_max_degree(in, weights, 4, kUnbounded, out);
  });
  return true;
}();

}  // namespace
}  // namespace elsewise::bench
