// The one place where threads start.
#pragma once

#include <functional>

#include "core/matrix.hpp"

namespace elsewise {

// Thrown by `parallel_for` once the interrupt check has asked for a stop.
struct Interrupted {};

// What a task knows of the loop that runs it.
class Worker {
 public:
  struct Loop;
  Worker(Loop& loop, int index) : loop_(loop), index_(index) {}

  // In [0, thread_count()), for scratch memory that outlives a task.
  int index() const { return index_; }
  // Whether to give up. Long tasks ask now and then; it costs one look at the clock.
  bool stopped() const;

 private:
  Loop& loop_;
  int index_;
};

using Task = std::function<void(Index task, const Worker& worker)>;

// Runs `work` for each task. `merge`, if given, follows on the same worker, one task at a time and
// in task order, so that sums have the same bits on any number of threads. The first exception
// that a task throws is thrown again here.
void parallel_for(Index tasks, const Task& work, const Task& merge = nullptr);

int thread_count();

// `check` is called on the thread that entered `parallel_for`, a few times a second.
void set_interrupt_check(bool (*check)());

// Ends the idle threads. A child forked while they exist would wait for them for ever.
void release_threads();

}  // namespace elsewise
