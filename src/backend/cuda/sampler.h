// Draws tokens from logits on the device, as protocol/sampling.h says.
#pragma once

#include <cstdint>

#include "backend/cuda/runtime.h"
#include "backend/cuda/step_input.h"

namespace ridge::cuda {

// Device memory. Each token goes to its sample's `result` and to its row of `last_sampled`.
struct SampleBatch {
  const SampleInput* samples = nullptr;
  int count = 0;
  const float* logits = nullptr;  // [sample][vocab padded to whole vectors]
  int vocab = 0;
  TokenId* last_sampled = nullptr;
};

// Sums are taken in integers, so a draw does not depend on the order in which blocks run. A NaN
// logit counts as minus infinity. Launches share a workspace, so they all go to one stream.
class Sampler {
 public:
  struct Search;

  explicit Sampler(int max_samples);

  // Finds each sample's largest logit, which settles those with no temperature. It is the same
  // launch whatever they ask for, so a graph can hold it.
  void FindLargest(const SampleBatch& batch, const Queue& queue) const;

  // Follows FindLargest and draws for the rest, if there are any.
  void Draw(const SampleBatch& batch, SamplingNeeds needs, const Queue& queue) const;

 private:
  DeviceBuffer<Search> searches_;
};

}  // namespace ridge::cuda
