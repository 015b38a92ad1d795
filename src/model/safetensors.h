// The safetensors format: an 8-byte length, a JSON header of that length, then the tensors' bytes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace ridge {

inline constexpr const char* kWeightsFile = "model.safetensors";
inline constexpr const char* kWeightsIndexFile = "model.safetensors.index.json";

// A tensor as its header describes it. `bytes` lie inside the file, and keep it mapped through
// `mapping`; whether they suit `dtype` and `shape` is for the reader to check.
struct StoredTensor {
  std::string file;
  std::string dtype;
  std::vector<int64_t> shape;
  std::span<const std::byte> bytes;
  std::shared_ptr<const std::byte> mapping;
};

using StoredTensors = std::map<std::string, StoredTensor>;

// Maps `file` read-only. Throws an Error if it is missing, truncated or corrupt.
StoredTensors MapSafetensors(const std::filesystem::path& file);

// Reads just the pages of these mapped bytes, where touching them would read megabytes around them.
void Prefetch(std::span<const std::byte> bytes);

// The files that an index names, each once. All are relative paths that stay inside its folder.
std::vector<std::string> ReadShardNames(const std::filesystem::path& index_json);

}  // namespace ridge
