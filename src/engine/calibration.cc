#include "engine/calibration.h"

#include <algorithm>
#include <random>

#include "kv/layout.h"
#include "roofline/cost_model.h"

namespace ridge {
namespace {

// A prompt that takes this many lone steps is well past the ridge point.
constexpr double kComputeBoundSteps = 5;

// The quickest of a few runs of one prompt. The first also pays for loading kernels.
Seconds TimePrompt(Backend& backend, int tokens, int vocab, int runs) {
  StepEntry entry{.sampling = Sampling{}};
  std::minstd_rand random(tokens);
  for (int i = 0; i < tokens; ++i) entry.tokens.push_back(static_cast<TokenId>(random() % vocab));
  for (int page = 0; page < PagesFor(tokens); ++page) entry.pages.push_back(PageId{page});

  Seconds best = Seconds::max();
  for (int run = 0; run < runs; ++run) {
    backend.Launch({.entries = {entry}});
    best = std::min(best, backend.Collect().device_time);
  }
  return best;
}

}  // namespace

Roofline MeasureRoofline(Backend& backend, const ModelShape& shape, int pages) {
  const BackendInfo& info = backend.info();
  const Seconds lone = TimePrompt(backend, 1, shape.vocab, 4);

  const int longest = std::min({info.max_step_tokens, pages * kPageTokens, shape.max_context});
  int tokens = std::min(32, longest);
  Seconds prompt = TimePrompt(backend, tokens, shape.vocab, 2);
  while (prompt < kComputeBoundSteps * lone && tokens < longest) {
    tokens = std::min(4 * tokens, longest);
    prompt = TimePrompt(backend, tokens, shape.vocab, 2);
  }
  const Work prompt_work = Work::Prompt(tokens, 0);

  // Start from the memory rate that the lone step implies and a ridge point of four tokens, which
  // leaves the prompt bound by arithmetic. Then fit the two rates to the two times in turn.
  const double parameters_per_second = static_cast<double>(shape.parameters()) / lone.count();
  CostModel cost(shape, {.flops_per_second = 4 * 2 * parameters_per_second,
                         .bytes_per_second = parameters_per_second * info.parameter_bytes.layers,
                         .parameter_bytes = info.parameter_bytes});
  for (int round = 0; round < 16; ++round) {
    cost.Correct(prompt_work, prompt, 1);
    cost.Correct(Work::Decode(1, 1), lone, 1);
  }
  return cost.roofline();
}

}  // namespace ridge
