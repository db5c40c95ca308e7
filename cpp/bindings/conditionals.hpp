// Reads the Python classes `SupportTable` and `Conditionals`, checking all that the kernels index.
#pragma once

#include "bindings/arrays.hpp"
#include "core/conditionals.hpp"

namespace elsewise::bindings {

// The supports point into `values`, which this keeps alive.
struct HeldSupports {
  Contiguous<> values;
  std::vector<Support> supports;

  explicit HeldSupports(const py::handle& table) : values(table.attr("values")) {
    const Contiguous<std::int64_t> layout(table.attr("layout"));
    const auto rows = input(layout);
    require(rows.columns == 3, "a support is a kind, a count of values and a count of tables");
    Index used = 0;
    for (Index t = 0; t < rows.rows; ++t) {
      const Support support{static_cast<Support::Kind>(rows(t, 0)), rows(t, 1), rows(t, 2),
                            values.data() + used};
      const bool levels = support.kind == Support::Kind::levels;
      require(rows(t, 0) >= 0 && support.kind <= Support::Kind::real, "unknown kind of support");
      require(levels ? support.count >= 1
                     : support.count == (support.kind == Support::Kind::interval ? 2 : 0),
              "a support has the wrong number of values");
      require(support.tables >= 0 && support.tables + 2 <= kMostStatistics &&
                  (support.tables == 0 || (levels && support.count > 2)),
              "a support has too many tables");
      used += support.count * (1 + support.tables);
      require(used <= values.size(), "the supports need more values than were given");
      supports.push_back(support);
    }
  }
};

struct HeldConditionals {
  HeldSupports table;
  Contiguous<std::int64_t> starts, sources;
  Contiguous<> coefficients, basis;
  Conditionals model;

  explicit HeldConditionals(const py::handle& source)
      : table(source.attr("supports")),
        starts(source.attr("starts")),
        sources(source.attr("sources")),
        coefficients(source.attr("coefficients")),
        basis(source.attr("basis")),
        model{table.supports, starts.data(), sources.data(), coefficients.data(), input(basis)} {
    const Index p = model.columns();
    require(model.basis.rows == p && starts.size() == p + 1, "expected one row a column");
    require(model.starts[0] == 0 && model.slots() == sources.size() &&
                model.slots() == coefficients.size() &&
                std::is_sorted(model.starts, model.starts + p + 1),
            "the rows do not cover the slots");
    for (Index t = 0; t < p; ++t) {
      std::int64_t previous = -1;
      for (Index slot = model.starts[t]; slot < model.starts[t + 1]; ++slot) {
        require(model.sources[slot] > previous, "sources must rise along a row");
        previous = model.sources[slot];
      }
      require(previous <= model.constant() + 1 + model.supports[t].tables, "a source is too large");
    }
  }
};

}  // namespace elsewise::bindings
