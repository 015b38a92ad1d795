#pragma once

#include <memory>
#include <vector>

#include "cluster/cluster.h"
#include "cluster/event_loop.h"
#include "ridge/v1/fleet.grpc.pb.h"
#include "wire/fleet_messages.h"

namespace ridge {

// The scheduler's end of every worker's stream. A worker leaves when its stream ends, or when it
// has been silent for five seconds. After construction, only the loop's thread may call it.
class FleetService {
 public:
  FleetService(EventLoop& loop, Cluster& cluster, fleet::Description description,
               KvIdentity identity);

  grpc::Service* service() { return &service_; }

  // Call once the gRPC server has started.
  void Start();

  // Stops watching for silence, so that the loop can end.
  void Stop() { stopped_ = true; }

 private:
  class Stream;

  void AwaitWorker();
  void Tick();

  EventLoop& loop_;
  Cluster& cluster_;
  const fleet::Description description_;
  const KvIdentity identity_;
  fleet::Fleet::AsyncService service_;
  std::vector<std::weak_ptr<Stream>> streams_;
  bool stopped_ = false;
};

}  // namespace ridge
