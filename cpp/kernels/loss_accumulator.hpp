// The loss and its derivatives over one tile of rows after another.
#pragma once

#include <memory>
#include <utility>

#include "kernels/cell_loss.hpp"
#include "kernels/dense_fields.hpp"
#include "kernels/products.hpp"
#include "kernels/upcoming.hpp"

namespace elsewise::ELSEWISE_ISA {
namespace {  // Only loss.cpp includes this, and the compiler inlines more of what is private to it.

constexpr Index triangle(Index a, Index b) { return a * (a + 1) / 2 + b; }

Index widest_row(const Conditionals& model) {
  Index widest = model.columns();
  for (Index t = 0; t < model.columns(); ++t) {
    widest = std::max<Index>(widest, model.starts[t + 1] - model.starts[t]);
  }
  return widest;
}

// One thread's scratch memory and running sums.
class Accumulator {
 public:
  Accumulator(const Conditionals& model, const LossPass& pass, const DenseCoefficients* dense)
      : model_(model),
        pass_(pass),
        dense_(dense ? std::make_unique<DenseFields>(model, *dense) : nullptr),
        p_(model.columns()),
        second_order_(pass.blocks || pass.cell_curvature),
        keeps_cells_(pass.offset || pass.cell_gradient || dense),
        weighted_by_row_(!pass.weights ||
                         (pass.weights.columns > 0 && pass.weights.column_stride == 0)),
        x_(model.constant() + 1),
        cells_(keeps_cells_ ? p_ : 1),
        weights_(weighted_by_row_ ? 1 : p_),
        curvatures_(pass.cell_curvature ? p_ : 0),
        first_(kMostStatistics),
        second_(second_order_ ? triangle(kMostStatistics, 0) : 0),
        weighted_(pass.blocks ? widest_row(model) : 0),
        adjoints_(pass.learned),
        second_adjoints_(pass.outer ? triangle(pass.learned, 0) : 0),
        values_(2),
        regressors_(widest_row(model)) {
    const LossSizes sizes(model, pass.learned);
    gradient_.resize(sizes.gradient);
    if (!dense) slot_lanes_.resize(model.slots() * kLanes);
    basis_lanes_.resize(pass.learned * p_ * kLanes);
    if (pass.blocks) blocks_.resize(sizes.blocks);
    if (pass.mixed) mixed_.resize(sizes.mixed);
    if (pass.outer) outer_.resize(sizes.outer);
    x_.fill(model.constant(), 1);
  }

  void add_tile(Index first) {
    read(first);
    for (Index t = 0, block = 0; t < p_; ++t) {
      const Index size = model_.starts[t + 1] - model_.starts[t];
      if (model_.supports[t].given()) {
        cells_.fill(keeps_cells_ ? t : 0, 0);
      } else {
        add_column(t, block);
      }
      block += size * size;
      if ((p_ - 1 - t) % kMostFactors == 0) take_logarithms();
    }
    if (dense_) dense_->add_gradient(x_, cells_);
    add_basis_terms();
    for (Index row = 0; row < rows_; ++row) value_ += values_[0][row];
    if (pass_.row_value) std::copy_n(values_[0], rows_, pass_.row_value + first);
    if (pass_.cell_gradient) cells_.write(pass_.cell_gradient, first);
    if (pass_.cell_curvature) curvatures_.write(pass_.cell_curvature, first);
  }

  // Moves the running sums into the pass's.
  void flush() {
    if (dense_) dense_->flush(pass_.gradient);
    drain_lanes(slot_lanes_, pass_.gradient);
    drain_lanes(basis_lanes_, pass_.gradient + model_.slots());
    *pass_.value += std::exchange(value_, 0.);
    if (pass_.off_support) *pass_.off_support += std::exchange(off_support_, 0);
    drain(gradient_, pass_.gradient);
    drain(blocks_, pass_.blocks);
    drain(mixed_, pass_.mixed);
    drain(outer_, pass_.outer);
  }

 private:
  static void drain(Buffer& from, double* to) {
    for (std::size_t i = 0; i < from.size(); ++i) to[i] += std::exchange(from[i], 0.);
  }

  static void drain_lanes(Buffer& from, double* to) {
    for (std::size_t i = 0; i < from.size(); i += kLanes) {
      to[i / kLanes] += xsimd::reduce_add(load(&from[i]));
      store(&from[i], 0.);
    }
  }

