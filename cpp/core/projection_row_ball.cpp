// The projection on symmetric matrices whose rows each lie in an L1 ball, through its dual.
//
// Each row t has a Lagrange multiplier λ_t ≥ 0, and an entry of size a shrinks to
// clamp(a − (λ_t + λ_u) / weight, 0, bound). The multipliers minimise a convex, piecewise quadratic
// function whose gradient is each row's slack. Solving for one row at a time converges, but crawls
// when rows compete for the same entries, so Newton steps on the binding rows follow every sweep.
#include <limits>
#include <stdexcept>

#include "core/parallel.hpp"
#include "core/projection.hpp"
#include "core/projection_algebra.hpp"

namespace elsewise {
namespace projection {
namespace {

constexpr int kMostRounds = 10'000;

struct Slope {
  double value = 0;
  double curvature = 0;
};

// The minimiser on [0, high] of a convex, piecewise quadratic function. Newton's step is exact
// once it starts on the right piece, and bisection finds that piece.
template <class SlopeAt>
double line_minimum(SlopeAt slope_at, double guess, double high, double tolerance) {
  if (slope_at(0.0).value >= 0) return 0;
  if (slope_at(high).value <= 0) return high;
  double low = 0;
  for (int round = 0; round < 200; ++round) {
    if (!(low < guess && guess < high)) guess = (low + high) / 2;
    if (guess == low || guess == high) break;
    const Slope slope = slope_at(guess);
    if (std::abs(slope.value) <= tolerance) return guess;
    (slope.value < 0 ? low : high) = guess;
    if (slope.curvature > 0) guess -= slope.value / slope.curvature;
  }
  return high;
}

class RowDual {
 public:
  RowDual(Input coupling, Input weights, double radius, double bound)
      : rows_(coupling.rows),
        radius_(radius),
        bound_(bound),
        multipliers_(rows_),
        ceilings_(rows_),
        entries_(rows_) {
    for (Index t = 0; t < rows_; ++t) {
      for (Index u = 0; u < rows_; ++u) {
        const double size = std::abs(coupling(t, u));
        if (u == t || size == 0) continue;
        entries_[t].push_back({u, size, 1 / weights(t, u)});
        ceilings_[t] = std::max(ceilings_[t], 2 * size * weights(t, u));
        largest_ = std::max(largest_, size);
      }
    }
    tolerance_ = 1e-13 * (radius + largest_ * std::sqrt(rows_));
  }

  // Competing rows move each other in steps the size of the radius, so a set that is small beside
  // the matrix starts out magnified, and each halving begins from the last one's multipliers.
  void solve(const Worker& worker) {
    const double radius = radius_, bound = bound_;
    int halvings = 0;
    while (std::ldexp(std::max(std::min(radius, bound), tolerance_), halvings + 1) < largest_)
      ++halvings;
    for (; halvings >= 0; --halvings) {
      radius_ = std::ldexp(radius, halvings);
      bound_ = std::ldexp(bound, halvings);
      converge(halvings > 0 ? std::max(tolerance_, radius_ / 100) : tolerance_, worker);
    }
  }

  // Shrinks away what the tolerance left over, so that the result is feasible however it is summed.
  void write(Input coupling, Output out) const {
    Vector shrinkage(rows_, 1.0);
    const double safe = radius_ * (1 - 2 * rows_ * std::numeric_limits<double>::epsilon());
    for (Index t = 0; t < rows_; ++t) {
      const double sum = radius_ - slack(t, multipliers_[t]).value;
      if (sum > safe) shrinkage[t] = safe / sum;
    }
    for (Index t = 0; t < rows_; ++t) {
      for (const Entry& entry : entries_[t]) {
        const Index u = entry.other;
        const double size = std::clamp(unclamped(entry, multipliers_[t]), 0.0, bound_);
        out(t, u) =
            std::copysign(size * std::min(shrinkage[t], shrinkage[u]), coupling(t, u)) + 0.0;
      }
    }
  }

 private:
  struct Entry {
    Index other;
    double size;
    double shrinkage;  // How far it shrinks for a unit of multiplier.
  };
  struct Link {
    Index from, to;
    double shrinkage;
  };

  double unclamped(const Entry& entry, double multiplier) const {
    return entry.size - (multiplier + multipliers_[entry.other]) * entry.shrinkage;
  }
  bool responds(double size) const { return 0 < size && size < bound_; }

  Slope slack(Index t, double multiplier) const {
    Slope slope{radius_, 0};
    for (const Entry& entry : entries_[t]) {
      const double size = unclamped(entry, multiplier);
      slope.value -= std::clamp(size, 0.0, bound_);
      slope.curvature += responds(size) ? entry.shrinkage : 0;
    }
    return slope;
  }

  void solve_row(Index t) {
    multipliers_[t] = line_minimum([&](double multiplier) { return slack(t, multiplier); },
                                   multipliers_[t], ceilings_[t], tolerance_ / 16);
  }

