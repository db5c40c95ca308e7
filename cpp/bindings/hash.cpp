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

  module.def("number_keys", [](const Contiguous<std::uint64_t>& keys) {
    Contiguous<std::int64_t> numbers(keys.size());
    std::int64_t* out = numbers.mutable_data();
    std::vector<std::int64_t> firsts;
    {
      const py::gil_scoped_release unlocked;
      firsts = number_keys(keys.data(), keys.size(), out);
    }
    return py::make_tuple(Contiguous<std::int64_t>(firsts.size(), firsts.data()), numbers);
  });
});

}  // namespace
}  // namespace elsewise::bindings
