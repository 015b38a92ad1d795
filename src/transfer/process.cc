#include "transfer/process.h"

#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <fstream>
#include <iterator>
#include <optional>
#include <sstream>
#include <string>
#include <vector>

namespace ridge {
namespace {

struct Status {
  bool zombie = false;
  uint64_t start_ticks = 0;
};

std::optional<Status> ReadStatus(int64_t pid) {
  std::string line;
  std::getline(std::ifstream(fmt::format("/proc/{}/stat", pid)), line, '\0');

  // The fields of proc(5), counted from the one after the name, which may hold any character.
  constexpr size_t kState = 0, kThreads = 17, kStartTime = 19;
  std::istringstream rest(line.substr(line.rfind(')') + 1));
  const std::vector<std::string> fields(std::istream_iterator<std::string>{rest}, {});
  if (fields.size() <= kStartTime) return std::nullopt;

  // The state is the first thread's alone, and the others may outlive it.
  return Status{.zombie = fields[kState] == "Z" && std::stoi(fields[kThreads]) <= 1,
                .start_ticks = std::stoull(fields[kStartTime])};
}

}  // namespace

Process Process::Self() {
  Process self{.pid = getpid()};
  std::ifstream("/proc/sys/kernel/random/boot_id").read(self.boot_id.data(), self.boot_id.size());
  struct stat info {};
  if (stat("/proc/self/ns/pid", &info) == 0) self.pid_namespace = info.st_ino;
  self.start_ticks = ReadStatus(self.pid).value_or(Status{}).start_ticks;
  return self;
}

bool Process::IsVisible() const {
  static const Process kSelf = Self();
  return boot_id == kSelf.boot_id && pid_namespace == kSelf.pid_namespace;
}

bool Process::HasEnded() const {
  if (!IsVisible()) return false;
  if (const auto status = ReadStatus(pid)) {
    return status->zombie || status->start_ticks != start_ticks;
  }
  // An unreadable file proves nothing: /proc may hide it, or descriptors may have run out.
  return kill(static_cast<pid_t>(pid), 0) != 0 && errno == ESRCH;
}

}  // namespace ridge
