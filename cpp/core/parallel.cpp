#include "core/parallel.hpp"

#include <atomic>
#include <chrono>
#include <exception>

#ifdef _OPENMP
#include <omp.h>
#endif

namespace elsewise {
namespace {

using Clock = std::chrono::steady_clock;
constexpr auto kCheckInterval = std::chrono::milliseconds(50);

bool (*interrupt_check)() = nullptr;

}  // namespace

#ifdef _OPENMP
int thread_count() { return omp_get_max_threads(); }
void release_threads() { omp_pause_resource_all(omp_pause_soft); }
static int thread_index() { return omp_get_thread_num(); }
#else
int thread_count() { return 1; }
void release_threads() {}
static int thread_index() { return 0; }
#endif

void set_interrupt_check(bool (*check)()) { interrupt_check = check; }

struct Worker::Loop {
  std::atomic<bool> stopped{false};
  std::exception_ptr failure;
  Clock::time_point next_check = Clock::now() + kCheckInterval;

  void fail(std::exception_ptr cause) {
    if (!stopped.exchange(true)) failure = cause;
  }

  void attempt(const Task& step, Index task, const Worker& worker) {
    if (worker.stopped()) return;
    try {
      step(task, worker);
    } catch (...) {
      fail(std::current_exception());
    }
  }
};

bool Worker::stopped() const {
  if (loop_.stopped.load(std::memory_order_relaxed)) return true;
  if (index_ != 0 || !interrupt_check || Clock::now() < loop_.next_check) return false;
  if (interrupt_check()) loop_.fail(std::make_exception_ptr(Interrupted{}));
  loop_.next_check = Clock::now() + kCheckInterval;
  return loop_.stopped;
}

void parallel_for(Index tasks, const Task& work, const Task& merge) {
  Worker::Loop loop;
  // Tasks are dealt in turn, which leaves the calling thread, the one that checks for interrupts,
  // busy for as long as any other.
#pragma omp parallel if (tasks > 1)
  {
    const Worker worker(loop, thread_index());
    if (merge) {
#pragma omp for ordered schedule(static, 1) nowait
      for (Index task = 0; task < tasks; ++task) {
        loop.attempt(work, task, worker);
#pragma omp ordered
        loop.attempt(merge, task, worker);
      }
    } else {
#pragma omp for schedule(static, 1) nowait
      for (Index task = 0; task < tasks; ++task) loop.attempt(work, task, worker);
    }
  }
  if (loop.failure) std::rethrow_exception(loop.failure);
}

}  // namespace elsewise
