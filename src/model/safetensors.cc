#include "model/safetensors.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <set>

#include "base/quote.h"
#include "base/units.h"
#include "model/json_object.h"

namespace ridge {
namespace {

namespace fs = std::filesystem;

constexpr size_t kLengthBytes = sizeof(uint64_t);
constexpr size_t kMaxHeaderBytes = 16 * kMiB;

Error Truncated(const fs::path& file, std::string_view expected, size_t found) {
  return {ErrorCode::kDataLoss,
          "{} is truncated: expected {} bytes, found {}; delete it and download it again",
          file.string(), expected, found};
}

Error Corrupt(const fs::path& file, std::string_view problem) {
  return {ErrorCode::kDataLoss, "{} is corrupt: {}; delete it and download it again", file.string(),
          problem};
}

Error Unreadable(const fs::path& file, std::string_view reason) {
  return {ErrorCode::kNotFound, "cannot read {}: {}", file.string(), reason};
}

std::shared_ptr<const std::byte> Map(const fs::path& file, size_t size) {
  const int descriptor = open(file.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) throw Unreadable(file, std::strerror(errno));
  void* start = mmap(nullptr, size, PROT_READ, MAP_SHARED, descriptor, 0);
  const int failure = errno;
  close(descriptor);
  if (start == MAP_FAILED) throw Unreadable(file, std::strerror(failure));
  return {static_cast<const std::byte*>(start), [=](const std::byte*) { munmap(start, size); }};
}

std::string_view FindHeader(std::string_view bytes, const fs::path& file) {
  RefuseLfsPointer(bytes, file);
  uint64_t length = 0;
  std::memcpy(&length, bytes.data(), kLengthBytes);
  if (length == 0 || length > kMaxHeaderBytes) {
    throw Corrupt(file, fmt::format("it starts with {}, not a safetensors header of at most {}",
                                    Quoted(bytes.substr(0, 16)), FormatBytes(kMaxHeaderBytes)));
  }
  if (kLengthBytes + length > bytes.size()) {
    throw Truncated(file, fmt::format("at least {}", kLengthBytes + length), bytes.size());
  }
  return bytes.substr(kLengthBytes, length);
}

struct Extent {
  int64_t begin = 0;
  int64_t end = 0;
  std::string name;

  auto operator<=>(const Extent&) const = default;
};

// In the file's order. The format has them cover the data with no gap or overlap.
std::vector<Extent> ReadExtents(const JsonObject& header, const fs::path& file) {
  std::vector<Extent> extents;
  for (const std::string& name : header.Keys()) {
    if (name == "__metadata__") continue;
    const std::vector<int64_t> offsets =
        header.Require(&JsonObject::Object, name).Integers("data_offsets");
    if (offsets.size() != 2 || offsets[1] < offsets[0]) {
      throw Corrupt(file, fmt::format("the data_offsets of {} are not a range", Quoted(name)));
    }
    extents.push_back({offsets[0], offsets[1], name});
  }
  std::ranges::sort(extents);
  int64_t end = 0;
  for (const Extent& extent : extents) {
    if (extent.begin != end) {
      throw Corrupt(file, fmt::format("{} starts at offset {}, but the data before it ends at {}",
                                      Quoted(extent.name), extent.begin, end));
    }
    end = extent.end;
  }
  return extents;
}

}  // namespace

StoredTensors MapSafetensors(const fs::path& file) {
  std::error_code failure;
  const size_t size = fs::file_size(file, failure);
  if (failure) throw Unreadable(file, failure.message());
  if (size < kLengthBytes) throw Truncated(file, fmt::format("at least {}", kLengthBytes), size);
  const std::shared_ptr<const std::byte> mapping = Map(file, size);

  const std::string_view text =
      FindHeader({reinterpret_cast<const char*>(mapping.get()), size}, file);
  const JsonObject header = JsonObject::Parse(text, file);
  const std::vector<Extent> extents = ReadExtents(header, file);
  const size_t data_start = kLengthBytes + text.size();
  const size_t expected = data_start + (extents.empty() ? 0 : extents.back().end);
  if (size < expected) throw Truncated(file, std::to_string(expected), size);
  if (size > expected)
    throw Corrupt(file, fmt::format("expected {} bytes, found {}", expected, size));

  StoredTensors tensors;
  const std::byte* data = mapping.get() + data_start;
  for (const Extent& extent : extents) {
    const JsonObject entry = *header.Object(extent.name);
    tensors[extent.name] = {.file = file.string(),
                            .dtype = entry.Require(&JsonObject::Text, "dtype"),
                            .shape = entry.Integers("shape"),
                            .bytes = {data + extent.begin, data + extent.end},
                            .mapping = mapping};
  }
  return tensors;
}

void Prefetch(std::span<const std::byte> bytes) {
  const size_t lead = reinterpret_cast<uintptr_t>(bytes.data()) % getpagesize();
  madvise(const_cast<std::byte*>(bytes.data() - lead), lead + bytes.size(), MADV_WILLNEED);
}

std::vector<std::string> ReadShardNames(const fs::path& index_json) {
  const JsonObject map = JsonObject::Read(index_json).Require(&JsonObject::Object, "weight_map");
  std::set<std::string> names;
  for (const std::string& tensor : map.Keys()) {
    const std::string name = map.Require(&JsonObject::Text, tensor);
    const fs::path path = fs::path(name).lexically_normal();
    if (name.empty() || path.is_absolute() || *path.begin() == ".." ||
        std::ranges::any_of(name, [](unsigned char c) { return c < ' '; })) {
      throw map.Invalid(
          tensor,
          fmt::format("names {}, which is not a file inside the model's folder", Quoted(name)));
    }
    if (path.extension() != ".safetensors") {
      throw map.Invalid(tensor,
                        fmt::format("names {}, which is not a .safetensors file", Quoted(name)));
    }
    names.insert(path);
  }
  return {names.begin(), names.end()};
}

}  // namespace ridge
