// Products on Hopper with too many tokens for the skinny kernel, but so few that reading the
// weights, and the pauses between kernels, are still much of their time.
#pragma once

#include "backend/cuda/product.h"

namespace ridge::cuda {

// More would need a second tile for the same weights, and cuBLASLt is then as fast or faster.
inline constexpr int kMostTiledTokens = 128;

bool IsTiled(const Product& product, const Device& device);

// Does all of `product`. If it has a norm, `normed` is device memory as large as its input. The
// same product always gives the same bits, but the order of its sums depends on its shape.
void LaunchTiledProduct(const Product& product, bf16* normed, const Queue& queue);

}  // namespace ridge::cuda
