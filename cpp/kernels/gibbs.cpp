#include "core/gibbs.hpp"

#include <memory>

#include "core/parallel.hpp"
#include "families/registry.hpp"
#include "kernels/products.hpp"

namespace elsewise {
namespace ELSEWISE_ISA {
namespace {

// One thread's tile of chains.
class Sampler {
 public:
  Sampler(const Conditionals& model, const Chains& chains)
      : model_(model),
        chains_(chains),
        p_(model.columns()),
        x_(p_ + 1),
        offset_(chains.offset ? p_ : 0),
        free_(chains.free ? p_ : 0),
        mean_(chains.mean ? p_ : 0),
        spare_(1) {
    x_.fill(model.constant(), 1);
    for (Index t = 0; t < p_; ++t) {
      if (!model.supports[t].given()) drawn_.push_back({t, model.shape(t)});
    }
  }

  void run(Index first, const Worker& worker) {
    read(first);
    for (Index left = chains_.sweeps; left > 0; --left) {
      if (left % 16 == 0 && worker.stopped()) return;
      for (const Drawn& column : drawn_) update(column, chains_.mean && left <= chains_.averaged);
    }
    if (chains_.state) x_.write(chains_.state, first);
    if (chains_.mean) mean_.write(chains_.mean, first);
  }

 private:
  struct Drawn {
    Index index;
    Conditionals::Shape shape;
  };

  void read(Index first) {
    rows_ = std::min(kTileRows, chains_.start.rows - first);
    x_.read(chains_.start, first);
    if (chains_.offset) offset_.read(chains_.offset, first);
    if (chains_.free) free_.read(chains_.free, first);
    if (chains_.mean) {
      mean_.read(chains_.start, first);
      for (const Drawn& column : drawn_) mean_.fill(column.index, 0);
    }
    for (Index row = 0; row < kTileRows; row += kLanes) {
      streams_[row / kLanes] = Random(chains_.seed, [&](Index lane) {
        return chains_.keys[first + std::min(row + lane, rows_ - 1)];
      });
    }
  }

  void update(const Drawn& column, bool averaging) {
    const Index t = column.index, begin = model_.starts[t];
    // A column is not in its own field, so the field can take its place unless cells are clamped.
    double* values = chains_.free ? spare_[0] : x_[t];
    combine_sparse(x_, model_.sources + begin, model_.coefficients + begin,
                   model_.shape_start(t) - begin, chains_.offset ? offset_[t] : nullptr, values);
    with_undirected(model_.supports[t], column.shape.values, [&](const auto& conditional) {
      if (averaging) add_means(conditional, t, values);
      conditional.template draw_many<kTileRows / kLanes>(streams_, ceil_divide(rows_, kLanes),
                                                         values);
    });
    // Spare lanes must not hold fields, which would grow from sweep to sweep.
    std::fill(values + rows_, values + kTileRows, 0.);
    for (Index row = 0; chains_.free && row < rows_; row += kLanes) {
      store(x_[t] + row,
            select(load(free_[t] + row) != Vec(0.), load(values + row), load(x_[t] + row)));
    }
  }

  template <class Conditional>
  [[gnu::flatten]] void add_means(const Conditional& conditional, Index t, const double* fields) {
    const Vec share(1. / static_cast<double>(chains_.averaged));
    for (Index row = 0; row < rows_; row += kLanes) {
      const Vec mean = conditional.template moments<false>(load(fields + row)).mean[0];
      const Vec sum = fma(share, mean, load(mean_[t] + row));
      store(mean_[t] + row,
            chains_.free ? select(load(free_[t] + row) != Vec(0.), sum, load(x_[t] + row)) : sum);
    }
  }

  const Conditionals& model_;
  const Chains& chains_;
  const Index p_;
  Index rows_ = 0;
  std::vector<Drawn> drawn_;
  Tile x_, offset_, free_, mean_, spare_;
  Random streams_[kTileRows / kLanes];
};

}  // namespace
}  // namespace ELSEWISE_ISA

using namespace ELSEWISE_ISA;

template <>
void run_chains<kIsa>(const Conditionals& model, const Chains& chains) {
  std::vector<std::unique_ptr<Sampler>> samplers(thread_count());
  parallel_for(ceil_divide(chains.start.rows, kTileRows), [&](Index tile, const Worker& worker) {
    auto& sampler = samplers[worker.index()];
    if (!sampler) sampler = std::make_unique<Sampler>(model, chains);
    sampler->run(tile * kTileRows, worker);
  });
}

}  // namespace elsewise
