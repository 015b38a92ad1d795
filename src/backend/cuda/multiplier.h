// Runs each product on the kernels that suit its number of tokens.
#pragma once

#include <utility>

#include "backend/cuda/blas.h"
#include "backend/cuda/product.h"

namespace ridge::cuda {

// Device memory for what passes between the kernels of one product.
struct ProductScratch {
  bf16* normed = nullptr;   // As large as the input of any product with a norm.
  bf16* ungated = nullptr;  // Twice as large as the output of any with Finish::kGate.
};

class Multiplier {
 public:
  Multiplier(Queue queue, ProductScratch scratch) : queue_(std::move(queue)), scratch_(scratch) {}

  void Run(const Product& product);

 private:
  Queue queue_;
  ProductScratch scratch_;
  Blas blas_;
};

}  // namespace ridge::cuda
