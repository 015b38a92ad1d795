#include "base/file.h"

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>

#include "base/error.h"
#include "base/units.h"

namespace ridge {

std::string ReadFile(const std::filesystem::path& path, size_t max_bytes) {
  const auto unreadable = [&] {
    return Error(ErrorCode::kNotFound, "cannot read {}: {}", path.string(), std::strerror(errno));
  };
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rbe"), std::fclose);
  if (!file) throw unreadable();

  // Read to the end rather than by size, which a pipe does not have.
  std::string bytes;
  char piece[64 * kKiB];
  while (const size_t count = std::fread(piece, 1, sizeof(piece), file.get())) {
    if (bytes.size() + count > max_bytes) {
      throw Error(ErrorCode::kInvalidArgument, "{} is larger than the limit of {}", path.string(),
                  FormatBytes(max_bytes));
    }
    bytes.append(piece, count);
  }
  if (std::ferror(file.get())) throw unreadable();
  return bytes;
}

}  // namespace ridge
