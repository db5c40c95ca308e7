// Shares a pass of the loss among the threads.
#include "core/loss.hpp"

#include <limits>
#include <memory>
#include <optional>

#include "core/parallel.hpp"
#include "kernels/loss_accumulator.hpp"

namespace elsewise {
namespace ELSEWISE_ISA {
namespace {

// It depends on the job alone, so the order of addition does not depend on the threads. Tasks come
// in pairs and are equally long, or threads would wait for one another at every merge.
Index task_count(const LossPass& pass, Index tiles) {
  if (tiles < 4) return 1;
  // Threads that write to one fresh huge page take turns while the system clears it.
  constexpr Index kTwoHugePages = Index{1} << 19;  // In values.
  const Index least = pass.cell_gradient ? kTwoHugePages / (kTileRows * pass.x.columns + 1) : 0;
  return 2 * std::clamp<Index>(tiles / (2 * std::max<Index>(least, 4)), 1, 32);
}

}  // namespace
}  // namespace ELSEWISE_ISA

using namespace ELSEWISE_ISA;

template <>
void evaluate_loss<kIsa>(const Conditionals& model, const LossPass& pass) {
  if (!model.normalisable()) {
    *pass.value = std::numeric_limits<double>::infinity();
    return;
  }
  std::optional<DenseCoefficients> dense;
  if (DenseCoefficients::pay(model)) dense.emplace(model);
  const Index tiles = ceil_divide(pass.x.rows, kTileRows), tasks = task_count(pass, tiles);
  std::vector<std::unique_ptr<Accumulator>> accumulators(thread_count());
  parallel_for(
      tasks,
      [&](Index task, const Worker& worker) {
        auto& accumulator = accumulators[worker.index()];
        if (!accumulator)
          accumulator = std::make_unique<Accumulator>(model, pass, dense ? &*dense : nullptr);
        for (Index tile = task * tiles / tasks; tile < (task + 1) * tiles / tasks; ++tile) {
          if (!worker.stopped()) accumulator->add_tile(tile * kTileRows);
        }
      },
      [&](Index, const Worker& worker) { accumulators[worker.index()]->flush(); });
}

}  // namespace elsewise
