#include "backend/cpu/host.h"

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <optional>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#include "base/error.h"
#include "base/units.h"

namespace ridge::cpu {
namespace {

namespace fs = std::filesystem;

// The folders of this process's cgroup and its ancestors, in both versions of the hierarchy. In a
// container, where the mount's root is the container's own group, the deeper ones do not exist.
std::vector<fs::path> CgroupFolders(const fs::path& root, const std::string& controller) {
  std::vector<fs::path> folders;
  std::ifstream file(root / "proc/self/cgroup");
  for (std::string id, controllers, group; std::getline(file, id, ':') &&
                                           std::getline(file, controllers, ':') &&
                                           std::getline(file, group);) {
    const bool listed = ("," + controllers + ",").find("," + controller + ",") != std::string::npos;
    if (!listed && !controllers.empty()) continue;
    folders.push_back(root / "sys/fs/cgroup" / (listed ? controller : ""));
    for (const fs::path& name : fs::path(group).relative_path()) {
      folders.push_back(folders.back() / name);
    }
  }
  return folders;
}

// A file's number at `index`. Nothing if it is absent, or says "max" or -1 for no limit.
std::optional<int64_t> ReadNumber(const fs::path& path, int index = 0) {
  std::ifstream file(path);
  int64_t value = 0;
  for (int i = 0; i <= index; ++i) file >> value;
  return file && value >= 0 ? std::optional(value) : std::nullopt;
}

// From a file whose lines are a name and a number.
std::optional<int64_t> ReadField(const fs::path& path, const std::string& wanted) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    std::string name;
    int64_t value = 0;
    if (std::istringstream(line) >> name >> value && name == wanted) return value;
  }
  return std::nullopt;
}

}  // namespace

int UsableCores(const fs::path& root) {
  cpu_set_t allowed;
  int64_t cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                      ? CPU_COUNT(&allowed)
                      : std::thread::hardware_concurrency();
  const auto obey = [&](std::optional<int64_t> quota, std::optional<int64_t> period) {
    if (quota && period > 0) cores = std::min(cores, *quota / *period);
  };
  for (const fs::path& folder : CgroupFolders(root, "cpu")) {
    obey(ReadNumber(folder / "cpu.max"), ReadNumber(folder / "cpu.max", 1));
    obey(ReadNumber(folder / "cpu.cfs_quota_us"), ReadNumber(folder / "cpu.cfs_period_us"));
  }
  return static_cast<int>(std::max<int64_t>(cores, 1));
}

size_t AvailableMemoryBytes(const fs::path& root) {
  const fs::path meminfo = root / "proc/meminfo";
  const std::optional<int64_t> kibibytes = ReadField(meminfo, "MemAvailable:");
  if (!kibibytes) {
    throw Error(ErrorCode::kFailedPrecondition,
                "cannot read MemAvailable from {}; mount /proc where Ridge runs", meminfo.string());
  }
  int64_t bytes = *kibibytes * static_cast<int64_t>(kKiB);

  struct Names {
    std::string limit, usage, stat_prefix;
  };
  const Names versions[] = {{"memory.limit_in_bytes", "memory.usage_in_bytes", "total_"},
                            {"memory.max", "memory.current", ""}};
  for (const fs::path& folder : CgroupFolders(root, "memory")) {
    for (const Names& names : versions) {
      const std::optional<int64_t> limit = ReadNumber(folder / names.limit);
      if (!limit) continue;
      // Cached files, the checkpoint among them, count as usage but give way.
      int64_t used = ReadNumber(folder / names.usage).value_or(0);
      for (const char* cache : {"active_file", "inactive_file"}) {
        used -= ReadField(folder / "memory.stat", names.stat_prefix + cache).value_or(0);
      }
      bytes = std::min(bytes, *limit - std::clamp<int64_t>(used, 0, *limit));
    }
  }
  return bytes;
}

}  // namespace ridge::cpu
