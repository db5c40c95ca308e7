// The integrals of uᵏ exp(slope u + curvature u²) over [-1, 1], as power series in the slope.
//
// Their coefficients depend on the curvature alone, which a column's cells share. No term is
// negative, so nothing cancels, and the results are within 1e-11 of their own size.
#pragma once

#include <cmath>

#include "kernels/simd.hpp"

namespace elsewise::ELSEWISE_ISA {

template <int Odd, int Factorials>
struct Reciprocals {
  double odd[Odd] = {};                  // Of 2m + 1.
  double factorial[2][Factorials] = {};  // Of (2m)! and (2m + 1)!.
  constexpr Reciprocals() {
    for (int m = 0; m < Odd; ++m) odd[m] = 1. / (2 * m + 1);
    double value = 1;
    for (int j = 0; j < 2 * Factorials; value /= ++j) factorial[j % 2][j / 2] = value;
  }
};

class PowerSeries {
 public:
  static constexpr int kPowers = 5;
  static constexpr double kSteepest = 16;

  static bool suits(double curvature) { return curvature >= -16 && curvature <= 4; }

  void expand(double curvature) {
    // By parts, each even moment at a slope of zero follows from the next. Going down, an error in
    // the starting one dies away.
    static constexpr Reciprocals<kMostMoments, kTerms> kReciprocals;
    const double ends = 2 * std::exp(curvature);
    double moments[kMostMoments], moment = 0;
    for (int m = kTerms + 6 + static_cast<int>(2 * std::abs(curvature)); m >= 0; --m) {
      moments[m] = moment =
          ends * kReciprocals.odd[m] - 2 * curvature * kReciprocals.odd[m] * moment;
    }
    for (int k = 0; k < kPowers; ++k) {
      for (int m = 0; m < kTerms; ++m) {
        coefficients_[k][m] = moments[m + (k + 1) / 2] * kReciprocals.factorial[k % 2][m];
      }
    }
  }

  // Those with k under Count, for slopes of at most `kSteepest` in size.
  template <int Count>
  void integrate(Vec slope, Vec (&powers)[kPowers]) const {
    const Vec square = slope * slope;
    if (xsimd::all(square <= Vec(kShallow * kShallow))) {
      sum<Count, kShallowTerms>(square, powers);
    } else {
      sum<Count, kTerms>(square, powers);
    }
    for (int k = 1; k < Count; k += 2) powers[k] *= slope;
  }

 private:
  static constexpr int kTerms = 28, kMostMoments = kTerms + 39;
  static constexpr int kShallowTerms = 14;
  static constexpr double kShallow = 4;

  template <int Count, int Terms>
  void sum(Vec square, Vec (&powers)[kPowers]) const {
    for (int k = 0; k < Count; ++k) powers[k] = polynomial<Terms>(square, coefficients_[k]);
  }

  double coefficients_[kPowers][kTerms];
};

}  // namespace elsewise::ELSEWISE_ISA
