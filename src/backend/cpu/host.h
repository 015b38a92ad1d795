// What this process may use of its host. `root` is where /proc and /sys are found.
#pragma once

#include <cstddef>
#include <filesystem>

namespace ridge::cpu {

// At least 1, within the affinity mask and the CPU quota of every enclosing cgroup. A fraction of a
// core is not counted, because a throttled thread holds up all the others.
int UsableCores(const std::filesystem::path& root = "/");

// What can be taken without swapping, within the limit of every enclosing cgroup.
size_t AvailableMemoryBytes(const std::filesystem::path& root = "/");

}  // namespace ridge::cpu
