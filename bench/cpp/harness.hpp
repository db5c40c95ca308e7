// What the benchmarks share: their registration, and random matrices.
#pragma once

#include <benchmark/benchmark.h>
#include <omp.h>

#include <random>
#include <string>
#include <vector>

#include "core/isa.hpp"
#include "core/matrix.hpp"

namespace elsewise::bench {

// Registers NAME/SET/THREADS for each instruction set, on one thread, two, and all.
//
// A benchmark's counters give the work in one call that no implementation could avoid, under the
// names of the operations in limits.cpp. limits.py turns them into a time.
template <class Run>
void add(const std::string& name, Run run,
         const std::vector<std::string>& isas = available_isas()) {
  std::vector<int> counts{1, 2};
  if (omp_get_num_procs() > 2) counts.push_back(omp_get_num_procs());
  for (const std::string& isa : isas) {
    for (const int threads : counts) {
      const auto configured = [=](benchmark::State& state) {
        select_isa(isa);
        omp_set_num_threads(threads);
        run(state);
      };
      const std::string full_name = name + "/" + isa + "/" + std::to_string(threads);
      benchmark::RegisterBenchmark(full_name.c_str(), configured)
          ->MeasureProcessCPUTime()
          ->UseRealTime()
          ->Unit(benchmark::kMillisecond);
    }
  }
}

// Row-major, and its own memory.
template <class T = double>
struct Matrix {
  Index rows, columns;
  std::vector<T> cells;

  Matrix(Index height, Index width, T value = 0)
      : rows(height), columns(width), cells(height * width, value) {}

  T& operator()(Index row, Index column) { return cells[row * columns + column]; }
  View<const T> input() const { return {cells.data(), rows, columns, columns, 1}; }
  View<T> output() { return {cells.data(), rows, columns, columns, 1}; }
};

// Uniform on (-scale, scale).
inline Matrix<> random_matrix(Index rows, Index columns, double scale) {
  Matrix<> matrix(rows, columns);
  std::mt19937_64 random(rows + columns);
  std::uniform_real_distribution<double> uniform(-scale, scale);
  for (double& cell : matrix.cells) cell = uniform(random);
  return matrix;
}

}  // namespace elsewise::bench
