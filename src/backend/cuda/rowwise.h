// Kernels that treat each token's row alone. Widths are whole vectors.
#pragma once

#include "backend/cuda/product.h"

namespace ridge::cuda {

// Copies `bytes`, rounded up to a vector, out of pinned memory. Unlike a copy engine, a kernel
// follows the last step with no handover, and never queues behind a transfer of KV.
void LaunchUpload(std::byte* to, const std::byte* from, size_t bytes, const Queue& queue);

// Looks up each token's embedding, and works out its rotation angles for all layers to use.
struct Embedding {
  Matrix table;
  const TokenInput* tokens = nullptr;
  int count = 0;
  const TokenId* last_sampled = nullptr;  // By row.
  const float* frequencies = nullptr;
  int frequency_count = 0;
  bf16* out = nullptr;
  float2* rotations = nullptr;
};
void LaunchEmbedding(const Embedding& embedding, const Queue& queue);

// Makes row i of `to` a copy of the row of `from` that sample i is drawn from.
struct Gather {
  const SampleInput* samples = nullptr;
  int count = 0;
  int width = 0;
  const bf16* from = nullptr;
  bf16* to = nullptr;
};
void LaunchGather(const Gather& gather, const Queue& queue);

// The parts of a product that cuBLASLt does not do.
void LaunchNorm(const Product& product, bf16* normed, const Queue& queue);
void LaunchGate(const Product& product, const bf16* y, const Queue& queue);
void LaunchRotate(const Product& product, const Queue& queue);  // y is in product.output.

}  // namespace ridge::cuda
