#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

namespace ridge {

// Names the contents of a full KV page: 128 bits of a SHA-256 over all the tokens up to its end.
struct PageKey {
  uint64_t high = 0;
  uint64_t low = 0;

  bool operator==(const PageKey&) const = default;
};

// A page entering or leaving a worker's prefix cache.
struct CacheChange {
  PageKey key;
  bool stored = false;
};

}  // namespace ridge

template <>
struct std::hash<ridge::PageKey> {
  size_t operator()(const ridge::PageKey& key) const noexcept { return key.low; }
};
