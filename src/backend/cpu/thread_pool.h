#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

#include "backend/cpu/memory.h"

namespace ridge::cpu {

// Runs loops whose whole length may be a few microseconds. One thread at a time may use it.
//
// Each thread works forwards through its own share of a loop, and then takes tasks from the far
// ends of the others' shares. So a loop waits only for tasks that have begun, never for a thread
// that is asleep or has no core.
class ThreadPool {
 public:
  // The caller of Run counts as one of the threads.
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int size() const { return static_cast<int>(shares_.size()); }

  // Calls body(task, thread) for each task below `tasks`, with thread < size(). It must not throw.
  template <typename Body>
  void Run(int tasks, const Body& body) {
    RunLoop(tasks, {&body, [](const void* context, int task, int thread) {
                      (*static_cast<const Body*>(context))(task, thread);
                    }});
  }

 private:
  struct Loop {
    const void* context = nullptr;
    void (*call)(const void* context, int task, int thread) = nullptr;
  };

  struct alignas(8) Range {
    int32_t begin = 0;
    int32_t end = 0;
  };
  struct alignas(kCacheLineBytes) Share {
    std::atomic<Range> unclaimed;
  };

  // A counter that can be waited on: by spinning at first, and then asleep.
  class alignas(kCacheLineBytes) Counter {
   public:
    void Add(int64_t amount);
    int64_t WaitToReach(int64_t wanted);

   private:
    std::atomic<int64_t> value_ = 0;
    std::atomic<int> sleepers_ = 0;
    std::mutex mutex_;
    std::condition_variable changed_;
  };

  void RunLoop(int tasks, Loop loop);
  void Work(int thread);
  void Stop();

  std::vector<Share> shares_;
  Loop loop_;  // Read only by a thread that has claimed a task, which keeps the loop alive.
  int64_t tasks_issued_ = 0;
  Counter loops_started_;
  Counter tasks_done_;
  std::atomic<bool> stopping_ = false;
  std::vector<std::thread> helpers_;
};

}  // namespace ridge::cpu
