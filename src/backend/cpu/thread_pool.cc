#include "backend/cpu/thread_pool.h"

#include <hwy/cache_control.h>

#include <system_error>

#include "base/error.h"
#include "base/units.h"

namespace ridge::cpu {
namespace {

// Longer than the gaps within a step, and of the order of what falling asleep and waking costs.
constexpr std::chrono::microseconds kSpinTime(100);

}  // namespace

void ThreadPool::Counter::Add(int64_t amount) {
  value_ += amount;
  if (sleepers_ == 0) return;
  // A sleeper that missed the new value holds the mutex until it can be notified.
  { const std::lock_guard lock(mutex_); }
  changed_.notify_all();
}

int64_t ThreadPool::Counter::WaitToReach(int64_t wanted) {
  const auto reached = [&] { return value_ >= wanted; };
  if (reached()) return value_;
  for (const Time deadline = Now() + kSpinTime; Now() < deadline; hwy::Pause()) {
    if (reached()) return value_;
  }
  std::unique_lock lock(mutex_);
  ++sleepers_;
  changed_.wait(lock, reached);
  --sleepers_;
  return value_;
}

ThreadPool::ThreadPool(int threads) : shares_(threads) {
  RIDGE_ASSERT(threads >= 1);
  try {
    for (int thread = 1; thread < threads; ++thread) {
      helpers_.emplace_back([this, thread] {
        for (int64_t seen = 0; !stopping_; Work(thread)) {
          seen = loops_started_.WaitToReach(seen + 1);
        }
      });
    }
  } catch (const std::system_error& error) {
    Stop();
    throw Error(ErrorCode::kResourceExhausted,
                "cannot start {} threads ({}); lower this worker's `threads`", threads,
                error.what());
  }
}

ThreadPool::~ThreadPool() { Stop(); }

void ThreadPool::Stop() {
  stopping_ = true;
  loops_started_.Add(1);
  for (std::thread& helper : helpers_) helper.join();
}

void ThreadPool::RunLoop(int tasks, Loop loop) {
  if (tasks <= 1 || size() == 1) {
    for (int task = 0; task < tasks; ++task) loop.call(loop.context, task, 0);
    return;
  }
  loop_ = loop;
  const auto boundary = [&](int64_t thread) {
    return static_cast<int32_t>(CeilDiv<int64_t>(thread * tasks, size()));
  };
  for (int thread = 0; thread < size(); ++thread) {
    shares_[thread].unclaimed.store({boundary(thread), boundary(thread + 1)},
                                    std::memory_order_release);
  }
  loops_started_.Add(1);
  Work(0);
  tasks_issued_ += tasks;
  tasks_done_.WaitToReach(tasks_issued_);
}

void ThreadPool::Work(int thread) {
  int done = 0;
  for (int offset = 0; offset < size(); ++offset) {
    std::atomic<Range>& unclaimed = shares_[(thread + offset) % size()].unclaimed;
    for (Range range = unclaimed; range.begin < range.end; range = unclaimed) {
      Range rest = range;
      const int task = offset == 0 ? rest.begin++ : --rest.end;
      if (!unclaimed.compare_exchange_weak(range, rest)) continue;
      loop_.call(loop_.context, task, thread);
      ++done;
    }
  }
  if (done > 0) tasks_done_.Add(done);
}

}  // namespace ridge::cpu
