// Fields, and the gradient in their coefficients, as matrix products over a tile.
#pragma once

#include <utility>

#include "core/conditionals.hpp"
#include "kernels/products.hpp"
#include "kernels/subset_sums.hpp"

namespace elsewise::ELSEWISE_ISA {

// The field's coefficients as a full matrix, shared by the threads.
struct DenseCoefficients {
  const Index p, width;
  Buffer by_target;  // (p, width)

  // A two-level column is its low level plus its gap times a bit. If all are, `by_bit` has a row
  // for each column's bit, and then one for a bit that is always set.
  const Index bit_rows, bit_stride;
  Buffer by_bit;

  static bool pay(const Conditionals& model) {
    return model.columns() >= 16 && 3 * model.slots() >= model.columns() * (model.constant() + 1);
  }

  explicit DenseCoefficients(const Conditionals& model)
      : p(model.columns()),
        width(model.constant() + 1),
        by_target(p * width),
        bit_rows(round_up(p + 1, SubsetSums::kGroupBits)),
        bit_stride(round_up(p, SubsetSums::kStrip) + kLanes) {
    for (Index t = 0; t < p; ++t) {
      for (Index slot = model.starts[t], end = model.shape_start(t); slot < end; ++slot) {
        by_target[t * width + model.sources[slot]] = model.coefficients[slot];
      }
    }
    const auto two_levels = [](const Support& each) { return each.binary; };
    if (p < kLeastBits || !std::all_of(model.supports.begin(), model.supports.end(), two_levels)) {
      return;
    }
    by_bit.resize(bit_rows * bit_stride);
    for (Index t = 0; t < p; ++t) {
      double constant = by_target[t * width + model.constant()];
      for (Index u = 0; u < p; ++u) {
        const Support& source = model.supports[u];
        by_bit[u * bit_stride + t] = by_target[t * width + u] * (source.high() - source.low());
        constant += by_target[t * width + u] * source.low();
      }
      by_bit[p * bit_stride + t] = constant;
    }
  }

 private:
  static constexpr Index kLeastBits = 64;  // Fewer do not repay the tables and the transposing.
};

// One thread's products. `x` holds the data, the scores and the constant.
class DenseFields {
 public:
  DenseFields(const Conditionals& model, const DenseCoefficients& coefficients)
      : model_(model), dense_(coefficients), p_(model.columns()), sums_(dense_.by_target.size()) {
    if (dense_.by_bit.empty()) return;
    words_by_row_.resize(ceil_divide(p_ + 1, kWordBits) * kTileRows);
    words_by_column_.resize(kTileRows / kWordBits * (p_ + 1));
    by_row_.resize(kTileRows * dense_.bit_stride);
    bit_sums_.resize((p_ + 1) * dense_.bit_stride);
  }

  // `offset` is optional, and is read from row `first` on.
  void make(const Tile& x, const Input& offset, Index first, Tile& fields) {
    on_levels_ = !by_row_.empty() && pack(x);
    if (on_levels_) {
      read_by_row(offset, first);
      subset_sums_.add(words_by_row_.data(), padded(dense_.by_bit.data(), dense_.bit_rows),
                       padded(by_row_.data(), kTileRows));
      fields.read({by_row_.data(), kTileRows, p_, dense_.bit_stride, 1}, 0);
    } else if (offset) {
      fields.read(offset, first);
    }
    const auto [source, count] = multiplied();
    if (count == 0) return;
    combine_dense(x.columns() + source, {&dense_.by_target[source], p_, count, dense_.width, 1},
                  on_levels_ || offset ? fields.columns() : nullptr, fields.columns());
  }

  // `slopes` are the loss's derivatives in the fields that were last made.
  void add_gradient(const Tile& x, const Tile& slopes) {
    if (on_levels_) {
      slopes.write({by_row_.data(), kTileRows, p_, dense_.bit_stride, 1}, 0);
      subset_sums_.add(words_by_column_.data(), padded(std::as_const(by_row_).data(), kTileRows),
                       padded(bit_sums_.data(), p_ + 1));
    }
    const auto [source, count] = multiplied();
    add_dot_products({slopes.columns(), p_}, {x.columns() + source, count}, kTileRows,
                     &sums_[source], dense_.width);
  }

