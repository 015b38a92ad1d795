#include "backend/cpu/sampler.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

#include "engine/noise.h"

namespace ridge::cpu {
namespace {

// Weights in [0, 1] fall into buckets by their leading bits, 16 to a power of two, heaviest first.
constexpr size_t Bucket(float weight) {
  constexpr int kDroppedBits = 23 - 4;
  return (std::bit_cast<uint32_t>(1.0F) - std::bit_cast<uint32_t>(weight)) >> kDroppedBits;
}

}  // namespace

TokenId Sampler::Choose(std::span<const float> logits, const Sampling& sampling, int position) {
  const float largest = kernels_.largest(logits);
  if (sampling.temperature == 0 || !std::isfinite(largest)) {
    const auto best = std::find(logits.begin(), logits.end(), largest);
    return best == logits.end() ? 0 : static_cast<TokenId>(best - logits.begin());
  }

  float* weights = weights_[0];
  const float scale = std::numbers::log2e_v<float> / sampling.temperature;
  kernels_.exponentiate(logits, largest, std::min(scale, std::numeric_limits<float>::max()),
                        weights);
  float cutoff = -INFINITY;
  if (sampling.top_k > 0 && sampling.top_k < std::ssize(logits)) {
    cutoff = TopKCutoff(logits, sampling.top_k);
  }
  if (sampling.top_p < 1) cutoff = TopPCutoff(logits, cutoff, sampling.top_p);

  // A token's score is at most log(weight / uniform). That rules out all but a few tokens before
  // any logarithm is taken; the margin is for rounding.
  constexpr float kMargin = 0.999F;
  const GumbelNoise noise(sampling.seed, position);
  TokenId best = 0;
  float best_score = -INFINITY;
  float ratio_to_beat = 0;
  for (TokenId token = 0; token < std::ssize(logits); ++token) {
    if (logits[token] < cutoff || weights[token] <= ratio_to_beat * noise.Uniform(token)) continue;
    const float score = (logits[token] - largest) / sampling.temperature + noise(token);
    if (score <= best_score) continue;
    best = token;
    best_score = score;
    ratio_to_beat = kMargin * std::exp(score);
  }
  return best;
}

float Sampler::TopKCutoff(std::span<const float> logits, size_t top_k) {
  float cutoff = -INFINITY;
  const auto keep_top = [&] {
    const auto last = leaders_.begin() + static_cast<ptrdiff_t>(top_k) - 1;
    std::nth_element(leaders_.begin(), last, leaders_.end(), std::greater());
    cutoff = *last;
    leaders_.resize(top_k);
  };
  leaders_.clear();
  for (const float logit : logits) {
    if (logit > cutoff) leaders_.push_back(logit);
    if (leaders_.size() == 2 * top_k) keep_top();
  }
  if (leaders_.size() >= top_k) keep_top();
  return cutoff;
}

// A histogram finds the bucket in which the mass is reached, and a selection the token within it.
float Sampler::TopPCutoff(std::span<const float> logits, float floor, float top_p) {
  const float* weights = weights_[0];
  std::array<double, Bucket(0) + 1> masses = {};
  for (size_t token = 0; token < logits.size(); ++token) {
    if (logits[token] >= floor) masses[Bucket(weights[token])] += weights[token];
  }
  double wanted = top_p * std::accumulate(masses.begin(), masses.end(), 0.0);
  size_t bucket = 0;
  while (bucket + 1 < masses.size() && masses[bucket] < wanted) wanted -= masses[bucket++];

  candidates_.clear();
  for (size_t token = 0; token < logits.size(); ++token) {
    if (Bucket(weights[token]) == bucket && logits[token] >= floor) {
      candidates_.push_back({logits[token], weights[token]});
    }
  }
  std::span<Candidate> rest = candidates_;
  while (rest.size() > 1) {
    const std::span<Candidate> upper = rest.first(rest.size() / 2);
    std::ranges::nth_element(rest, upper.end(), std::greater(), &Candidate::logit);
    double mass = 0;
    for (const Candidate& candidate : upper) mass += candidate.weight;
    if (mass >= wanted) {
      rest = upper;
    } else {
      wanted -= mass;
      rest = rest.subspan(upper.size());
    }
  }
  return rest.empty() ? floor : rest.front().logit;
}

}  // namespace ridge::cpu
