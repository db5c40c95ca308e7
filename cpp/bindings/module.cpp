#include <cstdlib>

#include "bindings/arrays.hpp"
#include "core/isa.hpp"
#include "core/parallel.hpp"

namespace elsewise::bindings {
namespace {

// A thread each. A kernel that one of several calls reaches stays on that call's thread.
std::vector<py::object> call_together(const std::vector<py::function>& calls) {
  if (calls.size() == 1) return {calls[0]()};
  std::vector<py::object> results(calls.size());
  {
    const py::gil_scoped_release released;
    parallel_for(static_cast<Index>(calls.size()), [&](Index task, const Worker&) {
      const py::gil_scoped_acquire gil;
      results[task] = calls[task]();
    });
  }
  return results;
}

}  // namespace

PYBIND11_MODULE(_core, module) {
  module.doc() = "The compiled core of elsewise.";
  if (const char* name = std::getenv("ELSEWISE_ISA"); name && *name) select_isa(name);

  // A signal handler's exception stays set while the threads wind down, and surfaces afterwards.
  set_interrupt_check([] {
    const py::gil_scoped_acquire gil;
    return PyErr_CheckSignals() != 0;
  });
  py::register_local_exception_translator([](std::exception_ptr cause) {
    try {
      std::rethrow_exception(cause);
    } catch (const Interrupted&) {
    }
  });
  py::module_::import("os").attr("register_at_fork")("before"_a =
                                                         py::cpp_function(release_threads));

  module.def("available_isas", available_isas);
  module.def("select_isa", select_isa, "name"_a);
  module.def("selected_isa", [] { return available_isas()[static_cast<int>(selected_isa())]; });
  module.def("thread_count", thread_count);
  module.def("call_together", call_together, "calls"_a);
  for (const auto bind : Bindings::all()) bind(module);
}

}  // namespace elsewise::bindings
