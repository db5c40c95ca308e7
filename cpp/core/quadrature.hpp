// Gauss-Legendre quadrature on [0, 1].
#pragma once

namespace elsewise {

struct Quadrature {
  static constexpr int kNodes = 20;
  double nodes[kNodes];
  double weights[kNodes];
};

const Quadrature& gauss_legendre();

}  // namespace elsewise
