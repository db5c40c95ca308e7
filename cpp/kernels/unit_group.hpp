// As many units of a panel as there are lanes, held in cache over the periods that they span.
#pragma once

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/panel.hpp"
#include "families/gaussian.hpp"

namespace elsewise::ELSEWISE_ISA {

using Vectors = std::vector<Vec, xsimd::aligned_allocator<Vec, sizeof(Vec)>>;

// Enough work to pay for a task, in a number of units that is the same for every instruction set.
inline Index units_per_task(const PanelData& data) {
  return 8 * std::clamp<Index>(512 / std::max<Index>(data.periods, 1), 1, 32);
}

// Cells are indexed from `begin()`, the first period that any of the units needs.
class UnitGroup {
 public:
  UnitGroup(const PanelModel& model, const PanelData& data) : data_(data) {
    std::vector<bool> by_period(model.parameters.size());
    for (const Equation& equation : model.equations) {
      for (const Term& term : equation.terms) {
        margin_ = std::max(margin_, term.lag);
        if (term.step == 0 || by_period[term.parameter]) continue;
        series_.push_back(term.parameter);
        std::fill_n(by_period.begin() + term.parameter, data.periods, true);
      }
      precisions_.push_back(equation.support.gaussian ? std::exp(*model.shape(equation)) : 1);
    }
    for (Index k = 0; k < static_cast<Index>(by_period.size()); ++k) {
      if (!by_period[k]) timeless_.push_back(k);
    }
    cells_.assign((data.columns.size() + 1) * (margin_ + data.periods), Vec(0.));
    std::fill_n(cells_.begin(), margin_ + data.periods, Vec(1.));
    active_.resize(data.active.rows);
  }

  // The units from place `first` in the order. Spare lanes read as zeros, and have no active cell.
  void read(Index first) {
    choose(first);
    const Index earliest = std::max<Index>(begin_ - margin_, 0), rows = end_ - earliest;
    for (Index c = 0; c < static_cast<Index>(data_.columns.size()); ++c) {
      Vec *cells = column(c) - (begin_ - earliest), total(0.), seen(0.);
      std::fill(column(c) - margin_, cells, Vec(0.));
      if (data_.averaged[c]) {
        for_rows(data_.columns[c], earliest, rows, [&](Index t, Vec value) {
          total += select(value == value, value, Vec(0.));
          seen += select(value == value, Vec(1.), Vec(0.));
          cells[t] = total / max(seen, Vec(1.));
        });
      } else {
        for_rows(data_.columns[c], earliest, rows,
                 [=](Index t, Vec value) { cells[t] = select(value == value, value, Vec(0.)); });
      }
    }
    for (Index row = 0; row < data_.active.rows; row += data_.periods) {
      for_rows(data_.active, row + begin_, periods(),
               [cells = &active_[row]](Index t, Vec value) { cells[t] = value; });
    }
  }

  Index most_periods() const { return data_.periods; }
  Index begin() const { return begin_; }
  Index periods() const { return end_ - begin_; }
  Vec* column(Index c) { return cells_.data() + (c + 1) * (margin_ + data_.periods) + margin_; }
  const Vec* source(const Term& term) { return column(term.column) - term.lag; }
  // 1 or 0 for each period.
  const Vec* active(Index equation) const { return active_.data() + equation * data_.periods; }
  Index unit(Index lane) const { return units_[lane]; }

  // Calls `action` with the place of each parameter that these units' cells can depend on.
  template <class Action>
  [[gnu::always_inline]] void for_parameters(Action action) const {
    for (const Index k : timeless_) action(k);
    for (const Index start : series_) {
      for (Index k = start + begin_, last = start + end_; k < last; ++k) action(k);
    }
  }

  // Of a Gaussian equation.
  GaussianNoise noise(Index equation) const {
    const double shared = precisions_[equation];
    if (!data_.precision) return GaussianNoise(shared);
    const Vec scale = get(data_.precision, equation);
    return GaussianNoise(shared * select(scale > Vec(0.), scale, Vec(1.)));
  }

  // Rows must be contiguous.
  Vec get(const Input& matrix, Index row) const {
    Vec found;
    for_rows(matrix, row, 1, [&](Index, Vec value) { found = value; });
    return found;
  }

  void get_all(const Input& matrix, Vec* values) const {
    for_rows(matrix, 0, matrix.rows, [=](Index row, Vec value) { values[row] = value; });
  }

  void put(const Output& matrix, Index row, Vec value) const {
    if (adjacent_) return store(&matrix(row, units_[0]), value);
    scatter(&matrix(row, 0), value);
  }

  void put_all(const Output& matrix, const Vec* values) const {
    for (Index row = 0; row < matrix.rows; ++row) put(matrix, row, values[row]);
  }

  // Into a matrix like `active`.
  void put_cell(const Output& matrix, Index equation, Index t, Vec value) const {
    put(matrix, equation * data_.periods + begin_ + t, value);
  }

 private:
  void choose(Index first) {
    count_ = std::min(kLanes, data_.units - first);
    adjacent_ = count_ == kLanes && !data_.order;
    begin_ = data_.periods;
    end_ = 0;
    for (Index lane = 0; lane < kLanes; ++lane) {
      const Index place = first + std::min(lane, count_ - 1);
      const Index unit = units_[lane] = data_.order ? data_.order[place] : place;
      begin_ = std::min<Index>(begin_, data_.spans(0, unit));
      end_ = std::max<Index>(end_, data_.spans(1, unit));
    }
    // `dot` adds odd and even periods apart, and a unit's bits must not depend on its neighbours.
    begin_ = std::min(begin_, end_) & ~Index{1};
  }

  template <class T, class Action>
  [[gnu::always_inline]] void for_rows(const View<const T> matrix, Index first, const Index rows,
                                       Action action) const {
    const bool adjacent = adjacent_;
    const Index unit = units_[0];
    // A group reads one line from each of more rows than the processor's own prefetcher follows.
    const Index ahead = std::min<Index>(unit + 128 / sizeof(T), data_.units - 1);
    for (Index k = 0; k < rows; ++k) {
      const T* row = matrix.data + (first + k) * matrix.row_stride;
      __builtin_prefetch(row + ahead, 0, 2);
      action(k, adjacent ? widen(row + unit) : gather(row, std::make_index_sequence<kLanes>()));
    }
  }

  template <class T, std::size_t... Lane>
  [[gnu::noinline]] Vec gather(const T* row, std::index_sequence<Lane...>) const {
    const Mask used = Vec(double{Lane}...) < Vec(static_cast<double>(count_));
    return select(used, Vec(static_cast<double>(row[units_[Lane]])...), Vec(0.));
  }

  [[gnu::noinline]] void scatter(double* row, Vec value) const {
    double values[kLanes];
    store(values, value);
    for (Index lane = 0; lane < count_; ++lane) row[units_[lane]] = values[lane];
  }

  static Vec widen(const double* cells) { return load(cells); }
  static Vec widen(const bool* cells) {
    return select(Mask::load_unaligned(cells), Vec(1.), Vec(0.));
  }

  const PanelData& data_;
  Index margin_ = 0, begin_ = 0, end_ = 0, count_ = 0, units_[kLanes] = {};
  bool adjacent_ = false;  // Whether the lanes are full, and their units side by side.
  Vectors cells_, active_;
  std::vector<double> precisions_;        // By equation, before any unit's own scaling.
  std::vector<Index> timeless_, series_;  // Parameters; and where each run of one a period starts.
};

}  // namespace elsewise::ELSEWISE_ISA
