// What Gauss-Newton's matrix needs of a group of units. See `Integration` for the symbols.
#pragma once

#include "kernels/panel_cells.hpp"

namespace elsewise::ELSEWISE_ISA {

class Linearisation {
 public:
  Linearisation(const PanelModel& model, Index periods)
      : d_(model.random_effects),
        products_(product_places(model, periods).size(), Vec(0.)),
        cross_(model.parameters.size() * d_),
        weighted_(periods),
        half_(d_ * d_),
        informed_(d_ * d_),
        absorbed_(d_) {}

  void add(UnitGroup& group, const std::vector<Cells>& equations, const Vec* random_effects,
           Vec weight) {
    begin_ = group.begin();
    periods_ = group.periods();
    group.for_parameters([&](Index row) { std::fill_n(cross_.data() + row * d_, d_, Vec(0.)); });
    Vec* product = products_.data();
    for (const Cells& cells : equations) {
      const std::vector<Term>& terms = cells.equation().terms;
      for (std::size_t k = 0; k < terms.size(); ++k) {
        const auto factor = [&](const Term& term) {
          return term.random_effect < 0 ? 1. : random_effects[term.random_effect];
        };
        const Vec *source = group.source(terms[k]), own = factor(terms[k]);
        for_periods(periods_, [=, out = weighted_.data(), curvature = cells.curvature()](Index t) {
          out[t] = own * source[t] * curvature[t];
        });
        for (Index slot = 0; slot < cells.predictor().width(); ++slot) {
          add_products(1., cells.predictor().design(slot), terms[k].step,
                       &cross_[terms[k].parameter * d_ + cells.predictor().random_effect(slot)],
                       d_);
        }
        for (std::size_t l = 0; l <= k; ++l) {
          const bool by_period = terms[k].step || terms[l].step;
          add_products(weight * factor(terms[l]) * (l == k ? 0.5 : 1), group.source(terms[l]),
                       by_period, product, 1);
          product += by_period ? group.most_periods() : 1;
        }
      }
    }
  }

  // `factor` is that of z's posterior precision, and `root` maps z to the random effects.
  void write(const UnitGroup& group, const Input& root, const Vec* factor, const Vec* information,
             const Integration& job) {
    for (Index j = 0; j < d_; ++j) {
      for (Index k = 0; k < d_; ++k) half_[j * d_ + k] = root(j, k);
      solve_lower(d_, factor, &half_[j * d_]);
    }
    for (Index j = 0; j < d_; ++j) {
      for (Index k = 0; k < d_; ++k) {
        informed_[j * d_ + k] = dot(d_, information + j * d_, &half_[k], 1, d_);
      }
    }
    for (Index j = 0; j < d_; ++j) put_net(group, information + j * d_, job.net_information, j);
    group.for_parameters([&](Index row) {
      put_net(group, cross_.data() + row * d_, job.net_cross, row);
      for (Index k = 0; k < d_; ++k) group.put(job.absorbed, row * d_ + k, absorbed_[k]);
    });
  }

  void flush(double* products) {
    for (Vec& product : products_) *products++ += xsimd::reduce_add(std::exchange(product, 0.));
  }

 private:
  // Adds scale · weighted · other to one total, or to one for each period.
  void add_products(Vec scale, const Vec* other, bool by_period, Vec* totals, Index stride) const {
    if (!by_period) *totals = fma(scale, dot(periods_, weighted_.data(), other), *totals);
    if (by_period) totals += begin_ * stride;
    for_periods(by_period ? periods_ : 0, [=, weighted = weighted_.data()](Index t) {
      totals[t * stride] = fma(scale * weighted[t], other[t], totals[t * stride]);
    });
  }

  void put_net(const UnitGroup& group, const Vec* cross, const Output& out, Index row) {
    for (Index k = 0; k < d_; ++k) absorbed_[k] = dot(d_, &half_[k], cross, d_);
    for (Index j = 0; j < d_; ++j) {
      group.put(out, row * d_ + j, cross[j] - dot(d_, &informed_[j * d_], absorbed_.data()));
    }
  }

  const Index d_;
  Index begin_ = 0, periods_ = 0;
  Vectors products_, cross_, weighted_;
  Vectors half_, informed_, absorbed_;  // H, ZᵀWZ H, and one parameter's HᵀZᵀWJ.
};

}  // namespace elsewise::ELSEWISE_ISA
