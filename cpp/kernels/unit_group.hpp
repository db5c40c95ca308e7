// As many units of a panel as there are lanes, held in cache.
#pragma once

#include <algorithm>
#include <cmath>

#include "core/panel.hpp"
#include "families/gaussian.hpp"

namespace elsewise::ELSEWISE_ISA {

using Vectors = std::vector<Vec, xsimd::aligned_allocator<Vec, sizeof(Vec)>>;

// Enough work to pay for a task, in a number of units that is the same for every instruction set.
inline Index units_per_task(const PanelData& data) {
  return 8 * std::clamp<Index>(512 / std::max<Index>(data.periods, 1), 1, 32);
}

class UnitGroup {
 public:
  UnitGroup(const PanelModel& model, const PanelData& data) : data_(data) {
    for (const Equation& equation : model.equations) {
      for (const Term& term : equation.terms) margin_ = std::max(margin_, term.lag);
      precisions_.push_back(equation.support.gaussian ? std::exp(*model.shape(equation)) : 1);
    }
    cells_.assign((data.columns.size() + 1) * (margin_ + data.periods), Vec(0.));
    std::fill_n(cells_.begin(), margin_ + data.periods, Vec(1.));
    active_.resize(data.active.rows);
  }

  // Spare lanes read as zeros, and have no active cell.
  void read(Index first) {
    first_ = first;
    count_ = std::min(kLanes, data_.units - first);
    for (Index c = 0; c < static_cast<Index>(data_.columns.size()); ++c) {
      Vec *cells = column(c), total(0.), seen(0.);
      if (data_.averaged[c]) {
        for_each_row(data_.columns[c], [&](Index t, Vec value) {
          total += select(value == value, value, Vec(0.));
          seen += select(value == value, Vec(1.), Vec(0.));
          cells[t] = total / max(seen, Vec(1.));
        });
      } else {
        for_each_row(data_.columns[c], [=](Index t, Vec value) {
          cells[t] = select(value == value, value, Vec(0.));
        });
      }
    }
    get_all(data_.active, active_.data());
  }

  Index periods() const { return data_.periods; }
  Vec* column(Index c) { return cells_.data() + (c + 1) * (margin_ + data_.periods) + margin_; }
  const Vec* source(const Term& term) { return column(term.column) - term.lag; }
  // 1 or 0 for each period.
  const Vec* active(Index equation) const { return active_.data() + equation * data_.periods; }
  Index count() const { return count_; }

  // Of a Gaussian equation.
  GaussianNoise noise(Index equation) const {
    const double shared = precisions_[equation];
    if (!data_.precision) return GaussianNoise(shared);
    const Vec scale = get(data_.precision, equation);
    return GaussianNoise(shared * select(scale > Vec(0.), scale, Vec(1.)));
  }

  // Rows must be contiguous.
  Vec get(const Input& matrix, Index row) const {
    Vec value;
    get_all(Input{&matrix(row, 0), 1, matrix.columns, 0, 1}, &value);
    return value;
  }

  template <class T>
  void get_all(const View<const T>& matrix, Vec* values) const {
    for_each_row(matrix, [=](Index row, Vec value) { values[row] = value; });
  }

  void put(const Output& matrix, Index row, Vec value) const {
    if (count_ == kLanes) return store(&matrix(row, first_), value);
    double padded[kLanes];
    store(padded, value);
    std::copy_n(padded, count_, &matrix(row, first_));
  }

  void put_all(const Output& matrix, const Vec* values) const {
    for (Index row = 0; row < matrix.rows; ++row) put(matrix, row, values[row]);
  }

 private:
  template <class T, class Action>
  [[gnu::always_inline]] void for_each_row(const View<const T> matrix, Action action) const {
    const Index first = first_, count = count_;
    // A group reads one line from each of more rows than the processor's own prefetcher follows.
    const Index ahead = std::min<Index>(128 / sizeof(T), data_.units - 1 - first);
    for (Index row = 0; row < matrix.rows; ++row) {
      const T* cells = matrix.data + row * matrix.row_stride + first;
      __builtin_prefetch(cells + ahead, 0, 2);
      action(row, count == kLanes ? widen(cells) : widen_some(cells, count));
    }
  }

  template <class T>
  [[gnu::cold]] static Vec widen_some(const T* cells, Index count) {
    T padded[kLanes] = {};
    std::copy_n(cells, count, padded);
    return widen(padded);
  }

  static Vec widen(const double* cells) { return load(cells); }
  static Vec widen(const bool* cells) {
    return select(Mask::load_unaligned(cells), Vec(1.), Vec(0.));
  }

  const PanelData& data_;
  Index margin_ = 0, first_ = 0, count_ = 0;
  Vectors cells_, active_;
  std::vector<double> precisions_;  // By equation, before any unit's own scaling.
};

}  // namespace elsewise::ELSEWISE_ISA
