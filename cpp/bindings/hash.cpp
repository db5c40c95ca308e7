#include "core/hash.hpp"

#include "bindings/arrays.hpp"

namespace elsewise::bindings {
namespace {

const Bindings hash_bindings([](py::module_& module) {
  module.def("hash_rows", [](const Strided<>& x) {
    const Input rows = input(x);
    Contiguous<std::uint64_t> keys(rows.rows);
    std::uint64_t* data = keys.mutable_data();
    std::fill_n(data, rows.rows, 0);
    {
      const py::gil_scoped_release unlocked;
      hash_rows(rows, data);
    }
    return keys;
  });
});

}  // namespace
}  // namespace elsewise::bindings
