#pragma once

#include <array>
#include <cstdint>

namespace ridge {

// Names one process among all hosts, for all time. A plain value that can travel as bytes.
struct Process {
  static Process Self();

  // Whether this process can watch that one: same kernel, same PID namespace.
  bool IsVisible() const;

  // Whether it is known to have no thread left. A zombie has ended; a stopped process has not,
  // nor has one that is not visible.
  bool HasEnded() const;

  std::array<char, 40> boot_id{};
  uint64_t pid_namespace = 0;
  int64_t pid = 0;
  uint64_t start_ticks = 0;  // Tells it from a later process with the same pid.
};

}  // namespace ridge
