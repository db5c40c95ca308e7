#include "core/posterior.hpp"

#include <memory>
#include <utility>

#include "core/parallel.hpp"
#include "kernels/errors.hpp"
#include "kernels/products.hpp"

namespace elsewise {
namespace ELSEWISE_ISA {
namespace {

// One thread's tile of chains.
class Sampler {
 public:
  Sampler(const Conditionals& model, const Records& records)
      : model_(model),
        records_(records),
        p_(model.columns()),
        x_(model.constant() + 1),
        recorded_(p_),
        mean_(records.averaged ? p_ : 0),
        chance_(records.averaged ? records.variables : 0),
        suspect_(1),
        fields_(widest_variable(records)),
        counts_(records.averaged ? records.variables * kErrorBins : 0) {
    x_.fill(model.constant(), 1);
  }

  void run(Index first, const Worker& worker) {
    read(first);
    for (Index left = records_.sweeps; left > 0; --left) {
      if (left % 16 == 0 && worker.stopped()) return;
      share_ = left <= records_.averaged ? 1. / static_cast<double>(records_.averaged) : 0;
      for (Index v = 0; v < records_.variables; ++v) update(v);
    }
    x_.write(records_.state, first);
    if (records_.averaged) {
      for (Index t = 0; t < p_; ++t) keep_undrawn(t);
      mean_.write(records_.mean, first);
      chance_.write(records_.chance, first);
    }
  }

  void flush() {
    for (std::size_t i = 0; i < counts_.size(); ++i) {
      records_.counts[i] += std::exchange(counts_[i], 0.);
    }
  }

 private:
  static Index widest_variable(const Records& records) {
    Index widest = 1;
    for (Index v = 0; v < records.variables; ++v) {
      widest = std::max<Index>(widest, records.edges[v + 1] - records.edges[v]);
    }
    return widest;
  }

  void read(Index first) {
    rows_ = std::min(kTileRows, records_.start.rows - first);
    x_.read(records_.start, first);
    recorded_.read(records_.recorded, first);
    suspect_.read(records_.suspect, first);
    const Input& basis = model_.basis;
    combine_dense(x_.columns(),
                  {basis.data, basis.columns, p_, basis.column_stride, basis.row_stride}, nullptr,
                  x_.columns() + p_);
    for (Index t = 0; records_.averaged && t < p_; ++t) mean_.fill(t, 0);
    for (Index v = 0; records_.averaged && v < records_.variables; ++v) chance_.fill(v, 0);
    for (Index row = 0; row < kTileRows; row += kLanes) {
      streams_[row / kLanes] = Random(records_.seed, [&](Index lane) {
        return records_.keys[first + std::min(row + lane, rows_ - 1)];
      });
    }
    latent_.assign(records_.variables, false);
    for (Index v = 0; v < records_.variables; ++v) {
      for (Index row = 0; row < rows_; row += kLanes) {
        if (xsimd::any(cell(v, row).latent())) latent_[v] = true;
      }
    }
  }

  // A vector of one variable's recorded cells.
  struct Cell {
    Vec value;  // Zero where missing.
    Mask missing, suspect;
    Mask latent() const { return missing | suspect; }  // Whether the true value is unknown.
  };

  Cell cell(Index v, Index row) const {
    const Vec value = load(recorded_[records_.edges[v]] + row);
    const Mask missing = xsimd::isnan(value);
    return {select(missing, Vec(0.), value), missing,
            (load(suspect_[0] + row) * records_.rates[v] > Vec(0.)) & ~missing};
  }

  // Every update takes one fork of a row's stream whether or not it draws, so that a row's numbers
  // do not depend on what its neighbours in the tile lack.
  void update(Index v) {
    for (Index row = 0; row < rows_; row += kLanes) {
      forks_[row / kLanes] = streams_[row / kLanes].fork();
    }
    if (!latent_[v]) return;
    const Index t = records_.edges[v];
    if (records_.edges[v + 1] > t + 1) return update_category(v);
    compute_field(t, fields_[0]);
    const auto shape = model_.shape(t);
    with_undirected(model_.supports[t], shape.values,
                    [&](const auto& conditional) { update_column(conditional, v); });
  }

