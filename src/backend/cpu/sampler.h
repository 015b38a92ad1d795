#pragma once

#include <span>
#include <vector>

#include "backend/cpu/kernels.h"
#include "protocol/sampling.h"

namespace ridge::cpu {

// Chooses tokens as protocol/sampling.h says, in time linear in the vocabulary. For one thread.
class Sampler {
 public:
  Sampler(int vocab, const Kernels& kernels) : kernels_(kernels), weights_(1, vocab) {}

  // `logits` is a row of a RowBuffer, and `position` is that of the token to be drawn. A NaN is
  // never chosen; if all are NaN, the token is 0.
  TokenId Choose(std::span<const float> logits, const Sampling& sampling, int position);

 private:
  struct Candidate {
    float logit = 0;
    float weight = 0;
  };

  // Each gives the smallest logit to keep.
  float TopKCutoff(std::span<const float> logits, size_t top_k);
  float TopPCutoff(std::span<const float> logits, float floor, float top_p);

  const Kernels& kernels_;
  RowBuffer weights_;  // Each token's probability over that of the likeliest.
  std::vector<float> leaders_;
  std::vector<Candidate> candidates_;
};

}  // namespace ridge::cpu
