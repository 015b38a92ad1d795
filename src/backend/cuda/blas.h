// Plain matrix products through cuBLASLt.
#pragma once

#include <memory>

#include "backend/cuda/fp8.h"
#include "backend/cuda/product.h"

namespace ridge::cuda {

// The least of a few standard sizes that holds `tokens`. Tensor cores take tokens in groups, so it
// costs about the same.
int RoundUpTokens(int tokens);

// The first product of a shape and a standard size stalls for milliseconds, while an algorithm is
// chosen and its code is loaded. Products share a workspace, so they all go to one stream.
class Blas {
 public:
  Blas();
  ~Blas();

  // `product` has no norm, and finishes with kStore, kStoreFloat or kAdd. FP8 weights need
  // Hopper, whole runs of scales for the tokens, and `fp8_input` in place of the product's own.
  void Multiply(const Product& product, cudaStream_t stream, Fp8Rows fp8_input = {});

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace ridge::cuda
