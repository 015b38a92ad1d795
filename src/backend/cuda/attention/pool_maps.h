// The KV pool as Hopper's copy engine sees it: [head of a page][token][dim].
#pragma once

#include <cuda.h>

#include "base/bf16.h"
#include "kv/layout.h"

namespace ridge::cuda {

struct PoolMaps {
  // One copy moves this many dims of a page's tokens, with the 128-byte swizzle.
  static constexpr int kBoxDims = 64;

  // In map n a page has only n + 1 tokens, so the engine writes zeros in place of the arbitrary
  // bits past them.
  CUtensorMap of_tokens[kPageTokens];
};

PoolMaps MapPool(const Bf16* pool, int pages, const KvLayout& layout);

}  // namespace ridge::cuda
