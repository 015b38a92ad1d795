#pragma once

#include <grpcpp/completion_queue.h>

#include <atomic>
#include <functional>
#include <memory>
#include <thread>

#include "base/units.h"

namespace ridge {

// The one thread on which the scheduler's process does everything but tokenise, so that none of its
// state needs a lock. It drains a gRPC completion queue. (gRPC 1.51's callback API would be less
// code, but its threads sleep for 100 ms whenever they have been idle for a second.)
class EventLoop {
 public:
  explicit EventLoop(std::unique_ptr<grpc::ServerCompletionQueue> queue);
  ~EventLoop();

  void Start();

  // Returns once every tag has come back, which needs the gRPC server to have been shut down.
  void Stop();

  grpc::ServerCompletionQueue* queue() const { return queue_.get(); }

  // A tag for one gRPC operation. `done` runs on the loop, told whether the operation succeeded.
  void* Tag(std::function<void(bool ok)> done);

  // Frees a tag that gRPC will never return.
  void Discard(void* tag);

  // Runs `task` on the loop. Any thread may call this.
  void Post(std::function<void()> task, Seconds delay = Seconds::zero());

 private:
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::atomic<int> open_tags_ = 0;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace ridge
