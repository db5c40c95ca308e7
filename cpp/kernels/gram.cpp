#include "core/gram.hpp"

#include <memory>

#include "core/parallel.hpp"
#include "kernels/products.hpp"

namespace elsewise {
namespace ELSEWISE_ISA {
namespace {

// Two tiles this wide and their products fit in the second-level cache.
constexpr Index kWidestPanel = 192;

// A matrix's columns in equal runs.
struct Panels {
  Input matrix;
  Index count, width;

  explicit Panels(const Input& whole)
      : matrix(whole),
        count(ceil_divide(whole.columns, kWidestPanel)),
        width(count ? round_up(ceil_divide(whole.columns, count), 8) : 0) {}

  Input operator[](Index panel) const {
    return matrix.columns_from(panel * width, std::min(width, matrix.columns - panel * width));
  }
};

struct Scratch {
  Tile left, right;
  Buffer sums;
  Scratch(Index height, Index width) : left(height), right(width), sums(height * width) {}
};

struct Piece {
  Index left, right, first_tile, end_tile;
};

std::vector<Piece> plan(const Panels& left, const Panels& right, bool symmetric) {
  const Index tiles = ceil_divide(left.matrix.rows, kTileRows);
  const Index runs = std::min(ceil_divide(tiles, 8), ceil_divide(32, left.count * right.count));
  std::vector<Piece> tasks;
  for (Index i = 0; i < left.count; ++i) {
    for (Index j = 0; j < (symmetric ? i + 1 : right.count); ++j) {
      for (Index run = 0; run < runs; ++run) {
        tasks.push_back({i, j, run * tiles / runs, (run + 1) * tiles / runs});
      }
    }
  }
  return tasks;
}

}  // namespace
}  // namespace ELSEWISE_ISA

using namespace ELSEWISE_ISA;

template <>
void gram<kIsa>(const Input& a, const Input& b, double* out) {
  if (!(a.columns && b.columns)) return;
  const Panels left(a), right(b);
  const bool symmetric = &a == &b;
  const auto tasks = plan(left, right, symmetric);
  std::vector<std::unique_ptr<Scratch>> scratches(thread_count());

  const auto multiply_panels = [&](Index number, const Worker& worker) {
    auto& scratch = scratches[worker.index()];
    if (!scratch) scratch = std::make_unique<Scratch>(left.width, right.width);
    const auto& task = tasks[number];
    const Input first = left[task.left], second = right[task.right];
    const bool diagonal = symmetric && task.left == task.right;
    std::fill(scratch->sums.begin(), scratch->sums.end(), 0.);
    for (Index tile = task.first_tile; tile < task.end_tile; ++tile) {
      const Index rows = std::min(kTileRows, a.rows - tile * kTileRows);
      scratch->left.read(first, tile * kTileRows);
      if (!diagonal) scratch->right.read(second, tile * kTileRows);
      for (Index i = 0; i < first.columns; ++i) {
        std::fill(scratch->left[i] + rows, scratch->left[i] + kTileRows, 0.);
      }
      add_dot_products({scratch->left.columns(), first.columns},
                       {(diagonal ? scratch->left : scratch->right).columns(), second.columns},
                       kTileRows, scratch->sums.data(), right.width, diagonal);
    }
  };
  parallel_for(
      static_cast<Index>(tasks.size()), multiply_panels, [&](Index number, const Worker& worker) {
        const auto& task = tasks[number];
        for (Index i = 0; i < left[task.left].columns; ++i) {
          double* row = out + (task.left * left.width + i) * b.columns + task.right * right.width;
          const double* sums = scratches[worker.index()]->sums.data() + i * right.width;
          for (Index j = 0, width = right[task.right].columns; j < width; ++j) row[j] += sums[j];
        }
      });
  for (Index i0 = 0; symmetric && i0 < a.columns; i0 += 8) {
    for (Index j = 0; j < i0 + 8 && j < a.columns; ++j) {
      for (Index i = std::max(i0, j + 1); i < std::min(i0 + 8, a.columns); ++i) {
        out[j * b.columns + i] = out[i * b.columns + j];
      }
    }
  }
}

}  // namespace elsewise