  void converge(double tolerance, const Worker& worker) {
    for (int round = 0; round < kMostRounds; ++round) {
      for (Index t = 0; t < rows_; ++t) solve_row(t);
      // Rounding can hold a degenerate problem just short of the tolerance, so it slowly widens.
      if (residual() <= tolerance + round * tolerance_ / 10 || worker.stopped()) return;
      while (newton_step_frees_a_row() && !worker.stopped()) {
      }
    }
    throw std::runtime_error(
        "The projection on the row ball did not converge. Put the columns on closer scales.");
  }

  double residual() const {
    double worst = 0;
    for (Index t = 0; t < rows_; ++t) {
      const double room = slack(t, multipliers_[t]).value;
      worst = std::max(worst, multipliers_[t] > 0 ? std::abs(room) : -room);
    }
    return worst;
  }

  // Moves the positive multipliers to the minimum along a Newton step. Returns true if one of them
  // reached zero first.
  bool newton_step_frees_a_row() {
    const Vector direction = newton_direction();
    double longest = std::numeric_limits<double>::infinity(), speed = 0;
    Index limiting = -1;
    for (Index t = 0; t < rows_; ++t) {
      if (direction[t] == 0) continue;
      speed += std::abs(direction[t]);
      const double reach = (direction[t] < 0 ? -multipliers_[t] : ceilings_[t]) / direction[t];
      if (reach < longest) longest = reach, limiting = t;
    }
    if (limiting < 0) return false;

    const auto slope_at = [&](double step) {
      Slope slope;
      for (Index t = 0; t < rows_; ++t) {
        if (direction[t] == 0) continue;
        double room = radius_;
        for (const Entry& entry : entries_[t]) {
          const double rate = (direction[t] + direction[entry.other]) * entry.shrinkage;
          const double size = unclamped(entry, multipliers_[t]) - step * rate;
          room -= std::clamp(size, 0.0, bound_);
          slope.curvature += responds(size) ? direction[t] * rate : 0;
        }
        slope.value += direction[t] * room;
      }
      return slope;
    };
    const double step = line_minimum(slope_at, 1.0, longest, speed * tolerance_ / 1024);
    for (Index t = 0; t < rows_; ++t)
      multipliers_[t] = std::max(0.0, multipliers_[t] + step * direction[t]);
    if (step < longest || direction[limiting] > 0) return false;
    multipliers_[limiting] = 0;
    return true;
  }

  // By conjugate gradients. The Hessian is singular wherever the entries that respond form a
  // bipartite graph, so it is damped, less and less as the residual falls.
  Vector newton_direction() const {
    const double damping = std::min(1.0, residual() / radius_) + 1e-10;
    Vector rest(rows_), diagonal(rows_, 1.0), direction(rows_);
    std::vector<Link> links;
    for (Index t = 0; t < rows_; ++t) {
      if (multipliers_[t] == 0) continue;
      const Slope slope = slack(t, multipliers_[t]);
      rest[t] = -slope.value;
      diagonal[t] = slope.curvature + damping * largest_ / ceilings_[t];
      for (const Entry& entry : entries_[t]) {
        if (multipliers_[entry.other] > 0 && responds(unclamped(entry, multipliers_[t]))) {
          links.push_back({t, entry.other, entry.shrinkage});
        }
      }
    }

    Vector search(rows_), scaled(rows_), image(rows_);
    double first = 0, previous = 1;
    for (Index round = 0; round < 4 * rows_; ++round) {
      for (Index t = 0; t < rows_; ++t) scaled[t] = rest[t] / diagonal[t];
      const double remaining = dot(rest, scaled);
      if (round == 0) first = remaining;
      if (remaining <= 1e-16 * first) break;
      for (Index t = 0; t < rows_; ++t) {
        search[t] = scaled[t] + remaining / previous * search[t];
        image[t] = diagonal[t] * search[t];
      }
      for (const Link& link : links) image[link.from] += link.shrinkage * search[link.to];
      const double curvature = dot(search, image);
      if (!(curvature > 0)) break;
      add_multiple(direction, remaining / curvature, search);
      add_multiple(rest, -remaining / curvature, image);
      previous = remaining;
    }
    return direction;
  }

  Index rows_;
  double radius_, bound_, largest_ = 0, tolerance_;
  Vector multipliers_;
  Vector ceilings_;  // Multipliers that are sure to empty each row.
  std::vector<std::vector<Entry>> entries_;
};

}  // namespace
}  // namespace projection

void project_on_row_ball(Input coupling, Input weights, double radius, double bound, Output out) {
  for (Index t = 0; t < out.rows; ++t) {
    for (Index u = 0; u < t; ++u) out(t, u) = out(u, t) = 0;
  }
  if (radius == 0) return;
  projection::RowDual dual(coupling, weights, radius, bound);
  // One task, for the sake of the interrupt check.
  parallel_for(1, [&](Index, const Worker& worker) { dual.solve(worker); });
  dual.write(coupling, out);
}

}  // namespace elsewise