  void compute_field(Index t, double* field) const {
    const Index begin = model_.starts[t];
    combine_sparse(x_, model_.sources + begin, model_.coefficients + begin,
                   model_.shape_start(t) - begin, nullptr, field);
  }

  template <class Conditional>
  [[gnu::flatten]] void update_column(const Conditional& conditional, Index v) {
    const Index t = records_.edges[v];
    for (Index row = 0; row < rows_; row += kLanes) {
      const Cell here = cell(v, row);
      if (!xsimd::any(here.latent())) continue;
      const Vec field = load(fields_[0] + row);
      const Vec fresh = conditional.draw(field, forks_[row / kLanes]);
      Step step{fresh, fresh, 0.};
      if (share_ > 0 && (Conditional::kDiscrete || xsimd::any(here.missing))) {
        step.mean = conditional.template moments<false>(field).mean[0];
      }
      if (xsimd::any(here.suspect)) {
        const Vec density =
            record_density(conditional, records_.tails + v * kStretchCount, here.value, field);
        Step weighed;
        if constexpr (Conditional::kDiscrete) {
          weighed = weigh_level(v, row, here, density, step);
        } else {
          weighed = weigh_number(conditional, v, row, here, density, fresh);
        }
        step = {select(here.suspect, weighed.value, step.value),
                select(here.suspect, weighed.mean, step.mean), weighed.chance};
      }
      move(t, row, select(here.latent(), step.value, load(x_[t] + row)));
      record_mean(t, row, here.latent(), step.mean);
      record_chance(v, row, here.suspect, step.chance);
    }
  }

  // The posterior of a level is a mixture of the record and the plain conditional. This is the
  // record's part, where `mass` is the conditional's at the record.
  Vec record_weight(Index v, Index levels, Vec mass) const {
    const double rate = records_.rates[v];
    const Vec odds = mass * std::max((1 - rate) / rate * static_cast<double>(levels - 1) - 1, 0.);
    return odds / (odds + 1.);
  }

  Step weigh_level(Index v, Index row, const Cell& here, Vec mass, const Step& plain) {
    const Vec kept = record_weight(v, model_.supports[records_.edges[v]].count, mass);
    return {select(forks_[row / kLanes].uniform() < kept, here.value, plain.value),
            fma(kept, here.value - plain.mean, plain.mean), (1. - kept) * (1. - mass)};
  }

  template <class Conditional>
  Step weigh_number(const Conditional& conditional, Index v, Index row, const Cell& here,
                    Vec density, Vec fresh) {
    const Index t = records_.edges[v];
    const Support& support = model_.supports[t];
    const Vec present = load(x_[t] + row);
    Vec right = density * ((1 - records_.rates[v]) / records_.rates[v]);
    if (support.interval()) {
      right =
          select(here.value == clamp(here.value, support.low(), support.high()), right, Vec(0.));
    }
    const Candidates candidates(conditional, load(fields_[0] + row),
                                select(present == here.value, fresh, present), here.value, right,
                                records_.sizes + v * kErrorBins, forks_[row / kLanes]);
    if (share_ > 0) {
      candidates.count(select(here.suspect, share_ * load(suspect_[0] + row), Vec(0.)),
                       std::min(kLanes, rows_ - row), counts_.data() + v * kErrorBins);
    }
    return candidates.step();
  }

