// Plain matrix products through cuBLASLt.
#pragma once

#include <memory>

#include "backend/cuda/product.h"

namespace ridge::cuda {

// Its products share a workspace, so they all go to one stream.
class Blas {
 public:
  Blas();
  ~Blas();

  // `product` has no norm, and finishes with kStore, kStoreFloat or kAdd.
  void Multiply(const Product& product, cudaStream_t stream);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace ridge::cuda
