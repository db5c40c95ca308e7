#include "core/panel.hpp"

namespace elsewise {

std::vector<std::array<Index, 2>> product_places(const PanelModel& model, Index periods) {
  std::vector<std::array<Index, 2>> places;
  for (const Equation& equation : model.equations) {
    for (std::size_t k = 0; k < equation.terms.size(); ++k) {
      for (std::size_t l = 0; l <= k; ++l) {
        const Term first = equation.terms[k], second = equation.terms[l];
        for (Index t = 0; t < (first.step || second.step ? periods : 1); ++t) {
          places.push_back({first.parameter + first.step * t, second.parameter + second.step * t});
        }
      }
    }
  }
  return places;
}

}  // namespace elsewise
