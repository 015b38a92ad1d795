#pragma once

#include <optional>
#include <string>

#include "protocol/policy.h"
#include "protocol/precision.h"

namespace ridge {

// The memory that one parameter takes on a device.
struct ParameterBytes {
  double layers = 2;  // On average.
  double head = 2;
};

// The rates that a worker reaches on its device with this model: measured, not from a datasheet.
struct Roofline {
  double flops_per_second = 0;
  double bytes_per_second = 0;
  ParameterBytes parameter_bytes;
};

// What a worker says of itself when it joins.
struct WorkerInfo {
  std::string name;
  Role role = Role::kAuto;
  std::string host;
  int pid = 0;
  std::string device;  // "cpu" or "cuda:N"
  std::string description;
  Precision precision;
  int pages = 0;
  int max_sequences = 0;
  Roofline roofline;
  std::string card;  // What its peers need to write into its pool.
};

// One direction between two workers' pools.
struct Link {
  std::string transport;  // What really carries the pages, such as "cuda_ipc", "shm" or "tcp".
  double bytes_per_second = 0;
  std::optional<std::string> error;  // Set if the link cannot be used.
};

}  // namespace ridge
