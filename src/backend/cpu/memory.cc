#include "backend/cpu/memory.h"

#include <sys/mman.h>

#include <cerrno>
#include <cstring>

#include "base/error.h"
#include "base/units.h"

namespace ridge::cpu {

Mapping::Mapping(size_t bytes) {
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (data == MAP_FAILED) {
    throw Error(ErrorCode::kResourceExhausted,
                "cannot reserve {} of memory ({}); lower this worker's `memory`",
                FormatBytes(bytes), std::strerror(errno));
  }
  madvise(data, bytes, MADV_HUGEPAGE);  // Only a hint.
  bytes_ = {static_cast<std::byte*>(data), bytes};
}

Mapping::~Mapping() { munmap(bytes_.data(), bytes_.size()); }

// An odd number of cache lines keeps neighbouring rows out of each other's cache sets.
size_t RowBuffer::Stride(size_t width) {
  return CeilDiv<size_t>(width, kWidestPanel) * kWidestPanel + kCacheLineBytes / sizeof(float);
}

}  // namespace ridge::cpu
