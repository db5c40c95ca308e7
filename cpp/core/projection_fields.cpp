#include <limits>
#include <stdexcept>
#include <utility>

#include "core/parallel.hpp"
#include "core/projection.hpp"
#include "core/projection_algebra.hpp"

namespace elsewise {
namespace projection {
namespace {

constexpr Index kUnitsPerTask = 128;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The point of a span nearest to a target, with a limit on each entry, by Goldfarb and Idnani's
// dual active-set method: start without limits, and enforce the worst violated one at a time.
class BoundedSpan {
 public:
  const Vector& nearest(const Frame& span, const Vector& target, const Vector& limits) {
    coordinates_.resize(span.size());
    for (Index j = 0; j < span.size(); ++j) coordinates_[j] = dot(span.axis(j), target);
    active_.truncate(0);
    faces_.clear();
    // The method is finite, and takes a few rounds for each face that ends up active.
    for (std::size_t round = 0; round < 100 * (target.size() + 1); ++round) {
      point_.assign(target.size(), 0.0);
      for (Index j = 0; j < span.size(); ++j) add_multiple(point_, coordinates_[j], span.axis(j));
      const Index entry = worst_violation(limits);
      if (entry < 0) return point_;
      enforce(span, {entry, std::copysign(1.0, point_[entry]), 0.0},
              std::abs(point_[entry]) - limits[entry]);
    }
    throw std::runtime_error("The projection on a bounded span did not converge.");
  }

 private:
  struct Face {
    Index entry;
    double sign;
    double multiplier;
  };

  Index worst_violation(const Vector& limits) const {
    const double rounding = 1e-14 * std::sqrt(dot(coordinates_, coordinates_));
    Index worst = -1;
    double most = rounding;
    for (Index t = 0; t < static_cast<Index>(limits.size()); ++t) {
      const double excess = std::abs(point_[t]) - limits[t] * (1 + 1e-12);
      if (excess > most) most = excess, worst = t;
    }
    return worst;
  }

  const Vector& normal(const Frame& span, const Face& face) {
    normal_.resize(span.size());
    for (Index j = 0; j < span.size(); ++j) normal_[j] = face.sign * span.axis(j)[face.entry];
    return normal_;
  }

  // Slides along the active faces on to `face`, letting go of those whose multipliers reach zero.
  void enforce(const Frame& span, Face face, double excess) {
    for (;;) {
      direction_ = normal(span, face);
      const double rate = active_.split(direction_, shares_);
      active_.back_substitute(shares_);
      double step = rate > 0 ? excess / rate : kInfinity;
      Index released = -1;
      for (Index j = 0; j < active_.size(); ++j) {
        if (shares_[j] > 0 && faces_[j].multiplier < step * shares_[j]) {
          step = faces_[j].multiplier / shares_[j];
          released = j;
        }
      }
      if (step == kInfinity) {
        // Zero is feasible, so only rounding error can leave no way on to the face.
        for (double& coordinate : coordinates_)
          coordinate *= 1 - excess / std::abs(point_[face.entry]);
        return;
      }
      if (rate > 0) add_multiple(coordinates_, -step, direction_);
      for (Index j = 0; j < active_.size(); ++j) faces_[j].multiplier -= step * shares_[j];
      face.multiplier += step;
      excess -= step * rate;
      if (released < 0) break;
      faces_.erase(faces_.begin() + released);
      active_.truncate(released);
      for (std::size_t j = released; j < faces_.size(); ++j) active_.push(normal(span, faces_[j]));
    }
    if (active_.push(normal(span, face))) faces_.push_back(face);
  }

  Frame active_;
  std::vector<Face> faces_;
  Vector coordinates_, point_, normal_, direction_, shares_;
};

// One unit's problem at a time, with every entry scaled by the root of its weight, which makes the
// distance Euclidean.
class UnitProblem {
 public:
  UnitProblem(Input fields, Input weights, Input basis, double bound)
      : fields_(fields),
        weights_(weights),
        basis_(basis),
        bound_(bound),
        scales_(fields.columns),
        target_(fields.columns),
        limits_(fields.columns),
        vector_(fields.columns) {}

  void load(Index unit) {
    unit_ = unit;
    for (Index t = 0; t < fields_.columns; ++t) {
      scales_[t] = std::sqrt(weights_(unit, t));
      target_[t] = scales_[t] * fields_(unit, t);
      limits_[t] = scales_[t] * bound_;
    }
  }

  Index vectors() const { return basis_.columns; }
  Index rank() const { return span_.size(); }
  void truncate(Index rank) { span_.truncate(rank); }

  // Widens the span by a vector of the basis, and returns by how much that lowers the squared
  // distance, the bound aside.
  double add(Index vector) {
    for (Index t = 0; t < basis_.rows; ++t) vector_[t] = scales_[t] * basis_(t, vector);
    if (!span_.push(vector_)) return 0;
    const double along = dot(span_.axis(span_.size() - 1), target_);
    return along * along;
  }

  // The projection with no bound, as two matrices: (rank, p) to coordinates and (p, rank) back.
  std::pair<Vector, Vector> linear_map() const {
    const Index p = fields_.columns;
    Vector onto(rank() * p), back(rank() * p);
    for (Index j = 0; j < rank(); ++j) {
      for (Index t = 0; t < p; ++t) {
        onto[j * p + t] = span_.axis(j)[t] * scales_[t];
        back[t * rank() + j] = span_.axis(j)[t] / scales_[t];
      }
    }
    return {onto, back};
  }

  // By how much the bounded span is closer than zero is, in squared distance.
  double bounded_gain() {
    const Vector& point = solver_.nearest(span_, target_, limits_);
    return 2 * dot(point, target_) - dot(point, point);
  }

