#include "backend/cuda/step_input.h"

#include <memory>

#include "base/error.h"

namespace ridge::cuda {
namespace {

Sampling WithoutIdleFilters(Sampling sampling, int vocab) {
  if (sampling.temperature == 0) return {};
  if (sampling.top_k >= vocab) sampling.top_k = 0;
  return sampling;
}

TokenInput PackToken(const StepEntry& entry, int index, const PackOptions& options) {
  const int position = entry.position + index;
  const int page = Raw(entry.pages[position / kPageTokens]);
  RIDGE_ASSERT(page >= 0 && page < options.pages);
  TokenId token = ~Raw(entry.row);
  if (!entry.tokens.empty()) {
    token = entry.tokens[index];
    RIDGE_ASSERT(token >= 0 && token < options.vocab);
  }
  return {.kv_offset = page * static_cast<int64_t>(options.layout.page_stride()) +
                       int64_t{position % kPageTokens} * options.layout.head_dim,
          .token = token,
          .position = position};
}

}  // namespace

StepSize StepSize::Of(const Step& step) {
  StepSize size;
  for (const StepEntry& entry : step.entries) {
    size.tokens += entry.token_count();
    size.samples += entry.sampling ? 1 : 0;
  }
  return size;
}

SamplingNeeds PackStep(const Step& step, const PackOptions& options, std::byte* block) {
  auto* tokens = reinterpret_cast<TokenInput*>(block);
  auto* samples = reinterpret_cast<SampleInput*>(block + options.size.samples_offset());
  std::uninitialized_value_construct_n(tokens, options.size.tokens);
  std::uninitialized_value_construct_n(samples, options.size.samples);

  SamplingNeeds needs;
  StepSize packed;
  for (const StepEntry& entry : step.entries) {
    RIDGE_ASSERT(Raw(entry.row) >= 0 && Raw(entry.row) < options.rows);
    RIDGE_ASSERT(PagesFor(entry.end()) <= std::ssize(entry.pages));
    for (int index = 0; index < entry.token_count(); ++index) {
      tokens[packed.tokens++] = PackToken(entry, index, options);
    }
    if (!entry.sampling) continue;
    const Sampling sampling = WithoutIdleFilters(*entry.sampling, options.vocab);
    needs.temperature |= sampling.temperature > 0;
    needs.top_k |= sampling.top_k > 0;
    needs.top_p |= sampling.top_p < 1;
    samples[packed.samples] = {.sampling = sampling,
                               .result = options.results + packed.samples,
                               .position = entry.end(),
                               .row = Raw(entry.row),
                               .source = packed.tokens - 1};
    ++packed.samples;
  }
  return needs;
}

}  // namespace ridge::cuda
