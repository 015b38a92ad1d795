#include "backend/cuda/tiled/plan.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "backend/cuda/tensor_map.h"

namespace ridge::cuda::tiled {
namespace {

constexpr int kPairsUnit = 8;
constexpr int kRowBytes = kBoxColumns * sizeof(bf16);

int StageBytes(const Plan& plan) { return (2 * plan.tile_pairs + plan.tile_tokens) * kRowBytes; }

// Roughly a block's clock cycles if device memory, whose work no plan changes, kept up.
int64_t BlockCycles(const Plan& plan) {
  constexpr int kStartCycles = 8000;
  constexpr int kL2BytesPerCycle = 36;  // For one multiprocessor, while all are reading.
  const int multiplying = plan.groups() * 2 * plan.tile_tokens;
  const int64_t step = std::max(multiplying, StageBytes(plan) / kL2BytesPerCycle);
  const int sum_bytes = plan.tile_pairs * plan.tile_tokens * int{sizeof(float2)};
  const int sum_bytes_per_cycle = plan.tile_blocks > 1 ? 16 : 48;
  return kStartCycles + CeilDiv(plan.steps, plan.tile_blocks) * step +
         sum_bytes / sum_bytes_per_cycle;
}

int Waves(const Plan& plan, const Product& product, const Device& device) {
  const int tiles = CeilDiv(product.weights.outputs / 2, plan.tile_pairs);
  return CeilDiv(tiles * plan.tile_blocks, device.multiprocessors);
}

Plan ChooseTiles(const Product& product, const Device& device) {
  const int units = CeilDiv(product.tokens, kTileTokensUnit);
  Plan plan{.tile_tokens = std::max(units * kTileTokensUnit, kLeastTileTokens),
            .steps = CeilDiv(product.weights.inputs, kBoxColumns)};
  Plan best;
  int64_t least_cycles = std::numeric_limits<int64_t>::max();
  // Larger clusters would leave some multiprocessors of each GPC idle.
  for (plan.tile_blocks = 1; plan.tile_blocks <= std::min(2, plan.steps); ++plan.tile_blocks) {
    for (plan.tile_pairs = kPairsUnit; plan.groups() <= kMostGroups;
         plan.tile_pairs += kPairsUnit) {
      const int64_t cycles = Waves(plan, product, device) * BlockCycles(plan);
      if (cycles >= least_cycles) continue;
      least_cycles = cycles;
      best = plan;
    }
  }
  return best;
}

}  // namespace

Plan MakePlan(const Product& product, const Device& device) {
  Plan plan = ChooseTiles(product, device);
  const bool rotates = product.finish == Finish::kRotate;
  plan.pair_distance = rotates ? product.rotary.layout.head_dim / 2 : product.weights.outputs / 2;
  // A box cannot span two heads.
  plan.box_pairs = rotates ? std::gcd(plan.tile_pairs, plan.pair_distance) : plan.tile_pairs;
  plan.stage_bytes = StageBytes(plan);

  // A narrow model's kernels are so short that an early start is worth more than a deep ring, so
  // its narrowest tiles leave half of a multiprocessor to the next product. As in the skinny
  // kernel, products that add take over half, so that each kernel has one place in each.
  constexpr int kWidestToShare = 2048;
  constexpr int kLeastStages = 3;
  const int half = (product.finish == Finish::kAdd ? 114 : 109) * kKiB;
  const bool shares = std::min(product.weights.inputs, product.weights.outputs) <= kWidestToShare &&
                      plan.tile_tokens == kLeastTileTokens && Waves(plan, product, device) == 1 &&
                      kBarrierBytes + kLeastStages * plan.stage_bytes <= half;
  // Either way, a block of the norm fits too.
  plan.shared_bytes = shares ? half : 222 * kKiB;
  plan.launched_groups = shares ? std::min(plan.groups() + 1, kMostGroups) : kMostGroups;
  plan.stages = std::min((plan.shared_bytes - kBarrierBytes) / plan.stage_bytes, kMostStages);
  return plan;
}

}  // namespace ridge::cuda::tiled
