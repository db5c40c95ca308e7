// The little dense algebra that projections need, on vectors too short for BLAS to pay.
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "core/matrix.hpp"

namespace elsewise::projection {

using Vector = std::vector<double>;

inline double dot(const Vector& a, const Vector& b) {
  return std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0);
}

inline void add_multiple(Vector& to, double factor, const Vector& from) {
  for (std::size_t j = 0; j < to.size(); ++j) to[j] += factor * from[j];
}

// A stack of vectors, held as the QR factorisation that Gram-Schmidt gives. It keeps its memory
// when it shrinks, so that one frame serves many units without allocating.
class Frame {
 public:
  Index size() const { return size_; }
  const Vector& axis(Index j) const { return axes_[j]; }
  void truncate(Index size) { size_ = size; }

  // Returns false, and leaves the stack as it was, if `vector` is in its span.
  bool push(const Vector& vector) {
    if (size_ == static_cast<Index>(axes_.size())) {
      axes_.emplace_back();
      triangle_.emplace_back();
    }
    Vector& axis = axes_[size_] = vector;
    const double length = std::sqrt(split(axis, triangle_[size_]));
    if (length == 0) return false;
    for (double& entry : axis) entry *= 1 / length;
    triangle_[size_++].push_back(length);
    return true;
  }

  // Moves the part of `vector` that lies in the span into `coordinates`. Returns the squared length
  // of the rest, or zero if that is only rounding error.
  double split(Vector& vector, Vector& coordinates) const {
    coordinates.assign(size_, 0.0);
    const double whole = dot(vector, vector);
    double rest = whole;
    // A second pass restores the orthogonality that cancellation costs the first.
    for (int pass = 0; pass < 2 && size_ > 0; ++pass) {
      for (Index j = 0; j < size_; ++j) {
        const double along = dot(axes_[j], vector);
        coordinates[j] += along;
        add_multiple(vector, -along, axes_[j]);
      }
      rest = dot(vector, vector);
      if (rest > whole / 4) break;
    }
    return rest > kDependent * kDependent * whole ? rest : 0;
  }

  // Turns coordinates on the axes into multiples of the vectors that were pushed.
  void back_substitute(Vector& coordinates) const {
    for (Index j = size_ - 1; j >= 0; --j) {
      coordinates[j] /= triangle_[j][j];
      for (Index i = 0; i < j; ++i) coordinates[i] -= triangle_[j][i] * coordinates[j];
    }
  }

 private:
  // The sine of the smallest angle that counts as leaving the span.
  static constexpr double kDependent = 1e-11;

  std::vector<Vector> axes_;
  std::vector<Vector> triangle_;  // By column.
  Index size_ = 0;
};

}  // namespace elsewise::projection