  void read(Index first) {
    first_row_ = first;
    rows_ = std::min(kTileRows, pass_.x.rows - first);
    // Dense products read each column often enough to repay an aligned copy.
    dense_ ? x_.read(pass_.x, first) : x_.view(pass_.x, first);
    const Input& basis = model_.basis;
    combine_dense(x_.columns(),
                  {basis.data, basis.columns, p_, basis.column_stride, basis.row_stride}, nullptr,
                  x_.columns() + p_);
    if (dense_) {
      dense_->make(x_, pass_.offset, first, cells_);
    } else if (pass_.offset) {
      cells_.read(pass_.offset, first);
    }
    if (pass_.weights) {
      Input distinct = pass_.weights;
      distinct.columns = weighted_by_row_ ? 1 : p_;
      weights_.read(distinct, first);
    } else {
      weights_.fill(0, 1);
    }
    for (Index t = 0; t < (weighted_by_row_ ? 1 : p_); ++t) {
      std::fill(weights_[t] + rows_, weights_[t] + kTileRows, 0.);
    }
    values_.fill(0, 0);
    values_.fill(1, 1);
    for (Index j = 0; j < pass_.learned; ++j) adjoints_.fill(j, 0);
    for (Index pair = 0; pass_.outer && pair < triangle(pass_.learned, 0); ++pair) {
      second_adjoints_.fill(pair, 0);
    }
  }

  void add_column(Index t, Index block) {
    const Index begin = model_.starts[t], count = model_.shape_start(t) - begin;
    double* cells = cells_[keeps_cells_ ? t : 0];
    if (!dense_) {
      combine_sparse(x_, model_.sources + begin, model_.coefficients + begin, count,
                     pass_.offset ? cells : nullptr, cells);
    }
    const auto shape = model_.shape(t);
    with_undirected(model_.supports[t], shape.values, [&](const auto& conditional) {
      if constexpr (std::is_same_v<decltype(conditional), const Binary&>) {
        const bool flat = begin + count == model_.starts[t + 1];
        if (flat) return apply_loss(FlatBinary{conditional}, shape.values, t, cells);
      }
      apply_loss(conditional, shape.values, t, cells);
    });
    if (!dense_ || pass_.blocks || pass_.row_gradient) {
      for (Index i = 0; i < count; ++i) regressors_[i] = x_[model_.sources[begin + i]];
    }
    add_gradient(t, cells);
    if (pass_.blocks) add_curvature(t, blocks_.data() + block);
    if (pass_.cell_curvature) std::copy_n(second_[0], kTileRows, curvatures_[t]);
    backpropagate(t, cells);
  }

  // A column's share of the next tile, and what the next column's field is made of.
  Upcoming upcoming_after(Index t) const {
    Upcoming upcoming;
    upcoming.add_share(pass_.x, first_row_ + kTileRows, t);
    upcoming.add_share(pass_.offset, first_row_ + kTileRows, t);
    if (dense_ || t + 1 == p_) return upcoming;
    upcoming.add(x_[t + 1]);
    if (keeps_cells_) upcoming.add(cells_[t + 1]);
    for (Index slot = model_.starts[t + 1], end = model_.shape_start(t + 1); slot < end; ++slot) {
      upcoming.add(x_[model_.sources[slot]]);
    }
    return upcoming;
  }

  template <class Conditional>
  void apply_loss(const Conditional& conditional, const double* shape, Index t, double* cells) {
    const auto run = [&](const auto& each) {
      second_order_ ? differentiate<true>(each, t, cells) : differentiate<false>(each, t, cells);
    };
    if (pass_.loss == Loss::screening) {
      return run(Screening<Conditional>(conditional, shape, model_.supports[t]));
    }
    const Pseudolikelihood<Conditional> loss{conditional, shape};
    if constexpr (std::is_same_v<Conditional, FlatBinary>) {
      if (weighted_by_row_) return run(SharedLogarithm{loss});
    }
    run(loss);
  }

  // Replaces each field in `cells` with the loss's derivative there.
  template <bool Second, class CellFunction>
  [[gnu::flatten, gnu::noinline]] void differentiate(CellFunction loss, Index t, double* cells) {
    const double *x = x_[t], *weights = weights_[weighted_by_row_ ? 0 : t];
    const Upcoming upcoming = upcoming_after(t);
    double *values = values_[0], *products = values_[1], *shape_slopes = first_[1];
    constexpr bool kShared = std::is_same_v<CellFunction, SharedLogarithm>;
    Vec odds[kTileRows / kLanes];
    if constexpr (kShared) {
      for (Index row = 0; row < kTileRows; row += kLanes) {
        upcoming.fetch(row);
        odds[row / kLanes] = loss.conditional.rarer_odds(load(cells + row));
      }
    }
    for (Index row = 0; row < kTileRows; row += kLanes) {
      if (!kShared) upcoming.fetch(row);
      const Vec weight = load(weights + row);
      const auto cell = [&] {
        if constexpr (kShared) {
          return loss.template at<Second>(load(x + row), load(cells + row), odds[row / kLanes],
                                          products + row);
        } else {
          return loss.template at<Second>(load(x + row), load(cells + row));
        }
      }();
      store(values + row, fma(weight, cell.value, load(values + row)));
      for (Index a = 0; a < loss.conditional.statistics(); ++a) {
        store((a == 0 ? cells : a == 1 ? shape_slopes : first_[a]) + row, weight * cell.first[a]);
        for (Index b = 0; Second && b <= a; ++b) {
          store(second_[triangle(a, b)] + row, weight * cell.second[a][b]);
        }
      }
    }
    off_support_ += loss.off_support();
  }

