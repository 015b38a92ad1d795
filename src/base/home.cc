#include "base/home.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/error.h"
#include "base/quote.h"
#include "base/units.h"

namespace ridge {

std::filesystem::path ExpandHome(const std::string& path) {
  if (!path.starts_with('~')) return path;
  const size_t slash = std::min(path.find('/'), path.size());
  const std::string user = path.substr(1, slash - 1);
  const char* home = std::getenv("HOME");
  if (user.empty() && home && *home != 0) return home + path.substr(slash);

  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 16 * kKiB> strings;
  if (user.empty()) {
    getpwuid_r(getuid(), &entry, strings.data(), strings.size(), &found);
  } else {
    getpwnam_r(user.c_str(), &entry, strings.data(), strings.size(), &found);
  }
  if (!found) {
    throw Error(ErrorCode::kNotFound,
                "no home folder is known for {}; set HOME or give a full path", Quoted(path));
  }
  return found->pw_dir + path.substr(slash);
}

}  // namespace ridge
