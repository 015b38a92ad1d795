// The device memory that a step computes in.
#pragma once

#include "backend/cuda/multiplier.h"
#include "model/shape.h"

namespace ridge::cuda {

// Each array has a dense row for each token, or for each sample.
class Activations {
 public:
  static size_t Bytes(const ModelShape& shape, StepSize largest, Precision precision);

  Activations(const ModelShape& shape, StepSize largest, Precision precision);

  bf16* residual = nullptr;
  bf16* qkv = nullptr;
  bf16* attended = nullptr;
  bf16* gated = nullptr;
  float2* rotations = nullptr;
  ProductScratch scratch;

  bf16* sampled_residual = nullptr;
  bf16* sampled_attended = nullptr;
  float* logits = nullptr;

 private:
  Activations() = default;

  // Points the arrays into `memory_`, if it has been allocated, and returns the bytes they take.
  size_t Place(const ModelShape& shape, StepSize largest, Precision precision);

  DeviceBuffer<std::byte> memory_;
};

}  // namespace ridge::cuda
