#include <algorithm>
#include <cmath>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "core/projection.hpp"

namespace elsewise {
namespace {

struct Edge {
  Index from, to;
  double value;
  double gain;  // How much nearer the projection is with this edge than without.
};

// Only a batch is sorted at a time, since it fills columns and so rules out most of the rest.
std::vector<Edge> heaviest_first(std::vector<Edge> edges, Index columns, Index degree) {
  const auto heavier = [](const Edge& a, const Edge& b) {
    return std::tie(b.gain, a.from, a.to) < std::tie(a.gain, b.from, b.to);
  };
  std::vector<Index> room(columns, degree);
  const auto blocked = [&](const Edge& edge) { return room[edge.from] == 0 || room[edge.to] == 0; };
  std::vector<Edge> kept;
  Index batch = 2 * columns * std::min(degree + 1, columns);
  for (auto first = edges.begin(), end = edges.end(); first != end; batch *= 2) {
    const auto last = first + std::min<Index>(end - first, batch);
    std::nth_element(first, last, end, heavier);
    std::sort(first, last, heavier);
    for (; first != last; ++first) {
      if (blocked(*first)) continue;
      --room[first->from], --room[first->to];
      kept.push_back(*first);
    }
    end = std::remove_if(first, end, blocked);
  }
  return kept;
}

// The heaviest b-matching, by dynamic programming over the edges in row order. All that the past
// decides is the room left at each column, and room for more edges than remain counts for nothing,
// so the states stay few (about 10⁵ an edge at worst) whatever the weights.
class Matching {
 public:
  Matching(const std::vector<Edge>& edges, Index columns, Index degree)
      : edges_(edges), later_(edges.size()), gains_(edges.size()) {
    Room count = 0;
    for (std::size_t e = edges.size(); e-- > 0;) {
      later_[e] = count;
      count += one(edges[e].from) + one(edges[e].to);
    }
    for (Index t = 0; t < columns; ++t) start_ += std::min(at(count, t), degree) * one(t);
  }

  std::vector<Edge> heaviest() {
    std::vector<Edge> kept;
    Room room = start_;
    for (std::size_t e = 0; e < edges_.size(); ++e) {
      const bool take = gain_with(e, room) > gain_without(e, room);
      if (take) kept.push_back(edges_[e]);
      room = after(e, room, take);
    }
    return kept;
  }

 private:
  using Room = std::uint64_t;  // Four bits a column.
  static_assert(kMostMatchedColumns <= 16);
  static Room one(Index column) { return Room{1} << (4 * column); }
  static Index at(Room room, Index column) { return (room >> (4 * column)) & 15; }

  Room after(std::size_t e, Room room, bool taken) const {
    for (const Index t : {edges_[e].from, edges_[e].to}) {
      if (taken || at(room, t) > at(later_[e], t)) room -= one(t);
    }
    return room;
  }

  double gain_with(std::size_t e, Room room) {
    if (at(room, edges_[e].from) == 0 || at(room, edges_[e].to) == 0) return -1;
    return edges_[e].gain + best_gain(e + 1, after(e, room, true));
  }

  double gain_without(std::size_t e, Room room) { return best_gain(e + 1, after(e, room, false)); }

  double best_gain(std::size_t e, Room room) {
    if (e == edges_.size()) return 0;
    if (const auto known = gains_[e].find(room); known != gains_[e].end()) return known->second;
    const double gain = std::max(gain_with(e, room), gain_without(e, room));
    return gains_[e][room] = gain;
  }

  const std::vector<Edge>& edges_;
  std::vector<Room> later_;  // How many edges each column has after this one.
  std::vector<std::unordered_map<Room, double>> gains_;
  Room start_ = 0;
};

}  // namespace

void project_on_max_degree(Input coupling, Input weights, Index degree, double bound, Output out) {
  const Index columns = coupling.rows;
  std::vector<Edge> edges;
  edges.reserve(columns * (columns - 1) / 2);
  for (Index t = 0; t < columns; ++t) {
    for (Index u = 0; u < t; ++u) out(t, u) = 0;
    for (Index u = t + 1; u < columns; ++u) {
      out(t, u) = 0;
      const double value = std::clamp(coupling(t, u), -bound, bound);
      const double gain = weights(t, u) * value * (2 * coupling(t, u) - value);
      if (value != 0 && !std::isnan(gain)) edges.push_back({t, u, value, gain});
    }
  }
  const auto kept = columns <= kMostMatchedColumns
                        ? Matching(edges, columns, degree).heaviest()
                        : heaviest_first(std::move(edges), columns, degree);
  for (const Edge& edge : kept) out(edge.from, edge.to) = out(edge.to, edge.from) = edge.value;
}

void project_on_labels(Input coupling, Input weights, View<const std::int64_t> labels, double bound,
                       Output out) {
  // Summing about a label's first entry leaves equal entries exactly as they are.
  struct Sums {
    double first = 0, excess = 0, weight = 0;
  };
  std::vector<Sums> by_label(1);
  for (Index t = 0; t < coupling.rows; ++t) {
    for (Index u = t + 1; u < coupling.rows; ++u) {
      const auto label = static_cast<std::size_t>(labels(t, u));
      if (label == 0) continue;
      if (label >= by_label.size()) by_label.resize(label + 1);
      Sums& sums = by_label[label];
      if (sums.weight == 0) sums.first = coupling(t, u);
      sums.weight += weights(t, u);
      sums.excess += weights(t, u) * (coupling(t, u) - sums.first);
    }
  }
  std::vector<double> means;
  for (const Sums& sums : by_label) {
    means.push_back(
        sums.weight == 0 ? 0 : std::clamp(sums.first + sums.excess / sums.weight, -bound, bound));
  }
  // Row by row, which is several times as fast as mirroring each entry.
  const auto last = static_cast<std::int64_t>(means.size()) - 1;
  for (Index t = 0; t < coupling.rows; ++t) {
    for (Index u = 0; u < coupling.rows; ++u) {
      if (u != t) out(t, u) = means[std::min(labels(t, u), last)];
    }
  }
}

}  // namespace elsewise
