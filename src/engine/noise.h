// The randomness of sampling, shared by host and device code.
#pragma once

#include <cmath>
#include <cstdint>

#ifdef __CUDACC__
#define RIDGE_HOST_DEVICE __host__ __device__
#else
#define RIDGE_HOST_DEVICE
#endif

namespace ridge {

// The token with the largest (logit / temperature + noise) is an exact draw from the softmax: the
// Gumbel-max trick. The noise is a pure function of the seed, the position of the token being
// drawn and the candidate, so any worker can resume a request and candidates need no order.
class GumbelNoise {
 public:
  RIDGE_HOST_DEVICE GumbelNoise(uint64_t seed, int position)
      : stream_(Mix(Mix(seed) + kGoldenRatio * (static_cast<uint64_t>(position) + 1))) {}

  RIDGE_HOST_DEVICE float operator()(int32_t token) const {
    return -logf(-log1pf(-Uniform(token)));
  }

  // The draw in (0, 1) behind a token's noise, which is at most -log of it.
  RIDGE_HOST_DEVICE float Uniform(int32_t token) const {
    const uint64_t bits = Mix(stream_ + kGoldenRatio * (static_cast<uint64_t>(token) + 1));
    // Rare tokens win on the smallest values of the draw, so that is the end that keeps its
    // precision. With only 24 bits there, some token of a large vocabulary would reach the
    // largest noise once in a hundred draws.
    const float uniform = (static_cast<float>(bits >> 1) + 0.5F) * 0x1p-63F;
    return uniform < 1 ? uniform : 0x1.fffffep-1F;
  }

  // No noise is outside these bounds, so a token further than their distance below the best one
  // cannot win.
  static constexpr float kLeast = -2.82F;
  static constexpr float kMost = 44.4F;

 private:
  static constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;

  // SplitMix64's output function (Steele, Lea and Flood, 2014).
  RIDGE_HOST_DEVICE static uint64_t Mix(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
  }

  uint64_t stream_;
};

}  // namespace ridge
