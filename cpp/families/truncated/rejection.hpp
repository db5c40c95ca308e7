// Exact draws on an interval, by rejection. The exponential envelopes are tangents where the
// log-density is concave and chords where it is convex; at least a third of their proposals pass.
#pragma once

#include <algorithm>

#include "families/truncated/parabola.hpp"
#include "kernels/random.hpp"

namespace elsewise::ELSEWISE_ISA {

struct Proposal {
  Vec x;
  Mask accepted;  // True for a NaN, which must not keep the loop going.
};

// One envelope, parallel to the log-density at the middle. It suits a slight curvature.
struct WholeEnvelope {
  Vec decay, scale, end;

  static bool suits(const Parabola& shape) {
    return std::abs(shape.curvature) * shape.half() * shape.half() <= 1;
  }

  WholeEnvelope() = default;
  WholeEnvelope(const Parabola& shape, Vec field) {
    const Vec derivative = field + 2 * shape.curvature * shape.middle();
    const Vec rate = max(abs(derivative), Vec(kTiny));
    const Vec sign = select(derivative < Vec(0.), Vec(-1.), Vec(1.));
    decay = expm1(-2 * shape.half() * rate);
    scale = sign / rate;
    end = sign * shape.half();
  }

  Proposal propose(const Parabola& shape, Random& random) const {
    const Vec offset = fma(log1p(random.uniform() * decay), scale, end);
    if (shape.curvature == 0) return {shape.middle() + offset, Mask(true)};
    const double excess = std::max(shape.curvature, 0.) * shape.half() * shape.half();
    const Vec log_ratio = fma(shape.curvature * offset, offset, Vec(-excess));
    // On [-1, 0] this Taylor polynomial is under exp by less than 1/8!, so it nearly always
    // decides.
    constexpr double kTaylor[] = {1, 1, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040};
    const Vec uniform = random.uniform(), above = uniform - polynomial(log_ratio, kTaylor);
    Mask rejected = above > Vec(0.);
    if (xsimd::any(rejected & (above < Vec(1. / 40320)))) rejected &= uniform > exp(log_ratio);
    return {shape.middle() + offset, ~rejected};
  }
};

// One envelope on each side of the vertex.
class SplitEnvelope {
 public:
  SplitEnvelope() = default;
  SplitEnvelope(const Parabola& shape, Vec field) {
    const auto slopes = shape.split(field);
    left_ = Side(slopes[0], shape.curvature);
    right_ = Side(slopes[1], shape.curvature);
    const Vec advantage = shape.rise(field, left_.top, right_.top) +
                          shape.curvature * (left_.near * left_.far - right_.near * right_.far);
    const Vec lift = exp(-abs(advantage));
    const Mask right_higher = advantage > Vec(0.);
    const Vec left_mass = left_.area() * select(right_higher, lift, Vec(1.));
    left_share_ = left_mass / (left_mass + right_.area() * select(right_higher, Vec(1.), lift));
  }

  Proposal propose(const Parabola& shape, Random& random) const {
    const Mask on_left = random.uniform() < left_share_;
    const auto pick = [&](Vec Side::* part) { return select(on_left, left_.*part, right_.*part); };
    const Vec distance = -log1p(random.uniform() * pick(&Side::decay)) * pick(&Side::scale);
    const Vec log_ratio =
        shape.curvature * (distance - pick(&Side::near)) * (distance - pick(&Side::far));
    return {fma(pick(&Side::direction), distance, pick(&Side::top)),
            ~(random.uniform() > exp(log_ratio)) | xsimd::isnan(log_ratio)};
  }

 private:
  // A line above a slope's log-density, which it meets at the distances `near` and `far`.
  struct Side {
    Vec top, direction, near, far, scale, decay;

    Side() = default;
    Side(const Slope& slope, double curvature) : top(slope.top), direction(slope.direction) {
      near = curvature < 0 ? min(0.5 * slope.length, slope.reach(2 * curvature, 1)) : Vec(0.);
      far = curvature < 0 ? near : slope.length;
      const Vec rate = max(slope.steepness - curvature * (near + far), Vec(kTiny));
      scale = 1. / rate;
      decay = expm1(-rate * slope.length);
    }
    Vec area() const { return -decay * scale; }
  };