  void project(Output out) {
    const Vector& point = solver_.nearest(span_, target_, limits_);
    for (Index t = 0; t < out.columns; ++t) {
      out(unit_, t) = std::clamp(point[t] / scales_[t], -bound_, bound_);
    }
  }

 private:
  Input fields_, weights_, basis_;
  double bound_;
  Index unit_ = 0;
  Vector scales_, target_, limits_, vector_;
  Frame span_;
  BoundedSpan solver_;
};

// The choice of vectors for one unit. The gain without the bound is cheap and never too low, so the
// bounded one is worked out only where it could win.
class VectorSearch {
 public:
  VectorSearch(UnitProblem& problem, Index count) : problem_(problem), trial_(count) {
    problem_.truncate(0);
  }

  const std::vector<Index>& exhaustive() {
    extend(0, 0, 0.0);
    return best_;
  }

  const std::vector<Index>& greedy() {
    double gain = 0;
    for (auto slot = trial_.begin(); slot != trial_.end(); ++slot) {
      const Index rank = problem_.rank();
      best_gain_ = -kInfinity;
      for (*slot = 0; *slot < problem_.vectors(); ++*slot) {
        if (std::find(trial_.begin(), slot, *slot) != slot) continue;
        consider(gain + problem_.add(*slot));
        problem_.truncate(rank);
      }
      trial_ = best_;
      gain += problem_.add(*slot);
    }
    return best_;
  }

 private:
  void consider(double unbounded_gain) {
    if (unbounded_gain <= best_gain_) return;
    const double gain = problem_.bounded_gain();
    if (gain > best_gain_ || best_.empty()) best_gain_ = gain, best_ = trial_;
  }

  void extend(Index slot, Index first, double gain) {
    const Index open = static_cast<Index>(trial_.size()) - slot;
    if (open == 0) return consider(gain);
    const Index rank = problem_.rank();
    for (Index vector = first; vector + open <= problem_.vectors(); ++vector) {
      trial_[slot] = vector;
      extend(slot + 1, vector + 1, gain + problem_.add(vector));
      problem_.truncate(rank);
    }
  }

  UnitProblem& problem_;
  std::vector<Index> trial_, best_;
  double best_gain_ = -kInfinity;
};

bool few_choices(Index vectors, Index count) {
  Index choices = 1;
  for (Index j = 1; j <= count && choices <= kMostChoices; ++j) {
    choices = choices * (vectors - count + j) / j;
  }
  return choices <= kMostChoices;
}

// For units that share their weights, and so their span. Marks those that then break the bound.
void project_without_bound(Input fields, Input weights, Input basis, double bound, Output out,
                           std::uint8_t* beyond) {
  UnitProblem problem(fields, weights, basis, bound);
  problem.load(0);
  for (Index j = 0; j < basis.columns; ++j) problem.add(j);
  const auto matrices = problem.linear_map();
  const Index p = fields.columns, rank = problem.rank();
  const Input onto{matrices.first.data(), rank, p, p, 1},
      back{matrices.second.data(), p, rank, rank, 1};
  dispatch([&](auto isa) { map_through_axes<isa()>(fields, onto, back, bound, out, beyond); });
}

template <class Work>
void for_unit_ranges(Index units, Work work) {
  parallel_for(ceil_divide(units, kUnitsPerTask), [&](Index task, const Worker& worker) {
    work(task * kUnitsPerTask, std::min(units, (task + 1) * kUnitsPerTask), worker);
  });
}

}  // namespace
}  // namespace projection

using namespace projection;

void project_on_box(Input fields, double bound, Output out) {
  for_unit_ranges(fields.rows, [&](Index begin, Index end, const Worker&) {
    for (Index unit = begin; unit < end; ++unit) {
      const double* from = &fields(unit, 0);
      std::transform(from, from + fields.columns, &out(unit, 0),
                     [bound](double value) { return std::min(std::max(value, -bound), bound); });
    }
  });
}

void project_on_span(Input fields, Input weights, Input basis, View<const std::int64_t> chosen,
                     double bound, Output out) {
  const bool one_span = !chosen && weights.row_stride == 0 && fields.rows > 0;
  const Index vectors = chosen ? chosen.columns : basis.columns;
  std::vector<std::uint8_t> left(fields.rows, !one_span);
  if (one_span) project_without_bound(fields, weights, basis, bound, out, left.data());
  for_unit_ranges(fields.rows, [&](Index begin, Index end, const Worker& worker) {
    UnitProblem problem(fields, weights, basis, bound);
    bool spanned = false;
    for (Index unit = begin; unit < end; ++unit) {
      if (!left[unit] || worker.stopped()) continue;
      problem.load(unit);
      if (!std::exchange(spanned, one_span)) {
        problem.truncate(0);
        for (Index j = 0; j < vectors; ++j) problem.add(chosen ? chosen(unit, j) : j);
      }
      problem.project(out);
    }
  });
}

void choose_vectors(Input fields, Input weights, Input basis, double bound,
                    View<std::int64_t> chosen) {
  const bool exact = few_choices(basis.columns, chosen.columns);
  for_unit_ranges(fields.rows, [&](Index begin, Index end, const Worker& worker) {
    UnitProblem problem(fields, weights, basis, bound);
    for (Index unit = begin; unit < end && !worker.stopped(); ++unit) {
      problem.load(unit);
      VectorSearch search(problem, chosen.columns);
      const auto& best = exact ? search.exhaustive() : search.greedy();
      for (Index j = 0; j < chosen.columns; ++j) chosen(unit, j) = best[j];
    }
  });
}

}  // namespace elsewise
