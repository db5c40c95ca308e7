// NumPy arrays as the core's views, and the list of binding files.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <vector>

#include "core/matrix.hpp"

namespace elsewise::bindings {

namespace py = pybind11;
using namespace py::literals;

// NumPy converts an argument of another type, and copies one that is not aligned.
constexpr int kAligned = 0x0100;  // NPY_ARRAY_ALIGNED in NumPy's C API, which pybind11 passes on.
constexpr int kConverted = py::array::forcecast | kAligned;

// Any strides. Results are written only to arrays that the bindings make, or that are `noconvert`.
template <class T = double>
using Strided = py::array_t<T, kConverted>;
template <class T = double>
using Contiguous = py::array_t<T, py::array::c_style | kConverted>;
using OptionalStrided = std::optional<Strided<>>;
using OptionalContiguous = std::optional<Contiguous<>>;

inline void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

template <class T>
View<T> view_of(T* data, const py::array& array) {
  constexpr auto size = static_cast<Index>(sizeof(T));
  require(array.ndim() == 2, "expected a matrix");
  require(array.strides(0) % size == 0 && array.strides(1) % size == 0, "expected aligned strides");
  static T nothing{};
  if (array.size() == 0) data = &nothing;  // NumPy calls an empty array aligned wherever it starts.
  return {data, array.shape(0), array.shape(1), array.strides(0) / size, array.strides(1) / size};
}

template <class T, int Flags>
View<const T> input(const py::array_t<T, Flags>& array) {
  return view_of(array.data(), array);
}

// An optional matrix, which must have the given shape if it is there.
template <class T, int Flags>
View<const T> input(const std::optional<py::array_t<T, Flags>>& array, Index rows, Index columns) {
  if (!array) return {};
  const auto view = input(*array);
  require(view.rows == rows && view.columns == columns, "a matrix has the wrong shape");
  return view;
}

template <class T, int Flags>
View<T> output(py::array_t<T, Flags>& array) {
  return view_of(array.mutable_data(), array);
}

template <class T, int Flags>
std::vector<T> to_vector(const py::array_t<T, Flags>& array) {
  static_assert(Flags & py::array::c_style);
  return {array.data(), array.data() + array.size()};
}

// A matrix for a kernel to fill, which starts on a cache line, or if it is large on a huge page.
inline Strided<> aligned_matrix(Index rows, Index columns, bool column_major) {
  constexpr Index kValue = sizeof(double), kHugePage = Index{1} << 21;
  const Index boundary = rows * columns * kValue >= 2 * kHugePage ? kHugePage : 64;
  Contiguous<> memory(round_up(rows * columns, boundary / kValue) + boundary / kValue);
  const auto address = reinterpret_cast<std::uintptr_t>(memory.data());
  const std::vector<Index> strides{column_major ? kValue : columns * kValue,
                                   column_major ? rows * kValue : kValue};
  return {{rows, columns}, strides, memory.data() + -address % boundary / kValue, memory};
}

// NumPy's own, which leaves the pages of a large one untouched until they are used.
inline Contiguous<> zeros(const std::vector<Index>& shape) {
  return Contiguous<>(py::module_::import("numpy").attr("zeros")(shape));
}

// Each file of bindings adds itself to the module with `const Bindings name([](auto& module) {})`.
// The files are compiled as one, so their names must differ.
struct Bindings {
  using Function = void (*)(py::module_&);
  static std::vector<Function>& all() {
    static std::vector<Function> functions;
    return functions;
  }
  explicit Bindings(Function function) { all().push_back(function); }
};

}  // namespace elsewise::bindings
