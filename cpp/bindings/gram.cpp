#include "core/gram.hpp"

#include "bindings/arrays.hpp"

namespace elsewise::bindings {
namespace {

Contiguous<> cross_products(const Strided<>& a, const std::optional<Strided<>>& b) {
  const Input left = input(a), right = input(b ? *b : a);
  require(left.rows == right.rows, "the matrices differ in their number of rows");
  Contiguous<> out = zeros({left.columns, right.columns});
  double* data = out.mutable_data();
  {
    const py::gil_scoped_release unlocked;
    dispatch([&](auto isa) { gram<isa()>(left, b ? right : left, data); });
  }
  return out;
}

const Bindings gram_bindings([](py::module_& module) {
  module.def("gram", cross_products, "a"_a, "b"_a = py::none());
});

}  // namespace
}  // namespace elsewise::bindings
