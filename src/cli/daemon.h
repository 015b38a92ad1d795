// What `serve`, `worker` and `check` have in common.
#pragma once

#include <optional>
#include <string>

#include "config/settings.h"

namespace ridge::cli {

// The file's settings, with its warnings logged, or the defaults if there is no file.
Settings LoadAndWarn(const std::optional<std::string>& file);

// From here on, each line of the log has the time and `name`.
void StartDaemonLog(const std::string& name);

}  // namespace ridge::cli