  Side left_, right_;
  Vec left_share_;
};

// Replaces up to Most vectors of fields with draws. They take turns to propose, so that the
// processor overlaps their long chains of arithmetic and no branch waits on a verdict.
template <Index Most>
class Rejection {
 public:
  Rejection(const Parabola& shape, Random* streams, Index count, double* values)
      : shape_(shape), values_(values), waiting_(count ? ~Set{0} >> (64 - count) : 0) {
    for (Index i = 0; i < count; ++i) {
      forks_[i] = streams[i].fork();
      done_[i] = Mask(false);
    }
  }

  void run() {
    if (shape_.curvature * shape_.half() * shape_.half() < kGaussianBelow) propose_gaussian();
    if (!waiting_) return;
    WholeEnvelope::suits(shape_) ? propose_under<WholeEnvelope>() : propose_under<SplitEnvelope>();
  }

 private:
  // A bit for each vector. A list would make each turn wait to see where the last one wrote.
  using Set = std::uint64_t;
  static_assert(Most <= 64);
  static constexpr double kGaussianBelow = -0.4;
  static constexpr int kGaussianRounds = 4;

  // The untruncated Gaussian, by Box and Muller's pairs: two tries a round. It is the cheapest if
  // its mean lies in the interval and hopeless far outside, so it leaves the rest to the others.
  // Each stage is a loop, short enough for the processor to have many turns in flight.
  [[gnu::flatten]] void propose_gaussian() {
    const Vec low(shape_.low), high(shape_.high), variance(-0.5 / shape_.curvature);
    const auto inside = [=](Vec x) { return (x >= low) & (x <= high); };
    Logarithm logarithms[Most];
    Vec squares[Most], firsts[Most], seconds[Most];
    for (int round = 0; waiting_ && round < kGaussianRounds; ++round) {
      for_each(waiting_, [&](Index i) {
        if (round) forks_[i] = forks_[i].fork();
        logarithms[i] = Logarithm(forks_[i].first_uniform());
      });
      for_each(waiting_, [&](Index i) { squares[i] = -2. * variance * logarithms[i].value(); });
      for_each(waiting_, [&](Index i) {
        const Vec radius = sqrt(squares[i]), mean = variance * load(values_ + i * kLanes);
        const auto direction = forks_[i].second_direction();
        firsts[i] = fma(direction[0], radius, mean);
        seconds[i] = fma(direction[1], radius, mean);
      });
      decide([&](Index i) {
        const Mask first = inside(firsts[i]);
        return Proposal{select(first, firsts[i], seconds[i]), first | inside(seconds[i])};
      });
    }
  }

  template <class Envelope>
  [[gnu::flatten]] void propose_under() {
    const Parabola shape = shape_;
    Envelope envelopes[Most];
    for_each(waiting_,
             [&](Index i) { envelopes[i] = Envelope(shape, load(values_ + i * kLanes)); });
    while (waiting_) {
      decide([&](Index i) {
        const Proposal proposal = envelopes[i].propose(shape, forks_[i]);
        return Proposal{clamp(proposal.x, shape.low, shape.high), proposal.accepted};
      });
    }
  }

  // One round's verdicts. A lane keeps its field until a proposal is accepted.
  template <class Propose>
  void decide(Propose propose) {
    double* const values = values_;
    Set left = 0;
    for_each(waiting_, [&](Index i) {
      const Proposal proposal = propose(i);
      double* const value = values + i * kLanes;
      store(value, select(proposal.accepted & ~done_[i], proposal.x, load(value)));
      done_[i] |= proposal.accepted;
      left |= Set{!xsimd::all(done_[i])} << i;
    });
    waiting_ = left;
  }

  template <class Action>
  static void for_each(Set set, Action action) {
    for (; set; set &= set - 1) action(__builtin_ctzll(set));
  }

  Parabola shape_;
  double* values_;
  Set waiting_;
  Random forks_[Most];
  Mask done_[Most];
};

}  // namespace elsewise::ELSEWISE_ISA
