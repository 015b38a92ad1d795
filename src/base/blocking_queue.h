#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <utility>

#include "base/units.h"

namespace ridge {

// Hands items from any threads to any others, in order. Its users bound its length.
template <typename T>
class BlockingQueue {
 public:
  void Push(T item) {
    {
      const std::lock_guard lock(mutex_);
      items_.push_back(std::move(item));
    }
    filled_.notify_one();
  }

  T Pop() {
    std::unique_lock lock(mutex_);
    filled_.wait(lock, [&] { return !items_.empty(); });
    return TakeFront();
  }

  std::optional<T> PopWithin(Seconds timeout) {
    std::unique_lock lock(mutex_);
    if (!filled_.wait_for(lock, timeout, [&] { return !items_.empty(); })) return std::nullopt;
    return TakeFront();
  }

  // All that is queued, as soon as there is anything; nothing if `timeout` passes first.
  std::deque<T> PopAll(Seconds timeout) {
    std::unique_lock lock(mutex_);
    filled_.wait_for(lock, timeout, [&] { return !items_.empty(); });
    return std::exchange(items_, {});
  }

 private:
  T TakeFront() {
    T item = std::move(items_.front());
    items_.pop_front();
    return item;
  }

  std::mutex mutex_;
  std::condition_variable filled_;
  std::deque<T> items_;
};

}  // namespace ridge
