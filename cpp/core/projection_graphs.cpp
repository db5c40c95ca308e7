#include <algorithm>
#include <cmath>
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

std::vector<Edge> heaviest_first(std::vector<Edge> edges, Index columns, Index degree) {
  std::stable_sort(edges.begin(), edges.end(),
                   [](const Edge& a, const Edge& b) { return a.gain > b.gain; });
  std::vector<Index> room(columns, degree);
  std::vector<Edge> kept;
  for (const Edge& edge : edges) {
    if (room[edge.from] == 0 || room[edge.to] == 0) continue;
    --room[edge.from], --room[edge.to];
    kept.push_back(edge);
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
  for (Index t = 0; t < columns; ++t) {
    for (Index u = t + 1; u < columns; ++u) {
      out(t, u) = out(u, t) = 0;
      const double value = std::clamp(coupling(t, u), -bound, bound);
      if (value == 0) continue;
      edges.push_back({t, u, value, weights(t, u) * value * (2 * coupling(t, u) - value)});
    }
  }
  const auto kept = columns <= kMostMatchedColumns
                        ? Matching(edges, columns, degree).heaviest()
                        : heaviest_first(std::move(edges), columns, degree);
  for (const Edge& edge : kept) out(edge.from, edge.to) = out(edge.to, edge.from) = edge.value;
}

void project_on_labels(Input coupling, Input weights, View<const std::int64_t> labels, double bound,
                       Output out) {
  struct Mean {
    double value = 0, weight = 0;
  };
  std::vector<Mean> means;
  for (Index t = 0; t < coupling.rows; ++t) {
    for (Index u = t + 1; u < coupling.rows; ++u) {
      means.resize(std::max<std::size_t>(means.size(), labels(t, u) + 1));
      if (labels(t, u) == 0) continue;
      // A running mean leaves equal entries exactly as they are.
      Mean& mean = means[labels(t, u)];
      mean.weight += weights(t, u);
      mean.value += weights(t, u) / mean.weight * (coupling(t, u) - mean.value);
    }
  }
  for (Index t = 0; t < coupling.rows; ++t) {
    for (Index u = t + 1; u < coupling.rows; ++u) {
      out(t, u) = out(u, t) = std::clamp(means[labels(t, u)].value, -bound, bound);
    }
  }
}

}  // namespace elsewise
