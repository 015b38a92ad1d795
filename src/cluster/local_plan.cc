#include "cluster/local_plan.h"

#include <algorithm>
#include <string>

namespace ridge {
namespace {

bool IsAuto(const WorkerSettings& worker) { return worker.device.kind == Device::Kind::kAuto; }

std::vector<WorkerSettings> DefaultWorkers(const Host& host) {
  if (host.gpus == 0) return {{.name = "cpu"}};
  std::vector<WorkerSettings> workers;
  for (int gpu = 0; gpu < host.gpus; ++gpu)
    workers.push_back({.name = "gpu" + std::to_string(gpu)});
  return workers;
}

Device LeastUsedDevice(const std::vector<WorkerSettings>& workers, const Host& host) {
  if (host.gpus == 0) return {Device::Kind::kCpu};
  std::vector<int> users(host.gpus);
  for (const WorkerSettings& worker : workers) {
    const Device& device = worker.device;
    if (device.kind == Device::Kind::kCuda && device.index < host.gpus) ++users[device.index];
  }
  const auto least = std::min_element(users.begin(), users.end());
  return {Device::Kind::kCuda, static_cast<int>(least - users.begin())};
}

}  // namespace

bool WantsAutoDevice(const Settings& settings) {
  return !settings.workers ||
         std::any_of(settings.workers->begin(), settings.workers->end(), IsAuto);
}

std::vector<LocalWorker> PlanLocalWorkers(const Settings& settings, const Host& host) {
  std::vector<WorkerSettings> workers = settings.workers.value_or(DefaultWorkers(host));
  std::vector<LocalWorker> plan;
  for (WorkerSettings& worker : workers) {
    if (worker.name.empty()) worker.name = "w0";
    if (IsAuto(worker)) worker.device = LeastUsedDevice(workers, host);
    plan.push_back({.settings = worker});
  }
  // Those with a stated amount of memory start first, and the rest share what they leave.
  const auto sharers = std::stable_partition(
      plan.begin(), plan.end(),
      [](const LocalWorker& worker) { return worker.settings.memory_bytes.has_value(); });

  int spare_cores = host.cores;
  int core_sharers = 0;
  for (const LocalWorker& worker : plan) {
    if (worker.settings.device.kind != Device::Kind::kCpu) continue;
    spare_cores -= worker.settings.threads.value_or(0);
    core_sharers += !worker.settings.threads;
  }
  for (auto worker = plan.begin(); worker != plan.end(); ++worker) {
    WorkerSettings& own = worker->settings;
    const bool on_cpu = own.device.kind == Device::Kind::kCpu;
    if (on_cpu && !own.threads) own.threads = std::max(1, spare_cores / core_sharers);
    if (own.memory_bytes) continue;
    // A GPU pool is taken at once, so each worker shares what is free with those after it. A host
    // pool is taken only as it fills, so each shares with all.
    const auto count = std::count_if(on_cpu ? sharers : worker, plan.end(), [&](const auto& other) {
      return other.settings.device == own.device;
    });
    worker->memory_share = 1.0 / static_cast<double>(count);
  }
  return plan;
}

}  // namespace ridge
