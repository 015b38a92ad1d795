#pragma once

#include <span>

#include "backend/cpu/kernels.h"
#include "backend/cpu/memory.h"
#include "backend/cpu/thread_pool.h"
#include "engine/weights.h"

namespace ridge::cpu {

// FP8 is widened to float32, which holds a weight times its scale. Other types stay as they are.
inline DType PackedType(const TensorView& tensor) {
  return tensor.type == DType::kE4M3 ? DType::kF32 : tensor.type;
}

using Vector = std::span<const float>;

// Owns a copy of a model's weights, with the matrices in the checkpoint's own number type and laid
// out as panels for vectors of `lanes` floats. Immutable.
class PackedModel {
 public:
  PackedModel(const WeightViews& views, int lanes, ThreadPool& threads);

  static size_t Bytes(const WeightViews& views, int lanes);

  const Weights<Vector, Matrix>& weights() const { return weights_; }

 private:
  Mapping memory_;
  Weights<Vector, Matrix> weights_;
};

// Widens the weights of one of a matrix's outputs, such as a token's embedding.
void UnpackOutput(const Matrix& matrix, int lanes, int output, float* out);

}  // namespace ridge::cpu
