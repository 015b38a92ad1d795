// A step as the kernels read it: one block of bytes, packed on the host and uploaded whole.
#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/step.h"
#include "kv/layout.h"

namespace ridge::cuda {

struct alignas(16) TokenInput {
  // Elements from the start of a layer in page 0 to this token in its first key head. Negative for
  // padding, whose KV is not stored.
  int64_t kv_offset = -1;
  TokenId token = 0;  // If negative, ~token is a row, and the token is the last sampled for it.
  int32_t position = 0;
};

struct alignas(16) SampleInput {
  Sampling sampling;          // Filters that could not change the result are off.
  TokenId* result = nullptr;  // In pinned memory. Null for padding.
  int32_t position = 0;       // Of the token being drawn.
  int32_t row = 0;
  int32_t source = 0;  // The index of the step's token whose logits are wanted.
};

// The block holds the tokens, the samples and then attention's plan. Their addresses depend only
// on these counts, so one graph serves every step that is padded to its size.
struct StepSize {
  int tokens = 0;
  int samples = 0;

  static StepSize Of(const Step& step);

  size_t samples_offset() const { return tokens * sizeof(TokenInput); }
  size_t plan_offset() const { return samples_offset() + samples * sizeof(SampleInput); }
};

// What any sample of a step asks for.
struct SamplingNeeds {
  bool temperature = false;
  bool top_k = false;
  bool top_p = false;
};

struct PackOptions {
  StepSize size;  // No less than the step's own.
  KvLayout layout;
  int pages = 0;
  int rows = 0;
  int vocab = 0;
  TokenId* results = nullptr;  // Where the sampled tokens are to go, in order.
};

// Writes the first size.plan_offset() bytes of `block`.
SamplingNeeds PackStep(const Step& step, const PackOptions& options, std::byte* block);

}  // namespace ridge::cuda
