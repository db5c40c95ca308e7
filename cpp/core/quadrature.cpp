#include "core/quadrature.hpp"

#include <cmath>

namespace elsewise {

const Quadrature& gauss_legendre() {
  static const Quadrature rule = [] {
    constexpr int n = Quadrature::kNodes;
    Quadrature result{};
    for (int i = 0; i < n; ++i) {
      // Newton's method on the Legendre polynomial, from the root's asymptotic position.
      double root = -std::cos(std::acos(-1.) * (i + 0.75) / (n + 0.5)), derivative = 0;
      for (int step = 0; step < 8; ++step) {
        double value = root, previous = 1;
        for (int degree = 2; degree <= n; ++degree) {
          const double next = ((2 * degree - 1) * root * value - (degree - 1) * previous) / degree;
          previous = value;
          value = next;
        }
        derivative = n * (root * value - previous) / (root * root - 1);
        root -= value / derivative;
      }
      result.nodes[i] = (1 + root) / 2;
      result.weights[i] = 1 / ((1 - root * root) * derivative * derivative);
    }
    return result;
  }();
  return rule;
}

}  // namespace elsewise