  void take_logarithms() {
    for (Index row = 0; row < kTileRows; row += kLanes) {
      const Vec logarithm = log(load(values_[1] + row));
      store(values_[0] + row, fma(load(weights_[0] + row), logarithm, load(values_[0] + row)));
    }
    values_.fill(1, 1);
  }

  void add_gradient(Index t, const double* cells) {
    const Index begin = model_.starts[t], split = model_.shape_start(t);
    if (!dense_) {
      add_lane_products(cells, {regressors_.data(), split - begin},
                        slot_lanes_.data() + begin * kLanes);
    }
    for (Index slot = split; slot < model_.starts[t + 1]; ++slot) {
      gradient_[slot] += total(first_[model_.statistic(slot)]);
    }
    for (Index slot = begin; pass_.row_gradient && slot < model_.starts[t + 1]; ++slot) {
      write_row_gradient(slot, slot < split ? cells : first_[model_.statistic(slot)],
                         slot < split ? regressors_[slot - begin] : x_[model_.constant()]);
    }
  }

  void add_curvature(Index t, double* block) {
    const Index begin = model_.starts[t], size = model_.starts[t + 1] - begin;
    const Index count = model_.shape_start(t) - begin;
    for (Index i = 0; i < count; ++i) multiply(second_[0], regressors_[i], weighted_[i]);
    for (Index i = count; i < size; ++i) {
      const Index a = model_.statistic(begin + i);
      std::copy_n(second_[triangle(a, 0)], kTileRows, weighted_[i]);
      for (Index j = count; j <= i; ++j) {
        block[i * size + j] += total(second_[triangle(a, model_.statistic(begin + j))]);
      }
    }
    const Columns weighted{weighted_.columns(), size};
    add_dot_products<3, 4>(weighted, {regressors_.data(), count}, kTileRows, block, size, true);
    if (pass_.mixed) {
      add_dot_products(weighted, {x_.columns(), p_}, kTileRows, mixed_.data() + begin * p_, p_);
    }
  }

  // Carries column t's derivatives back to the learned scores that feed its field.
  void backpropagate(Index t, const double* cells) {
    const Index first = model_.constant() - pass_.learned;
    for (Index slot = model_.shape_start(t) - 1; slot >= model_.starts[t]; --slot) {
      const Index j = model_.sources[slot] - first;
      if (j < 0) return;
      if (j == pass_.learned) continue;
      add_scaled(model_.coefficients[slot], cells, adjoints_[j]);
      for (Index other = slot;
           pass_.outer && other >= model_.starts[t] && model_.sources[other] >= first; --other) {
        add_scaled(model_.coefficients[slot] * model_.coefficients[other], second_[0],
                   second_adjoints_[triangle(j, model_.sources[other] - first)]);
      }
    }
  }

  void add_basis_terms() {
    const Columns x{x_.columns(), p_};
    for (Index j = 0; j < pass_.learned; ++j) {
      add_lane_products(adjoints_[j], x, basis_lanes_.data() + j * p_ * kLanes);
    }
    for (Index i = 0; pass_.row_gradient && i < pass_.learned * p_; ++i) {
      write_row_gradient(model_.slots() + i, adjoints_[i / p_], x[i % p_]);
    }
    for (Index pair = 0; pass_.outer && pair < triangle(pass_.learned, 0); ++pair) {
      for (Index u = 0; u < p_; ++u) multiply(second_adjoints_[pair], x[u], weighted_[u]);
      add_dot_products({weighted_.columns(), p_}, x, kTileRows, outer_.data() + pair * p_ * p_, p_,
                       true);
    }
  }

  void write_row_gradient(Index parameter, const double* a, const double* b) const {
    double* out = &pass_.row_gradient(first_row_, parameter);
    for (Index row = 0; row < rows_; ++row) out[row] = a[row] * b[row];
  }

  static double total(const double* column) {
    Vec sum(0.);
    for (Index row = 0; row < kTileRows; row += kLanes) sum += load(column + row);
    return xsimd::reduce_add(sum);
  }

  const Conditionals& model_;
  const LossPass& pass_;
  const std::unique_ptr<DenseFields> dense_;
  const Index p_;
  const bool second_order_, keeps_cells_, weighted_by_row_;
  Index first_row_ = 0, rows_ = 0;

  Tile x_;      // The data, the scores and the constant.
  Tile cells_;  // Fields, and then the derivatives with respect to them.
  Tile weights_, curvatures_;
  Tile first_, second_;              // One column's derivatives, by statistic.
  Tile weighted_;                    // Its regressors times its second derivative.
  Tile adjoints_, second_adjoints_;  // Derivatives with respect to the learned scores.
  Tile values_;  // Each row's loss, and the product whose logarithm it still lacks.
  std::vector<const double*> regressors_;

  double value_ = 0;
  Index off_support_ = 0;
  Buffer gradient_, blocks_, mixed_, outer_;
  Buffer slot_lanes_, basis_lanes_;  // More of the gradient, a vector for each entry.
};

}  // namespace
}  // namespace elsewise::ELSEWISE_ISA
