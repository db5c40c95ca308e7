// As many units of a panel as there are lanes, held in cache.
#pragma once

#include <algorithm>
#include <cmath>

#include "core/panel.hpp"
#include "kernels/simd.hpp"

namespace elsewise::ELSEWISE_ISA {

using Vectors = std::vector<Vec, xsimd::aligned_allocator<Vec, sizeof(Vec)>>;

// Enough work to pay for a task, in a number of units that is the same for every instruction set.
inline Index units_per_task(const PanelData& data) {
  return 8 * std::clamp<Index>(512 / std::max<Index>(data.periods, 1), 1, 32);
}

// What multiplies a real equation's mean to make its field, before any unit's own scaling.
inline double precision_of(const PanelModel& model, const Equation& equation) {
  return std::exp(model.parameters[equation.shape]);
}

class UnitGroup {
 public:
  UnitGroup(const PanelModel& model, const PanelData& data) : data_(data) {
    for (const Equation& equation : model.equations) {
      for (const Term& term : equation.terms) margin_ = std::max(margin_, term.lag);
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
      Vec* cells = column(c);
      for (Index t = 0; t < data_.periods; ++t) {
        const Vec value = get(data_.columns[c], t);
        cells[t] = select(xsimd::isnan(value), Vec(0.), value);
      }
    }
    for (Index row = 0; row < data_.active.rows; ++row) active_[row] = get(data_.active, row);
  }

  Vec* column(Index c) { return cells_.data() + (c + 1) * (margin_ + data_.periods) + margin_; }
  const Vec* source(const Term& term) { return column(term.column) - term.lag; }
  // 1 or 0 for each period.
  const Vec* active(Index equation) const { return active_.data() + equation * data_.periods; }
  Index count() const { return count_; }

  Vec precision_scale(Index equation) const {
    if (!data_.precision) return 1.;
    const Vec scale = get(data_.precision, equation);
    return select(scale > Vec(0.), scale, Vec(1.));
  }

  // Rows must be contiguous.
  template <class T>
  Vec get(const View<const T>& matrix, Index row) const {
    const T* cells = &matrix(row, first_);
    // A group reads one line from each of more rows than the processor's own prefetcher follows.
    __builtin_prefetch(&matrix(row, std::min(first_ + 2 * kLanes, data_.units - 1)), 0, 2);
    if (count_ == kLanes) return widen(cells);
    T padded[kLanes] = {};
    std::copy_n(cells, count_, padded);
    return widen(padded);
  }

  void get_all(const Input& matrix, Vec* values) const {
    for (Index row = 0; row < matrix.rows; ++row) values[row] = get(matrix, row);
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
  static Vec widen(const double* cells) { return load(cells); }
  static Vec widen(const bool* cells) {
    return select(Mask::load_unaligned(cells), Vec(1.), Vec(0.));
  }

  const PanelData& data_;
  Index margin_ = 0, first_ = 0, count_ = 0;
  Vectors cells_, active_;
};

}  // namespace elsewise::ELSEWISE_ISA
