#include "cpu/parallel.h"

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <memory>
#include <thread>

#include "xla/ffi/api/ffi.h"

namespace jaxacts {
namespace {

struct Queue {
  int64_t count, threads;
  void (*task)(const void*, int64_t);
  const void* argument;
  std::fenv_t environment;
  std::atomic<int64_t> next = 0, finished = 0;

  // Takes long runs of tasks at first, which suit the prefetcher, and short ones to finish evenly.
  void Drain() {
    for (int64_t begin = next; begin < count; begin = next) {
      const int64_t end = begin + std::max<int64_t>(1, (count - begin) / (4 * threads));
      if (!next.compare_exchange_weak(begin, end)) continue;
      for (int64_t i = begin; i < end; ++i) task(argument, i);
      finished += end - begin;
    }
  }
};

}  // namespace

void RunTasks(void* context, int64_t count, int64_t elements, void (*task)(const void*, int64_t),
              const void* argument) {
  auto* pool = static_cast<xla::ffi::ThreadPool*>(context);
  int64_t threads = std::min(count, elements / (2 * kTaskElements));
  if (threads > 1) threads = pool ? std::min(threads, pool->num_threads()) : 1;
  if (threads <= 1) {
    for (int64_t i = 0; i < count; ++i) task(argument, i);
    return;
  }
  // This thread may belong to the pool, so it waits only for tasks that have begun, never for a
  // helper to start. A late helper finds the queue empty.
  const auto queue = std::make_shared<Queue>();
  queue->count = count;
  queue->threads = threads;
  queue->task = task;
  queue->argument = argument;
  std::fegetenv(&queue->environment);
  for (int64_t helper = 1; helper < threads; ++helper) {
    pool->Schedule([queue] {
      // Every thread must treat subnormal numbers as the caller does.
      std::fenv_t own;
      std::fegetenv(&own);
      std::fesetenv(&queue->environment);
      queue->Drain();
      std::fesetenv(&own);
    });
  }
  queue->Drain();
  while (queue->finished < count) std::this_thread::yield();
}

}  // namespace jaxacts
