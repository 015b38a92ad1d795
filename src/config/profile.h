// What the planner knows of a kind of device. docs/planning.md describes the file.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>

namespace ridge {

struct DeviceProfile {
  std::string name;
  bool measured = false;  // Otherwise the rates are a datasheet's, derated.

  // Sustained rates: BF16 products, and reading memory.
  double flops_per_second = 0;
  double bytes_per_second = 0;

  size_t memory_bytes = 0;
  std::optional<double> watts;  // Rated.
  std::optional<double> dollars_per_hour;
};

// One of configs/profiles, which are built into the program, or a YAML file relative to `base`.
DeviceProfile LoadProfile(const std::string& name_or_file, const std::filesystem::path& base);

}  // namespace ridge
