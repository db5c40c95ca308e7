#include "core/sparse_errors.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "core/parallel.hpp"

namespace elsewise {
namespace {

using Vector = std::vector<double>;

constexpr Index kTaskRows = 64;
constexpr int kMostSteps = 200;
constexpr int kMostHalvings = 60;

// Moves to the next subset of [0, count) in lexicographic order, if there is one.
bool next_subset(std::vector<Index>& subset, Index count) {
  for (auto place = subset.end(); place != subset.begin(); --count) {
    if (*--place + 1 < count) {
      std::iota(place, subset.end(), *place + 1);
      return true;
    }
  }
  return false;
}

// The loss over one subset of entries, each scaled to [-1, 1], on the columns that they reach.
class SubsetLoss {
 public:
  SubsetLoss(const Input& coupling, const double* bounds, const std::vector<Index>& subset)
      : size_(subset.size()),
        point_(size_),
        trial_(size_),
        gradient_(size_),
        step_(size_),
        hessian_(size_ * size_) {
    for (Index t = 0; t < coupling.rows; ++t) {
      if (std::none_of(subset.begin(), subset.end(), [&](Index j) { return coupling(t, j) != 0; }))
        continue;
      reached_.push_back(t);
      for (const Index j : subset) coupling_.push_back(coupling(t, j) * bounds[j]);
    }
    values_.resize(reached_.size());
  }

  const Vector& point() const { return point_; }

  // Leaves the minimiser in `point()`, and returns how far the loss there is below that at zero.
  double minimise(const double* terms, const double* slopes) {
    std::fill(point_.begin(), point_.end(), 0.);
    const double first = evaluate(point_, terms, slopes);
    double value = first;
    for (int steps = 0; steps < kMostSteps; ++steps) {
      if (!(newton_step(slopes) > 1e-15 * value)) break;
      double there = value;
      for (int halvings = 0; halvings < kMostHalvings && !(there < value); ++halvings) {
        for (Index j = 0; j < size_; ++j) {
          trial_[j] = std::clamp(point_[j] + std::ldexp(step_[j], -halvings), -1., 1.);
        }
        there = evaluate(trial_, terms, slopes);
      }
      if (!(there < value)) break;
      point_ = trial_;
      value = there;
    }
    return first - value;
  }

 private:
  double evaluate(const Vector& at, const double* terms, const double* slopes) {
    for (std::size_t k = 0; k < reached_.size(); ++k) {
      const double shift = std::inner_product(at.begin(), at.end(), &coupling_[k * size_], 0.);
      values_[k] = terms[reached_[k]] * std::exp(slopes[reached_[k]] * shift);
    }
    return std::accumulate(values_.begin(), values_.end(), 0.);
  }

  // Bertsekas's projected Newton direction, from the values last evaluated: an entry that presses
  // on a bound close by goes to it, and the others take Newton's step. Returns the fall it
  // promises.
  double newton_step(const double* slopes) {
    std::fill(gradient_.begin(), gradient_.end(), 0.);
    std::fill(hessian_.begin(), hessian_.end(), 0.);
    for (std::size_t k = 0; k < reached_.size(); ++k) {
      const double slope = slopes[reached_[k]], *coupling = &coupling_[k * size_];
      for (Index i = 0; i < size_; ++i) {
        const double part = values_[k] * slope * coupling[i];
        gradient_[i] += part;
        for (Index j = 0; j < size_; ++j) hessian(i, j) += part * slope * coupling[j];
      }
    }
    for (Index i = 0; i < size_; ++i) {
      step_[i] = -gradient_[i];
      hessian(i, i) = hessian(i, i) * (1 + 1e-10) + 1e-300;
      if (std::abs(point_[i]) > 1 - 1e-6 && point_[i] * gradient_[i] < 0) {
        for (Index j = 0; j < size_; ++j) hessian(i, j) = hessian(j, i) = i == j;
        step_[i] = std::copysign(1., point_[i]) - point_[i];
      }
    }
    solve();
    return -std::inner_product(step_.begin(), step_.end(), gradient_.begin(), 0.);
  }

  // Gauss-Jordan elimination, which a positive definite matrix lets go without pivoting.
  void solve() {
    for (Index i = 0; i < size_; ++i) {
      for (Index other = 0; other < size_; ++other) {
        if (other == i) continue;
        const double factor = hessian(other, i) / hessian(i, i);
        for (Index j = i; j < size_; ++j) hessian(other, j) -= factor * hessian(i, j);
        step_[other] -= factor * step_[i];
      }
    }
    for (Index i = 0; i < size_; ++i) step_[i] /= hessian(i, i);
  }

  double& hessian(Index i, Index j) { return hessian_[i * size_ + j]; }

  const Index size_;
  Vector point_, trial_, gradient_, step_, hessian_, coupling_, values_;
  std::vector<Index> reached_;
};

}  // namespace

void find_sparse_errors(const Input& terms, const Input& slopes, const Input& coupling,
                        const double* bounds, Index most, const Output& errors) {
  parallel_for(ceil_divide(terms.rows, kTaskRows), [&](Index task, const Worker& worker) {
    const Index first = task * kTaskRows, rows = std::min(kTaskRows, terms.rows - first);
    Vector best(rows);
    std::vector<Index> subset(most);
    std::iota(subset.begin(), subset.end(), 0);
    do {
      SubsetLoss loss(coupling, bounds, subset);
      for (Index row = first; row < first + rows; ++row) {
        const double fall = loss.minimise(terms.data + row * terms.row_stride,
                                          slopes.data + row * slopes.row_stride);
        if (!(fall > best[row - first])) continue;
        best[row - first] = fall;
        for (Index j = 0; j < errors.columns; ++j) errors(row, j) = 0;
        for (Index i = 0; i < most; ++i)
          errors(row, subset[i]) = loss.point()[i] * bounds[subset[i]];
      }
    } while (next_subset(subset, coupling.columns) && !worker.stopped());
  });
}

}  // namespace elsewise
