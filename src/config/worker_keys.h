#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "config/settings.h"

namespace ridge {

// A worker's setting, which is both a key under `workers` and a flag of `ridge worker`.
struct WorkerKey {
  std::string_view name;
  std::string_view help;

  // Throws if `text` is not a valid value. A folder is relative to `base`.
  void (*read)(const std::string& text, const std::filesystem::path& base, WorkerSettings& worker);

  std::string flag() const;  // "--kv-tokens" for kv_tokens.
};

std::span<const WorkerKey> WorkerKeys();

}  // namespace ridge
