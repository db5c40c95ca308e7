// The machine's limits: memory bandwidth, peak arithmetic, and the cost of our vector functions.
#include "core/parallel.hpp"
#include "harness.hpp"
#include "operations.hpp"

namespace elsewise::bench {
namespace {

constexpr Index kTasks = 64, kTaskValues = 1 << 18;  // 128 MB, which is past most caches.

void add_limit(const std::string& name, Operation operation) {
  add("limit/" + name, [=](benchmark::State& state) {
    const Matrix<> in(kTasks, kTaskValues, 0.7);
    Matrix<> out(kTasks, kTaskValues);
    for (auto _ : state) {
      parallel_for(kTasks, [&](Index task, const Worker&) {
        dispatch([&](auto isa) {
          perform<isa()>(operation, &in.input()(task, 0), &out(task, 0), kTaskValues);
        });
      });
    }
    state.counters[name] = kTasks * kTaskValues;
  });
}

const bool registered = [] {
  add_limit("read", Operation::read);
  add_limit("copy", Operation::copy);
  add_limit("fma", Operation::fma);
  add_limit("exp", Operation::exp);
  add_limit("log", Operation::log);
  add_limit("uniform", Operation::uniform);
  add_limit("normal", Operation::normal);
  return true;
}();

}  // namespace
}  // namespace elsewise::bench
