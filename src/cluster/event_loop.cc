#include "cluster/event_loop.h"

#include <grpcpp/alarm.h>

#include <utility>

namespace ridge {
namespace {

using Completion = std::function<void(bool)>;

}  // namespace

EventLoop::EventLoop(std::unique_ptr<grpc::ServerCompletionQueue> queue)
    : queue_(std::move(queue)) {}

EventLoop::~EventLoop() {
  queue_->Shutdown();
  void* tag = nullptr;
  for (bool ok = false; queue_->Next(&tag, &ok);) Discard(tag);
}

void EventLoop::Start() {
  thread_ = std::thread([this] {
    void* tag = nullptr;
    for (bool ok = false; !(stopping_ && open_tags_ == 0) && queue_->Next(&tag, &ok);) {
      (*static_cast<Completion*>(tag))(ok);
      Discard(tag);
    }
  });
}

void EventLoop::Stop() {
  Post([this] { stopping_ = true; });
  thread_.join();
}

void* EventLoop::Tag(std::function<void(bool)> done) {
  ++open_tags_;
  return new Completion(std::move(done));
}

void EventLoop::Discard(void* tag) {
  delete static_cast<Completion*>(tag);
  --open_tags_;
}

void EventLoop::Post(std::function<void()> task, Seconds delay) {
  // gRPC rounds a deadline up to its next millisecond, so "now" is spelled as the distant past.
  const gpr_timespec deadline =
      delay == Seconds::zero()
          ? gpr_inf_past(GPR_CLOCK_MONOTONIC)
          : gpr_time_from_millis(static_cast<int64_t>(Milliseconds(delay).count()), GPR_TIMESPAN);
  const auto alarm = std::make_shared<grpc::Alarm>();
  alarm->Set(queue(), deadline, Tag([alarm, task = std::move(task)](bool) { task(); }));
}

}  // namespace ridge
