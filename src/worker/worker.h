#pragma once

#include <string>

#include "config/settings.h"

namespace ridge {

struct WorkerOptions {
  std::string scheduler_address;
  WorkerSettings settings;
  double memory_share = 1;  // Of what is free on the device, if `settings` gives no amount.
};

// Turns this process into a worker: loads the scheduler's model, measures the device, joins and
// serves. A fault while it starts is thrown. One after that is logged and ends the process at once
// with status 1, which is also what tells its peers that it can write to them no more.
[[noreturn]] void RunWorker(const WorkerOptions& options);

}  // namespace ridge
