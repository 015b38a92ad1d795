// A model's weights in device memory, as BF16.
#pragma once

#include <cstddef>

#include "backend/cuda/runtime.h"
#include "engine/weights.h"

namespace ridge::cuda {

// Every row of weights or activations is a whole number of 16-byte vectors.
inline constexpr int kVectorElements = 8;

// Of every array, as cuBLASLt assumes when it chooses an algorithm.
inline constexpr size_t kAlignmentBytes = 256;

constexpr int PadToVectors(int elements) {
  return (elements + kVectorElements - 1) / kVectorElements * kVectorElements;
}

// A view of row-major [outputs, inputs], which cuBLASLt and the skinny kernel both read. Stacked
// projections follow one another whole.
struct Matrix {
  const bf16* data = nullptr;
  const bf16* bias = nullptr;  // Null if there is none.
  int outputs = 0;             // Padded to whole vectors, with rows of arbitrary bits.
  int inputs = 0;
};

using WeightPointers = Weights<const bf16*, Matrix>;

class DeviceWeights {
 public:
  static size_t Bytes(const WeightViews& views);

  // Copies `views` to the current device, on `threads` threads.
  DeviceWeights(const WeightViews& views, int threads);

  const WeightPointers& pointers() const { return pointers_; }

 private:
  DeviceBuffer<bf16> memory_;
  WeightPointers pointers_;
};

}  // namespace ridge::cuda