  // Moves the running sums into the slots' gradient.
  void flush(double* gradient) {
    for (Index t = 0; t < p_; ++t) {
      for (Index slot = model_.starts[t], end = model_.shape_start(t); slot < end; ++slot) {
        const Index source = model_.sources[slot];
        gradient[slot] += std::exchange(sums_[t * dense_.width + source], 0.) + by_bits(t, source);
      }
    }
    std::fill(bit_sums_.begin(), bit_sums_.end(), 0.);
  }

 private:
  using Word = SubsetSums::Word;
  static constexpr Index kWordBits = SubsetSums::kWordBits;

  // The first of the sources that the bits do not cover, and their number.
  std::pair<Index, Index> multiplied() const {
    return on_levels_ ? std::pair{p_, model_.basis.columns} : std::pair{Index{0}, dense_.width};
  }

  template <class T>
  View<T> padded(T* data, Index rows) const {
    return {data, rows, dense_.bit_stride - kLanes, dense_.bit_stride, 1};
  }

  // False if a cell lies between its levels, as the expectation of a missing one does.
  bool pack(const Tile& x) {
    std::fill(words_by_row_.begin(), words_by_row_.end(), 0);
    for (Index u = 0; u <= p_; ++u) {
      const double* column = x[u < p_ ? u : model_.constant()];
      const Vec low(u < p_ ? model_.supports[u].low() : 0);
      const Vec high(u < p_ ? model_.supports[u].high() : 1);
      const Vec bit = from_bits(Word{1} << u % kWordBits);
      Word* by_row = &words_by_row_[u / kWordBits * kTileRows];
      Mask exact(true);
      for (Index first = 0; first < kTileRows; first += kWordBits) {
        Word word = 0;
        for (Index row = first; row < first + kWordBits; row += kLanes) {
          const Mask on = load(column + row) == high;
          exact &= on | (load(column + row) == low);
          word |= on.mask() << (row - first);
          (Bits::load_unaligned(by_row + row) | bits_of(select(on, bit, Vec(0.))))
              .store_unaligned(by_row + row);
        }
        words_by_column_[first / kWordBits * (p_ + 1) + u] = word;
      }
      if (!xsimd::all(exact)) return false;
    }
    return true;
  }

  // The last row repeats, as it does in `x`, or a spare row's loss could overflow.
  void read_by_row(const Input& offset, Index first) {
    const Index read = offset ? p_ : 0;
    for (Index row = 0; row < kTileRows; ++row) {
      double* to = &by_row_[row * dense_.bit_stride];
      const Index from = std::min(first + row, offset.rows - 1);
      for (Index t = 0; t < read; ++t) to[t] = offset(from, t);
      std::fill(to + read, to + dense_.bit_stride, 0.);
    }
  }

  double by_bits(Index t, Index source) const {
    if (bit_sums_.empty() || (source >= p_ && source < model_.constant())) return 0;
    const double all = bit_sums_[p_ * dense_.bit_stride + t];
    if (source == model_.constant()) return all;
    const double on = bit_sums_[source * dense_.bit_stride + t];
    return model_.supports[source].low() * (all - on) + model_.supports[source].high() * on;
  }

  const Conditionals& model_;
  const DenseCoefficients& dense_;
  const Index p_;
  Buffer sums_;

  bool on_levels_ = false;
  std::vector<Word> words_by_row_, words_by_column_;
  Buffer by_row_;    // The tile's fields, and then its slopes, transposed.
  Buffer bit_sums_;  // Laid out like `by_bit`.
  SubsetSums subset_sums_;
};

}  // namespace elsewise::ELSEWISE_ISA