  // With every label off, each one's log-odds against none is its field times its step.
  void update_category(Index v) {
    const Index begin = records_.edges[v], labels = records_.edges[v + 1] - begin;
    const Support* supports = model_.supports.data() + begin;
    for (Index row = 0; row < rows_; row += kLanes) {
      const Mask latent = cell(v, row).latent();
      for (Index j = 0; j < labels; ++j) {
        move(begin + j, row, select(latent, Vec(supports[j].low()), load(x_[begin + j] + row)));
      }
    }
    for (Index j = 0; j < labels; ++j) compute_field(begin + j, fields_[j]);
    for (Index row = 0; row < rows_; row += kLanes) {
      const Cell here = cell(v, row);
      const auto was_on = [&](Index j) { return load(recorded_[begin + j] + row) > Vec(0.); };
      Vec mass = normalise_labels(supports, labels, row);
      for (Index j = 0; j < labels; ++j) mass = select(was_on(j), load(fields_[j] + row), mass);
      const Vec kept = records_.rates[v] > 0
                           ? select(here.suspect, record_weight(v, labels + 1, mass), Vec(0.))
                           : 0.;
      Vec remaining = forks_[row / kLanes].uniform();
      for (Index j = 0; j < labels; ++j) {
        const Vec low(supports[j].low()), high(supports[j].high());
        const Vec chance = fma(1. - kept, load(fields_[j] + row), select(was_on(j), kept, Vec(0.)));
        const Mask on = here.latent() & (remaining > Vec(0.)) & (remaining <= chance);
        remaining -= chance;
        move(begin + j, row, select(on, high, load(x_[begin + j] + row)));
        record_mean(begin + j, row, here.latent(), fma(chance, high - low, low));
      }
      record_chance(v, row, here.suspect, (1. - kept) * (1. - mass));
    }
  }

  // Turns the labels' fields into their probabilities, and returns that of none.
  Vec normalise_labels(const Support* supports, Index labels, Index row) {
    const auto log_odds = [&](Index j) {
      return load(fields_[j] + row) * (supports[j].high() - supports[j].low());
    };
    Vec top(0.);
    for (Index j = 0; j < labels; ++j) top = max(top, log_odds(j));
    Vec total = exp(-top);
    for (Index j = 0; j < labels; ++j) {
      store(fields_[j] + row, exp(log_odds(j) - top));
      total += load(fields_[j] + row);
    }
    for (Index j = 0; j < labels; ++j) store(fields_[j] + row, load(fields_[j] + row) / total);
    return exp(-top) / total;
  }

  void move(Index t, Index row, Vec value) {
    const Vec change = value - load(x_[t] + row);
    store(x_[t] + row, value);
    for (Index j = 0; j < model_.basis.columns; ++j) {
      double* score = x_[p_ + j] + row;
      store(score, fma(change, Vec(model_.basis(t, j)), load(score)));
    }
  }

  void record_mean(Index t, Index row, Mask latent, Vec mean) {
    if (share_ == 0) return;
    store(mean_[t] + row, load(mean_[t] + row) + select(latent, share_ * mean, Vec(0.)));
  }

  void record_chance(Index v, Index row, Mask suspect, Vec chance) {
    if (share_ == 0) return;
    store(chance_[v] + row, load(chance_[v] + row) + select(suspect, share_ * chance, Vec(0.)));
  }

  // A cell that was never drawn has its own value for a mean.
  void keep_undrawn(Index t) {
    const Index v = std::upper_bound(records_.edges, records_.edges + records_.variables, t) -
                    records_.edges - 1;
    const Mask drawn(!model_.supports[t].given());
    for (Index row = 0; row < rows_; row += kLanes) {
      store(mean_[t] + row,
            select(drawn & cell(v, row).latent(), load(mean_[t] + row), load(x_[t] + row)));
    }
  }

  const Conditionals& model_;
  const Records& records_;
  const Index p_;
  Index rows_ = 0;
  double share_ = 0;  // This sweep's weight in the averages.
  Tile x_;            // The data, the scores and the constant.
  Tile recorded_, mean_, chance_, suspect_, fields_;
  Buffer counts_;
  std::vector<char> latent_;  // By variable: whether it is in any row of the tile.
  Random streams_[kTileRows / kLanes], forks_[kTileRows / kLanes];
};

}  // namespace
}  // namespace ELSEWISE_ISA

using namespace ELSEWISE_ISA;

template <>
void sample_posterior<kIsa>(const Conditionals& model, const Records& records) {
  std::vector<std::unique_ptr<Sampler>> samplers(thread_count());
  parallel_for(
      ceil_divide(records.start.rows, kTileRows),
      [&](Index tile, const Worker& worker) {
        auto& sampler = samplers[worker.index()];
        if (!sampler) sampler = std::make_unique<Sampler>(model, records);
        sampler->run(tile * kTileRows, worker);
      },
      [&](Index, const Worker& worker) { samplers[worker.index()]->flush(); });
}

}  // namespace elsewise
