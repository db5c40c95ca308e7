// Reads the Python classes `SupportTable` and `Conditionals`, checking all that the kernels index.
#pragma once

#include <string>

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
    const auto names = table.attr("names").cast<std::vector<std::optional<std::string>>>();
    require(rows.columns == 3, "a support is a name's index, and counts of knots and tables");
    Index used = 0;
    for (Index t = 0; t < rows.rows; ++t) {
      require(rows(t, 0) >= 0 && rows(t, 0) < static_cast<Index>(names.size()),
              "a support has no name");
      const auto& name = names[rows(t, 0)];
      const Support support =
          name ? make_support(*name, rows(t, 1), rows(t, 2), values.data() + used) : Support{};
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
      require(model.supports[t].undirected, "a family serves only in directed equations");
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
