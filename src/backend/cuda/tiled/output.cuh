// The last stage of the tiled product.
#pragma once

#include "backend/cuda/device_math.cuh"
#include "backend/cuda/fragments.cuh"

namespace ridge::cuda::tiled {

inline constexpr int kRunPairs = 4;

// Neighbouring pairs of one token's outputs. What they need from global memory is read on
// construction, so that it can arrive while the sums do.
class RunOutput {
 public:
  RunOutput() = default;
  __device__ RunOutput(const Product& product, int pair_distance, int pair, int token)
      : pair_distance_(pair_distance) {
    const Matrix& weights = product.weights;
    const int head = pair / pair_distance;
    const int element = pair % pair_distance;
    const int row = pair + head * pair_distance;
    const int64_t index = int64_t{token} * weights.outputs + row;
    if (weights.bias != nullptr) bias_ = Load(weights.bias + row);
    if (product.finish == Finish::kRotate) {
      if (!IsValueHead(product.rotary, head)) {
        const float2* rotations = product.rotary.rotations + token * pair_distance + element;
#pragma unroll
        for (int i = 0; i < kRunPairs; ++i) rotations_[i] = rotations[i];
      }
      if (bf16* start = HeadDestination(product, token, head)) destination_ = start + element;
    } else if (product.finish == Finish::kGate) {
      destination_ = static_cast<bf16*>(product.output) + token * pair_distance + row;
    } else if (product.finish == Finish::kStoreFloat) {
      destination_ = static_cast<float*>(product.output) + index;
    } else {
      destination_ = static_cast<bf16*>(product.output) + index;
      if (product.finish == Finish::kAdd) residual_ = Load(static_cast<bf16*>(destination_));
    }
  }

  __device__ void Write(Finish finish, float2 (&y)[kRunPairs]) const {
    if (destination_ == nullptr) return;
#pragma unroll
    for (int i = 0; i < kRunPairs; ++i) {
      y[i].x += bias_[i] + residual_[i];
      y[i].y += bias_[kRunPairs + i] + residual_[kRunPairs + i];
      if (finish == Finish::kRotate) y[i] = Rotated(y[i], rotations_[i]);
      if (finish == Finish::kGate) y[i].x = Gated(y[i].x, y[i].y);
    }
    const auto store = [&](int offset, float4 run) {
      if (finish == Finish::kStoreFloat) {
        *reinterpret_cast<float4*>(static_cast<float*>(destination_) + offset) = run;
      } else {
        *reinterpret_cast<uint2*>(static_cast<bf16*>(destination_) + offset) = {
            PackBf16(run.x, run.y), PackBf16(run.z, run.w)};
      }
    };
    store(0, {y[0].x, y[1].x, y[2].x, y[3].x});
    if (finish != Finish::kGate) store(pair_distance_, {y[0].y, y[1].y, y[2].y, y[3].y});
  }

 private:
  // The pairs' first elements, and then their second ones.
  __device__ Vector Load(const bf16* from) const {
    const uint2 first = *reinterpret_cast<const uint2*>(from);
    const uint2 second = *reinterpret_cast<const uint2*>(from + pair_distance_);
    return {{first.x, first.y, second.x, second.y}};
  }

  int pair_distance_ = 0;
  void* destination_ = nullptr;
  Vector bias_ = {};
  Vector residual_ = {};
  float2 rotations_[kRunPairs] = {{1, 0}, {1, 0}, {1, 0}, {1, 0}};
};

}  // namespace ridge::cuda::tiled
