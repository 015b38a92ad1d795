#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "scheduler/scheduler.h"

namespace ridge {

// Where one request's tokens go. Its methods may call the cluster.
class ReplySink {
 public:
  virtual ~ReplySink() = default;
  virtual void OnToken(TokenId token) = 0;
  virtual void OnEnd(const Outcome& outcome) = 0;
};

using CommandSink = std::function<void(const std::vector<Command>&)>;

// The scheduler, live: this gives it the time, and delivers what it decides to workers and clients.
// Only the event loop's thread may call it.
class Cluster {
 public:
  // `on_change` runs after a worker has joined, become ready or left.
  Cluster(const SchedulerOptions& options, std::function<void(const Scheduler&)> on_change);

  // Throws if the request is refused. Otherwise `sink` is kept until its OnEnd.
  RequestId Submit(Request request, std::shared_ptr<ReplySink> sink);
  void End(RequestId id, std::optional<Error> error);

  // Throws if the worker is refused.
  WorkerId Join(WorkerInfo info, CommandSink sink);
  void Receive(WorkerId worker, const Report& report);
  void Leave(WorkerId worker, std::string_view why);

  // Fails every request, and refuses all later ones.
  void Close();

  const Scheduler& scheduler() const { return scheduler_; }

 private:
  void Deliver();

  Scheduler scheduler_;
  std::function<void(const Scheduler&)> on_change_;
  std::unordered_map<RequestId, std::shared_ptr<ReplySink>> replies_;
  std::map<WorkerId, CommandSink> workers_;
  bool delivering_ = false;
  bool more_to_deliver_ = false;
  bool closed_ = false;
};

}  // namespace ridge
