// Projections on the parameter sets. Each minimises Σ weight · (out − in)², for positive weights.
// `bound` limits every entry in absolute value, and may be infinite.
#pragma once

#include <cstdint>

#include "core/isa.hpp"
#include "core/matrix.hpp"

namespace elsewise {

// Fields: one unit a row. `basis` has shape (p, k), and its vectors may be dependent.

// Up to this many choices of vectors, `choose_vectors` tries them all.
constexpr Index kMostChoices = 10'000;

// Rows are contiguous here.
void project_on_box(Input fields, double bound, Output out);

// On the span of the basis or, if `chosen` is given, of the vectors that it lists for each unit.
void project_on_span(Input fields, Input weights, Input basis, View<const std::int64_t> chosen,
                     double bound, Output out);

// Writes back · onto · field for each unit. If `bound` is finite, marks those with an entry past
// it.
template <Isa>
void map_through_axes(Input fields, Input onto, Input back, double bound, Output out,
                      std::uint8_t* beyond);

// Lists for each unit the `chosen.columns` vectors whose bounded span comes closest to its field.
// Past `kMostChoices`, vectors are added one at a time, each the best next one.
void choose_vectors(Input fields, Input weights, Input basis, double bound,
                    View<std::int64_t> chosen);

// Couplings: `coupling` and `weights` are symmetric. Only entries off the diagonal are read or
// written.

// Up to this many columns, `project_on_max_degree` is exact.
constexpr Index kMostMatchedColumns = 10;

// Label 0 is no edge, and entries with one label share a value. Labels are symmetric, and below p².
void project_on_labels(Input coupling, Input weights, View<const std::int64_t> labels, double bound,
                       Output out);

// Feasible, and exact to about 1e-10 of the radius or the largest entry, whichever is greater.
void project_on_row_ball(Input coupling, Input weights, double radius, double bound, Output out);

// Past `kMostMatchedColumns`, edges are taken heaviest first, which keeps at least half the weight
// of the best choice.
void project_on_max_degree(Input coupling, Input weights, Index degree, double bound, Output out);

}  // namespace elsewise
