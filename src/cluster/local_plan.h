// Which workers `serve` runs on its own host, and what each gets of it.
#pragma once

#include <vector>

#include "config/settings.h"

namespace ridge {

struct Host {
  int gpus = 0;  // Counted only if some worker's device is auto.
  int cores = 1;
};

struct LocalWorker {
  WorkerSettings settings;  // Its device and threads are settled.
  double memory_share = 1;
};

// Whether PlanLocalWorkers needs to know the number of GPUs.
bool WantsAutoDevice(const Settings& settings);

// The workers that `serve` runs, with `device: auto` spread over the GPUs, and each device's memory
// and the cores shared equally among those that have no amount of their own.
std::vector<LocalWorker> PlanLocalWorkers(const Settings& settings, const Host& host);

}  // namespace ridge
