#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "base/error.h"
#include "ridge/v1/fleet.grpc.pb.h"
#include "wire/fleet_messages.h"

namespace ridge {

// A worker's connection to its scheduler. One thread calls it.
class SchedulerLink {
 public:
  explicit SchedulerLink(std::string address);
  ~SchedulerLink();

  // Waits a while for the scheduler to come up, so that the two may be started in either order.
  fleet::Description Describe();

  // Throws if the worker is refused. From then on, `on_commands` runs on the link's own thread for
  // each batch, and `on_lost` once after the last.
  void Join(const WorkerInfo& info, const KvIdentity& identity,
            std::function<void(std::vector<Command>)> on_commands,
            std::function<void(const Error&)> on_lost);

  void Send(const Report& report);

 private:
  const std::string address_;
  std::unique_ptr<fleet::Fleet::Stub> stub_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReaderWriter<fleet::WorkerMessage, fleet::Commands>> stream_;
  std::jthread reader_;
};

}  // namespace ridge
