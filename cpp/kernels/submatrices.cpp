#include "core/submatrices.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/parallel.hpp"
#include "kernels/simd.hpp"

namespace elsewise {

using namespace ELSEWISE_ISA;

namespace {

constexpr Index kUnitsPerTask = 512;

// to += factor · from, over whole vectors.
void add_multiple(double* to, double factor, const double* from, Index width) {
  for (Index j = 0; j < width; j += kLanes) {
    store(to + j, fma(Vec(factor), load(from + j), load(to + j)));
  }
}

// The inverse of one principal submatrix, in rows padded to whole vectors.
class Inverse {
 public:
  // Gauss-Jordan elimination, which needs no pivoting on a positive definite matrix.
  void assign(const Submatrices& problem, const bool* chosen) {
    places_.clear();
    for (Index cell = 0; cell < problem.cells; ++cell) {
      if (chosen[cell]) places_.push_back(cell);
    }
    size_ = static_cast<Index>(places_.size());
    width_ = round_up(size_, kLanes);
    rows_.assign((size_ + 1) * width_, 0.);
    for (Index i = 0; i < size_; ++i) {
      const double* source = problem.matrix + places_[i] * problem.cells;
      for (Index j = 0; j < size_; ++j) row(i)[j] = source[places_[j]];
    }
    for (Index k = 0; k < size_; ++k) {
      const double reciprocal = 1 / row(k)[k];
      row(k)[k] = 1;
      for (Index j = 0; j < size_; ++j) row(k)[j] *= reciprocal;
      for (Index i = 0; i < size_; ++i) {
        if (i != k) add_multiple(row(i), -std::exchange(row(i)[k], 0.), row(k), width_);
      }
    }
  }

  void multiply(const double* values, double* solution) {
    double* total = row(size_);
    std::fill_n(total, width_, 0.);
    for (Index i = 0; i < size_; ++i) add_multiple(total, values[places_[i]], row(i), width_);
    for (Index i = 0; i < size_; ++i) solution[places_[i]] = total[i];
  }

  void add_to(double* sum, Index cells, double weight) {
    for (Index i = 0; i < size_; ++i) {
      for (Index j = 0; j < size_; ++j) sum[places_[i] * cells + places_[j]] += weight * row(i)[j];
    }
  }

 private:
  double* row(Index i) { return rows_.data() + i * width_; }

  std::vector<Index> places_;
  Buffer rows_;  // One spare row holds a product.
  Index size_ = 0;
  Index width_ = 0;
};

}  // namespace

template <>
void solve_submatrices<kIsa>(const Submatrices& problem, double* solutions, double* inverses) {
  const Index cells = problem.cells;
  const auto chosen = [&](Index place) { return problem.chosen + problem.order[place] * cells; };
  std::vector<Buffer> sums(thread_count());
  const auto work = [&](Index task, const Worker& worker) {
    Buffer& sum = sums[worker.index()];
    sum.assign(cells * cells, 0.);
    Inverse inverse;
    const Index end = std::min((task + 1) * kUnitsPerTask, problem.count);
    for (Index place = task * kUnitsPerTask; place < end && !worker.stopped();) {
      const bool* pattern = chosen(place);
      inverse.assign(problem, pattern);
      double weight = 0;
      for (; place < end && std::equal(pattern, pattern + cells, chosen(place)); ++place) {
        const Index unit = problem.order[place];
        weight += problem.weights[unit];
        for (Index row = unit * problem.columns; row < (unit + 1) * problem.columns; ++row) {
          inverse.multiply(problem.values + row * cells, solutions + row * cells);
        }
      }
      inverse.add_to(sum.data(), cells, weight);
    }
  };
  const auto merge = [&](Index, const Worker& worker) {
    for (Index i = 0; i < cells * cells; ++i) inverses[i] += sums[worker.index()][i];
  };
  parallel_for(ceil_divide(problem.count, kUnitsPerTask), work, merge);
}

}  // namespace elsewise
